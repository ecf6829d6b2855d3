"""The report in real Chromium, with the network off."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from cellweave import Tracks
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.report import content, write_report

ENDS = ["source_frame", "source_label", "target_frame", "target_label"]
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )


@pytest.fixture
def show(browser, tmp_path):
    page, faults = browser.new_page(offline=True, viewport={"width": 1300, "height": 900}), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url)
    )

    def open_report(tracks, **more):
        write_report(tracks, tmp_path / "report.html", **more)
        page.goto((tmp_path / "report.html").as_uri())
        page.evaluate("async () => { window.view = await started; }")
        return page

    yield open_report
    page.close()
    assert not faults


def result(cells, links, **run):
    return Tracks.from_links(cells, pd.DataFrame({"probability": 0.99, **links}), run)


def layer(page, name, *columns, overlay="after"):
    read = f"(name) => Array.from(view.{overlay}.layers.{name}.data[name])"
    return np.array([page.evaluate(read, column) for column in columns]).T


def test_a_turned_torn_pair_is_aligned_and_its_tear_and_hole_are_marked(show):
    points = np.random.default_rng(0).random((1500, 2)) * 1000
    torn = points + np.where(points[:, 1:] > 600, [0, 90], 0)
    later = np.column_stack([torn[:, 1], 1000 - torn[:, 0]])
    cells = pd.DataFrame(np.vstack([points, later]), columns=["y", "x"])
    cells = cells.assign(frame=np.repeat([0, 1], 1500), label=np.tile(np.arange(1500), 2))
    linked = np.flatnonzero(np.linalg.norm(points - 250, axis=1) > 170)
    page = show(result(cells, dict(zip(ENDS, (0, linked, 1, linked), strict=True))))
    assert page.inner_text("#pair-facts").startswith(f"{len(linked):,} links, turned by 90°")
    x, y, x1, y1 = layer(page, "links", "x", "y", "x1", "y1").T
    assert len(x) == len(linked) and np.quantile(np.hypot(x - x1, y - y1), 0.95) < 8
    tears, regions = layer(page, "tears", "y"), layer(page, "regions", "y", "x")
    assert len(tears) > 15 and np.abs(tears - 645).max() < 50
    assert len(regions) >= 2 and np.linalg.norm(regions - [250, 750], axis=1).max() < 200
    assert len(layer(page, "lone", "x")) == 2 * (1500 - len(linked))


def test_a_doubtful_link_leads_to_its_pair_and_whole_tissue_shows_no_tear(show):
    tissue = simulate_tissue(500, 4, turn=True, warp=1, missed=0.05, seed=1)
    links = tissue.links.assign(probability=0.99)
    bridge = links.index[(links["source_frame"] == 1) & (links["target_frame"] == 3)][0]
    links.loc[[0, bridge], "probability"] = 0.8, 0.55
    page = show(result(tissue.cells, links, timings={"link": 1.5}))
    assert "torn" not in page.inner_text("#pair-facts") and not len(layer(page, "regions", "x"))
    assert page.inner_text("#timings").split() == ["link", "1.500", "s"]
    assert page.inner_text("#doubtful tbody tr").split() == [
        *map(str, links.loc[bridge, ENDS].astype(int)),
        "0.550",
    ]
    page.click("#doubtful tbody tr")
    assert page.inner_text("#pair-facts").startswith("Shown against frame 3")
    label, colour = layer(page, "links", "label", "colour")[-1]
    assert label == "{} → {}".format(*links[["source_label", "target_label"]].loc[bridge])
    assert colour == page.evaluate("probabilityColour(0.55)") != page.evaluate("probabilityColour(0.99)")
    page.click("#next")
    assert page.input_value("#pair") == "2 → 3" and page.is_disabled("#next")


def test_a_large_result_is_sampled_and_zooming_draws_the_rest(show, monkeypatch):
    monkeypatch.setattr(content, "MOST_CELLS", 30_000)
    tissue = simulate_tissue(30_000, 2, seed=1)
    page = show(result(tissue.cells, tissue.links))
    assert "holds 50% of the tracks" in page.inner_text("#view-note").replace("49%", "50%")
    true = {f"{a} → {b}" for a, b in tissue.links[["source_label", "target_label"]].to_numpy()}
    drawn = layer(page, "links", "label")[:, 0]
    assert 3000 < len(drawn) < 6000 and set(drawn) <= true
    page.evaluate("view.after.figure.x_range.setv({ start: 1000, end: 1500 })")
    page.wait_for_selector("#view-note:not(:has-text('zoom in for more'))")


def test_lineages_of_a_volume_are_drawn(show):
    culture = simulate_timelapse(10, 25, dimensions=3, cycle=8.0, seed=1)
    page = show(result(culture.cells, culture.links, mode="timelapse"))
    assert f"\n{culture.links.duplicated(ENDS[:2]).sum()}\ndivisions" in page.inner_text("#totals")
    assert page.locator("#lineages canvas").first.is_visible()
    assert "seen along z" in page.inner_text("#view-note")


def test_names_stay_text_and_folders_stay_private(show, tmp_path):
    name = "<b>µ<!--<script> $$x$$ & @y.tif"
    cells = pd.DataFrame({"frame": [0, 1], "label": 2**62 + 1, "y": 1.0, "x": 2.0})
    run = {"inputs": [{"path": f"/patients/{name}"}] * 2, "frames": [0, 1]}
    run["pairs"] = [{"source_frame": 0, "target_frame": 1, "linked": False}]
    markers = pd.DataFrame({"cell_id": [1, 2], "</script><b>PV": [0.25, np.nan]})
    page = show(result(cells, dict.fromkeys(ENDS, ()), **run), markers=markers)
    assert page.inner_text("#warnings") == f"Could not link frame 0 ({name!r}) to frame 1 ({name!r})."
    assert page.locator("#markers th, #markers td").all_inner_texts() == [*markers, "1", "0.25", "2", ""]
    assert set(layer(page, "lone", "label")[:, 0]) == {str(2**62 + 1)}
    assert b"patients" not in (tmp_path / "report.html").read_bytes()


@pytest.mark.parametrize("frames", [[0], [0, 1, 2]])
def test_one_frame_or_empty_frames_open(show, frames):
    cells = pd.DataFrame({"frame": frames[-1], "label": [1, 2], "y": 1.0, "x": [2.0, 5.0]})
    page = show(result(cells, dict.fromkeys(ENDS, ()), frames=frames))
    assert page.is_visible("#pairs") == (len(frames) > 1)
    assert ("nothing to link" in page.inner_text("#warnings")) == (len(frames) == 1)
    assert page.locator("#markers td:last-child").all_inner_texts() == ["1", "2"]
