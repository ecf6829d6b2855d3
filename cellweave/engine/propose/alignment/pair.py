"""Two sections in the engine's own terms: indexed, in canonical order, with no unit."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel, thread_map
from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.cells import Cells
from cellweave.engine.propose.alignment.neighbourhoods import neighbourhoods
from cellweave.engine.tree import BEGIN, END, PARENT, Tree, build_tree

# Two rings of cells in the plane, and three where few of them have a partner.
NEIGHBOURS, _MANY_NEIGHBOURS = 12, 28
# Coordinates are rounded to this many steps, far finer than any noise and far coarser than a double.
_GRID = 2.0**34
_WORTH_A_THREAD = 4096


class Section(NamedTuple):
    """Arrays have one entry a cell, in tree order."""

    tree: Tree
    radius: Floats  # standardised within the section; zero without sizes
    squared_spacing: Floats  # the spacing is the side of the square or cube that a cell has to itself


class Guide(NamedTuple):
    """Embeddings that help to align a pair. See `guide.realign`."""

    source: Floats = np.empty((0, 0))
    target: Floats = np.empty((0, 0))
    alike: Floats = np.empty((0, 3))  # for each source cell: 1 / squared reach, least ratio, and gain


class Pair(NamedTuple):
    source: Section
    target: Section
    neighbours: Indices  # of the source cells, nearest first
    shift: Floats  # carries a source point to the same place in the target
    unit: float  # the input's length that became 1
    guide: Guide = Guide()

    @property
    def is_wide(self) -> bool:
        return self.neighbours.shape[1] > NEIGHBOURS

    @property
    def packing(self) -> float:
        """From 0 to 1: the cells' worth of space within a cell's nearest neighbour, beyond chance's one."""
        points, some = self.source.tree.points, sample(len(self.neighbours), 500)
        steps = points[self.neighbours[some, 0]] - points[some]
        squared = np.einsum("ni,ni->n", steps, steps) / self.source.squared_spacing[some]
        return min(max(float(ball_volume(squared, points.shape[1]).mean()) - 1, 0.0), 1.0)


def ball_volume(squared_radius: Floats, dimensions: int) -> Floats:
    return math.pi * squared_radius if dimensions == 2 else math.pi * 4 / 3 * squared_radius**1.5


def prepare(
    source: Cells,
    target: Cells,
    prior: Floats | None = None,
    threads: int | None = None,
    stretch: Floats | None = None,
) -> Pair:
    """Index two non-empty sections. A prior replaces the source's points; `stretch`, (2, d), scales both."""
    given = [source.points if prior is None else prior, target.points]
    if stretch is not None:
        given = [points * factors for points, factors in zip(given, stretch, strict=True)]
    low, high = np.empty((2, 2, given[0].shape[1]))
    for side, points in enumerate(given):
        _bounds(points, low[side], high[side])
    extent = (high - low).max(axis=0)
    # Lone cells give no length to measure their distance by.
    unit, shift = float(extent.max()) or 1.0, (low[0] - low[1]) * extent.any()
    # Flat sections given in 3D are matched in their plane, where chance is much likelier.
    axes = np.arange(len(extent))
    if len(axes) == 3 and extent.min() == 0:
        axes = np.delete(axes, extent.argmin())

    def index(side: int) -> Section:
        cells, points = (source, target)[side], np.empty((len(given[side]), len(axes)))
        _normalise(given[side], low[side], unit, axes, points)
        tree = build_tree(points, cells.tie_breakers())
        sized = source.size is not None and target.size is not None
        radius = _radii(cells.size[tree.row], len(axes)) if sized and cells.size is not None else None
        return Section(tree, np.zeros(len(points)) if radius is None else radius, np.empty(len(points)))

    first, second = thread_map(index, range(2), threads if len(source) > _WORTH_A_THREAD else 1)
    near = neighbourhoods(first.tree, min(NEIGHBOURS, len(source) - 1) or 1, threads)
    # The ball that reaches a cell's kth neighbour holds k cells.
    share = (math.pi if len(axes) == 2 else math.pi * 4 / 3) / near.cell.shape[1]
    np.clip(near.reach * share ** (2 / len(axes)), _GRID**-2, 1.0, out=first.squared_spacing)
    _spacing_from_boxes(second.tree, second.squared_spacing)
    return Pair(first, second, near.cell, np.rint(shift[axes] / unit * _GRID) / _GRID, unit)


def widen(pair: Pair, threads: int | None = None) -> Pair:
    """The pair with more neighbours a cell, for when few of them have a partner or positions are noisy."""
    count = min(_MANY_NEIGHBOURS, len(pair.neighbours) - 1)
    if count <= pair.neighbours.shape[1]:
        return pair
    return pair._replace(neighbours=neighbourhoods(pair.source.tree, count, threads).cell)


def _radii(size: Floats, dimensions: int) -> Floats | None:
    """Outlines err by a width, so radii differ more evenly than areas or their logarithms do."""
    radius = np.sqrt(size) if dimensions == 2 else np.cbrt(size)
    ranked = np.sort(radius[sample(len(radius), 1024)])
    middle, tail = ranked[len(ranked) // 2], len(ranked) // 10
    spread = (ranked[-1 - tail] - ranked[tail]) / 3
    if spread <= 1e-9 * middle:
        return None
    return np.rint((radius - middle) * (2.0**20 / spread)) * 2.0**-20


@kernel
def _bounds(points: Floats, low: Floats, high: Floats) -> None:
    """Fill `low` and `high`, (d,), with the least and the greatest of `points`, (n, d), along each axis."""
    for axis in range(points.shape[1]):
        least = most = points[0, axis]
        for i in range(len(points)):
            least, most = min(least, points[i, axis]), max(most, points[i, axis])
        low[axis], high[axis] = least, most


@kernel
def _normalise(points: Floats, low: Floats, unit: float, axes: np.ndarray, out: Floats) -> None:
    """out = (points - low) / unit, along `axes`; `points` is (n, d) and `out` (n, len(axes)).

    Rounding hides the last bits, which a change of unit or origin alters and which would break ties.
    """
    for i in range(len(points)):
        for column in range(len(axes)):
            axis = axes[column]
            out[i, column] = np.rint((points[i, axis] - low[axis]) / unit * _GRID) / _GRID


@kernel
def _spacing_from_boxes(tree: Tree, spacing: Floats) -> None:
    """Fill `spacing`, (n,), with (volume / cells) ** (2 / d) of the box above each cell's leaf.

    Rougher than a neighbour search, and enough to tell a crowded place from an empty one.
    """
    dimensions, last, value = len(tree.axes), -1, 1.0
    for i in range(len(spacing)):
        node = max(tree.nodes[tree.leaf[i], PARENT], 0)
        if node != last:
            last, count = node, tree.nodes[node, END] - tree.nodes[node, BEGIN]
            longest, volume = 1.0 / _GRID, 1.0
            for axis in range(dimensions):
                longest = max(longest, tree.high[node, axis] - tree.low[node, axis])
            for axis in range(dimensions):
                volume *= tree.high[node, axis] - tree.low[node, axis] + 2 * longest / count
            value = (volume / count) ** (2 / dimensions)
        spacing[i] = value
