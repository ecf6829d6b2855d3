"""A trait: something measured of every cell that changes slowly, such as its size, shape or brightness."""

import math

import numpy as np

from cellweave.engine.arrays import Floats, squared_length
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import Features, Student

# A trait that varies by less than this is the same in most cells, like the size of a drawn marker.
LEAST_SPREAD = 0.02
# A badly drawn outline errs far more than the fitted noise, yet its partner still tends to be the closest.
# So a share of partners follow a flattened copy of the likelihood ratio r: OUTLIERS * r ** FLATNESS.
OUTLIERS, FLATNESS = 0.04, 0.4


class Trait:
    """score = weight * log(r + outliers), where r = t(target's value; source's value) / t(target's value)

    `values` is (cells, k), and centred. `weight` is below 1 for a trait that partly repeats other cues.
    """

    outliers, flatness = OUTLIERS, FLATNESS

    def __init__(
        self,
        name: str,
        values: Floats,
        spread: float,
        slope: float,
        noise: float,
        weight: float = 1.0,
        history: Features | None = None,
    ) -> None:
        """A partner's value is first expected at `slope` times the cell's, give or take `noise`.

        `history` names more features of the mean, with their priors. They are 0 until a subclass sets them.
        """
        self.name, self.values, self.spread, self.weight = name, values, spread, weight
        self.features: Features = {"value": values, "level": self.level, **dict.fromkeys(history or (), 0.0)}
        mean = {"one": 0.0, "value": slope, **(history or {})}
        self.student = Student(
            values.shape[1], mean, {"one": 2 * math.log(noise), "level": 0.0}, LEAST_SPREAD
        )
        self._terms = self.student.terms(self.features, len(values))
        # Student's t with 4 degrees of freedom.
        power, scale = 2 + values.shape[1] / 2, 4 * spread**2
        peak = math.lgamma(power) - (power - 2) * math.log(math.pi * scale)
        self.chance = peak - power * np.log(1 + squared_length(values) * (1 / scale))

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
        self.student.fit(self._terms, graph.source, self._targets(graph), beliefs.move, self._wider(graph))

    def score(self, graph: Graph) -> Scores:
        return Scores(move=self.against_chance(self._log_density(graph) - self.chance.take(graph.target)))

    def misfit(self, graph: Graph) -> Floats:
        """Each link's squared error, in variances."""
        expected = self.student.mean(self._terms.mean).take(graph.source, axis=0)
        return squared_length(self._targets(graph) - expected) * np.float32(self.noise**-2)

    def against_chance(self, log_ratio: Floats) -> Floats:
        return self.weight * np.log(
            np.exp(log_ratio) + self.outliers * np.exp(self.flatness * log_ratio) + 1e-30
        )

    def _log_density(self, graph: Graph) -> Floats:
        return self.student.log_density(self._terms, graph.source, self._targets(graph), self._wider(graph))

    def _wider(self, graph: Graph) -> Floats:
        """What to add to each link's log variance; nothing, if empty."""
        return np.empty(0, np.float32)

    def _targets(self, graph: Graph) -> Floats:
        return graph.measure(self.name, lambda: self.values.take(graph.target, axis=0))
