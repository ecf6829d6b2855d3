"""Force or forbid links or mark debris in a result, and solve the pairs around them again."""

import argparse
from pathlib import Path

from cellweave.cli import options
from cellweave.cli.summary import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_result(parser)
    what = (
        "a table of source_frame, source_label, target_frame, target_label and action (force, forbid, debris)"
    )
    parser.add_argument("corrections", type=Path, metavar="FILE.csv", help=what)
    options.add_output(parser, what="the corrected result folder")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.io.atomic import check_folder
    from cellweave.pipeline.result.tracks import Tracks
    from cellweave.pipeline.review.corrections import changes, correct

    check_folder(arguments.output, "result", [arguments.corrections])
    before = Tracks.load(arguments.result)
    after = correct(before, arguments.corrections, threads=arguments.threads)
    after.save(arguments.output, threads=arguments.threads)
    added, removed = changes(before, after)
    solved = ", ".join(f"{first} to {last}" for first, last in after.run["solved_again"]) or "none"
    print(summary(after))
    print(f"Frames solved again: {solved}. Links added: {added:,}. Links removed: {removed:,}.")
    for missing in after.run["solved_without"]:
        print(f"Solved without some of the run's evidence. {missing}")
    print(f"Wrote {arguments.output}.")
