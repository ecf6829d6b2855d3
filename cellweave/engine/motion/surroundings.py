"""How each cell lies among its neighbours."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, run_chunks
from cellweave.engine.graph import Floats, Indices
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
    subtract,
    times,
)

NEIGHBOURS = 12
CLOSE, WIDE, SLOPE = range(3)


class Surroundings(NamedTuple):
    """Weights that average over a cell's neighbours. CLOSE and WIDE each sum to 1.

    SLOPE adds to the WIDE mean what a fitted plane would, which matters at a colony's rim.
    """

    neighbours: Indices  # nearest first; the cell itself, with no weight, where there are too few
    weights: np.ndarray  # (n, 3, NEIGHBOURS)
    edge: np.ndarray  # from 0, with neighbours all around, to 1, with all on one side


def survey(points: Floats, found: Indices, threads: int | None) -> Surroundings:
    """`found` holds each point's nearest others, padded with -1."""
    count, axes = len(points), tuple(range(points.shape[1]))
    out = Surroundings(
        np.empty_like(found), np.zeros((count, 3, NEIGHBOURS), np.float32), np.empty(count, np.float32)
    )
    run_chunks(_survey, count, points, axes, found, out, threads=threads)
    return out


@helper
def _solve_symmetric(m: Matrix, v: Vector, axes: Axes) -> Vector:
    """In the plane, m[2][2] must be any positive number."""
    adjugate = cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])
    return times(apply(adjugate, v, axes), 1 / dot(m[0], adjugate[0], axes), axes)


@kernel
def _survey(begin: int, end: int, points: Floats, axes: Axes, found: Indices, out: Surroundings) -> None:
    for i in range(begin, end):
        here, weights, near, count = load(points, i, axes), out.weights[i], out.neighbours[i], 0
        for k in range(NEIGHBOURS):
            near[k] = found[i, k] if found[i, k] >= 0 else i
            count += found[i, k] >= 0
        side = subtract(load(points, near[max(min(3, count - 1), 0)], axes), here)
        reach = dot(side, side, axes) + 1e-9
        close, wide, centre, lean = 1e-30, 1e-30, ZERO, ZERO
        for k in range(count):
            side = subtract(load(points, near[k], axes), here)
            distance = dot(side, side, axes)
            weights[CLOSE, k], weights[WIDE, k] = 1 / (0.3 + distance) ** 2, reach / (reach + distance)
            close, wide = close + weights[CLOSE, k], wide + weights[WIDE, k]
            centre = add(centre, times(side, weights[WIDE, k], axes))
            lean = add(lean, times(side, (k < 8) / math.sqrt(distance + 1e-18), axes))
        out.edge[i] = math.sqrt(dot(lean, lean, axes)) / 8
        close, wide, ridge = 1 / close, 1 / wide, 0.1 * reach
        centre = times(centre, wide, axes)
        middle, spread = add(here, centre), ((ridge, 0.0, 0.0), (0.0, ridge, 0.0), (0.0, 0.0, ridge))
        for k in range(count):
            weights[CLOSE, k] *= close
            weights[WIDE, k] *= wide
            side = subtract(load(points, near[k], axes), middle)
            spread = add_outer(spread, times(side, weights[WIDE, k], axes), side, axes)
        towards = _solve_symmetric(spread, centre, axes)
        for k in range(count):
            side = subtract(load(points, near[k], axes), middle)
            weights[SLOPE, k] = -weights[WIDE, k] * dot(side, towards, axes)
