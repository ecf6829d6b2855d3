"""Local maps: fitted to a cell's anchored neighbours, they predict where its partner lies.

A cell takes no part in its own fit, so how well its partner is predicted is honest evidence.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.model import Model, variance_at
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.vectors import (
    ZERO,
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
    subtract,
    times,
    unsigned,
)

# How far tissue departs from a neighbour's map over one spacing, in spacings and squared: in the map's
# linear terms, by bending, and in no smooth way at all. `Model.flexibility` scales the first two.
STRAIN, _BEND, _ROUGHNESS = 0.045**2, 0.007**2, 0.015**2
# The squared error, in variances, past which a neighbour is taken to be across a tear.
_TEAR = 9.0
# How many neighbours' worth the pair's noise counts beside the noise seen around a cell.
_NOISE_PRIOR = 10.0
# And how many the donor's own guess counts, for a cell with no anchor in reach.
_DONOR_WEIGHT = 0.2


class Maps(NamedTuple):
    """An anchor is a source cell with a provisional partner. Its map is `position + jacobian @ offset`."""

    partner: Indices  # -1 where there is none
    owner: Indices  # each target cell's anchor, or -1
    near: Indices  # a target close to `position`, where a search of the tree starts
    position: Floats
    jacobian: Floats

    @classmethod
    def empty(cls, pair: Pair) -> "Maps":
        count, dimensions = pair.source.tree.points.shape
        return cls(
            np.full(count, -1, np.int32),
            np.full(len(pair.target.radius), -1, np.int32),
            np.empty(count, np.int32),
            np.empty((count, dimensions)),
            np.zeros((count, dimensions, dimensions)),
        )


class Prediction(NamedTuple):
    position: Vector
    jacobian: Matrix
    near: int
    noise: float  # the position variance seen nearby
    variance: float  # that of the prediction, the map's own error included
    members: int  # one bit for each neighbour that agrees with the map
    votes: float  # their summed closeness


@helper
def closeness(reach: float, spacing: float) -> float:
    """A neighbour's vote, from its squared distance and the squared spacing."""
    return spacing / (spacing + reach)


@helper
def predict(pair: Pair, maps: Maps, model: Model, cell: int, donor: int, strain: float) -> Prediction:
    """Correct the donor's map by Bayesian linear regression on the anchored neighbours that agree with it.

    error = shift + change @ offset, where each entry of `change` has the prior variance `strain`, and a
    neighbour's variance is noise + (bend * reach / squared spacing + roughness) * reach, reach = |offset|^2.
    """
    points, axes, spacing = pair.source.tree.points, pair.source.tree.axes, pair.source.squared_spacing[cell]
    noise, here = variance_at(model, spacing), load(points, cell, axes)
    strain, bend = strain * math.sqrt(model.flexibility), model.flexibility * _BEND / spacing
    jacobian, to_donor = load_matrix(maps.jacobian, donor, axes), subtract(load(points, donor, axes), here)
    start = subtract(load(maps.position, donor, axes), apply(jacobian, to_donor, axes))

    # Weighted sums of 1, the offset x and the error e, and of their products.
    total, x, e, ee = (
        _DONOR_WEIGHT * noise / (noise + strain * dot(to_donor, to_donor, axes)),
        ZERO,
        ZERO,
        0.0,
    )
    prior, ex, votes, count, members = noise / strain, (ZERO, ZERO, ZERO), 0.0, 0, 0
    xx = (prior, 0.0, 0.0), (0.0, prior, 0.0), (0.0, 0.0, prior)
    for rank, other in enumerate(pair.neighbours[unsigned(cell)]):
        if other < 0 or maps.partner[unsigned(other)] < 0:
            continue
        offset = subtract(load(points, other, axes), here)
        error = subtract(load(maps.position, other, axes), add(start, apply(jacobian, offset, axes)))
        reach, miss = dot(offset, offset, axes), dot(error, error, axes)
        if miss > _TEAR * (2 * noise + strain * squared_distance(offset, to_donor, axes)):
            continue
        votes, count, members = votes + closeness(reach, spacing), count + 1, members | 1 << rank
        weight = noise / (noise + (bend * reach + _ROUGHNESS) * reach)
        weighted = times(offset, weight, axes)
        total, x, e, ee = (
            total + weight,
            add(x, weighted),
            add(e, times(error, weight, axes)),
            ee + weight * miss,
        )
        xx, ex = add_outer(xx, offset, weighted, axes), add_outer(ex, error, weighted, axes)

    x, e = times(x, 1 / total, axes), times(e, 1 / total, axes)
    centring = times(x, -total, axes)
    covariance, ex = _inverse(add_outer(xx, x, centring, axes)), add_outer(ex, e, centring, axes)
    change = apply(covariance, ex[0], axes), apply(covariance, ex[1], axes), apply(covariance, ex[2], axes)
    explained = dot(change[0], ex[0], axes) + dot(change[1], ex[1], axes) + dot(change[2], ex[2], axes)
    left = max(ee - total * dot(e, e, axes) - explained, 0.0)
    noise = (_NOISE_PRIOR * noise + left / len(axes)) / (_NOISE_PRIOR + max(count - 1, 0))
    variance = noise * (1 + 1 / total + dot(x, apply(covariance, x, axes), axes))
    position = add(start, subtract(e, apply(change, x, axes)))
    jacobian = add(jacobian[0], change[0]), add(jacobian[1], change[1]), add(jacobian[2], change[2])
    return Prediction(position, jacobian, maps.near[donor], noise, variance, members, votes)


@helper
def _inverse(m: Matrix) -> Matrix:
    """Of a symmetric matrix."""
    space, first = (0, 1, 2), cross(m[1], m[2])
    scale = 1 / dot(m[0], first, space)
    return (
        times(first, scale, space),
        times(cross(m[2], m[0]), scale, space),
        times(cross(m[0], m[1]), scale, space),
    )
