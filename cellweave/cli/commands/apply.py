"""Carry images, masks, tables, ROI sets and GeoJSON from one frame to another."""

import argparse
from pathlib import Path

from cellweave.cli import options
from cellweave.cli.summary import print_assumptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder from `register` or `reconstruct`")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="what to carry")
    what = "the frame that the files belong to: its number, or its image's name"
    parser.add_argument("--from", dest="source", required=True, metavar="FRAME", help=what)
    parser.add_argument(
        "--to", dest="target", required=True, metavar="FRAME", help="the frame to carry them to"
    )
    options.add_output(parser, "PATH", "a folder or, for one file, a name with a suffix")
    what = "how many of the files' pixels span one of the frame's (default: 1, or what an image's size says)"
    parser.add_argument("--scale", type=float, metavar="FACTOR", help=what)
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.pipeline.warps.apply import apply

    chosen = {name: getattr(arguments, name) for name in ("source", "target", "scale", "threads")}
    print_assumptions(apply(arguments.folder, arguments.files, arguments.output, **chosen))
    print(f"Wrote {arguments.output}.")
