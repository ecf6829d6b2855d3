"""The cost of the report, and what corrections mend."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from bench.data import if_present
from bench.harness import Rows, scratch, timed, warm_time
from bench.lineage_cases import real_timelapse
from bench.scores import count_errors
from bench.section_cases import ultraplex_case
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.linking.linker import link_sections, link_timelapse
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.corrections import ENDS, correct
from cellweave.report import write_report

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
CORRECTIONS = 100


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
                "Opening, s": loading,
            }
            page.close()


def _runs() -> Iterator[tuple[str, Tracks, pd.DataFrame]]:
    with if_present():
        cells, truth, _ = ultraplex_case("dirty", 1)
        yield "Ultraplex outlines, `dirty`", link_sections(cells), truth
    for name, case in ("Epidermis", "epidermis:2"), ("E. coli", "ecoli:2"):
        with if_present():
            cells, masks, truth = real_timelapse(case)
            for kind, given in ("table", cells), ("masks", masks):
                yield f"{name}, every 2nd frame, {kind}", link_timelapse(given), truth


def corrections() -> Rows:
    """Force true links that a run missed, one at a time. Compare with only swapping each link in."""
    for name, tracks, truth in _runs():
        true = truth[(truth["source_label"] > 0) & (truth["target_label"] > 0)]
        true = true[true["target_frame"] == true["source_frame"] + 1].merge(tracks.links, "left", ENDS)
        missed = true.loc[true["probability"].isna(), ENDS]
        missed = missed.sample(min(CORRECTIONS, len(missed)), random_state=0)
        ends, before, scores = tracks.links[ENDS].to_numpy(), count_errors(tracks.links, truth), []
        wrong = (
            tracks.links.merge(true[ENDS], "left", ENDS, indicator=True)["_merge"] == "left_only"
        ).to_numpy()
        for link in missed.to_numpy():
            mended = correct(tracks, forced=[link])
            at_source, at_target = (ends == link).reshape(-1, 2, 2).all(axis=2).T
            swaps = [
                pd.DataFrame([*ends[~(at_target | rival)], link], columns=ENDS)
                for rival in (at_source, at_source & wrong)
            ]
            scores.append([before - count_errors(links, truth) for links in (*swaps, mended.links)])
        plain, knowing, solved = np.transpose(scores)
        yield {
            "Data": name,
            "Links": len(missed),
            "Swap": plain.mean(),
            "Swap that knows the sisters": knowing.mean(),
            "`correct`": solved.mean(),
        }
