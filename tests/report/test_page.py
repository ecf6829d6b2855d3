"""The parts of the report, in real browsers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report_pages import ENDS, doubted_stack, layer, result

from cellweave import correct, reconstruct
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.io.images.masks import open_masks
from cellweave.io.images.sequence import open_images
from cellweave.report import cells as held
from cellweave.report import write_report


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


def test_verdicts_are_saved_as_corrections_that_apply(show, downloads, tmp_path):
    tracks, bridge = doubted_stack()
    page = show(tracks)
    assert page.inner_text("#timings").split() == ["link", "1.500", "s"] and page.is_hidden("#saving")
    first, second = page.locator("#doubtful li").all()
    for card, verdict in (first, "Accept"), (first, "Reject"), (second, "Accept"):
        card.get_by_text(verdict).click()
    assert page.locator("[aria-pressed=true]").all_inner_texts() == ["Reject", "Accept"]
    page.click("#save")
    # Playwright does not hear of Firefox's downloads, so the folder is watched.
    for _ in range(200):
        page.wait_for_timeout(100)
        if saved := [
            file for file in downloads.iterdir() if file.suffix in ("", ".csv") and file.stat().st_size
        ]:
            break
    (path := tmp_path / "corrections.csv").write_bytes(saved[0].read_bytes())
    accepted = tracks.links.loc[tracks.links["probability"] == 0.8, ENDS].to_numpy()[0]
    assert pd.read_csv(path).to_numpy().tolist() == [[*bridge, "forbid"], [*accepted, "force"]]
    assert not (correct(tracks, path).links[ENDS] == bridge).all(axis=1).any()


def test_the_last_cell_is_found_with_all_its_markers_and_followed(show, tmp_path):
    tissue = simulate_tissue(300, 3, turn=True, seed=1)
    levels = {f"M{k}": tissue.identity + k / 100 for k in range(70)}
    tracks = result(tissue.cells.assign(**levels), tissue.links, mode="sections")
    (volume := reconstruct(tracks)).save(tmp_path / "volume")
    page, last = show(tmp_path / "volume"), volume.markers[volume.markers["section_count"] == 3].iloc[-1]
    own = tracks.cells[tracks.cells["track_id"] == last["cell_id"]]
    page.fill("#query", f"2:{own['label'].iloc[2]}")
    page.press("#query", "Enter")
    assert page.inner_text("#found-facts").startswith(f"Cell {last['cell_id']:.0f}: seen 3 times")
    assert float(page.inner_text("#found-markers td:last-child")) == pytest.approx(last["M69"], rel=1e-4)
    page.click("#found-cells button")
    page.click("#chosen >> text=Later")
    assert layer(page, "chosen", "x", "y", overlay="before") == pytest.approx(own[["x", "y"]][1:], abs=1e-3)
    page.fill("#markers input", "999")
    page.press("#markers input", "Enter")
    assert page.inner_text("#markers tbody tr:last-child button") == str(len(volume.markers))
    page.fill("#query", "99999")
    page.click("#find")
    assert page.inner_text("#found-facts") == "There is no cell 99999." and page.is_hidden("#found")


def test_a_time_lapse_shows_its_divisions_faults_charts_and_any_track(show):
    culture = simulate_timelapse(20, 20, cycle=6.0, seed=1)
    drawn, cells = render(culture), culture.cells.assign(intensity=culture.identity * 1.5, mask_fault="")
    cells.loc[40, "mask_fault"] = "merged"
    opened = open_masks(drawn.masks), open_images(drawn.images)
    tracks = replace(result(cells, culture.links, mode="timelapse"), opened=opened)
    table = tracks.tracks
    table["speed"], table["duration"], table["complete_cycle"] = 2.5, 6.0, table["track_id"] <= 4
    page, divisions = show(tracks), culture.links.duplicated(ENDS[:2]).sum()
    assert page.inner_text("#divisions-note").startswith(f"{divisions} divisions")
    assert page.inner_text("#faults li b").startswith(f"merged: frame {cells['frame'][40]}, label")
    widths = "(all) => Promise.all(all.map(async (image) => (await image.decode(), image.naturalWidth)))"
    assert page.eval_on_selector_all("#divisions li:first-child img", widths) == [112] * 4
    assert page.inner_text("#speeds-note").endswith("the median is 2.5 pixels per frame.")
    assert page.inner_text("#cycles-note") == "4 whole cycles; the median is 6 frames."
    daughter = table[table["parent_track_id"] > 0].iloc[-1]
    page.fill("#query", str(daughter["track_id"]))
    page.click("#find")
    assert f"Mother: {daughter['parent_track_id']}" in page.inner_text("#found-facts")
    data = "async ([id, name]) => [...(await drawnIn.get(id)).model.renderers[0].data_source.data[name]]"
    own = tracks.cells[tracks.cells["track_id"] == daughter["track_id"]]
    assert page.evaluate(data, ["trace", "y"]) == own["intensity"].tolist()
    assert page.evaluate(data, ["counts", "y"]) == cells.groupby("frame").size().tolist()
    lineage = table.loc[table["lineage_id"] == daughter["lineage_id"], "track_id"]
    assert page.evaluate(data, ["tree", "id"]) == lineage.astype(str).tolist()


def test_a_large_result_is_sampled_and_zooming_draws_the_rest(show, monkeypatch):
    monkeypatch.setattr(held, "MOST_CELLS", 30_000)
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
    write_report(result(cells, dict.fromkeys(ENDS, ()), **run), tmp_path / "report.html", markers)
    page = show(tmp_path)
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
