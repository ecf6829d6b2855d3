"""Spindle: in an embryo or a tissue, cells tend to divide along a common axis, or as their neighbours do."""

import math

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.cues.axis import direction_score
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import SAMPLE
from cellweave.engine.timeline import Timeline
from cellweave.engine.vectors import (
    Axes,
    Matrix,
    add,
    add_outer,
    cross,
    dot,
    load,
    load_matrix,
    solve,
    store_matrix,
    subtract,
    times,
    unit,
)

# The weights of a neighbour's division that are tried, where the common axis has 1.
_LOCAL = (0.0, 0.25, 0.5)
# As if so many divisions had shown no common axis.
_PRIOR = 10.0


class Spindle:
    """score = log(det(S)^(-1/2) (u @ S^-1 @ u)^(-d/2)), for the direction u between two daughters

    That is an angular Gaussian density over a uniform one. S = common + local * d * the sum of u u^T over the
    believed divisions of the mother's neighbours.
    """

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, dimensions = timeline, timeline.dimensions
        self.local, self._common, self._known = 0.0, np.eye(dimensions)[None], False
        self._own = np.zeros((len(timeline), dimensions, dimensions))

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        likely, axes = (beliefs.division > 0.2).nonzero()[0], self._timeline.trees.trees.axes
        first, second, weight = graph.first[likely], graph.second[likely], beliefs.division[likely] ** 2
        self._own[:], common = 0, _PRIOR * np.eye(len(axes))[None]
        links = graph.source, graph.measures["offset"]
        _gather_axes(first, second, *links, weight, self._common, axes, self._own, common)
        self._common, self._known = common * (len(axes) / common[0].trace()), len(likely) > 0
        few = sample(len(likely), SAMPLE // 4)
        halves = first[few].copy(), second[few].copy()
        self.local = max(_LOCAL, key=lambda w: self._log_ratio(graph, *halves, w) @ weight[few] - 2 * w)

    def score(self, graph: Graph) -> Scores:
        if not self._known:
            return Scores()
        return Scores(division=self._log_ratio(graph, graph.first, graph.second, self.local))

    def _log_ratio(self, graph: Graph, first: Indices, second: Indices, local: float) -> Floats:
        ratio, timeline = np.empty(len(first), np.float32), self._timeline
        links = graph.source, graph.measures["offset"]
        scatter = self._common, local, self._own, timeline.neighbours
        _angular_density(first, second, *links, *scatter, timeline.trees.trees.axes, ratio)
        return direction_score(ratio)


@helper
def _in_space(m: Matrix, axes: Axes) -> Matrix:
    return m[0], m[1], m[2] if len(axes) == 3 else (0.0, 0.0, 1.0)


@kernel
def _gather_axes(
    first: Indices,
    second: Indices,
    source: Indices,
    offset: Floats,
    weight: Floats,
    last: Floats,
    axes: Axes,
    own: Floats,
    common: Floats,
) -> None:
    """Add weight d u u^T to the mother's `own`, (n, d, d), for the direction u between two links' offsets.

    `common`, (1, d, d), gains the same over u @ `last`^-1 @ u, which is a step of Tyler's estimate.
    """
    scatter = _in_space(load_matrix(last, 0, axes), axes)
    for k in range(len(first)):
        way = unit(subtract(load(offset, first[k], axes), load(offset, second[k], axes)), axes)
        form = dot(way, solve(scatter, way, axes), axes) + 1e-300
        mother, weighted = source[first[k]], times(way, weight[k] * len(axes), axes)
        store_matrix(own, mother, axes, add_outer(load_matrix(own, mother, axes), weighted, way, axes))
        weighted = times(weighted, 1 / form, axes)
        store_matrix(common, 0, axes, add_outer(load_matrix(common, 0, axes), weighted, way, axes))


@kernel
def _angular_density(
    first: Indices,
    second: Indices,
    source: Indices,
    offset: Floats,
    common: Floats,
    local: float,
    own: Floats,
    neighbours: Indices,
    axes: Axes,
    out: Floats,
) -> None:
    """out = (det(S) (u @ S^-1 @ u)^d)^(-1/2), for the direction u between each division's two offsets.

    S = `common`, (1, d, d), + `local` * the sum of `own`, (n, d, d), over the mother's `neighbours`, (n, k).
    """
    mother, (y, x, z) = -1, load_matrix(common, 0, axes)
    for k in range(len(first)):
        if source[first[k]] != mother:
            mother, (y, x, z) = source[first[k]], load_matrix(common, 0, axes)
            for other in neighbours[mother, : neighbours.shape[1] * (local > 0)]:
                rows, weight = load_matrix(own, max(other, 0), axes), local * (other >= 0)
                y, x = add(y, times(rows[0], weight, axes)), add(x, times(rows[1], weight, axes))
                z = add(z, times(rows[2], weight, axes))
        scatter = _in_space((y, x, z), axes)
        way = unit(subtract(load(offset, first[k], axes), load(offset, second[k], axes)), axes)
        form = dot(way, solve(scatter, way, axes), axes)
        out[k] = 1 / math.sqrt(dot(y, cross(x, scatter[2]), (0, 1, 2)) * form ** len(axes)) if form > 0 else 1
