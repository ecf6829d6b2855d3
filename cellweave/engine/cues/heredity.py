"""How a trait passes from a mother to her two daughters."""

import math

import numpy as np

from cellweave.engine.cues.trait import LEAST_SPREAD, Trait
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import Student

# Daughters are about as large as one another. Left free, the fit would take a bud for one of two.
_MOST_ASYMMETRY, _LEAST_TAILS = 0.25, 8.0


class Heredity:
    """score = log(t(the daughters' mean; the mother's value) * t(their difference) / t(each alone))"""

    def __init__(self, trait: Trait, shift: float, slope: float, noise: float) -> None:
        """The daughters are first expected at `shift + slope * value`, give or take `noise`."""
        self._trait, (count, width), log_variance = trait, trait.values.shape, {"one": 2 * math.log(noise)}
        mean = {"one": shift, "value": slope, "trend": 0.5, "change": 0.0}
        self.mean = Student(width, mean, log_variance, LEAST_SPREAD)
        self.difference = Student(width, {}, log_variance, LEAST_SPREAD)
        self._terms = [student.terms(trait.features, count) for student in (self.mean, self.difference)]

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._terms[0] = self.mean.terms(self._trait.features, len(self._trait.values))
        for student, terms, values in self._parts(graph):
            student.fit(terms, graph.mother, values, beliefs.division)
        if self._trait.name == "size":
            self.difference.limit(_MOST_ASYMMETRY, _LEAST_TAILS)

    def score(self, graph: Graph) -> Scores:
        score = -np.add(*map(self._trait.chance.take, graph.daughters))
        for student, terms, values in self._parts(graph):
            score += student.log_density(terms, graph.mother, values)
        return Scores(division=self._trait.against_chance(score))

    def _parts(self, graph: Graph) -> zip:
        one, other = (self._trait.values.take(daughter, axis=0) for daughter in graph.daughters)
        return zip((self.mean, self.difference), self._terms, ((one + other) / 2, one - other), strict=True)
