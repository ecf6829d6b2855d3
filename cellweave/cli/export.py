"""Write a result in another program's format."""

import argparse

from cellweave.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_result(parser)
    what = "ctc: Cell Tracking Challenge folder; geff: graph folder; trackmate: XML file"
    parser.add_argument("--format", required=True, choices=["ctc", "geff", "trackmate"], help=what)
    options.add_output(parser, "PATH", "the folder or file to write")
    options.add_result_masks(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.pipeline.tracks import Tracks

    Tracks.load(arguments.result).export(
        arguments.format, arguments.output, masks=arguments.masks, progress=True
    )
    print(f"Wrote {arguments.output}.")
