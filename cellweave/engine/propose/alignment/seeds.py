"""Seeds: guesses at one cell's partner and local map, ranked by how the cells around it land.

`carried` seeds try a map that is known, or nearly so. `triangles.congruent` and `sweep.swept` need none.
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
    likeness,
    peak_ratio,
    size_error,
    variance_at,
)
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair, Section
from cellweave.engine.tree import neighbours
from cellweave.engine.vectors import (
    Matrix,
    Vector,
    add,
    add_outer,
    apply,
    dot,
    load,
    load_matrix,
    squared_distance,
    store_matrix,
    subtract,
    times,
    unit,
)

Corners = tuple[int, int, int]

# How far two sections' scales may differ before any map is known, squared.
STRETCH = 0.07**2
# Squared errors, in variances, past which sides or sizes are not worth a closer look.
SIDE_ERROR, SIZE_ERROR = 4.0, 9.0
# A torn piece turns by at most this many radians from the piece beside it; the nearest cells show the turn.
_MOST_TURN, _TURNING = 0.4, 5
# The likelihood ratio below which a seed is not worth growing.
_PROMISING = 5.0
_NONE = np.int32(-1)


class Seeds(NamedTuple):
    """One row a seed: up to three pairs of cells, padded with -1, and a map's linear part."""

    source: Indices
    target: Indices
    jacobian: Floats
    score: Floats  # a likelihood ratio
    tried: Floats  # the guesses that it was the best of

    @classmethod
    def empty(cls, count: int, dimensions: int) -> "Seeds":
        source, target = np.full((2, count, 3), -1, np.int32)
        return cls(source, target, np.empty((count, dimensions, dimensions)), *np.zeros((2, count)))

    @classmethod
    def at_anchors(cls, anchors: Indices, dimensions: int) -> "Seeds":
        """Seeds with no target, from which growth goes on with the anchors' own maps."""
        seeds = cls.empty(len(anchors), dimensions)
        seeds.source[:, 0], seeds.score[:] = anchors, np.inf
        return seeds

    def promising(self, least: float = _PROMISING) -> Indices:
        """Those worth growing, best first."""
        return (-self.score).argsort(kind="stable")[: np.count_nonzero(self.score > max(least, _PROMISING))]

    def take(self, rows: Indices) -> "Seeds":
        return Seeds._make(column.take(rows, axis=0) for column in self)


class Constellations(NamedTuple):
    """Some cells of a section, and the cells around each, nearest first. One that is left out is -1."""

    cell: Indices
    around: Indices

    @classmethod
    def of(cls, section: Section, cells: Indices, threads: int | None = 1) -> "Constellations":
        cells = cells.astype(np.int32)
        return cls(cells, neighbours(section.tree, NEIGHBOURS, of=cells, threads=threads).cell)

    @classmethod
    def of_source(cls, pair: Pair, cells: Indices) -> "Constellations":
        return cls(cells.astype(np.int32), pair.neighbours[cells])

    def take(self, rows: np.ndarray | slice) -> "Constellations":
        return Constellations(np.ascontiguousarray(self.cell[rows]), np.ascontiguousarray(self.around[rows]))


def carried(
    pair: Pair, model: Model, ours: Constellations, theirs: Constellations, choices: Indices, jacobian: Floats
) -> Seeds:
    """For each cell, the best of its `choices` (rows of `theirs`) under its map, turned a little or not."""
    seeds = Seeds.empty(len(choices), len(pair.shift))
    _try_choices(pair, model, ours, theirs, np.ascontiguousarray(choices, np.int32), jacobian, seeds)
    return seeds


def carried_to(pair: Pair, model: Model, cells: Indices, targets: Indices, jacobian: Floats) -> Seeds:
    """`carried`, for a few source cells and a row of target cells each."""
    choices = np.arange(targets.size).reshape(targets.shape)
    theirs = Constellations.of(pair.target, targets.ravel())
    return carried(pair, model, Constellations.of_source(pair, cells), theirs, choices, jacobian)


@routine
def consider(
    pair: Pair,
    model: Model,
    seeds: Seeds,
    seed: int,
    corners: tuple[Corners, Corners],
    around: tuple[Indices, Indices],
    jacobian: Matrix,
) -> None:
    """Put a guess in a seed's place if it scores higher. Each tuple has the source's, then the target's.

    score = likeness(first corners) * the product over the cells around the source's of (1 + ratio) / 2,
    where the ratio is that of the nearest cell around the target's.
    """
    ours, theirs, axes = pair.source.tree.points, pair.target.tree.points, pair.source.tree.axes
    cell, target = corners[0][0], corners[1][0]
    spacing, score = pair.source.squared_spacing[cell], likeness(pair, model, cell, target)
    noise, here, there = 2 * variance_at(model, spacing), load(ours, cell, axes), load(theirs, target, axes)
    for other in around[0][:NEIGHBOURS]:
        if score < 0.1:
            break
        if other < 0:
            continue
        offset = subtract(load(ours, other, axes), here)
        landed, least, closest = add(there, apply(jacobian, offset, axes)), np.inf, target
        for candidate in around[1]:
            distance = squared_distance(load(theirs, max(candidate, 0), axes), landed, axes)
            if (distance < least) & (candidate >= 0):
                least, closest = distance, candidate
        precision = 1.0 / (noise + STRETCH * dot(offset, offset, axes))
        ratio = peak_ratio(spacing * precision, axes) * falloff(least * precision, axes)
        score *= 0.5 + 0.5 * ratio * likeness(pair, model, other, closest)
    seeds.tried[seed] += 1
    if score > seeds.score[seed]:
        seeds.score[seed] = score
        store_matrix(seeds.jacobian, seed, axes, jacobian)
        for corner in range(3):
            seeds.source[seed, corner], seeds.target[seed, corner] = corners[0][corner], corners[1][corner]


@helper
def _turned(m: Matrix, start: Vector, end: Vector, axes: tuple[int, ...]) -> Matrix:
    """m, followed by the least rotation that takes one unit vector to another."""
    columns = (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])
    middle, weight = add(start, end), -1 / (1 + dot(start, end, axes))
    m = add_outer(m, times(end, 2.0, axes), apply(columns, start, axes), axes)
    return add_outer(m, times(middle, weight, axes), apply(columns, middle, axes), axes)


@kernel
def _try_choices(
    pair: Pair,
    model: Model,
    ours: Constellations,
    theirs: Constellations,
    choices: Indices,
    maps: Floats,
    seeds: Seeds,
) -> None:
    """`consider` each of `choices`, (m, k), under `maps`, (m, d, d), and turned so two sides coincide."""
    here, there, axes = pair.source.tree.points, pair.target.tree.points, pair.source.tree.axes
    before, after = pair.source.radius, pair.target.radius
    for seed, a in enumerate(ours.cell):
        matrix, noise = load_matrix(maps, seed, axes), 2 * variance_at(model, pair.source.squared_spacing[a])
        for row in choices[seed]:
            x, around = theirs.cell[row], (ours.around[seed], theirs.around[row])
            if size_error(model, before[a], after[x]) > SIZE_ERROR:
                continue
            consider(pair, model, seeds, seed, ((a, _NONE, _NONE), (x, _NONE, _NONE)), around, matrix)
            for b in around[0][:_TURNING]:
                side = apply(matrix, subtract(load(here, max(b, 0), axes), load(here, a, axes)), axes)
                length = math.sqrt(dot(side, side, axes))
                # A side that is short beside the noise says nothing of a turn.
                if b < 0 or length * length < 100 * noise:
                    continue
                slack = math.sqrt(SIDE_ERROR * (noise + STRAIN * length * length))
                for y in around[1]:
                    image = subtract(load(there, max(y, 0), axes), load(there, x, axes))
                    if (
                        squared_distance(image, side, axes) < (_MOST_TURN * length) ** 2
                        and abs(math.sqrt(dot(image, image, axes)) - length) < slack
                        and y >= 0
                        and size_error(model, before[b], after[y]) < SIZE_ERROR
                    ):
                        turned = _turned(matrix, unit(side, axes), unit(image, axes), axes)
                        consider(pair, model, seeds, seed, ((a, b, _NONE), (x, y, _NONE)), around, turned)
