"""A time-lapse's cells in space and time, with all that can be known of them before any is linked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cellweave._runtime import kernel, thread_map
from cellweave.engine.arrays import Floats, Indices, squared_length
from cellweave.engine.cells import Cells
from cellweave.engine.frame_trees import FrameTrees
from cellweave.engine.graph import Stack
from cellweave.engine.tree import Tree, build_tree
from cellweave.engine.vectors import Axes

NEIGHBOURS = 12
_TICKS = 2**24 - 3  # a prime, so that round coordinates seldom fall half way between two


@dataclass
class Timeline:
    """Lengths are in typical gaps between neighbours, and times in typical intervals."""

    cells: Stack
    trees: FrameTrees
    time: Floats  # of each frame
    interval: Floats  # from each cell's frame to the next
    origin: Floats
    unit: float  # the input's length that became 1
    field: tuple[Floats, Floats]  # the corners of the field of view
    neighbours: Indices  # nearest first, padded with -1
    log_density: Floats  # of the cells around each
    crowding: dict[str, Floats]  # features: that density, and the distance to the nearest cell, both as logs

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def points(self) -> Floats:
        return self.trees.trees.points

    @property
    def dimensions(self) -> int:
        return self.points.shape[1]

    def elapsed(self, source: Indices, target: Indices) -> Floats:
        frame = self.cells.frame
        return (self.time.take(frame.take(target)) - self.time.take(frame.take(source))).astype(np.float32)

    def among_others(self, values: Floats) -> Floats:
        """For each cell, the sum over the other cells of its frame."""
        return np.add.reduceat(values, self.cells.start[:-1]).take(self.cells.frame, axis=0) - values

    def exposure(self, points: Floats, sd: Floats) -> Floats:
        """Log odds that a point, known to within `sd`, is out of the field; 0 well inside it."""
        odds = np.empty(len(points), np.float32)
        _odds_outside(points, sd, *self.field, self.trees.trees.axes, odds)
        return np.log(odds)


@kernel
def _odds_outside(points: Floats, sd: Floats, low: Floats, high: Floats, axes: Axes, out: Floats) -> None:
    """out = (1 + 100 p) / (1.01 - p), where p = (1 - z / sqrt(2 + z^2)) / 2.

    z is the depth of each of `points`, (n, d), in the box from `low` to `high`, (d,), over its `sd`, (n,).
    """
    for i in range(len(points)):
        depth = np.inf
        for axis in range(len(axes)):
            depth = min(depth, points[i, axis] - low[axis], high[axis] - points[i, axis])
        outside = 0.5 - 0.5 * depth / math.sqrt(2 * sd[i] * sd[i] + depth * depth)
        out[i] = (1 + 100 * outside) / (1.01 - outside)


def build_timeline(frames: Sequence[Cells], times: Floats, index: list[int], threads: int | None) -> Timeline:
    """Of the frames at `index`: at least two, none of them empty."""
    chosen = [frames[i] for i in index]
    trees, origin, tick = _index(chosen, threads)
    first_row = np.cumsum([0, *map(len, frames)])[index]
    cells = Stack(chosen, [tree.row for tree in trees], index, first_row)
    joined = FrameTrees.of(trees)
    found = joined.neighbours(cells.frame, NEIGHBOURS, threads)
    gap = _typical_gap(joined, found.squared_distance[:, 0])
    joined, counts = joined.scaled(1 / gap), np.diff(cells.start)

    span, dimensions = joined.trees.high[joined.node_start[:-1]].max(axis=0), len(origin)
    ball = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
    local = 4 / (ball * (found.squared_distance[:, 3] / gap**2 + 0.01) ** (dimensions / 2))
    # Four neighbours give a noisy density, which the frame's own steadies.
    density = np.log(0.8 * local + 0.2 * counts[cells.frame] / np.prod(span + 1), dtype=np.float32)
    # The outermost cells fall short of the field's edge, and the fewer there are the more. A sheet has no
    # edge across itself.
    margin = np.where(span > 1, (span + 12) / counts.mean() / 2, 3.0)
    time = times[index] - times[index[0]]
    time /= np.sort(np.diff(time))[(len(time) - 2) // 2]
    interval = np.append(np.diff(time), 1.0).astype(np.float32).repeat(counts)
    # A colony's rim is no edge: in most frames it falls short of where it reaches in all.
    low, high = (
        np.median(end[joined.node_start[:-1]], axis=0) for end in (joined.trees.low, joined.trees.high)
    )
    field = -np.maximum(margin, low), span + np.maximum(margin, span - high)
    clearance = np.log(0.05 + (np.sqrt(found.squared_distance[:, 0]) / gap).clip(max=10), dtype=np.float32)
    crowding = {"crowding": density - density.mean(), "clearance": clearance}
    return Timeline(cells, joined, time, interval, origin, gap * tick, field, found.cell, density, crowding)


def _index(frames: Sequence[Cells], threads: int | None) -> tuple[list[Tree], Floats, float]:
    """A tree for each frame, with coordinates as whole ticks from an origin.

    That removes the rounding that a change of unit or origin leaves, which could break ties.
    """
    points = np.concatenate([cells.points for cells in frames]).T.copy()
    origin = points.min(axis=1)
    tick = (float((points.max(axis=1) - origin).max()) or 1.0) / _TICKS

    def index(cells: Cells) -> Tree:
        return build_tree(np.rint((cells.points - origin) / tick), cells.tie_breakers())

    # Small frames are quicker on one thread than handed out.
    return (
        list(thread_map(index, frames, threads if points.shape[1] > 1000 * len(frames) else 1)),
        origin,
        tick,
    )


def _typical_gap(trees: FrameTrees, squared_gaps: Floats) -> float:
    """The median distance to the nearest cell or, for lone cells, ten of their steps."""
    gaps = squared_gaps[(squared_gaps > 0) & (squared_gaps < np.inf)]
    if not len(gaps):
        steps = squared_length(np.diff(trees.trees.points[trees.start[:-1]], axis=0))
        gaps = 100 * steps[steps > 0]
    return math.sqrt(np.median(gaps)) if len(gaps) else 1.0
