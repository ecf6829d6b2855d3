"""Score a result against known links, and print the scores as JSON."""

import argparse
import json
from pathlib import Path

from cellweave.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_result(parser)
    what = "a table of links, or a Cell Tracking Challenge folder"
    parser.add_argument("--truth", type=Path, required=True, metavar="PATH", help=what)
    what = "leave out the cells this near to the image's edge, as the Challenge's truth does"
    parser.add_argument("--border", type=float, default=0, metavar="PIXELS", help=what)
    options.add_result_masks(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.evaluation.metrics import evaluate

    scores = evaluate(arguments.result, arguments.truth, masks=arguments.masks, border=arguments.border)
    print(
        json.dumps({name: round(s, 6) if isinstance(s, float) else s for name, s in scores.items()}, indent=1)
    )
