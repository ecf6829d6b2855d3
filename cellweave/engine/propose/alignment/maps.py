"""Local maps: fitted to a cell's anchored neighbours, they predict where its partner lies.

A cell takes no part in its own fit, so how well its partner is predicted is honest evidence.
"""

from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.model import SLOTS, Model, variance_at
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.vectors import (
    IDENTITY,
    Axes,
    Matrix,
    Vector,
    add,
    add_outer,
    apply,
    dot,
    load,
    load_matrix,
    squared_distance,
    subtract,
    unsigned,
)

# How far tissue departs from a neighbour's map over one spacing, in spacings and squared: in the map's
# linear terms, in its quadratic terms, in higher ones, and in no smooth way at all.
STRAIN = 0.045**2
_BEND = 0.014**2
_TWIST = 0.003**2
_ROUGHNESS = 0.01**2
# The squared error, in variances, past which a neighbour is taken to be across a tear.
_TEAR = 10.0
# How many neighbours' worth the pair's noise counts beside the noise seen around a cell.
_NOISE_PRIOR = 12.0
_WIDEST_ROW = 13


class Maps(NamedTuple):
    """An anchor is a source cell with a provisional partner. Its map is `position + jacobian @ offset`."""

    partner: Indices  # -1 where there is none
    owner: Indices  # each target cell's anchor, or -1
    position: Floats
    jacobian: Floats

    @classmethod
    def empty(cls, pair: Pair) -> "Maps":
        count, dimensions = pair.source.tree.points.shape
        return cls(
            np.full(count, -1, np.int32),
            np.full(len(pair.target.radius), -1, np.int32),
            np.empty((count, dimensions)),
            np.zeros((count, dimensions, dimensions)),
        )


class Prediction(NamedTuple):
    position: Vector
    jacobian: Matrix
    noise: float  # the position variance seen nearby
    variance: float  # that of the prediction, the map's own error included
    members: int  # one bit for each neighbour that agrees with the map
    votes: float  # their summed closeness


class Scratch(NamedTuple):
    """Room for one regression and one search; each thread needs its own."""

    row: Floats
    moments: Floats
    cell: Indices
    distance: Floats

    @classmethod
    def empty(cls) -> "Scratch":
        return cls(
            np.empty(_WIDEST_ROW),
            np.empty(_WIDEST_ROW**2),
            np.empty(SLOTS - 1, np.int32),
            np.empty(SLOTS - 1),
        )


@helper
def closeness(reach: float, spacing: float) -> float:
    """A neighbour's vote, from its squared distance."""
    return spacing / (spacing + reach)


@helper
def predict(
    pair: Pair, maps: Maps, model: Model, cell: int, donor: int, strain: float, scratch: Scratch
) -> Prediction:
    """Correct the donor's map by Bayesian regression on the anchored neighbours that roughly agree with it.

    A neighbour's row holds the products of its offset's coordinates, the coordinates, a one, and then
    the error of the donor's map. With the constant last, its pivot is the precision of the prediction.
    """
    points, axes, spacing = pair.source.tree.points, pair.source.tree.axes, pair.source.spacing[cell]
    dimensions, row, moments = len(axes), scratch.row, scratch.moments
    linear = dimensions * (dimensions + 1) // 2
    constant = linear + dimensions
    width = constant + 1 + dimensions
    noise, here, strain = (
        variance_at(model, spacing),
        load(points, cell, axes),
        strain * model.flexibility**0.5,
    )
    jacobian, to_donor = load_matrix(maps.jacobian, donor, axes), subtract(load(points, donor, axes), here)
    start = subtract(load(maps.position, donor, axes), apply(jacobian, to_donor, axes))

    for i in range(width * width):
        moments[i] = 0.0
    for i in range(constant):
        moments[i * (width + 1)] = (
            noise * spacing / (model.flexibility * _BEND) if i < linear else noise / strain
        )
    # The donor's own guess counts a little, for a cell with no anchor in reach.
    moments[constant * (width + 1)] = 0.1 * noise / (noise + strain * dot(to_donor, to_donor, axes))

    twist, votes, count, members = model.flexibility * _TWIST / (spacing * spacing), 0.0, 0, 0
    for rank in range(pair.neighbours.shape[1]):
        other = pair.neighbours[unsigned(cell), rank]
        if other < 0 or maps.partner[unsigned(other)] < 0:
            continue
        offset = subtract(load(points, other, axes), here)
        error = subtract(load(maps.position, other, axes), add(start, apply(jacobian, offset, axes)))
        if dot(error, error, axes) > _TEAR * (2 * noise + strain * squared_distance(offset, to_donor, axes)):
            continue
        reach = dot(offset, offset, axes)
        votes, count, members = votes + closeness(reach, spacing), count + 1, members | 1 << rank
        weight, row[constant] = noise / (noise + (twist * reach * reach + _ROUGHNESS) * reach), 1.0
        for a in range(dimensions):
            row[linear + a], row[constant + 1 + a] = offset[a], error[a]
            for b in range(a + 1):
                row[a * (a + 1) // 2 + b] = offset[a] * offset[b]
        for i in range(width):
            weighted = weight * row[i]
            for j in range(i, width):
                moments[i * width + j] += weighted * row[j]

    left = _solve(moments, width, linear, constant)
    for a in range(dimensions):
        jacobian = add_outer(jacobian, _solution(moments, (linear + a + 1) * width, axes), IDENTITY[a], axes)
    position = add(start, _solution(moments, (constant + 1) * width, axes))
    noise = (_NOISE_PRIOR * noise + left / dimensions) / (_NOISE_PRIOR + max(count - 1, 0))
    return Prediction(
        position, jacobian, noise, noise + noise / moments[constant * (width + 1)], members, votes
    )


@helper
def _solve(moments: Floats, width: int, first: int, last: int) -> float:
    """Eliminate in place on the upper triangle, and return the sum of squares that is left.

    Rows `first` to `last`, the last unknown, then end in their unknowns' values.
    """
    for pivot in range(last + 1):
        inverse = 1.0 / moments[pivot * (width + 1)]
        for i in range(pivot + 1, width):
            factor = moments[pivot * width + i] * inverse
            for j in range(i, width):
                moments[i * width + j] -= factor * moments[pivot * width + j]
            moments[pivot * width + i] = factor
    left = 0.0
    for a in range(last + 1, width):
        left += moments[a * (width + 1)]
        for i in range(last - 1, first - 1, -1):
            for j in range(i + 1, last + 1):
                moments[i * width + a] -= moments[i * width + j] * moments[j * width + a]
    return max(left, 0.0)


@helper
def _solution(moments: Floats, end: int, axes: Axes) -> Vector:
    begin = end - len(axes)
    return moments[begin], moments[begin + 1], moments[begin + 2] if len(axes) == 3 else 0.0
