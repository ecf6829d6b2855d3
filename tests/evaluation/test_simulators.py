import math

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree
from skimage.measure import regionprops_table

from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import ARTEFACT, CLEAN, render, render_masks
from cellweave.evaluation.tissue import THICK, simulate_tissue


def link_rows(simulation):
    frame, links = simulation.cells.frame, simulation.links
    return [
        (np.searchsorted(frame, links[f"{side}_frame"]) + links[f"{side}_label"] - 1).to_numpy()
        for side in ("source", "target")
    ]


def slow_links(simulation):
    last, links = {}, set()
    for row, body in enumerate(simulation.identity):
        if body >= 0:
            earlier = last.get(body, last.get(simulation.parent[body]))
            links |= set() if earlier is None else {(earlier, row)}
            last[body] = row
    return links


@pytest.mark.parametrize(
    "simulate",
    [
        lambda: simulate_tissue(200, 5, folds=1, missed=0.2, false=0.2),
        lambda: simulate_timelapse(100, 12, cycle=8, missed=0.1, false=0.1, jumps=0.3),
        lambda: simulate_timelapse(100, 8, cycle=8, missed=0.1, dimensions=3),
    ],
)
def test_links_follow_the_bodies_and_the_seed_fixes_them(simulate):
    simulation = simulate()
    assert set(zip(*link_rows(simulation), strict=True)) == slow_links(simulation)
    assert (simulation.links.target_frame - simulation.links.source_frame).max() > 1
    pd.testing.assert_frame_equal(simulation.cells, simulate().cells)
    truth, cells = simulation.truth, simulation.cells
    decided = truth[truth.source_label > 0].drop_duplicates(["source_frame", "source_label"])
    assert len(decided) == (cells.frame < cells.frame.max()).sum()


def test_thick_sections_lose_half_the_cells_and_forget_their_areas():
    for thickness, continuing, alike in [(0.04, 0.95, 0.88), (THICK, 0.48, 0.05)]:
        simulation = simulate_tissue(2000, 2, thickness=thickness)
        source, target = link_rows(simulation)
        area = np.log(simulation.cells.area.to_numpy())
        assert len(source) / 2000 == pytest.approx(continuing, abs=0.05)
        assert np.corrcoef(area[source], area[target])[0, 1] == pytest.approx(alike, abs=0.1)


def test_aligned_positions_undo_every_distortion():
    simulation = simulate_tissue(500, 4, turn=True, mirror=0.5, warp=1, tears=2, folds=1)
    source, target = link_rows(simulation)
    assert np.abs(simulation.aligned[source] - simulation.aligned[target]).max() < 5
    assert np.median(np.abs(simulation.points[source] - simulation.points[target])) > 50


def test_masks_hold_whole_cells_that_do_not_overlap():
    simulation = simulate_tissue(300, 1, jitter=0, turn=True)
    found = regionprops_table(render_masks(simulation)[0], properties=["centroid", "area"])
    np.testing.assert_allclose(found["centroid-0"], simulation.cells.y, atol=0.6)
    np.testing.assert_allclose(found["area"], simulation.cells.area, rtol=0.03, atol=5)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_cells_step_at_the_given_speed_and_divide_into_halves(dimensions):
    simulation = simulate_timelapse(500, 6, dimensions=dimensions, speed=0.3, jumps=1, cycle=15)
    source, target = link_rows(simulation)
    divides = simulation.identity[source] != simulation.identity[target]
    area, spacing = simulation.cells.area.to_numpy(), {2: 36, 3: 17}[dimensions]
    assert np.median((area[target] / area[source])[divides]) == pytest.approx(0.5, abs=0.06)
    steps = (simulation.aligned[target] - simulation.aligned[source])[~divides]
    assert np.sqrt((steps**2).sum(1).mean()) / spacing == pytest.approx(0.3, rel=0.15)


def test_cells_enter_and_leave_at_the_border():
    simulation = simulate_timelapse(400, 6, speed=0.3, cycle=math.inf)
    entered = np.setdiff1d(np.flatnonzero(simulation.cells.frame > 0), link_rows(simulation)[1])
    points = simulation.points[entered]
    assert len(entered) > 20
    assert np.minimum(points, simulation.shape - points).min(1).max() < 50


def test_brightness_persists_under_one_stain_and_less_under_several():
    simulation = simulate_tissue(200, 2)
    source, target = link_rows(simulation)

    def persistence(stains):
        masks, images, _ = render(simulation, stains=stains)
        tables = [regionprops_table(*pair, ["intensity_mean"]) for pair in zip(masks, images, strict=True)]
        brightness = np.log(np.concatenate([table["intensity_mean"] for table in tables]))
        return np.corrcoef(brightness[source], brightness[target])[0, 1]

    assert persistence(1) > 0.9 > 0.7 > persistence(2)


def test_artefacts_are_bright_and_recorded():
    simulation = simulate_timelapse(150, 1)
    masks, images, damage = render(simulation, damaged=0.3)
    peak = regionprops_table(masks[0], images[0], ["intensity_max"])["intensity_max"]
    assert np.median(peak[damage == ARTEFACT]) > 2 * np.median(peak[damage == CLEAN])
    assert cKDTree(simulation.points).query(simulation.points, 2)[0][:, 1].min() > 10
