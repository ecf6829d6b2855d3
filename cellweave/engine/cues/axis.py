"""Axis: a long cell, such as a rod, tends to move and to divide along its length."""

import numpy as np

from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import SAMPLE

# The powers that are tried. At 0 every direction is as likely; at 1 they are spread as the cell's pixels are.
_POWERS = np.array([0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0], np.float32)
# Most cells divide along their length (Hertwig's rule), and few move so.
_DIVISION_PRIOR = 1.0
# The share of directions that ignore the axis.
_ANY_WAY = 0.05


def direction_score(ratio: Floats) -> Floats:
    """From a direction's density over a uniform one, allowing for the share that go any way."""
    return np.log(_ANY_WAY + (1 - _ANY_WAY) * ratio)


class Axis:
    """score = log(det(S)^(-1/2) (u @ S^-1 @ u)^(-d/2)), for a direction u and S = covariance^power

    That is an angular Gaussian density over a uniform one. Moves and divisions each fit their own power.
    """

    def __init__(self, covariance: Floats) -> None:
        """`covariance` is (cells, d, d), of each cell's pixels."""
        lengths, self._axes = np.linalg.eigh(covariance.astype(np.float32))
        self.length = np.sqrt(12 * lengths[:, -1].clip(0))  # of a rod with the same moments
        logs = np.log(np.maximum(lengths, 1e-3 * lengths[:, -1:] + 1e-30))
        self._logs = logs - logs.mean(axis=1, keepdims=True)
        self.move_power, self.division_power = 0.0, _DIVISION_PRIOR

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self.move_power = self._best_power(graph.source, self._steps(graph), beliefs.move, 0.0)
        self.division_power = self._best_power(
            graph.mother, self._separations(graph), beliefs.division, _DIVISION_PRIOR
        )

    def score(self, graph: Graph) -> Scores:
        return Scores(
            move=self.move_power and self._log_ratio(graph.source, self._steps(graph), self.move_power),
            division=self._log_ratio(graph.mother, self._separations(graph), self.division_power),
        )

    def _steps(self, graph: Graph) -> Floats:
        return graph.measure("step along axes", lambda: self._shares(graph.source, graph.measures["offset"]))

    def _separations(self, graph: Graph) -> Floats:
        offset = graph.measures["offset"]
        return self._shares(
            graph.mother, offset.take(graph.first, axis=0) - offset.take(graph.second, axis=0)
        )

    def _shares(self, cell: Indices, vectors: Floats) -> Floats:
        """The share of each vector's squared length that lies along each of its cell's axes."""
        squares = np.einsum("ni,nij->nj", vectors, self._axes.take(cell, axis=0)) ** 2 + 1e-12
        return squares / np.einsum("nj->n", squares)[:, None]

    def _log_ratio(self, cell: Indices, shares: Floats, power: float | Floats) -> Floats:
        form = np.einsum("nj,...nj->...n", shares, np.exp(-power * self._logs.take(cell, axis=0)))
        return direction_score(form ** (-shares.shape[1] / 2))

    def _best_power(self, cell: Indices, shares: Floats, probability: Floats, prior: float) -> float:
        rows = (probability > 0.1).nonzero()[0]
        rows = rows[sample(len(rows), SAMPLE // 4)]
        fits = self._log_ratio(cell[rows], shares[rows], _POWERS[:, None, None]) @ probability[rows]
        return float(_POWERS[(fits - 4 * (_POWERS - prior) ** 2).argmax()])
