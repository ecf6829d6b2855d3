"""The cost of the report, and what corrections mend: `python -m bench.review [report] [corrections]`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.harness import SHARED, case_maker, markdown_table, timed, warm_time
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.linking.sections import link_sections
from cellweave.pipeline.linking.timelapse import link_timelapse
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.corrections import ENDS, correct
from cellweave.report import write_report

CREDIT = (
    "Ultraplex outlines: Karami, Hamzehei, Arce, Raimondi, Ostroff and Nabavi (MIT); "
    "reference links computed. Epidermis: NoneqPhysLivingMatterLab/cell_interaction_gnn (Apache-2.0)."
)
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CORRECTIONS = 20


def report(folder: Path) -> Iterator[dict[str, Any]]:
    from playwright.sync_api import sync_playwright

    path = folder / "report.html"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )
        for cells, sections in (1_100, 9), (10_000, 100), (500_000, 2):
            tissue = simulate_tissue(cells, sections, turn=True, warp=1, tears=1)
            tracks = Tracks.from_links(tissue.cells, tissue.links.assign(probability=0.99), {})
            write = warm_time(partial(write_report, tracks, path), repeats=3)[0]
            page = browser.new_page(offline=True)
            loading = timed(partial(page.goto, path.as_uri()))[0]
            loading += timed(partial(page.evaluate, "async () => { window.view = await started; }"))[0]
            yield {
                "cells": f"{sections} x {cells:,}",
                "write s": write,
                "MB": path.stat().st_size / 1e6,
                "open s": loading,
            }
            page.close()


def errors(tracks: Tracks, truth: pd.DataFrame) -> int:
    scores = case_maker("section_cases").score(truth, tracks.links)
    return scores["wrong"] + scores["missed"]


def corrections(folder: Path) -> Iterator[dict[str, Any]]:
    """Force true links that a run missed, one at a time. Compare with only swapping each link in."""
    cells, truth, _ = case_maker("section_cases").make("dirty", 1)
    runs = [("Ultraplex, dirty", link_sections(cells), truth)]
    case_maker("timelapse_cases").make(SHARED / "data/timelapse/epidermis", folder, every=2)
    runs.append(
        (
            "epidermis, every 2nd frame",
            link_timelapse(folder / "cells.csv"),
            pd.read_csv(folder / "truth.csv"),
        )
    )
    for name, tracks, truth in runs:
        true = truth[(truth["source_label"] > 0) & (truth["target_label"] > 0)]
        true = true[true["target_frame"] == true["source_frame"] + 1].merge(tracks.links, "left", ENDS)
        missed = true.loc[true["probability"].isna(), ENDS].sample(CORRECTIONS, random_state=0)
        before, swapped, solved, seconds = errors(tracks, truth), [], [], []
        for link in missed.to_numpy():
            took, mended = timed(partial(correct, tracks, forced=[link]))
            ends = tracks.links[ENDS].to_numpy()
            # By hand, a rival at the source is removed only if it is wrong.
            wrong = tracks.links.merge(true[ENDS], "left", ENDS, indicator=True)["_merge"] == "left_only"
            rival = (ends[:, 2:] == link[2:]).all(axis=1) | ((ends[:, :2] == link[:2]).all(axis=1) & wrong)
            edited = pd.DataFrame([*ends[~rival], link], columns=ENDS).assign(probability=1.0)
            swapped.append(before - errors(replace(tracks, links=edited), truth))
            solved.append(before - errors(mended, truth))
            seconds.append(took)
        yield {
            "data": name,
            "errors": before,
            "mended by swapping": np.mean(swapped),
            "mended by correct": np.mean(solved),
            "median s": np.median(seconds),
        }


def main() -> None:
    for name in sys.argv[1:] or ["report", "corrections"]:
        with tempfile.TemporaryDirectory() as folder:
            print(
                markdown_table({"report": report, "corrections": corrections}[name](Path(folder))), end="\n\n"
            )
    print(CREDIT)


if __name__ == "__main__":
    main()
