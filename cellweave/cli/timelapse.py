"""Track moving and dividing cells through time."""

import argparse

from cellweave.cli.linking import add_linking_arguments, link_and_save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_linking_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.pipeline.timelapse import link_timelapse

    link_and_save(link_timelapse, arguments)
