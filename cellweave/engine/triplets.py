"""Triplet factors: links are believable together when the triangle of their cells keeps its shape."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, run_chunks
from cellweave.engine.graph import Candidates, Factors, Floats, Indices
from cellweave.engine.vectors import Axes, apply, dot, load, load_matrix, squared_distance, subtract

# Which two of its nearest linkable neighbours make a triplet with a cell.
_CORNERS = ((0, 1), (2, 3), (0, 2), (1, 4))
_MOST_COMBINATIONS = 12
_LEAST_FIT = 0.05
_FIT_STEEPNESS = 1 / 12


class Shapes(NamedTuple):
    """How the source's triangles should look in the target.

    A side `s` of a triplet at cell i should become `jacobian[i] @ s`, with a variance on each axis of
    `2 * variance[i] + (strain * |s|)**2`.
    """

    source: Floats
    target: Floats
    neighbours: Indices  # of each source cell, nearest first, padded with -1
    jacobian: Floats
    variance: Floats
    strain: float


def triplet_factors(
    shapes: Shapes,
    candidates: Candidates,
    strength: float,
    cells: Indices | None = None,
    threads: int | None = None,
) -> Factors:
    """Factors for the triplets at `cells` (default: all). One that fits exactly has the gain `strength`.

    A combination's gain is `strength / (1 + e / 12)**4`, where e sums its three sides' squared errors in
    variances. Those that hardly fit are left out, which bounds the cost of a triangle that broke.
    """
    chosen = np.arange(len(shapes.source), dtype=np.int32) if cells is None else cells.astype(np.int32)
    axes = tuple(range(shapes.source.shape[1]))

    def build(begin: int, end: int) -> Factors:
        triplets = (end - begin) * len(_CORNERS)
        room = triplets * _MOST_COMBINATIONS
        out = Factors(np.empty(triplets + 1, np.int32), np.empty((room, 3), np.int32), np.empty(room))
        triplets = _combine(chosen[begin:end], shapes, axes, candidates, np.empty(5, np.int32), out)
        rows = out.start[triplets]
        return Factors(out.start[: triplets + 1], out.links[:rows], out.gain[:rows] * strength)

    parts = run_chunks(build, len(chosen), threads=threads)
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.start) for part in parts)])
    links, gain = (
        np.concatenate([part.links for part in parts]),
        np.concatenate([part.gain for part in parts]),
    )
    return Factors(sizes.cumsum(dtype=np.int32), links, gain)


@helper
def _side_error(shapes: Shapes, axes: Axes, at: int, a: int, b: int, x: int, y: int) -> float:
    """How badly the side from source a to b becomes that from target x to y, in a triplet at cell `at`."""
    side = subtract(load(shapes.source, b, axes), load(shapes.source, a, axes))
    expected = apply(load_matrix(shapes.jacobian, at, axes), side, axes)
    error = squared_distance(
        subtract(load(shapes.target, y, axes), load(shapes.target, x, axes)), expected, axes
    )
    return (
        math.inf if x == y else error / (2 * shapes.variance[at] + shapes.strain**2 * dot(side, side, axes))
    )


@kernel
def _combine(
    cells: Indices, shapes: Shapes, axes: Axes, candidates: Candidates, near: Indices, out: Factors
) -> int:
    start, target = candidates.start, candidates.target
    worst = (_LEAST_FIT**-0.25 - 1) / _FIT_STEEPNESS
    triplets, rows, out.start[0] = 0, 0, 0
    for a in cells:
        linkable = 0
        for other in shapes.neighbours[a]:
            if other >= 0 and linkable < len(near) and start[other + 1] > start[other]:
                near[linkable] = other
                linkable += 1
        for first, second in _CORNERS:
            if second >= linkable:
                continue
            b, c, full = near[first], near[second], rows + _MOST_COMBINATIONS
            for i in range(start[a], start[a + 1]):
                for j in range(start[b], start[b + 1]):
                    one_side = _side_error(shapes, axes, a, a, b, target[i], target[j])
                    for k in range(start[c], start[c + 1] if one_side < worst else 0):
                        error = one_side + _side_error(shapes, axes, a, a, c, target[i], target[k])
                        error += _side_error(shapes, axes, a, b, c, target[j], target[k])
                        if error < worst and rows < full:
                            out.links[rows, 0], out.links[rows, 1], out.links[rows, 2] = i, j, k
                            out.gain[rows] = (1.0 + error * _FIT_STEEPNESS) ** -4
                            rows += 1
            if rows > out.start[triplets]:
                triplets += 1
                out.start[triplets] = rows
    return triplets
