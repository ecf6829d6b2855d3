"""What the distance between two embeddings says about a link, fitted on partners against strangers."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats

_CHUNK = 16384
_MOST_EXAMPLES = 4000
_RIDGE = 1.0
_CHANCE_GAIN = 6.0  # in log likelihood: more than four coefficients gain on noise
_SURPRISE = 0.03  # the share of partners that look like strangers; links found by geometry understate it
_TRUST = 0.8  # size and shape are evidence already, and an embedding repeats some of it
_LARGEST_SCORE = 7.0


class Comparison(NamedTuple):
    """One entry for each pair of cells."""

    distance: Floats  # log of the squared distance
    doubt: Floats  # log of the summed variances

    def take(self, rows: np.ndarray) -> "Comparison":
        return Comparison(self.distance[rows], self.doubt[rows])


class Looks(NamedTuple):
    """One frame's embeddings."""

    embedding: Floats
    log_variance: Floats  # one a cell

    @classmethod
    def of(cls, embedding: Floats, log_variance: Floats | None) -> "Looks":
        given = np.zeros(len(embedding)) if log_variance is None else log_variance
        return cls(embedding, (given.mean(axis=1) if given.ndim == 2 else given).clip(-60, 60))


def compare(ours: Looks, source: np.ndarray, theirs: Looks, target: np.ndarray) -> Comparison:
    squares = np.empty(len(source))
    for begin in range(0, len(source), _CHUNK):
        rows = slice(begin, begin + _CHUNK)
        step = ours.embedding[source[rows]] - theirs.embedding[target[rows]]
        squares[rows] = np.einsum("ij,ij->i", step, step)
    # Identical embeddings are very close, but not infinitely so.
    floor = 1e-4 * squares.mean() + 1e-300 if len(source) else 0.0
    doubt = np.logaddexp(ours.log_variance[source], theirs.log_variance[target])
    return Comparison(np.log(squares + floor), doubt)


class Contrast(NamedTuple):
    """A logistic regression on distance, doubt and their product. The default says nothing."""

    centre: Floats = np.zeros(2)
    scale: Floats = np.ones(2)
    coefficients: Floats = np.zeros(4)
    separation: float = 0.0  # between partners and strangers, in standard deviations

    @classmethod
    def fit(cls, pairs: Comparison, partner: Floats, stranger: Floats) -> "Contrast":
        """Each pair counts as a partner and as a stranger with the given weights."""
        ours, theirs = _examples(partner), _examples(stranger)
        if not len(ours) or not len(theirs):
            return cls()
        values = np.array(pairs.take(np.append(ours, theirs)), np.float64)
        truth = np.arange(values.shape[1]) < len(ours)
        # With both kinds equally heavy, the log odds are the log likelihood ratio.
        weight = np.where(truth, 1 / len(ours), 1 / len(theirs)) * min(len(ours), len(theirs))
        centre, scale = values.mean(axis=1), values.std(axis=1) + 1e-6
        coefficients, gain = _regress(cls(centre, scale)._design(values), truth, weight)
        if gain <= _CHANCE_GAIN or coefficients[1] >= 0:
            return cls()
        near, far = values[0, truth], values[0, ~truth]
        separation = (far.mean() - near.mean()) / np.sqrt((near.var() + far.var()) / 2 + 1e-12)
        return cls(centre, scale, coefficients * (1 - _CHANCE_GAIN / gain), max(float(separation), 0.0))

    def score(self, pairs: Comparison) -> Floats:
        """The log likelihood ratio of partners against strangers."""
        ratio = np.exp((self.coefficients @ self._design(np.array(pairs))).clip(-30, _LARGEST_SCORE))
        return _TRUST * np.log1p((1 - _SURPRISE) * (ratio - 1))

    def _design(self, values: Floats) -> Floats:
        distance, doubt = ((values - self.centre[:, None]) / self.scale[:, None]).clip(-4, 4)
        return np.array([np.ones_like(distance), distance, doubt, distance * doubt])


def _examples(weight: Floats) -> np.ndarray:
    """Rows drawn evenly in proportion to their weight, about one for each unit of it."""
    total = np.cumsum(weight)
    count = min(int(weight.sum()), _MOST_EXAMPLES)
    return np.searchsorted(total, (np.arange(count) + 0.5) * (weight.sum() / max(count, 1)))


def _regress(design: Floats, truth: np.ndarray, weight: Floats) -> tuple[Floats, float]:
    """Newton's method. Also gives the gain in log likelihood over a guess."""
    coefficients = np.zeros(len(design))
    for _ in range(8):
        chance = (1 + np.tanh(coefficients @ design / 2)) / 2
        slope = design @ (weight * (truth - chance)) - _RIDGE * coefficients
        curvature = (design * (weight * chance * (1 - chance))) @ design.T + _RIDGE * np.eye(len(design))
        coefficients += np.linalg.solve(curvature, slope)
    loss = np.logaddexp(0, np.where(truth, -1, 1) * (coefficients @ design))
    return coefficients, float(weight @ (np.log(2) - loss))
