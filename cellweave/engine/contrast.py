"""What the distance between two embeddings says about a link, fitted on partners against strangers."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats

_CHUNK = 16384
_MOST_EXAMPLES = 4000
_RIDGE = 1.0
_CHANCE_GAIN = 4.0  # in log likelihood: twice what four more coefficients usually gain on noise
_SURPRISE = 0.03  # the share of partners that look like strangers; links found by geometry understate it
_LARGEST_SCORE = 7.0


class Comparison(NamedTuple):
    """One entry for each pair of cells."""

    distance: Floats  # log of the squared distance
    doubt: Floats  # log of the summed variances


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


def mismatch(ours: Floats, theirs: Floats) -> Floats:
    """How far apart pairs are in traits that count already, such as size: (k, pairs), each of unit spread."""
    return np.log(((ours - theirs) ** 2).sum(axis=0) + 0.01)


class Contrast(NamedTuple):
    """Two logistic regressions, with and without the embeddings. The default says nothing.

    Their difference is what the embeddings add to the known traits, so that no evidence counts twice.
    """

    centre: Floats = np.zeros((3, 1))
    scale: Floats = np.ones((3, 1))
    coefficients: Floats = np.zeros(7)
    separation: float = 0.0  # between partners and strangers, in standard deviations

    @classmethod
    def fit(cls, pairs: Comparison, known: Floats, partner: Floats, stranger: Floats) -> "Contrast":
        """Each pair has a `known` mismatch, and counts as a partner and a stranger with the given weights."""
        ours, theirs = _examples(partner), _examples(stranger)
        if not len(ours) or not len(theirs):
            return cls()
        rows = np.append(ours, theirs)
        values, truth = (
            np.array([column[rows] for column in (*pairs, known)]),
            np.arange(len(rows)) < len(ours),
        )
        # With both kinds equally heavy, the log odds are the log likelihood ratio.
        weight = np.where(truth, 1 / len(ours), 1 / len(theirs)) * min(len(ours), len(theirs))
        blank = cls(values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True) + 1e-6)
        design = blank._design(values)
        (coefficients, loss), (without, loss_without) = (
            _regress(d, truth, weight) for d in (design, design[:3])
        )
        near, far = values[0, truth], values[0, ~truth]
        separation = float((far.mean() - near.mean()) / np.sqrt((near.var() + far.var()) / 2 + 1e-12))
        if loss_without - loss <= _CHANCE_GAIN or separation <= 0:
            return cls()
        coefficients[:3] -= without
        trust = 1 - _CHANCE_GAIN / (loss_without - loss)
        return blank._replace(coefficients=trust * coefficients, separation=separation)

    def score(self, pairs: Comparison, known: Floats) -> Floats:
        """The log likelihood ratio of partners against strangers."""
        ratio = np.exp(
            (self.coefficients @ self._design(np.array([*pairs, known]))).clip(-30, _LARGEST_SCORE)
        )
        return np.log1p((1 - _SURPRISE) * (ratio - 1))

    def _design(self, values: Floats) -> Floats:
        distance, doubt, known = ((values - self.centre) / self.scale).clip(-4, 4)
        one = np.ones_like(known)
        return np.array([one, known, known**2, distance, doubt, distance * doubt, distance * known])


def _examples(weight: Floats) -> np.ndarray:
    """Rows drawn evenly in proportion to their weight, about one for each unit of it."""
    total = np.cumsum(weight)
    count = min(int(weight.sum()), _MOST_EXAMPLES)
    return np.searchsorted(total, (np.arange(count) + 0.5) * (weight.sum() / max(count, 1)))


def _regress(design: Floats, truth: np.ndarray, weight: Floats) -> tuple[Floats, float]:
    """Newton's method. Also gives the negative log likelihood."""
    coefficients = np.zeros(len(design))
    for _ in range(8):
        chance = (1 + np.tanh(coefficients @ design / 2)) / 2
        slope = design @ (weight * (truth - chance)) - _RIDGE * coefficients
        curvature = (design * (weight * chance * (1 - chance))) @ design.T + _RIDGE * np.eye(len(design))
        coefficients += np.linalg.solve(curvature, slope)
    loss = np.logaddexp(0, np.where(truth, -1, 1) * (coefficients @ design))
    return coefficients, float(weight @ loss)
