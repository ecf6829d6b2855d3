"""Stage jumps: motion of a whole frame that is too large for nearest neighbours to reveal."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cellweave.engine.arrays import Floats, squared_length
from cellweave.engine.cells import Cells
from cellweave.engine.frame_trees import FrameTrees
from cellweave.engine.propose.alignment.stages import find_alignment
from cellweave.engine.timeline import NEIGHBOURS, Timeline
from cellweave.engine.tree import Neighbours

# `priors(i, j, points)` gives where the points of frame i are expected in frame j, or None.
Priors = Callable[[int, int, Floats], Floats | None]

_SAMPLE = 128
_VOTERS = 48
_TOLERANCE = 0.3  # how close a cell must land to another to count, in gaps between neighbours
_PROBES = 3
_POOR_FIT = 0.35
_NO_FIT = 0.1
_FEWEST_TO_TURN = 8
_MOST_VOTES = 2000
_THROWS = np.random.default_rng(0).normal(0, 1.5, 1021)


class Jumps(NamedTuple):
    carried: Floats  # where the stage carries each cell on the way to the next frame
    stage: Floats  # how far it has carried the cells by each frame, on average
    near: Neighbours  # the next frame's cells around that place, for all cells that have a next frame
    jumped: np.ndarray  # one a frame
    step: float  # a first guess at the motion that is left, along one axis


def find_jumps(timeline: Timeline, priors: Priors | None, threads: int | None) -> Jumps:
    """Search the pairs that fit worse than the rest, and every pair that fits badly if probes find jumps."""
    trees, pairs = timeline.trees, len(timeline.time) - 1
    given = [_prior(timeline, priors, t) for t in range(pairs)]
    moved = [trees.points(t) if points is None else points for t, points in enumerate(given)]
    jumped = np.array([points is not None for points in given])
    landings = _Landings.of(trees, range(1, pairs + 1), moved, _SAMPLE)
    fit, misses = landings.fit, np.split(landings.misses, landings.tried.cumsum()[:-1])
    usual, failures, search = np.median(fit), 0, _Search(trees, threads)
    for t in np.argsort(fit, kind="stable").tolist():
        unusual = fit[t] < 0.6 * usual and landings.tried[t] * (usual - fit[t]) > 3
        if fit[t] < _POOR_FIT and (failures < _PROBES or unusual):
            better = search.realign(
                moved[t], t + 1, may_turn=bool(unusual or (usual < _NO_FIT and failures < 1))
            )
            failures += 1 if better is None else -_PROBES
            if better is not None:
                moved[t], jumped[t] = better, True
                misses[t] = _Landings.of(trees, [t + 1], [better], _SAMPLE).misses

    shifts = np.zeros((pairs + 1, timeline.dimensions))
    for t in jumped.nonzero()[0].tolist():
        shifts[t + 1] = (moved[t] - trees.points(t)).mean(axis=0)
    speeds = np.concatenate(misses) / np.diff(timeline.time).repeat(landings.tried)
    step = np.median(speeds) / math.sqrt(timeline.dimensions - 0.6)
    step = float(max(step, speeds.clip(max=0.5).mean() / 4, 0.01))
    carried = np.concatenate(moved)
    near = trees.nearest(timeline.cells.frame[: len(carried)] + 1, carried, NEIGHBOURS, threads)
    return Jumps(np.concatenate([carried, trees.points(pairs)]), shifts.cumsum(axis=0), near, jumped, step)


def _prior(timeline: Timeline, priors: Priors | None, t: int) -> Floats | None:
    cells = timeline.cells
    given = priors(cells.index[t], cells.index[t + 1], cells.frames[t].points) if priors else None
    return None if given is None else (given[cells.order[t]] - timeline.origin) / timeline.unit


def _sample(points: Floats, most: int) -> Floats:
    return points[:: -(-len(points) // most)]


def _closeness(squared_distance: Floats) -> Floats:
    return np.exp(-0.5 / _TOLERANCE**2 * squared_distance)


class _Landings(NamedTuple):
    """How well each of several sets of points lands on the cells of a frame."""

    tried: np.ndarray  # points
    share: Floats  # that land
    chance: Floats  # the share that land when thrown a few gaps away at random
    misses: Floats  # of all sets, end to end

    @classmethod
    def of(cls, trees: FrameTrees, frames: Sequence[int], sets: Sequence[Floats], most: int) -> "_Landings":
        samples = [_sample(points, most) for points in sets]
        count, points = np.array([len(sample) for sample in samples]), np.concatenate(samples)
        thrown = points + np.resize(_THROWS, points.shape)
        exact, random = (
            trees.nearest(np.repeat(frames, count), p, 1).squared_distance[:, 0] for p in (points, thrown)
        )
        share, chance = (
            np.add.reduceat(_closeness(d), count.cumsum() - count) / count for d in (exact, random)
        )
        return cls(count, share, chance, np.sqrt(exact))

    @property
    def fit(self) -> Floats:
        """0 if no more points land than by chance, 1 if all do."""
        return (self.share - self.chance) / (1.001 - self.chance)


@dataclass
class _Search:
    trees: FrameTrees
    threads: int | None
    has_turned: bool = False

    def realign(self, points: Floats, frame: int, may_turn: bool) -> Floats | None:
        """The points after a shift or, failing that, a turn, if clearly more of them then land on a cell."""
        shifts = self._voted_shifts(points, frame)
        landings = _Landings.of(
            self.trees, [frame] * (1 + len(shifts)), [points, *(points + shifts[:, None])], _SAMPLE
        )
        best, count = int(landings.share.argmax()), landings.tried[0]
        # A shift can always land one cell, and the best of many lands a few more by chance.
        needed = (
            max(landings.share[0], landings.chance.mean() * (count > 12))
            + (1 + 0.9 * math.sqrt(count)) / count
        )
        shifted = points + shifts[best - 1] if landings.share[best] > needed else None
        if may_turn and (shifted is None or landings.fit[best] < _POOR_FIT):
            turned = self._matched(points, frame)
            if turned is not None:
                share = _Landings.of(self.trees, [frame], [turned], _SAMPLE).share[0]
                if share > max(needed, landings.share[best]):
                    self.has_turned = True
                    return turned
        return shifted

    def _voted_shifts(self, points: Floats, frame: int) -> Floats:
        """The commonest offsets from a few cells to the cells of the frame, each refined."""
        voters, sample, cells = _sample(points, _VOTERS), _sample(points, _SAMPLE), self.trees.trees.points
        offsets = (_nearby(self.trees.points(frame), voters) - voters[:, None]).reshape(-1, points.shape[1])
        winners = []
        # Two grids, half a box apart, so that a cluster is not always cut by a border.
        for phase in (0.0, 0.5):
            box = np.floor(offsets / (2.5 * _TOLERANCE) + phase).astype(np.int64) @ (
                1 << 20 * np.arange(points.shape[1])
            )
            boxes, votes = np.unique(box, return_counts=True)
            winners += [
                offsets[box == winner].mean(axis=0) for winner in boxes[np.argsort(-votes, kind="stable")[:3]]
            ]
        shifts = np.array(winners)
        for _ in range(2):
            found = self.trees.nearest(frame, np.concatenate(sample + shifts[:, None]), 1)
            weight = _closeness(found.squared_distance).reshape(len(shifts), -1, 1) + 1e-12
            shifts = (weight * (cells[found.cell.reshape(len(shifts), -1)] - sample)).sum(
                axis=1
            ) / weight.sum(axis=1)
        return shifts

    def _matched(self, points: Floats, frame: int) -> Floats | None:
        """Carry the points by the affine map of the links that the section matcher finds.

        It is slow to give up, so until it has once helped, it gets only frames that do not fit at all.
        """
        targets = self.trees.points(frame)
        if len(points) < _FEWEST_TO_TURN or (
            not self.has_turned and _Landings.of(self.trees, [frame], [points], 2048).fit[0] > _NO_FIT
        ):
            return None
        alignment = find_alignment(Cells(points), Cells(targets), None, None, self.threads, lambda *_: None)[
            0
        ]
        anchors, pair = alignment.anchored(), alignment.pair
        if len(anchors) < max(_FEWEST_TO_TURN, 0.3 * len(points)):
            return None
        source, target = pair.source.tree.row[anchors], pair.target.tree.row[alignment.maps.partner[anchors]]
        design = np.column_stack([points - points.mean(axis=0), np.ones(len(points))])
        return (
            points + design @ np.linalg.lstsq(design[source], targets[target] - points[source], rcond=1e-6)[0]
        )


def _nearby(targets: Floats, voters: Floats) -> Floats:
    """For each voter, all targets or, in a large frame, the nearest few thousand."""
    if len(targets) <= _MOST_VOTES:
        return targets
    return np.array(
        [targets[np.argpartition(squared_length(targets - v), _MOST_VOTES)[:_MOST_VOTES]] for v in voters]
    )
