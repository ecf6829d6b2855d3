"""Candidates around the places where cells are expected, for pairs whose neighbourhoods do not match.

That is so where cells are too few, or have each moved by much of the spacing. A prior is then corrected
as a whole, by a quadratic map that is refitted to the beliefs in every round.
"""

import math
from itertools import combinations_with_replacement

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length, sum_by
from cellweave.engine.graph import Beliefs, Graph, Stack
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.tree import nearest

_CANDIDATES = 8
# The first guess at the noise, in spacings: wide enough for any of the nearest targets.
_NOISE = 0.8
# As many links' worth say that the prior needs no correction.
_STIFFNESS = 1.0
# The test: its noises in spacings, the share of cells with a partner, and odds of 1,000 to 1.
# Without a prior, only the first two noises are believed.
_NOISES, _CONTINUING, _MARGIN = (0.02, 0.05, 0.1, 0.2), 0.8, 7.0


class NearPrior:
    """A proposer. Its measures are those of `candidates.candidate_graph`."""

    def __init__(self, pair: Pair, cells: Stack, given: Indices | None, corrected: bool) -> None:
        self._pair, self._cells, self._given = pair, cells, given
        self._prior = pair.source.tree.points + pair.shift
        offset = self._prior - self._prior.mean(axis=0)
        axes = [np.ones(len(offset)), *(offset / math.sqrt(squared_length(offset).mean() + 1e-30)).T]
        self._design = corrected * np.column_stack([a * b for a, b in combinations_with_replacement(axes, 2)])

    def __call__(self, beliefs: Beliefs | None) -> Graph:
        targets, spacing, count = self._pair.target.tree, self._pair.source.squared_spacing, len(self._prior)
        expected = self._prior if beliefs is None else self._corrected(beliefs)
        if self._given is None:
            found = nearest(targets, expected, min(_CANDIDATES, len(targets.points)), threads=1).cell
            source, target = (
                np.arange(count, dtype=np.int32).repeat(found.shape[1]),
                found.ravel() + np.int32(count),
            )
        else:
            source, target = np.ascontiguousarray(self._given)
        offset, variance = targets.points[target - count] - expected[source], _NOISE**2 * spacing[source]
        measures = {
            "offset": offset,
            "log_variance": np.log(variance),
            "log_volume": offset.shape[1] / 2 * np.log(spacing[source]),
            "score": 3 - squared_length(offset) / (2 * variance),
        }
        return Graph(self._cells, source, target, {k: v.astype(np.float32) for k, v in measures.items()})

    def confidence(self, graph: Graph) -> float:
        """0 unless the cells lie closer to their targets than chance would have it; near 1 if far closer.

        Unlike a supple map, a stiff one gains nothing by chance on orderly tissue, beyond what it has fitted.
        """
        count, dimensions = self._prior.shape
        fitted = self._design.any(axis=0).sum() * dimensions

        def evidence_of(graph: Graph, noise: float) -> float:
            distance = (
                squared_length(graph.measures["offset"]) / self._pair.source.squared_spacing[graph.source]
            )
            ratio = np.exp(-distance / (2 * noise**2)) / (2 * np.pi * noise**2) ** (dimensions / 2)
            return np.log(1 - _CONTINUING + _CONTINUING * sum_by(graph.source, ratio, count)).sum()

        # A correction gains up to 2 for each of its terms on unrelated cells too.
        graphs = (self(None), 0), (graph, 2 * fitted)
        noises = _NOISES if fitted else _NOISES[:2]
        evidence = max(evidence_of(each, noise) - cost for each, cost in graphs for noise in noises)
        return evidence / (evidence + 1 + fitted / 4) if evidence > min(1.5 * count, _MARGIN) else 0.0

    def _corrected(self, beliefs: Beliefs) -> Floats:
        """Ridge regression of each cell's believed displacement on the design."""
        graph, design, count = beliefs.graph, self._design, len(self._prior)
        moves = self._pair.target.tree.points[graph.target - count] - self._prior[graph.source]
        pulls = np.column_stack([sum_by(graph.source, beliefs.link * axis, count) for axis in moves.T])
        precision = design.T * beliefs.moves[:count] @ design + _STIFFNESS * np.eye(design.shape[1])
        return self._prior + design @ np.linalg.solve(precision, design.T @ pulls)
