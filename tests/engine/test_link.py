"""The engine as other trackers extend it."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from section_pairs import TURN, link_set, tissue_pair

from cellweave.engine import Candidates, Cells, Divisions, Overlaps, Scores, assign, link, match, propagate

MODES = ["timelapse", "sections"]


def still_frames(frames=3, count=60, **features):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 100, (count, 2))
    return [Cells(points + rng.normal(0, 0.2, points.shape), features=features) for _ in range(frames)]


def onward(frames, count=60):
    return {(cell, cell + count) for cell in range((frames - 1) * count)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("frames", [0, 1, 2, 5])
def test_any_number_of_frames(mode, frames):
    assert link_set(link(still_frames(frames), mode=mode)) == onward(frames)


@pytest.mark.parametrize("mode", MODES)
def test_a_missed_cell_and_a_blank_frame_are_bridged(mode):
    first, second, third, fourth = still_frames(4)
    found = link([first, Cells(second.points[10:]), third, Cells(np.empty((0, 2))), fourth], mode=mode)
    assert link_set(found) >= {(k, 110 + k) for k in range(10)} | {(110 + k, 170 + k) for k in range(60)}


def test_sections_of_a_stack_may_turn():
    frames = still_frames()
    frames[1] = Cells(frames[1].points @ TURN)
    assert link_set(link(frames, mode="sections")) == onward(3)


@pytest.mark.parametrize("mode", MODES)
def test_only_the_callers_candidates_are_weighed(mode):
    given = {(k, k + 60) for k in range(10, 120)} | {(k, k + 61) for k in range(50)}
    found = link(still_frames(), mode=mode, candidates=sorted(given), keep_candidates=True)
    assert link_set(found) == {(k, k + 60) for k in range(10, 120)}
    assert link_set(found) <= link_set(found.candidates) <= given


@pytest.mark.parametrize("mode", MODES)
def test_forced_and_forbidden_links(mode):
    found = link(still_frames(), mode=mode, forced=[[0, 61], [5, 125]], forbidden=[[70, 130]])
    assert {(0, 61), (5, 125)} <= link_set(found) and not {(0, 60), (1, 61), (65, 125), (70, 130)} & link_set(
        found
    )
    assert len(set(found.target)) == len(found.target) > 110


def test_the_example_cue_mends_most_errors(capsys):
    example = Path(__file__).parents[2] / "examples/own_cue.py"
    runpy.run_path(example)
    without, with_it = (
        1500 - int(line.split(": ")[1].split()[0]) for line in capsys.readouterr().out.splitlines()
    )
    assert with_it < 0.4 * without and len(example.read_text().splitlines()) < 40


class Veto:
    def __init__(self, score):
        self.score = score

    def fit(self, graph, beliefs):
        assert beliefs.link.shape == graph.source.shape


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wrap", [lambda scores: scores, lambda scores: Scores(move=scores)])
def test_a_cue_sees_the_callers_cells(mode, wrap):
    cue = Veto(lambda graph: wrap(np.where(graph.cells.row[graph.source] % 60 == 7, -np.inf, 0)))
    assert link_set(link(still_frames(2), mode=mode, cues=[cue])) == onward(2) - {(7, 67)}


@pytest.mark.parametrize("divisions", [False, True])
@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda graph: 1 / 0, "Veto failed to score: ZeroDivisionError"),
        (lambda graph: np.full(len(graph), np.nan), "Veto gave NaN"),
        (lambda graph: np.zeros(3), r"Veto must give numbers of shape \(\d+,\), got \(3,\)"),
        (lambda graph: None, "Veto must give numbers"),
        (lambda graph: Scores(end=np.zeros(3)), r"Veto must give numbers of shape \(120,\)"),
    ],
)
def test_a_faulty_cue_is_named(divisions, score, message):
    with pytest.raises(ValueError, match=message):
        match(*still_frames(2), divisions=divisions, cues=[Veto(score)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cues": ["CD8"]}, "'CD8' is not a feature of the cells of frame 0"),
        ({"cues": [3]}, "the cue int must be"),
        ({"without": ["triplets"]}, "'triplets' is not one of the cues"),
        ({"times": [0, 2, 1]}, "3 rising numbers"),
        ({"mode": "movie"}, "mode must be"),
        ({"candidates": [[70, 3]]}, r"\[70, 3\] does not lead to a later frame"),
        ({"forced": [[0, 180]]}, "outside"),
        ({"overlaps": [None]}, "an entry for each frame but the last"),
        ({"priors": lambda i, j, points: points[:3]}, "prior must have the shape"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        link(still_frames(), **options)


def test_features_are_checked_and_may_be_text():
    assert Cells(np.eye(2), features={"kind": ["T", None]}).features["kind"].tolist() == ["T", ""]
    with pytest.raises(ValueError, match="'CD8' must have 2 rows"):
        Cells(np.eye(2), features={"CD8": [1, 2, 3]})


def test_match_links_packed_masks_by_their_overlaps():
    """The centroids would give each cell its own row; the overlaps say the next."""
    cells, rows = Cells(still_frames(1)[0].points, np.full(60, 100)), np.arange(60)
    overlaps = Overlaps(np.tile(rows, 2), np.append(rows, (rows + 1) % 60), np.repeat([10, 80], 60))
    assert link_set(match(cells, cells, overlaps=overlaps)) == {(k, (k + 1) % 60) for k in rows}
    with pytest.raises(ValueError, match="target must be a row of the 60 cells"):
        match(cells, cells, overlaps=overlaps._replace(target=overlaps.target + 1))


def test_a_class_helps_between_sections():
    source, target, truth = tissue_pair(1000, sized=False, jitter=0.35, missed=0.2, false=0.2)
    kinds = [np.random.default_rng(seed).integers(0, 12, len(c)) for seed, c in enumerate((source, target))]
    ours, theirs = np.array(sorted(truth)).T
    kinds[1][theirs] = kinds[0][ours]
    pair = [
        Cells(c.points, features={"kind": k.astype(str)})
        for c, k in zip((source, target), kinds, strict=True)
    ]
    assert len(link_set(match(*pair, cues=["kind"])) ^ truth) < 0.6 * len(link_set(match(*pair)) ^ truth)


def test_a_host_calls_the_messages_and_the_assignment_alone():
    candidates = Candidates.of(source=[0, 0, 1], target=[0, 1, 1], score=np.log([2, 6, 3]))
    # The five matchings weigh 1, 2, 6, 3 and 2 * 3.
    assert propagate(candidates).link == pytest.approx(np.array([8, 6, 9]) / 18, abs=1e-3)
    divisions = Divisions.of(candidates, first=[0], second=[1], score=[5.0])
    assert assign(candidates, divisions).chosen.tolist() == [True, True, False]
    for call in (
        lambda: Candidates.of([1, 0], [0, 0], [1, 1]),
        lambda: Candidates.of([0], [-1], [1]),
        lambda: Candidates.of([0], [0], [np.nan]),
        lambda: Divisions.of(candidates, [0], [2], [1]),
        lambda: Divisions.of(candidates, [0], [3], [1]),
    ):
        with pytest.raises(ValueError, match="must"):
            call()
