"""A trait: something measured of every cell that changes slowly, such as its size, shape or brightness."""

import math

import numpy as np

from cellweave.engine.arrays import Floats, squared_length
from cellweave.engine.graph import Beliefs, Graph
from cellweave.engine.regression import Student

# A trait that varies by less than this is the same in most cells, like the size of a drawn marker.
LEAST_SPREAD = 0.02
# The share of partners that are as unlike as strangers, as when an outline is badly drawn.
OUTLIERS = 0.1
TEMPER = 0.4


class Trait:
    """score = weight * log(OUTLIERS + t(target's value; source's value) / t(target's value))

    `values` is (cells, k), and centred. `weight` is below 1 for a trait that partly repeats other cues.
    """

    def __init__(
        self, name: str, values: Floats, spread: float, slope: float, noise: float, weight: float = 1.0
    ) -> None:
        """A partner's value is first expected at `slope` times the cell's, give or take `noise`."""
        self.name, self.values, self.spread, self.weight = name, values, spread, weight
        self.features = {"value": values, "level": self.level}
        mean, log_variance = {"one": 0.0, "value": slope}, {"one": 2 * math.log(noise), "level": 0.0}
        self.student = Student(values.shape[1], mean, log_variance, LEAST_SPREAD)
        self._terms = self.student.terms(self.features, len(values))
        everyone = Student(values.shape[1], {}, {"one": 2 * math.log(spread)}, LEAST_SPREAD)
        self.chance = everyone.log_density(everyone.terms({}, 1), np.zeros(len(values), np.int32), values)

    @property
    def level(self) -> Floats:
        """The trait as one number of order 1, on which other things may depend."""
        level = self.values[:, 0]
        if self.values.shape[1] > 1:
            level = np.sqrt(squared_length(self.values))
            level -= level.mean()
        return np.minimum(np.maximum(level * (1 / max(self.spread, 0.15)), -3), 3)

    @property
    def noise(self) -> float:
        return math.exp(self.student.log_variance["one"] / 2)

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self.student.fit(self._terms, graph.source, self._targets(graph), beliefs.move)

    def score(self, graph: Graph) -> Floats:
        density = self.student.log_density(self._terms, graph.source, self._targets(graph))
        return self.against_chance(density - self.chance.take(graph.target))

    def misfit(self, graph: Graph) -> Floats:
        """Each link's squared error, in variances."""
        expected = self.student.mean(self._terms.mean).take(graph.source, axis=0)
        return squared_length(self._targets(graph) - expected) * np.float32(self.noise**-2)

    def against_chance(self, log_ratio: Floats) -> Floats:
        return self.weight * np.log(np.exp(log_ratio) + OUTLIERS * np.exp(TEMPER * log_ratio) + 1e-30)

    def _targets(self, graph: Graph) -> Floats:
        return graph.measure(self.name, lambda: self.values.take(graph.target, axis=0))
