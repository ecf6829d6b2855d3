"""Link cells across serial sections, aligned or not."""

import argparse
from functools import partial

from cellweave.cli.linking import add_linking_arguments, link_and_save
from cellweave.cli.work_options import add_work_arguments, work_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_linking_arguments(parser)
    add_work_arguments(parser, "in the result folder")


def run(arguments: argparse.Namespace) -> None:
    from cellweave.pipeline.linking.linker import link_sections

    with work_options(arguments) as options:
        link_and_save(partial(link_sections, **options), arguments)
