"""Track moving and dividing cells through time."""

import argparse
from functools import partial

from cellweave.cli.linking import add_linking_arguments, link_and_save
from cellweave.cli.work_options import add_work_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_linking_arguments(parser)
    add_work_arguments(parser, "nowhere")


def run(arguments: argparse.Namespace) -> None:
    from cellweave.pipeline.linking.linker import link_timelapse

    link_and_save(partial(link_timelapse, scheduler=arguments.scheduler, store=arguments.store), arguments)
