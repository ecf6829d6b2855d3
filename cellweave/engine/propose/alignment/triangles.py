"""Seeds from triangles of the same shape, which imply a rotation, mirrored or not, and a scale."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.model import Model, size_error, variance_at
from cellweave.engine.propose.alignment.pair import Pair, Section
from cellweave.engine.propose.alignment.seeds import (
    SIDE_ERROR,
    SIZE_ERROR,
    STRETCH,
    Constellations,
    Seeds,
    consider,
)
from cellweave.engine.vectors import ZERO, Axes, Vector, add_outer, cross, dot, load, subtract, times, unit

# Which two of a cell's nearest five make a triangle with it.
_NEAREST = 5
# Caps the work on lattices, where every triangle looks like every other.
_MOST_HITS = 1024


class Triangles(NamedTuple):
    """A cell and two of its neighbours, in order of the middle side."""

    corners: Indices  # (m, 3): the cell's row among the constellations, and the nearer neighbour first
    sides: Floats  # (3, m): to the first neighbour, to the second, and between them

    @classmethod
    def of(cls, section: Section, cells: Constellations) -> "Triangles":
        most = len(cells.cell) * math.comb(_NEAREST, 2)
        corners, sides = np.empty((most, 3), np.int32), np.empty((3, most))
        count = _enumerate(section.tree.points, section.tree.axes, cells, cls(corners, sides))
        order = sides[1, :count].argsort()
        return cls(corners.take(order, axis=0), sides.take(order, axis=1))


def congruent(
    pair: Pair, model: Model, ours: Constellations, theirs: Constellations, zoom: float = 1.0
) -> Seeds:
    """For each of our triangles, the best match to one of theirs, up to `zoom` times as large or as small."""
    queries, index = Triangles.of(pair.source, ours), Triangles.of(pair.target, theirs)
    seeds = Seeds.empty(len(queries.corners), len(pair.shift))
    _look_up(pair, model, ours, queries, theirs, index, zoom, seeds)
    return seeds


@helper
def _side(points: Floats, start: int, end: int, axes: Axes) -> tuple[Vector, float]:
    side = subtract(load(points, end, axes), load(points, start, axes))
    return side, math.sqrt(dot(side, side, axes))


@kernel
def _enumerate(points: Floats, axes: Axes, cells: Constellations, out: Triangles) -> int:
    """Fill `out` with every triangle that has three sides, in no order. Returns their number.

    `points` is (n, d). A triangle is one of `cells` and two of its nearest neighbours.
    """
    count = 0
    for row, a in enumerate(cells.cell):
        for rank, c in enumerate(cells.around[row, :_NEAREST]):
            for b in cells.around[row, :rank]:
                out.corners[count, 0], out.corners[count, 1], out.corners[count, 2] = row, b, c
                for side, (start, end) in enumerate(((a, b), (a, c), (b, c))):
                    out.sides[side, count] = _side(points, max(start, 0), max(end, 0), axes)[1]
                count += min(b, c) >= 0 and min(out.sides[0, count], out.sides[2, count]) > 0
    return count


@helper
def _frame(points: Floats, a: int, b: int, c: int, axes: Axes) -> tuple[Vector, Vector]:
    """A triangle's own axes, the first along its side from a to c."""
    first, side = unit(_side(points, a, c, axes)[0], axes), _side(points, a, b, axes)[0]
    return first, unit(subtract(side, times(first, dot(side, first, axes), axes)), axes)


@kernel
def _look_up(
    pair: Pair,
    model: Model,
    ours: Constellations,
    queries: Triangles,
    theirs: Constellations,
    index: Triangles,
    zoom: float,
    seeds: Seeds,
) -> None:
    """`consider` each triangle of `index` whose sides and radii fit a query's. There is one seed a query.

    Sides fit if the sum of (theirs - scale * ours)^2 / (noise + STRETCH * ours^2) is below SIDE_ERROR, at the
    best scale within `zoom`.
    """
    axes, before, after = pair.source.tree.axes, pair.source.radius, pair.target.radius
    for query in range(2 * len(queries.corners)):
        # The index lists the nearer neighbour first, and noise can change which one that is.
        seed, swap = divmod(query, 2)
        own, b, c = queries.corners[seed, 0], queries.corners[seed, 1 + swap], queries.corners[seed, 2 - swap]
        a, ab, ac, bc = (
            ours.cell[own],
            queries.sides[swap, seed],
            queries.sides[1 - swap, seed],
            queries.sides[2, seed],
        )
        noise = 2 * variance_at(model, pair.source.squared_spacing[a])
        w = 1 / (noise + STRETCH * ab * ab), 1 / (noise + STRETCH * ac * ac), 1 / (noise + STRETCH * bc * bc)
        u, v = _frame(pair.source.tree.points, a, b, c, axes)
        window, norm, hits = math.sqrt(SIDE_ERROR / w[1]), 1 / (w[0] * ab**2 + w[1] * ac**2 + w[2] * bc**2), 0
        for hit in range(np.searchsorted(index.sides[1], ac / zoom - window), len(index.corners)):
            xy, xz, yz = index.sides[0, hit], index.sides[1, hit], index.sides[2, hit]
            if xz > ac * zoom + window or hits == _MOST_HITS:
                break
            best = (w[0] * ab * xy + w[1] * ac * xz + w[2] * bc * yz) * norm
            s = min(max(best, 1 / zoom), zoom)
            if (
                w[0] * (xy - s * ab) ** 2 + w[1] * (xz - s * ac) ** 2 + w[2] * (yz - s * bc) ** 2
                > SIDE_ERROR * s * s
            ):
                continue
            row, y, z = index.corners[hit, 0], index.corners[hit, 1], index.corners[hit, 2]
            x, around = theirs.cell[row], (ours.around[own], theirs.around[row])
            unlike = size_error(model, before[a], after[x]) + size_error(model, before[b], after[y])
            if unlike + size_error(model, before[c], after[z]) > SIZE_ERROR:
                continue
            # A noisy triangle says little about scale.
            s, hits = s + (best - s) * (1.0 - noise * w[1]), hits + 1
            p, q = _frame(pair.target.tree.points, x, y, z, axes)
            matrix = add_outer(
                add_outer((ZERO, ZERO, ZERO), times(p, s, axes), u, axes), times(q, s, axes), v, axes
            )
            # In space a triangle does not tell a rotation from its mirror image.
            for mirror in range(len(axes) - 1):
                posed = add_outer(matrix, times(cross(p, q), (1 - 2 * mirror) * s, axes), cross(u, v), axes)
                consider(pair, model, seeds, seed, ((a, b, c), (x, y, z)), around, posed)
