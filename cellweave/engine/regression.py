"""The regressions that cues are made of. Each starts from a weak prior and is refitted by Newton steps.

A fit reads a bounded sample, drawn evenly in proportion to the weights, so it costs little at any size.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices

Features = dict[str, Any]  # each is one row a case, or one number for all

SAMPLE = 1000
# A case lighter than this is drawn only in turn with others.
_LIGHTEST = 0.05
# Far from the optimum a Newton step overshoots, so no coefficient moves by more than this at once.
_LONGEST_STEP = 1.5
# Student's degrees of freedom: from the heaviest tails with a mean to nearly a Gaussian's, in steps.
_HEAVIEST, _LIGHTEST_TAILS, _TAIL_STEP = 1.5, 25.0, 1.4
# A fitted chance stays between 1 in 8,000 and 99.3%, so that evidence can always overrule it.
_LEAST_LOG_ODDS, _MOST_LOG_ODDS = -9.0, 5.0
_NO_WIDER = np.empty(0, np.float32)
WEIGHT, PRIOR, STIFFNESS = range(3)


class Linear:
    """A weighted sum of named features, of which "one" is the constant.

    `coefficients` holds each one's WEIGHT, its PRIOR, and the precision of that, or STIFFNESS.
    """

    def __init__(self, prior: Mapping[str, float], stiffness: float, constant_stiffness: float) -> None:
        self.names, values = list(prior), list(prior.values())
        precision = [constant_stiffness if name == "one" else stiffness for name in prior]
        self.coefficients = np.array([values, values, precision], np.float64)
        self.system = np.empty((len(values) + 1, len(values) + 1))

    def __getitem__(self, name: str) -> float:
        return float(self.coefficients[WEIGHT, self.names.index(name)])

    def design(self, features: Features, *shape: int) -> Floats:
        """(terms, *shape)"""
        design = np.empty((len(self.names), *shape), np.float32)
        for term, name in enumerate(self.names):
            design[term] = 1.0 if name == "one" else features[name]
        return design

    def __call__(self, design: Floats) -> Floats:
        total = np.zeros(design.shape[1:], np.float32)
        _add_terms(self.coefficients, design.reshape(len(design), total.size), total.reshape(-1))
        return total


class Logistic(Linear):
    """The log odds of an event are linear in the features."""

    def fit(self, design: Floats, yes: Floats, no: Floats, steps: int = 2) -> float:
        """Each case counts for and against with the given weights. Returns the last log likelihood."""
        sample = np.empty((2 * SAMPLE + 2, 2))
        return _fit_logistic(design, yes, no, self.coefficients, self.system, sample, steps)

    def log_odds(self, design: Floats) -> Floats:
        return np.minimum(np.maximum(self(design), _LEAST_LOG_ODDS), _MOST_LOG_ODDS)


class Terms(NamedTuple):
    """The features of n cases, as a `Student` reads them."""

    mean: Floats  # (terms, n, d)
    log_variance: Floats  # (terms, n)


class Student:
    """Student's t in d dimensions, whose mean and log variance are linear in the features.

    It also fits how heavy its tails are, and how much wider one axis is than another.
    """

    def __init__(
        self, dimensions: int, mean: Mapping[str, float], log_variance: Mapping[str, float], least_sd: float
    ) -> None:
        # A slope's prior is worth some dozens of cases; the overall scale's hardly one.
        self.mean, self.log_variance = Linear(mean, 10.0, 10.0), Linear(log_variance, 30.0, 0.5)
        self.shape = np.array([4.0, 2 * math.log(least_sd), *[1.0] * dimensions])

    @property
    def tails(self) -> float:
        """The degrees of freedom. `shape` holds them, the least log variance, and each axis's precision."""
        return float(self.shape[0])

    @property
    def axis_precision(self) -> Floats:
        """Each axis's, relative to the others."""
        return self.shape[2:]

    def limit(self, most_sd: float, least_tails: float) -> None:
        """Bound a fit whose first term of the log variance is the constant."""
        self.log_variance.coefficients[WEIGHT, 0] = min(self.log_variance["one"], 2 * math.log(most_sd))
        self.shape[0] = max(self.tails, least_tails)

    def forecast(self, terms: Terms) -> tuple[Floats, Floats]:
        """Each case's mean and log variance."""
        return self.mean(terms.mean), np.maximum(self.log_variance(terms.log_variance), float(self.shape[1]))

    def empty_terms(self, count: int) -> Terms:
        shapes = (len(self.mean.names), count, len(self.shape) - 2), (len(self.log_variance.names), count)
        return Terms(*(np.empty(shape, np.float32) for shape in shapes))

    def terms(self, features: Features, count: int) -> Terms:
        mean = self.mean.design(features, count, len(self.shape) - 2)
        return Terms(mean, self.log_variance.design(features, count))

    def fit(
        self, terms: Terms, case: Indices, values: Floats, weight: Floats, wider: Floats = _NO_WIDER
    ) -> None:
        """`values`, (m, d), each belong to a `case` of the terms. `wider` is added to their log variance."""
        systems = self.mean.system, self.log_variance.system
        scratch = np.empty((SAMPLE + 1, 2)), np.empty(values.shape[1])
        _fit_student(
            *terms,
            case,
            values,
            wider,
            self.mean.coefficients,
            self.log_variance.coefficients,
            self.shape,
            weight,
            *systems,
            *scratch,
        )

    def log_density(self, terms: Terms, case: Indices, values: Floats, wider: Floats = _NO_WIDER) -> Floats:
        """peak - d/2 log v - (tails + d)/2 log(1 + misfit / (tails v)), for the variance v."""
        (level, misfit), dimensions = np.empty((2, len(case)), np.float32), values.shape[1]
        peak = _misfits(*self.forecast(terms), case, values, wider, self.shape, level, misfit)
        misfit *= np.exp(-level)
        return peak - dimensions / 2 * level - (self.tails + dimensions) / 2 * np.log(1 + misfit)


def log_falloff(misfit: Floats, dimensions: int = 1) -> Floats:
    """The log of Student's t with 6 degrees of freedom over its peak, at a squared error in variances."""
    return -(3 + dimensions / 2) * np.log1p(misfit / 6)


def describe(part: Any) -> Any:
    """What was fitted, for a run's record: the regressions and the numbers that a cue has in the open."""
    if isinstance(part, Linear):
        return dict(zip(part.names, part.coefficients[WEIGHT].round(3).tolist(), strict=True))
    if isinstance(part, Student):
        return {
            "mean": describe(part.mean),
            "log_variance": describe(part.log_variance),
            "tails": describe(part.tails),
        }
    if isinstance(part, float):
        return round(float(part), 5)
    fitted = Linear | Student | float
    parts = part if isinstance(part, dict) else {k: v for k, v in vars(part).items() if isinstance(v, fitted)}
    return {name: describe(value) for name, value in parts.items() if not name.startswith("_")}


@kernel
def _add_terms(coefficients: Floats, design: Floats, total: Floats) -> None:
    """total += weights @ design, which are (n,) and (terms, n)."""
    for term in range(len(design)):
        weight, row = np.float32(coefficients[WEIGHT, term]), design[term]
        for k in range(len(total)):
            total[k] += weight * row[k]


@helper
def _peak(tails: float, dimensions: int) -> float:
    """The log density of Student's t at its centre, at unit scale."""
    gammas = math.lgamma((tails + dimensions) / 2) - math.lgamma(tails / 2)
    return gammas - dimensions / 2 * math.log(tails * math.pi)


@helper
def _draw(weight: Floats, sample: Floats, count: int) -> int:
    """Systematic sampling: append to `sample` at most SAMPLE rows of (case, the weight it stands for)."""
    total, carried = 0.0, 0.5
    for case in range(len(weight)):
        total += weight[case]
    quantum, full = max(total / SAMPLE, _LIGHTEST), count + SAMPLE + 1
    for case in range(len(weight)):
        carried += weight[case] * (1 / quantum)
        if carried >= 1.0 and count < full:
            whole = math.floor(carried)
            sample[count, 0], sample[count, 1] = case, whole * quantum
            count, carried = count + 1, carried - whole
    return count


@helper
def _weighted_sum(coefficients: Floats, features: Floats) -> float:
    total = 0.0
    for term in range(len(features)):
        total += coefficients[WEIGHT, term] * features[term]
    return total


@helper
def _begin(system: Floats, coefficients: Floats) -> None:
    """Start the normal equations from the prior: the curvature's upper triangle, then a column of slopes."""
    size = coefficients.shape[1]
    for i in range(size):
        for j in range(size):
            system[i, j] = coefficients[STIFFNESS, i] * (i == j)
        system[i, size] = coefficients[STIFFNESS, i] * (coefficients[PRIOR, i] - coefficients[WEIGHT, i])


@helper
def _observe(system: Floats, features: Floats, slope: float, curvature: float) -> None:
    """Add a case, given the first and the negated second derivative of its log likelihood in the sum."""
    size = len(features)
    row = system[size]
    for i in range(size):
        row[i] = features[i]
    for i in range(size):
        system[i, size] += slope * row[i]
        weighted = curvature * row[i]
        for j in range(i, size):
            system[i, j] += weighted * row[j]


@helper
def _step(system: Floats, coefficients: Floats) -> None:
    """Solve the normal equations by elimination, and move the weights."""
    size, longest = coefficients.shape[1], _LONGEST_STEP
    for pivot in range(size):
        for i in range(pivot + 1, size):
            factor = system[pivot, i] / system[pivot, pivot]
            for j in range(i, size + 1):
                system[i, j] -= factor * system[pivot, j]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            system[i, size] -= system[i, j] * system[j, size]
        system[i, size] /= system[i, i]
        longest = max(longest, abs(system[i, size]))
    for i in range(size):
        coefficients[WEIGHT, i] += system[i, size] * _LONGEST_STEP / longest


@kernel
def _fit_logistic(
    design: Floats, yes: Floats, no: Floats, coefficients: Floats, system: Floats, sample: Floats, steps: int
) -> float:
    """Climb sum(yes log p + no log(1 - p)), where logit p = weights @ design.

    `design` is (terms, n), and `yes` and `no` are (n,). Events are rare, so the two are sampled apart.
    """
    events = _draw(yes, sample, 0)
    count, likelihood = _draw(no, sample, events), 0.0
    for step in range(steps):
        _begin(system, coefficients)
        for k in range(count):
            features, weight = design[:, int(sample[k, 0])], sample[k, 1]
            chance = 1 / (1 + math.exp(-_weighted_sum(coefficients, features)))
            _observe(system, features, weight * ((k < events) - chance), weight * chance * (1 - chance))
            if step == steps - 1:
                likelihood += weight * math.log((chance if k < events else 1 - chance) + 1e-12)
        _step(system, coefficients)
    return likelihood


@kernel
def _misfits(
    mean: Floats,
    log_variance: Floats,
    case: Indices,
    values: Floats,
    wider: Floats,
    shape: Floats,
    level: Floats,
    out: Floats,
) -> float:
    """out = sum over axes of precision * (value - mean[case])^2 / tails; level = log_variance[case] + wider

    `mean` is (n, d), `log_variance` (n,) and `values` (m, d). `case`, `level`, `out` and `wider`, unless
    empty, are (m,). Returns the peak log density.
    """
    for k in range(len(case)):
        level[k] = log_variance[np.uintp(case[k])] + (wider[k] if len(wider) else 0)
    for axis in range(values.shape[1]):
        precision = np.float32(shape[2 + axis] / shape[0])
        for k in range(len(case)):
            out[k] = (out[k] if axis else 0) + precision * (
                values[k, axis] - mean[np.uintp(case[k]), axis]
            ) ** 2
    return _peak(shape[0], values.shape[1])


@kernel
def _fit_student(
    mean_terms: Floats,
    variance_terms: Floats,
    case: Indices,
    values: Floats,
    wider: Floats,
    mean: Floats,
    variance: Floats,
    shape: Floats,
    weight: Floats,
    mean_system: Floats,
    variance_system: Floats,
    sample: Floats,
    by_axis: Floats,
) -> None:
    """One step up the `weight`ed sum of log densities, in every parameter.

    The terms are (k, n, d) and (j, n). `values` is (m, d); `case`, `weight` and `wider`, unless empty,
    are (m,). Reweighted least squares: a value's trust is (tails + d) / (tails + misfit / v).
    """
    tails, dimensions = shape[0], values.shape[1]
    options = max(tails / _TAIL_STEP, _HEAVIEST), tails, min(tails * _TAIL_STEP, _LIGHTEST_TAILS)
    total, heavier, same, lighter = 0.0, 0.0, 0.0, 0.0
    information = dimensions / 2 * tails / (tails + dimensions + 2)
    _begin(mean_system, mean)
    _begin(variance_system, variance)
    for axis in range(dimensions):
        by_axis[axis] = 30.0  # As if so many cases had shown all axes to be alike.
    for drawn in range(_draw(weight, sample, 0)):
        k, count = int(sample[drawn, 0]), sample[drawn, 1]
        level = _weighted_sum(variance, variance_terms[:, case[k]])
        precision = np.exp(np.float32(-max(level, shape[1]) - (wider[k] if len(wider) else 0.0)))
        misfit = 0.0
        for axis in range(dimensions):
            error = values[k, axis] - _weighted_sum(mean, mean_terms[:, case[k], axis])
            misfit += precision * shape[2 + axis] * error * error
        trust = count * (tails + dimensions) / (tails + misfit)
        for axis in range(dimensions):
            features, scaled = mean_terms[:, case[k], axis], trust * precision * shape[2 + axis]
            error = values[k, axis] - _weighted_sum(mean, features)
            _observe(mean_system, features, scaled * error, scaled)
            by_axis[axis] += trust * precision * error * error
        excess = (trust * misfit - count * dimensions) / 2
        excess = max(excess, 0.0) if level <= shape[1] else excess
        _observe(variance_system, variance_terms[:, case[k]], excess, count * information)
        total += count
        heavier += count * np.log(np.float32(1 + misfit / options[0]))
        same += count * np.log(np.float32(1 + misfit / options[1]))
        lighter += count * np.log(np.float32(1 + misfit / options[2]))
    _step(mean_system, mean)
    _step(variance_system, variance)

    best, usual = -np.inf, 0.0
    for option, logs in (options[0], heavier), (options[1], same), (options[2], lighter):
        # A weak prior centres the tails on 5.
        fit = (
            total * _peak(option, dimensions)
            - (option + dimensions) / 2 * logs
            - 2 * math.log(option / 5) ** 2
        )
        if fit > best:
            best, shape[0] = fit, option
    for axis in range(dimensions):
        usual += math.log(by_axis[axis]) / dimensions
    for axis in range(dimensions):
        shape[2 + axis] = math.exp(usual) / by_axis[axis]
