"""The pieces that the model is made of. Each starts from a weak prior and is refitted by Newton steps.

Fitting has two halves, so that blocks of cells can run on threads: `evidence` gives sums that add up
over blocks, and `update` takes their total.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from cellweave.engine.graph import Floats

Features = Mapping[str, np.ndarray]

_NEGLIGIBLE = 0.01
_ENOUGH = 4000
_BATCH = 256
_TAILS = np.array([2.0, 3.0, 4.0, 6.0, 9.0, 14.0, 25.0])
_INVERSE_TAILS = (1 / _TAILS[:, None]).astype(np.float32)


class Fitted(Protocol):
    def update(self, evidence: Floats) -> None: ...


Evidence = dict[Fitted, Floats]


def squared_length(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", vectors, vectors)


def thin(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A bounded, evenly spread sample of the rows that count, and weights that make it stand for all."""
    rows = (weight > _NEGLIGIBLE).nonzero()[0]
    stride = len(rows) // _ENOUGH + 1
    return rows[::stride], (weight[rows[::stride]] * stride).astype(np.float32)


class Linear:
    """A weighted sum of named features. `stiffness` is the precision of each weight's prior."""

    def __init__(self, prior: Mapping[str, float], stiffness: float, constant_stiffness: float) -> None:
        self.names = list(prior)
        self.prior = np.array(list(prior.values()), np.float64)
        self.weights = self.prior.copy()
        self.stiffness = np.array([constant_stiffness if name == "one" else stiffness for name in prior])

    def __call__(self, features: Features) -> np.ndarray:
        """The first feature must have the shape of the result."""
        first, *others = self.weights.tolist()
        total = first * features[self.names[0]]
        for name, weight in zip(self.names[1:], others, strict=True):
            if weight:
                total += weight * features[name]
        return total

    def evidence(
        self, features: Features, rows: np.ndarray, slope: np.ndarray, curvature: np.ndarray
    ) -> Floats:
        """Takes the log-likelihood's first and negated second derivative in the sum, at `rows`."""
        # In batches too small for BLAS to share out: its threads are slower here, and would change the sums.
        size, used, batches = len(self.names), slope.size, -(-slope.size // _BATCH)
        design = np.zeros((size, batches * _BATCH), np.float32)
        weighted = np.zeros((size + 1, batches * _BATCH), np.float32)
        for row, name in zip(design, self.names, strict=True):
            row[:used].reshape(slope.shape)[...] = features[name].take(rows, axis=-1)
        weighted[size, :used].reshape(slope.shape)[...] = curvature
        np.multiply(design, weighted[size], out=weighted[:size])
        weighted[size, :used] = slope.ravel()
        left = design.reshape(size, batches, _BATCH).transpose(1, 0, 2)
        right = weighted.reshape(size + 1, batches, _BATCH).transpose(1, 2, 0)
        return (left @ right).sum(axis=0, dtype=np.float64)

    def update(self, evidence: Floats) -> None:
        pull = evidence[:, -1] - self.stiffness * (self.weights - self.prior)
        step = np.linalg.solve(evidence[:, :-1] + np.diag(self.stiffness), pull)
        self.weights = self.weights + step / max(1.0, np.abs(step).max() / 1.5)

    def describe(self) -> dict[str, float]:
        return dict(zip(self.names, self.weights.round(3).tolist(), strict=True))


class Chance(Linear):
    """Logistic regression."""

    def __init__(self, prior: Mapping[str, float], cells: int) -> None:
        # Among few cells, one doubtful event could teach the model to expect exactly that event.
        super().__init__(prior, 2.0 + 1000 / cells, 0.3)

    def odds(self, features: Features) -> np.ndarray:
        return np.exp(np.clip(self(features), -9.0, 5.0))

    def observed(self, features: Features, odds: np.ndarray, yes: np.ndarray, trials: np.ndarray) -> Evidence:
        # Events are rare, so they and the other trials are thinned apart.
        (hits, hit_weight), (misses, miss_weight) = thin(yes), thin(trials - yes)
        rows, weight = np.concatenate([hits, misses]), np.concatenate([hit_weight, miss_weight])
        chance = odds[rows] / (1 + odds[rows])
        slope = -weight * chance
        slope[: len(hits)] += hit_weight
        return {self: self.evidence(features, rows, slope, weight * chance * (1 - chance))}


class Forecast(NamedTuple):
    mean: np.ndarray
    log_variance: np.ndarray


class Residuals(NamedTuple):
    rows: np.ndarray  # which forecast each observation was held against
    error: np.ndarray  # (d, n), each axis in its own unit
    log_variance: np.ndarray
    misfit: np.ndarray  # squared error in variances
    log_density: np.ndarray


class Student:
    """Student's t in d dimensions, whose mean and log variance are linear in the features.

    It also fits how heavy its tails are, and how much wider one axis is than another.
    """

    def __init__(
        self, dimensions: int, mean: Mapping[str, float], log_variance: Mapping[str, float], least_sd: float
    ) -> None:
        self.dimensions = dimensions
        self.mean = Linear(mean, 10.0, 10.0)
        self.log_variance = Linear(log_variance, 30.0, 1.0)
        self.floor, self.ceiling = 2 * math.log(least_sd), math.inf
        self.tails = 4.0
        self.axis_scale = np.ones((dimensions, 1), np.float32)

    def forecast(self, features: Features) -> Forecast:
        return Forecast(
            np.atleast_2d(self.mean(features)), self.log_variance(features).clip(self.floor, self.ceiling)
        )

    def compare(
        self, forecast: Forecast, rows: np.ndarray, values: np.ndarray, wider: np.ndarray | float = 0.0
    ) -> Residuals:
        """Hold each of `values` against the forecast at its row, with `wider` added to the log variance."""
        error = values - forecast.mean.take(rows, axis=1)
        if self.dimensions > 1:
            error *= 1 / self.axis_scale
        log_variance = forecast.log_variance.take(rows) + wider
        misfit = squared_length(error) * np.exp(-log_variance)
        density = (
            student_log_density(misfit, self.tails, self.dimensions) - self.dimensions / 2 * log_variance
        )
        return Residuals(rows, error, log_variance, misfit, density)

    def observed(self, features: Features, residuals: Residuals, weight: np.ndarray) -> Evidence:
        rows, error, log_variance, misfit, _ = residuals
        tails, dimensions = self.tails, self.dimensions
        trust = (tails + dimensions) / (tails + misfit)
        precision = weight * trust * np.exp(-log_variance)
        excess = weight * (trust * misfit - dimensions) / 2
        excess[np.where(excess < 0, log_variance <= self.floor, log_variance >= self.ceiling)] = 0
        information = weight * (dimensions / 2 * (tails + 1) / (tails + dimensions + 2))
        powers, constants = _tail_terms(dimensions)
        by_tails = constants * weight.sum() - powers * np.einsum(
            "ij,j", np.log(1 + misfit * _INVERSE_TAILS), weight
        )
        scale = self.axis_scale
        return {
            self.mean: self.mean.evidence(features, rows, precision * error / scale, precision / scale**2),
            self.log_variance: self.log_variance.evidence(features, rows, excess, information),
            self: np.concatenate([by_tails, np.einsum("ij,j", error**2, precision)]),
        }

    def update(self, evidence: Floats) -> None:
        by_tails, by_axis = evidence[: len(_TAILS)], evidence[len(_TAILS) :]
        self.tails = float(_TAILS[np.argmax(by_tails - 2 * np.log(_TAILS / 5) ** 2)])
        if self.dimensions == 1:
            return
        # As if thirty more observations had shown every axis to be alike.
        scale = np.sqrt(by_axis[:, None] * self.axis_scale**2 + 30).clip(min=1e-2 * by_axis.max() ** 0.5)
        self.axis_scale = (scale / np.exp(np.log(scale).mean())).astype(np.float32)

    def describe(self) -> dict[str, object]:
        return {
            "mean": self.mean.describe(),
            "log_variance": self.log_variance.describe(),
            "tails": self.tails,
        }


@cache
def _tail_terms(dimensions: int) -> tuple[Floats, Floats]:
    peaks = [student_log_density(np.zeros(()), tails, dimensions) for tails in _TAILS.tolist()]
    return (_TAILS + dimensions) / 2, np.array(peaks)


def student_log_density(misfit: np.ndarray, tails: float, dimensions: int) -> np.ndarray:
    """At unit scale, given the squared distance from the centre."""
    power = (tails + dimensions) / 2
    constant = math.lgamma(power) - math.lgamma(tails / 2) - dimensions / 2 * math.log(tails * math.pi)
    return constant - power * np.log(1 + misfit * (1 / tails))
