"""Link cells across serial sections, aligned or not."""

import argparse

from cellweave.cli.linking import add_linking_arguments, link_and_save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_linking_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.pipeline.sections import link_sections

    link_and_save(link_sections, arguments)
