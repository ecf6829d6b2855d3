"""The cost of the report, and what corrections mend."""

import os
import shutil
from functools import partial

import numpy as np
import pandas as pd

from bench.harness import Rows, case_maker, count_errors, real_timelapse, scratch, timed, warm_time
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.linking.linker import link_sections, link_timelapse
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.corrections import ENDS, correct
from cellweave.report import write_report

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CORRECTIONS = 20


def report() -> Rows:
    from playwright.sync_api import sync_playwright

    with scratch() as folder, sync_playwright() as playwright:
        path = folder / "report.html"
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
                "Sections x cells": f"{sections} x {cells:,}",
                "Writing, s": write,
                "File, MB": path.stat().st_size / 1e6,
                "Opening, with the first pair aligned, s": loading,
            }
            page.close()


def corrections() -> Rows:
    """Force true links that a run missed, one at a time. Compare with only swapping each link in."""
    cells, truth, _ = case_maker("section_cases").make("dirty", 1)
    runs = [("Ultraplex outlines, `dirty`", link_sections(cells), truth)]
    cells, _, truth = real_timelapse("epidermis:2")
    runs.append(("Epidermis, every 2nd frame", link_timelapse(cells), truth))
    for name, tracks, truth in runs:
        true = truth[(truth["source_label"] > 0) & (truth["target_label"] > 0)]
        true = true[true["target_frame"] == true["source_frame"] + 1].merge(tracks.links, "left", ENDS)
        missed = true.loc[true["probability"].isna(), ENDS].sample(CORRECTIONS, random_state=0)
        before, swapped, solved, seconds = count_errors(tracks.links, truth), [], [], []
        for link in missed.to_numpy():
            took, mended = timed(partial(correct, tracks, forced=[link]))
            ends = tracks.links[ENDS].to_numpy()
            # By hand, a rival at the source is removed only if it is wrong.
            wrong = tracks.links.merge(true[ENDS], "left", ENDS, indicator=True)["_merge"] == "left_only"
            rival = (ends[:, 2:] == link[2:]).all(axis=1) | ((ends[:, :2] == link[:2]).all(axis=1) & wrong)
            edited = pd.DataFrame([*ends[~rival], link], columns=ENDS).assign(probability=1.0)
            swapped.append(before - count_errors(edited, truth))
            solved.append(before - count_errors(mended.links, truth))
            seconds.append(took)
        yield {
            "Data": name,
            "Swapping the link in": np.mean(swapped),
            "`correct`": np.mean(solved),
            "Its median seconds": np.median(seconds),
        }
