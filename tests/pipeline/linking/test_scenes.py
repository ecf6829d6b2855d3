"""Small scenes with one right answer, each tried alone, among a few cells and among many."""

import numpy as np
import pandas as pd
import pytest

from cellweave.pipeline.linking.linker import link_timelapse

CROWDS = [0, 3, 60]


def scene(actors, crowd, frames=12, sized=True):
    """`actors` maps a label to {frame: (y, x, area)}. Bystanders wander 40 apart, leaving the actors room."""
    rng = np.random.default_rng(crowd)
    rows = [(t, label, *place) for label, path in actors.items() for t, place in path.items()]
    grid = np.mgrid[-4:5, -4:5].reshape(2, -1).T * 40.0
    grid = grid[np.abs(grid).max(axis=1) > 40]
    for k, home in enumerate(rng.permutation(grid)[:crowd]):
        walk, area = home + rng.normal(0, 1, (frames, 2)).cumsum(axis=0), rng.uniform(80, 140)
        rows += [(t, 100 + k, *walk[t], area) for t in range(frames)]
    cells = pd.DataFrame(rows, columns=["frame", "label", "y", "x", "area"])
    cells[["y", "x"]] += rng.normal(0, 0.3, (len(cells), 2))
    cells["area"] *= rng.normal(1, 0.03, len(cells))
    return cells if sized else cells.drop(columns="area")


def changes(cells):
    """The links that change label or skip a frame, and the number of plain ones that were not found."""
    links = link_timelapse(cells).links.iloc[:, :4].to_numpy().tolist()
    plain = {(t, label) for t, label, u, other in links if label == other and u == t + 1}
    seen = set(zip(cells.frame, cells.label, strict=True))
    lost = sum((t + 1, label) in seen and (t, label) not in plain for t, label in seen)
    return sorted(tuple(link) for link in links if tuple(link[:2]) not in plain or link[1] != link[3]), lost


def path(frames, y=0.0, x=0.0, area=100.0, speed=0.5):
    return {t: (y, x + speed * t, area) for t in frames}


@pytest.mark.parametrize("speed", [0, 0.5, 8])
@pytest.mark.parametrize("frames", [2, 12])
def test_lone_cell(speed, frames):
    assert changes(scene({1: path(range(frames), speed=speed)}, 0)) == ([], 0)


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("sized", [True, False])
def test_division(crowd, sized):
    actors = {1: path(range(6)), 2: path(range(6, 12), -7, area=50), 3: path(range(6, 12), 7, area=50)}
    assert changes(scene(actors, crowd, sized=sized)) == ([(5, 1, 6, 2), (5, 1, 6, 3)], 0)


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("missing", [1, 2, 3])
def test_gap_is_closed(crowd, missing):
    actors = {1: path([*range(4), *range(4 + missing, 12)]), 2: path(range(12), 30)}
    assert changes(scene(actors, crowd)) == ([(3, 1, 4 + missing, 1)], 0)


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("sized", [True, False])
def test_vanishing_cell_takes_neither_a_neighbour_nor_a_newcomer(crowd, sized):
    actors = {1: path(range(6)), 2: path(range(12), 18), 3: path(range(6, 12), -20, -25)}
    assert changes(scene(actors, crowd, sized=sized)) == ([], 0)


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("sized", [True, False])
def test_crossing_cells_keep_their_velocity(crowd, sized):
    actors = {1: path(range(12), -1, -33, speed=6), 2: path(range(12), 1, 33, speed=-6)}
    assert changes(scene(actors, crowd, sized=sized)) == ([], 0)


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("sized", [True, False])
def test_mask_that_splits_for_one_frame_is_no_division(crowd, sized):
    actors = {1: path(range(12)) | path([5], -3, area=55), 2: path([5], 3.7, area=45)}
    links = link_timelapse(scene(actors, crowd, sized=sized)).links
    assert not links.duplicated(["source_frame", "source_label"]).any()
    assert (links.target_label < 100).sum() == 11


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize("sized", [True, False])
def test_masks_that_merge_for_one_frame_make_no_division(crowd, sized):
    apart = [t for t in range(12) if t != 5]
    actors = {1: path(apart, -6), 2: path(apart, 6), 3: path([5], area=200)}
    tracks = link_timelapse(scene(actors, crowd, sized=sized))
    assert not tracks.links.duplicated(["source_frame", "source_label"]).any()
    assert (tracks.cells.groupby("label").track_id.nunique() == 1).all()


@pytest.mark.parametrize("crowd", CROWDS)
def test_daughter_does_not_divide_at_once(crowd):
    """In frame 5 a pair appears that either daughter 2 or the older cell 4 could have made."""
    actors = {
        1: path(range(4), -7, area=200),
        2: path([4], 0),
        3: path(range(4, 12), -14),
        4: path(range(5), 14),
        5: path(range(5, 12), -3),
        6: path(range(5, 12), 7),
        7: path(range(5, 12), 17),
    }
    found, _ = changes(scene(actors, crowd, sized=False))
    assert found == [(3, 1, 4, 2), (3, 1, 4, 3), (4, 2, 5, 5), (4, 4, 5, 6), (4, 4, 5, 7)]


@pytest.mark.parametrize("crowd", CROWDS[1:])
def test_stage_jump(crowd):
    cells = scene({1: path(range(12)), 2: path(range(12), 25, 10)}, crowd)
    cells.loc[cells.frame >= 6, ["y", "x"]] += [70, -45]
    assert changes(cells) == ([], 0)


def test_skipped_frame_numbers_are_elapsed_time():
    """Cells in single file move up by one place during the pause."""
    frames = [0, 1, 2, 3, 8, 9, 10]
    actors = {
        k: path(frames, 35.0 * (k // 6), 20.0 * (k % 6), speed=4 * (-1) ** (k // 6)) for k in range(6, 30)
    }
    links = link_timelapse(scene(actors, 0)).links
    assert len(links) == 24 * 6
    assert (links.source_label == links.target_label).all()


@pytest.mark.parametrize(
    "points",
    [np.zeros((40, 2)), np.c_[np.arange(40.0), np.zeros(40)], np.mgrid[:6, :6, :2].reshape(3, -1).T * 1.0],
    ids=["coincident", "collinear", "lattice"],
)
def test_degenerate_still_frames(points):
    links = link_timelapse([points] * 4).links
    if points.any():
        assert len(links) == 3 * len(points)
        assert (links.source_label == links.target_label).all()
    else:
        assert (links.probability < 0.9).all()


def test_blank_frames_are_bridged_and_one_frame_gives_no_links():
    mask = np.zeros((40, 40), np.uint8)
    mask[5:10, 5:10], mask[25:33, 20:28] = 1, 2
    links = link_timelapse([mask, mask, 0 * mask, mask, 0 * mask]).links
    assert links.iloc[:, :4].to_numpy().tolist() == [[0, 1, 1, 1], [0, 2, 1, 2], [1, 1, 3, 1], [1, 2, 3, 2]]
    assert link_timelapse([mask, 0 * mask]).links.empty
