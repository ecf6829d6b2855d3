"""Describe every cell's shape and texture, as a table."""

import argparse
from pathlib import Path

from cellweave.cli import options
from cellweave.cli.embed_options import add_resnet_weights
from cellweave.cli.summary import print_assumptions

_SIGNATURE = "morphology_area"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = "label images or ImageJ ROI sets: a stack, files or a folder"
    parser.add_argument("masks", type=Path, nargs="+", metavar="MASKS", help=what)
    options.add_output(parser, "FILE.csv", "the table to write")
    options.add_images(parser)
    parser.add_argument(
        "--resnet", action="store_true", help="add ResNet-50's features (needs the deep extra)"
    )
    add_resnet_weights(parser)
    options.add_spacing(parser)
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.io.atomic import check_file, output_file
    from cellweave.io.tables.files import write_table
    from cellweave.pipeline.appearance.description import describe_cells

    check_file(arguments.output, _SIGNATURE, arguments.masks)
    chosen = {
        name: getattr(arguments, name)
        for name in ("images", "resnet", "resnet_weights", "spacing", "threads")
    }
    table = describe_cells(arguments.masks, **chosen, progress=True)
    with output_file(arguments.output, _SIGNATURE, arguments.masks) as stage:
        write_table(table, stage)
    print_assumptions(table.attrs["assumptions"])
    print(f"Wrote {len(table):,} cells and {table.shape[1]} columns to {arguments.output}.")
