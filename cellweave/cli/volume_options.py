"""The options that say how sections make a volume."""

import argparse
from pathlib import Path
from typing import Any


def add_volume_arguments(parser: argparse.ArgumentParser, title: str) -> None:
    add = parser.add_argument_group(title).add_argument
    add("--sheet", type=Path, metavar="FILE", help="a table with one row a section: marker, thickness, ...")
    what = "the stain of each section, or of all; join several channels with commas"
    add("--markers", nargs="+", metavar="NAME", help=what)
    what = "the frames are one tissue, imaged again: no z and no volume, and a column for each channel"
    add("--rounds", action="store_true", default=None, help=what)
    add("--thickness", type=float, metavar="SIZE", help="a section's thickness in micrometres")
    add("--pixel-size", type=float, metavar="SIZE", help="in micrometres (default: as in the run)")
    add("--no-align", dest="align", action="store_false", default=None, help="leave the sections as they lie")
    add(
        "--branches",
        action="store_true",
        default=None,
        help="keep profiles that branch or merge as one object",
    )


def volume_options(arguments: argparse.Namespace, *more: str) -> dict[str, Any]:
    """The keywords that were given."""
    names = ("sheet", "markers", "rounds", "thickness", "pixel_size", "align", "branches", *more)
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
