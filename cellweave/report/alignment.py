"""Where a run's links carry the cells of one frame in another, and where they show a tear.

Points are complex numbers, x + iy. Every run draws its report, so this uses only what linking has loaded:
`fit_transform`, which images need, takes longer than the linking itself.
"""

from typing import NamedTuple

import numpy as np

from cellweave.engine.arrays import sample
from cellweave.engine.tree import build_tree, nearest, neighbours

_NEIGHBOURS = 6
_POSE_LINKS, _FEWEST_FOR_AFFINE = 2000, 12
# A time-lapse that seems to turn or grow by less than this has only moving cells.
_STAGE_TURN = 0.15
# At a tear, this share of neighbouring cells move apart by this many times the usual amount.
_TORN_SHARE, _TORN_JUMP = 0.002, 6.0


class Pose(NamedTuple):
    """The affine map p -> turn p + flip conj(p) + shift."""

    turn: complex = 1
    flip: complex = 0
    shift: complex = 0

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.turn * points + self.flip * np.conj(points) + self.shift

    @property
    def mirrored(self) -> bool:
        return abs(self.flip) > abs(self.turn)

    @property
    def similarity(self) -> complex:
        """The turn and the scale, which follow the mirroring if there is any."""
        return (self.flip if self.mirrored else self.turn) or 1

    def undo(self, offsets: np.ndarray) -> np.ndarray:
        """Turn, scale and mirror offsets back."""
        turned = offsets / self.similarity
        return np.conj(turned) if self.mirrored else turned


class ShiftField:
    """At least three links: where each lies, and its `shift`, which is what an affine map leaves of it."""

    def __init__(self, points: np.ndarray, shift: np.ndarray) -> None:
        self._tree = build_tree(np.column_stack([points.real, points.imag]))
        self._count = min(_NEIGHBOURS, len(points) - 1)
        # All arrays are in the tree's order; those with two axes have a column for each neighbour.
        self._near, squared_distance = neighbours(self._tree, self._count, threads=1)
        self._shift, distance = shift[self._tree.row], np.sqrt(squared_distance)
        change = np.abs(self._shift[self._near] - self._shift[:, None])
        self._usual = float(np.median(change[sample(len(change), _POSE_LINKS)]))
        # A wrong link or a bad outline disagrees with nearly every neighbour.
        self._sound = np.count_nonzero(change < 3 * self._usual + 0.05 * distance, axis=1) > 1
        self._distance, self._parted = distance, self._parts(change, distance)

    def tears(self) -> np.ndarray:
        """(n, 2) neighbouring links that part at a tear or fold; none if they are too few to make one."""
        ours, rank = self._parted.nonzero()
        pairs, count = np.column_stack([ours, self._near[ours, rank]]), len(self._near)
        pairs = pairs[self._sound[pairs].all(axis=1)]
        # A tear is a line, so its share of the cells falls as a large section grows.
        least = max(_TORN_SHARE * _NEIGHBOURS * min(count, 55 * np.sqrt(count)), 6)
        return self._tree.row[pairs if count >= 30 and len(pairs) > least else pairs[:0]]

    def at_links(self) -> np.ndarray:
        """Each link's shift as its neighbours have it. Its own only tells on which side of a tear it lies."""
        shifts, own = np.empty_like(self._shift), self._sound & ~self._parted.all(axis=1)
        shifts[self._tree.row[own]] = self._mean(self._near[own], self._parted[own])
        shifts[self._tree.row[~own]] = self._led(self._near[~own], self._distance[~own])
        return shifts

    def at(self, points: np.ndarray) -> np.ndarray:
        found = nearest(self._tree, np.column_stack([points.real, points.imag]), self._count, threads=1)
        return self._led(found.cell, np.sqrt(found.squared_distance))

    def _led(self, near: np.ndarray, distance: np.ndarray) -> np.ndarray:
        """The mean shift of those neighbours that go with the nearest sound one."""
        leader = near[np.arange(len(near)), self._sound[near].argmax(axis=1)]
        return self._mean(near, self._parts(np.abs(self._shift[near] - self._shift[leader, None]), distance))

    def _mean(self, near: np.ndarray, parted: np.ndarray) -> np.ndarray:
        weight = ~parted / np.arange(2, self._count + 2)
        return np.einsum("ij,ij->i", self._shift[near], weight) / np.einsum("ij->i", weight)

    def _parts(self, change: np.ndarray, distance: np.ndarray) -> np.ndarray:
        return change > _TORN_JUMP * self._usual + 0.15 * distance


def as_complex(points: np.ndarray) -> np.ndarray:
    """From rows of y and x."""
    return points[:, 1] + 1j * points[:, 0]


def fit_pose(start: np.ndarray, end: np.ndarray, timelapse: bool) -> Pose:
    """Least squares on links. A few links, or links on one line, give a similarity."""
    if not len(start):
        return Pose()
    start, end = (points[sample(len(points), _POSE_LINKS)] for points in (start, end))
    before, after = start - start.mean(), end - end.mean()
    spread, skew = np.vdot(before, before).real, before @ before
    many, turn, flip = len(start) >= _FEWEST_FOR_AFFINE, 1 + 0j, 0j
    if spread and (many or not timelapse):
        turn, flip = np.vdot(before, after) / spread, before @ after / spread
        if many and not timelapse and abs(skew) < 0.99 * spread:
            turn, flip = np.linalg.lstsq(np.column_stack([before, before.conj()]), after)[0]
        else:
            turn, flip = (0j, flip) if len(start) > 3 and abs(flip) > 1.1 * abs(turn) else (turn, 0j)
    if timelapse and abs(turn - 1) < _STAGE_TURN:
        turn, flip = 1 + 0j, 0j
    return Pose(turn, flip, end.mean() - Pose(turn, flip)(start.mean()))
