"""Seeds: guesses at one cell's partner and local map, ranked by how the cells around it land.

`carried` seeds try a known map a little further on. `congruent` seeds need no map: they look for a
triplet of the same shape, which implies a rotation, mirrored or not.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, routine
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.maps import STRAIN
from cellweave.engine.propose.alignment.model import (
    Model,
    falloff,
    height,
    resemblance,
    size_error,
    size_ratio,
    variance_at,
)
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair, Section
from cellweave.engine.tree import neighbours
from cellweave.engine.vectors import (
    ZERO,
    Axes,
    Matrix,
    Vector,
    add,
    add_outer,
    apply,
    cross,
    dot,
    load,
    load_matrix,
    squared_distance,
    store_matrix,
    subtract,
    times,
    unit,
)

# Which two of a cell's nearest five make a triplet with it.
_CORNERS = np.array([(a, b) for b in range(5) for a in range(b)])
# How far two sections' scales may differ before any map is known, squared.
STRETCH = 0.07**2
# Squared errors, in variances, past which sides or sizes are not worth a closer look.
_SIDE_ERROR = 4.0
_SIZE_ERROR = 9.0
# A torn piece turns by at most this many radians from the piece beside it; the nearest cells show the turn.
_MOST_TURN = 0.4
_TURNING = 5
_NONE = np.int32(-1)
Corners = tuple[int, int, int]
_PROMISING = 5.0
# Caps the work on lattices, where every triplet looks like every other.
_MOST_HITS = 1024


class Seeds(NamedTuple):
    """One row a seed: up to three pairs of cells, padded with -1, and a map's linear part."""

    source: Indices
    target: Indices
    jacobian: Floats
    score: Floats  # a likelihood ratio
    tried: np.ndarray  # the guesses that it was the best of

    @classmethod
    def empty(cls, count: int, dimensions: int) -> "Seeds":
        source, target = np.full((2, count, 3), -1, np.int32)
        return cls(
            source, target, np.empty((count, dimensions, dimensions)), np.zeros(count), np.zeros(count)
        )

    @classmethod
    def at_anchors(cls, anchors: Indices, dimensions: int) -> "Seeds":
        """Seeds with no target, from which growth goes on with the anchors' own maps."""
        seeds = cls.empty(len(anchors), dimensions)
        seeds.source[:, 0], seeds.score[:] = anchors, np.inf
        return seeds

    def promising(self) -> Indices:
        """Those worth growing, best first."""
        return (-self.score).argsort(kind="stable")[: np.count_nonzero(self.score > _PROMISING)]


class Constellations(NamedTuple):
    """Some cells of a section, and the cells around each."""

    cell: Indices
    around: Indices

    @classmethod
    def of(cls, section: Section, cells: Indices, threads: int | None = 1) -> "Constellations":
        cells = cells.astype(np.int32, copy=False)
        return cls(cells, neighbours(section.tree, NEIGHBOURS, of=cells, threads=threads).cell)

    @classmethod
    def of_source(cls, pair: Pair, cells: np.ndarray) -> "Constellations":
        return cls(cells.astype(np.int32), pair.neighbours[cells])

    def take(self, rows: np.ndarray | slice) -> "Constellations":
        return Constellations(np.ascontiguousarray(self.cell[rows]), np.ascontiguousarray(self.around[rows]))


class Triplets(NamedTuple):
    """A cell and two of its neighbours."""

    row: Indices  # the cell's row among the constellations, then the two neighbours
    sides: Floats  # to the first neighbour, to the second, and between them


def carried(
    pair: Pair, model: Model, ours: Constellations, theirs: Constellations, choices: Indices, jacobian: Floats
) -> Seeds:
    """For each cell, the best of its `choices` (rows of `theirs`) under its map, turned a little or not."""
    seeds = Seeds.empty(len(choices), len(pair.shift))
    _try_choices(pair, model, ours, theirs, choices, jacobian, seeds)
    return seeds


def carried_to(pair: Pair, model: Model, cells: Indices, targets: Indices, jacobian: Floats) -> Seeds:
    """`carried`, for a few source cells and a row of target cells each."""
    choices = np.arange(targets.size, dtype=np.int32).reshape(targets.shape)
    theirs = Constellations.of(pair.target, targets.ravel())
    return carried(pair, model, Constellations.of_source(pair, cells), theirs, choices, jacobian)


def congruent(pair: Pair, model: Model, ours: Constellations, theirs: Constellations) -> Seeds:
    """For each of our triplets, the best match to one of theirs."""
    index = triplets_of(pair.target, theirs)
    order = index.sides[:, 1].argsort()
    index = Triplets(index.row.take(order, axis=0), index.sides.take(order, axis=0))
    queries = triplets_of(pair.source, ours)
    seeds = Seeds.empty(len(queries.row), len(pair.shift))
    _look_up(pair, model, ours, queries, theirs, index, seeds)
    return seeds


def triplets_of(section: Section, cells: Constellations) -> Triplets:
    """Every triplet of a cell and two of its nearest five."""
    room = len(cells.cell) * len(_CORNERS)
    triplets = Triplets(np.empty((room, 3), np.int32), np.empty((room, 3)))
    count = _enumerate(section.tree.points, section.tree.axes, cells, _CORNERS, triplets)
    return Triplets(triplets.row[:count], triplets.sides[:count])


@kernel
def _enumerate(points: Floats, axes: Axes, cells: Constellations, corners: np.ndarray, out: Triplets) -> int:
    count = 0
    for row in range(len(cells.cell)):
        for corner in range(len(corners)):
            if corners[corner, 1] >= cells.around.shape[1] or cells.around[row, corners[corner, 1]] < 0:
                break
            first, second = cells.around[row, corners[corner, 0]], cells.around[row, corners[corner, 1]]
            a, b, c = (
                load(points, cells.cell[row], axes),
                load(points, first, axes),
                load(points, second, axes),
            )
            out.row[count, 0], out.row[count, 1], out.row[count, 2] = row, first, second
            out.sides[count, 0] = math.sqrt(squared_distance(a, b, axes))
            out.sides[count, 1] = math.sqrt(squared_distance(a, c, axes))
            out.sides[count, 2] = math.sqrt(squared_distance(b, c, axes))
            count += 1
    return count


@routine
def _landing(
    pair: Pair, model: Model, cell: int, near: Indices, target: int, around: Indices, jacobian: Matrix
) -> float:
    """The likelihood ratio of the cells `near` a cell landing on those `around` its target."""
    ours, theirs, axes = pair.source.tree.points, pair.target.tree.points, pair.source.tree.axes
    spacing = pair.source.spacing[cell]
    noise, here, there = 2 * variance_at(model, spacing), load(ours, cell, axes), load(theirs, target, axes)
    score = size_ratio(model, pair.source.radius[cell], pair.target.radius[target])
    score *= resemblance(pair, cell, target)
    for other in near[:NEIGHBOURS]:
        if other < 0 or score < 0.1:
            break
        offset = subtract(load(ours, other, axes), here)
        landed, least, closest = add(there, apply(jacobian, offset, axes)), np.inf, target
        for candidate in around:
            if candidate < 0:
                break
            distance = squared_distance(load(theirs, candidate, axes), landed, axes)
            if distance < least:
                least, closest = distance, candidate
        precision = 1.0 / (noise + STRETCH * dot(offset, offset, axes))
        ratio = height(spacing * precision, axes) * falloff(least * precision, axes)
        ratio *= size_ratio(model, pair.source.radius[other], pair.target.radius[closest])
        ratio *= resemblance(pair, other, closest)
        score *= 0.5 + 0.5 * ratio
    return score


@helper
def _record(
    seeds: Seeds, seed: int, score: float, ours: Corners, theirs: Corners, jacobian: Matrix, axes: Axes
) -> None:
    seeds.tried[seed] += 1
    if score > seeds.score[seed]:
        seeds.score[seed] = score
        store_matrix(seeds.jacobian, seed, axes, jacobian)
        for corner in range(3):
            seeds.source[seed, corner], seeds.target[seed, corner] = ours[corner], theirs[corner]


@helper
def _turned(m: Matrix, start: Vector, end: Vector, axes: Axes) -> Matrix:
    """m, followed by the least rotation that takes one unit vector to another."""
    columns = (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])
    middle = add(start, end)
    m = add_outer(m, times(end, 2.0, axes), apply(columns, start, axes), axes)
    return add_outer(
        m, times(middle, -1 / (1 + dot(start, end, axes)), axes), apply(columns, middle, axes), axes
    )


@kernel
def _try_choices(
    pair: Pair,
    model: Model,
    ours: Constellations,
    theirs: Constellations,
    choices: Indices,
    jacobian: Floats,
    seeds: Seeds,
) -> None:
    here, there, axes = pair.source.tree.points, pair.target.tree.points, pair.source.tree.axes
    before, after = pair.source.radius, pair.target.radius
    for seed in range(len(choices)):
        a, near, matrix = ours.cell[seed], ours.around[seed], load_matrix(jacobian, seed, axes)
        noise = 2 * variance_at(model, pair.source.spacing[a])
        for row in choices[seed]:
            x, around = theirs.cell[row], theirs.around[row]
            if size_error(model, before[a], after[x]) > _SIZE_ERROR:
                continue
            _record(
                seeds,
                seed,
                _landing(pair, model, a, near, x, around, matrix),
                (a, _NONE, _NONE),
                (x, _NONE, _NONE),
                matrix,
                axes,
            )
            for b in near[:_TURNING]:
                if b < 0:
                    break
                side = apply(matrix, subtract(load(here, b, axes), load(here, a, axes)), axes)
                length = math.sqrt(dot(side, side, axes))
                # A side that is short beside the noise says nothing of a turn.
                if length * length < 100 * noise:
                    continue
                slack = math.sqrt(_SIDE_ERROR * (noise + STRAIN * length * length))
                for y in around:
                    if y < 0:
                        break
                    image = subtract(load(there, y, axes), load(there, x, axes))
                    if (
                        squared_distance(image, side, axes) < (_MOST_TURN * length) ** 2
                        and abs(math.sqrt(dot(image, image, axes)) - length) < slack
                        and size_error(model, before[b], after[y]) < _SIZE_ERROR
                    ):
                        turned = _turned(matrix, unit(side, axes), unit(image, axes), axes)
                        score = _landing(pair, model, a, near, x, around, turned)
                        _record(seeds, seed, score, (a, b, _NONE), (x, y, _NONE), turned, axes)


@helper
def _frame(points: Floats, a: int, b: int, c: int, axes: Axes) -> tuple[Vector, Vector, float]:
    """A triangle's own axes, the first along its side from a to c, and its size."""
    along, side = (
        subtract(load(points, c, axes), load(points, a, axes)),
        subtract(load(points, b, axes), load(points, a, axes)),
    )
    first = unit(along, axes)
    second = unit(subtract(side, times(first, dot(side, first, axes), axes)), axes)
    return first, second, math.sqrt(dot(along, along, axes) + dot(side, side, axes)) + 1e-300


@kernel
def _look_up(
    pair: Pair,
    model: Model,
    ours: Constellations,
    queries: Triplets,
    theirs: Constellations,
    index: Triplets,
    seeds: Seeds,
) -> None:
    axes, before, after = pair.source.tree.axes, pair.source.radius, pair.target.radius
    for query in range(2 * len(queries.row)):
        # The index lists the nearer neighbour first, and noise can change which one that is.
        triplet, swap = query // 2, query % 2
        seed, b, c = queries.row[triplet, 0], queries.row[triplet, 1 + swap], queries.row[triplet, 2 - swap]
        a, sides = ours.cell[seed], queries.sides[triplet]
        ab, ac, bc = sides[swap], sides[1 - swap], sides[2]
        if ab * ac * bc == 0:
            continue
        noise = 2 * variance_at(model, pair.source.spacing[a])
        weights = (
            1 / (noise + STRETCH * ab * ab),
            1 / (noise + STRETCH * ac * ac),
            1 / (noise + STRETCH * bc * bc),
        )
        u, v, length = _frame(pair.source.tree.points, a, b, c, axes)

        window, low, high = math.sqrt(_SIDE_ERROR / weights[1]), 0, len(index.row)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if index.sides[middle, 1] < ac - window else (low, middle)
        hits = 0
        for hit in range(low, len(index.row)):
            errors = index.sides[hit, 0] - ab, index.sides[hit, 1] - ac, index.sides[hit, 2] - bc
            if errors[1] > window or hits == _MOST_HITS:
                break
            if (
                weights[0] * errors[0] ** 2 + weights[1] * errors[1] ** 2 + weights[2] * errors[2] ** 2
                > _SIDE_ERROR
            ):
                continue
            row, y, z = index.row[hit, 0], index.row[hit, 1], index.row[hit, 2]
            x = theirs.cell[row]
            unlike = size_error(model, before[a], after[x]) + size_error(model, before[b], after[y])
            if unlike + size_error(model, before[c], after[z]) > _SIZE_ERROR:
                continue
            hits += 1
            p, q, other_length = _frame(pair.target.tree.points, x, y, z, axes)
            # A noisy triangle says little about scale.
            scale = 1.0 + (other_length / length - 1.0) * (1.0 - noise * weights[1])
            p, q = times(p, scale, axes), times(q, scale, axes)
            flat = add_outer(add_outer((ZERO, ZERO, ZERO), p, u, axes), q, v, axes)
            # In space a triangle does not tell a rotation from its mirror image.
            for mirror in range(len(axes) - 1):
                matrix = flat
                if len(axes) == 3:
                    matrix = add_outer(
                        flat, times(cross(p, q), (1 - 2 * mirror) / scale, axes), cross(u, v), axes
                    )
                score = _landing(pair, model, a, ours.around[seed], x, theirs.around[row], matrix)
                _record(seeds, triplet, score, (a, b, c), (x, y, z), matrix, axes)
