"""What Python puts in the page: the alignment, the tears and the pictures."""

import base64
import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from PIL import Image
from report_pages import ENDS, result

from cellweave import Tracks, link_sections, link_timelapse
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.report import content, pairs, pictures
from cellweave.report.cells import HeldCells

NO_LINKS = np.empty((0, 2), int)


def aligned(tracks, listed=NO_LINKS):
    return pairs.align_pairs(HeldCells(tracks, listed.ravel()), listed, False, 1)


def facts_of(tracks, folder):
    tracks.save(folder)
    return json.loads(re.search('id="facts">(.*?)</script>', (folder / "report.html").read_text())[1])


def pixels_of(url, mode="L"):
    picture = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
    return np.array(picture.convert("RGBA").convert(mode), float)


def doubted(tracks):
    tracks.links.loc[0, "probability"] = 0.5
    return tracks


@pytest.mark.parametrize("torn", [0, 1])
def test_a_tear_in_either_section_is_marked(torn):
    points = np.random.default_rng(0).random((600, 2)) * 1000
    frames = [points, points + np.where(points[:, 1:] > 600, [0, 150], 0)][:: 1 if torn else -1]
    cells = pd.DataFrame(np.vstack(frames), columns=["y", "x"])
    cells = cells.assign(frame=np.repeat([0, 1], 600), label=np.tile(np.arange(600), 2))
    (pair,) = aligned(result(cells, dict(zip(ENDS, (0, range(600), 1, range(600)), strict=True))))
    assert len(pair.tears) > 15 and np.abs(pair.tears.real - 600 - 75 * torn).max() < 60


def test_thick_warped_sections_are_not_torn():
    tracks = link_sections(simulate_tissue(2000, 5, thickness=0.5, turn=True, warp=1).cells)
    assert [len(pair.tears) for pair in aligned(tracks)] == [0] * 4


def test_a_pair_across_a_gap_is_placed_around_its_listed_link(monkeypatch):
    monkeypatch.setattr(pairs, "_CELLS_ACROSS_GAPS", 100)
    tissue = simulate_tissue(500, 3, turn=True, warp=1, missed=0.1)
    tracks = result(tissue.cells, tissue.links)
    link = tracks.link_rows.pairs[tracks.links["target_frame"] - tracks.links["source_frame"] == 2][:1]
    pair, (source, target) = aligned(tracks, link)[-1], tracks.cells[["x", "y"]].to_numpy()[link[0]] @ [1, 1j]
    assert pair.span == (0, 2) and len(pair.part) == 100
    assert abs(pair.pose(source) + pair.shifts[pair.part == link[0, 0]][0] - target) < 8


@pytest.fixture
def files(tmp_path):
    """Two sections of cells that are bright on one side. The second is mirrored and turned."""
    rng, mask, image = (
        np.random.default_rng(0),
        np.zeros((400, 400), np.uint16),
        np.zeros((400, 400), np.uint8),
    )
    for label, (y, x) in enumerate(np.argwhere(rng.random((12, 12)) < 0.6) * 32, 1):
        y, x = rng.integers(4, 16, 2) + np.array([y, x])
        mask[y : y + 8, x : x + 16], image[y : y + 8, x : x + 16] = label, np.arange(16) * 15
    for name, frame in ("masks", mask), ("images", image):
        (tmp_path / name).mkdir()
        for number, pixels in enumerate([frame, frame.T]):
            tifffile.imwrite(tmp_path / name / f"{number}.tif", pixels)
    return tmp_path / "masks", tmp_path / "images"


def test_both_cells_are_shown_turned_alike_and_outlined(files, tmp_path):
    tracks = doubted(link_sections(files[0], images=files[1]))
    first, second = (own["layers"] for own in facts_of(tracks, tmp_path / "a")["pictures"]["doubtful"][0])
    assert np.corrcoef(pixels_of(first[0]).ravel(), pixels_of(second[0]).ravel())[0, 1] > 0.95
    for layers, ink in (first, (77, 163, 255)), (second, (255, 157, 59)):
        outline = np.argwhere((pixels_of(layers[1], "RGB") == ink).all(axis=2))
        height, width = np.ptp(outline, axis=0)
        assert outline.mean(axis=0) == pytest.approx([55.5, 55.5], abs=2) and height > 1.7 * width


def test_a_stored_result_finds_its_pixels_again_or_says_that_they_are_gone(files, tmp_path):
    before = facts_of(doubted(link_sections(files[0], images=files[1])), tmp_path / "a")
    assert facts_of(Tracks.load(tmp_path / "a"), tmp_path / "b")["pictures"] == before["pictures"]
    (files[1] / "0.tif").unlink()
    after = facts_of(Tracks.load(tmp_path / "a"), tmp_path / "c")
    assert after["pixelNotes"] == ["The run's images have been moved or changed."]
    assert [len(own["layers"]) for own in after["pictures"]["doubtful"][0]] == [1, 1]


def test_a_table_in_micrometres_is_shown_on_its_images(files, tmp_path):
    cells = link_sections(files[0]).cells
    table = pd.DataFrame({"frame": cells["frame"], "X (µm)": cells["x"] / 4, "Y (µm)": cells["y"] / 4})
    stack = np.stack([tifffile.imread(files[1] / f"{number}.tif") for number in range(2)])
    metadata = {"unit": "um", "axes": "ZYX"}
    tifffile.imwrite(tmp_path / "stack.tif", stack, imagej=True, resolution=(4, 4), metadata=metadata)
    facts = facts_of(doubted(link_sections(table, images=tmp_path / "stack.tif")), tmp_path / "a")
    for picture in facts["pictures"]["doubtful"][0]:
        assert pixels_of(picture["layers"][0])[54:58, 54:58].mean() > 90


def test_roi_outlines_are_shown(files, tmp_path):
    square = np.array([[-4, -4], [4, -4], [4, 4], [-4, 4]])
    for number, cells in link_sections(files[0]).cells.groupby("frame"):
        rois = [
            roifile.ImagejRoi.frompoints(square + at, name=str(at)) for at in cells[["x", "y"]].to_numpy()
        ]
        roifile.roiwrite(tmp_path / f"{number}.zip", rois)
    facts = facts_of(doubted(link_sections([tmp_path / "0.zip", tmp_path / "1.zip"])), tmp_path / "a")
    assert pixels_of(facts["pictures"]["doubtful"][0][0]["layers"][0], "RGB")[56, 56].tolist() == [
        77,
        163,
        255,
    ]


def test_arrays_of_volumes_are_shown_within_the_budget_and_never_pickled(tmp_path, monkeypatch):
    masks = np.zeros((4, 9, 200, 200), np.uint16)
    masks[:, 6:, 20:30, 20:30], masks[:, :3, 70:80, 50:60] = 1, 2
    tracks = link_timelapse(masks)
    tracks.links["probability"] = 0.5
    monkeypatch.setattr(pictures, "_MOST_PIXELS_READ", 2 * masks[0].size)
    drawn = facts_of(tracks, tmp_path / "a")["pictures"]["doubtful"]
    assert list(map(len, drawn)) == [2, 2, 0, 0, 0, 0]
    assert all(pixels_of(own[0]["layers"][0], "RGB")[56, 56, 2] == 255 for own in drawn[:2])
    assert len(pickle.dumps(tracks)) < masks.nbytes / 50


def test_speeds_that_differ_only_by_rounding_are_charted():
    chart = content._histogram(pd.Series([0.3, 0.1 + 0.2]), "px")
    assert sum(chart["counts"]) == 2 and chart["median"] == pytest.approx(0.3)
