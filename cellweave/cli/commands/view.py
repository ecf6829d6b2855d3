"""Open a result's report in the browser."""

import argparse
import webbrowser

from cellweave.cli import options
from cellweave.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_result(parser)


def run(arguments: argparse.Namespace) -> None:
    page = arguments.result / "report.html"
    if not page.is_file():
        raise InputError(f"{arguments.result} has no report.html: name the folder that a run wrote")
    opened = webbrowser.open(page.resolve().as_uri())
    print(f"Opened {page}." if opened else f"Found no browser here. Copy {page} anywhere and open it.")
