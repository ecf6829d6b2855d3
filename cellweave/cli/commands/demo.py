"""Link simulated sections that are turned, mirrored, warped and torn, and score the result."""

import argparse
from pathlib import Path
from typing import cast

from cellweave.cli import options
from cellweave.cli.summary import summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = "the result folder (default: %(default)s)"
    parser.add_argument("-o", "--output", type=Path, default=Path("cellweave-demo"), metavar="DIR", help=what)
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    from cellweave.evaluation.metrics import evaluate
    from cellweave.evaluation.picture import draw_sections
    from cellweave.evaluation.tissue import simulate_tissue
    from cellweave.io.results import check_result_folder
    from cellweave.io.tables.files import write_table
    from cellweave.pipeline.linking.linker import link_sections
    from cellweave.pipeline.result.tracks import Tracks

    check_result_folder(arguments.output)
    tissue = simulate_tissue(600, 6, turn=True, mirror=0.4, warp=1, tears=1, missed=0.05, false=0.05)
    print("Simulated 6 sections, each turned, warped and torn, some mirrored, with missed and false cells.")
    tracks = cast(Tracks, link_sections(tissue.cells, threads=arguments.threads, progress=True))
    scores = evaluate(tracks, tissue.truth)
    with tracks.saving(arguments.output) as stage:
        write_table(tissue.truth, stage / "truth.csv")
        draw_sections(tissue, tracks.cells["track_id"].to_numpy()).savefig(stage / "demo.png")
    print(summary(tracks))
    print(
        f"Against the truth: link F1 {scores['link_f1']:.3f} ({scores['wrong_links']} wrong, "
        f"{scores['missed_links']} missed); F1 across missed cells {scores['bridge_f1']:.3f}."
    )
    print(f"Wrote {arguments.output}. Look at {arguments.output / 'demo.png'}.")
