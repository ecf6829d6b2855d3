"""How a trait passes from a mother to her two daughters."""

import math

from cellweave.engine.cues.trait import LEAST_SPREAD, Trait
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import Student


class Heredity:
    """score = log(t(the daughters' mean; the mother's value) * t(their difference) / t(each alone))"""

    def __init__(self, trait: Trait, shift: float, slope: float, noise: float) -> None:
        """The daughters are first expected at `shift + slope * value`, give or take `noise`."""
        self._trait, (count, width), log_variance = trait, trait.values.shape, {"one": 2 * math.log(noise)}
        self.mean = Student(width, {"one": shift, "value": slope}, log_variance, LEAST_SPREAD)
        self.difference = Student(width, {}, log_variance, LEAST_SPREAD)
        self._terms = [
            student.terms({"value": trait.values}, count) for student in (self.mean, self.difference)
        ]

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        for student, terms, values in self._parts(graph):
            student.fit(terms, graph.mother, values, beliefs.division)

    def score(self, graph: Graph) -> Scores:
        score = sum(
            student.log_density(terms, graph.mother, values) for student, terms, values in self._parts(graph)
        )
        return Scores(
            division=self._trait.against_chance(score - sum(map(self._trait.chance.take, graph.daughters)))
        )

    def _parts(self, graph: Graph) -> zip:
        one, other = (self._trait.values.take(daughter, axis=0) for daughter in graph.daughters)
        return zip((self.mean, self.difference), self._terms, ((one + other) / 2, one - other), strict=True)
