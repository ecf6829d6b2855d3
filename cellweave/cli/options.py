"""Options that several verbs share."""

import argparse
from pathlib import Path


def add_output(
    parser: argparse.ArgumentParser, metavar: str = "DIR", what: str = "the folder to write"
) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=what)


def add_images(parser: argparse.ArgumentParser) -> None:
    what = "intensity images, one a frame: a stack, files or a folder"
    parser.add_argument("--images", type=Path, nargs="+", metavar="PATH", help=what)


def add_result(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="DIR", help="a result folder")


def add_result_masks(parser: argparse.ArgumentParser) -> None:
    what = "the cells' label images, if the run read a table or they have moved"
    parser.add_argument("--masks", type=Path, nargs="+", metavar="PATH", help=what)


def add_spacing(parser: argparse.ArgumentParser) -> None:
    what = "a pixel's size along (z) y x (default: from the file, else 1)"
    parser.add_argument("--spacing", type=float, nargs="+", metavar="SIZE", help=what)


def add_threads(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=_positive, metavar="N", help="threads to use (default: every core)")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)
