"""What a time-lapse decides of itself: whether frames are related, sound, and hold dividing cells."""

import numpy as np
import pandas as pd
import pytest
from timelapses import frames_of

from bench.scores import count_errors
from bench.timelapse_cases import as_case, jostling_points, packed_points
from cellweave import link_timelapse
from cellweave.engine import Cells, link
from cellweave.evaluation.culture import simulate_timelapse


def divisions(found):
    return len(found.source) - len(set(found.source))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("frames", "count"), [(2, 60), (2, 400), (5, 150)])
@pytest.mark.parametrize("packed", [False, True])
def test_unrelated_frames_get_no_links(seed, frames, count, packed):
    rng = np.random.default_rng(seed)
    points = [packed_points(count, rng) if packed else rng.random((count, 2)) for _ in range(frames)]
    assert len(link(list(map(Cells, points))).source) == 0


@pytest.mark.parametrize("count", [8, 150, 3000])
def test_a_ruined_frame_is_bridged(count):
    """The segmenter found a few of its cells, as many elsewhere, or thousands of specks."""
    frames = frames_of(simulate_timelapse(150, 7, cycle=200).cells.drop(columns="area"))
    frames[3] = Cells(np.random.default_rng(0).random((count, 2)) * frames[3].points.max())
    found, start = link(frames), np.cumsum([0, *map(len, frames)])
    source, target = (np.searchsorted(start, end, "right") - 1 for end in found.pairs.T)
    assert 3 not in {*source, *target} and ((source == 2) & (target == 4)).sum() > 0.9 * len(frames[2])


@pytest.mark.parametrize("step", [0.15, 0.3])
def test_beads_do_not_divide(step):
    found = link(frames_of(jostling_points(step)[0]))
    assert divisions(found) <= 3 and len(found.source) > 2400


def test_divisions_can_be_ruled_out():
    frames = frames_of(simulate_timelapse(100, 6, cycle=15).cells)
    assert divisions(link(frames)) == divisions(link(frames, divisions="fission")) > 10
    assert divisions(link(frames, divisions="none")) == 0


def test_small_frames_are_judged_together():
    rng = np.random.default_rng(0)
    assert not len(link([Cells(points) for points in rng.uniform(0, 5, (6, 24, 2))]).source)
    walks = rng.uniform(0, 5, (24, 2)) + rng.normal(0, 0.1, (6, 24, 2)).cumsum(axis=0)
    assert len(link([Cells(points) for points in walks]).source) > 115


def test_nuclei_that_condense_to_divide_and_then_swell_keep_their_tracks():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:14, :14].reshape(2, -1) * 35.0
    rows, dividing = [], rng.integers(1, 60, 196)
    for cell, (place, at) in enumerate(zip(np.column_stack([y, x]), dividing, strict=True)):
        size, axis = 450 * rng.lognormal(0, 0.15), rng.permutation([10, 0])
        for frame in range(10):
            place = place + rng.normal(0, 3, 2)
            # A frame does not catch every mitosis.
            share = ({0: 0.55, 1: 0.3} if cell % 3 else {}).get(frame - at, 0.65 if frame > at else 1)
            for label, side in ((cell + 1001, 1), (cell + 2001, -1)) if frame > at else ((cell + 1, 0),):
                rows.append((frame, label, *place + side * axis, size * share * rng.lognormal(0, 0.03)))
    tracks = link_timelapse(pd.DataFrame(rows, columns=["frame", "label", "y", "x", "area"]))
    size = tracks.run["parameters"]["stretches"][0]["cues"]["size"]["mitotic"]["mean"]
    assert len(tracks.tracks) == tracks.cells.label.nunique() > 230
    assert size["one"] > 0.2 > -0.2 > size["one"] + size["entering"]


def test_a_cell_that_is_knocked_loose_is_followed():
    rng = np.random.default_rng(0)
    points = packed_points(60, rng) + rng.normal(0, 0.03, (12, 60, 2)).cumsum(axis=0)
    middle = np.linalg.norm(points[0] - points[0].mean(axis=0), axis=1).argsort()
    for frame, cell in enumerate(middle[:8], 2):
        points[frame:, cell] += 1.5 * np.array([np.cos(frame), np.sin(frame)])
    cells, truth = as_case(points, rng, area=rng.lognormal(0, 0.4, 60) * rng.lognormal(0, 0.02, (12, 60)))
    assert count_errors(link_timelapse(cells).links, truth) == 0
