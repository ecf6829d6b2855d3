"""Position: how close a target lies to where an alignment expects its source."""

import math

import numpy as np

from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.cues.trait import Trait
from cellweave.engine.graph import Beliefs, Graph
from cellweave.engine.regression import Student, Terms


class Position:
    """score = log t(offset; fitted factor * predicted variance) + log(the volume that a cell has to itself)

    An outline that splits or merges changes its size and its centre at once, so the factor grows with the
    change of `size`. It reads the measures `offset`, `log_variance` and `log_volume`.
    """

    def __init__(self, dimensions: int, size: Trait | None) -> None:
        # Identical sections would otherwise fit a variance of zero.
        log_variance = {"one": 0.0} | ({"resized": 0.5} if size else {})
        self.student = Student(dimensions, {}, log_variance, least_sd=0.05)
        # Outlines that split or merge give most real pairs tails at least this heavy.
        self.student.shape[0] = 2.8
        self._size = size
        self._graph: Graph | None = None

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        # Its first steps are far from the optimum, and cost less than a round of messages.
        for _ in range(3 if self._graph is None else 1):
            self.student.fit(*self._observations(graph), beliefs.link, graph.measures["log_variance"])

    def score(self, graph: Graph) -> Floats:
        density = self.student.log_density(*self._observations(graph), graph.measures["log_variance"])
        return density + graph.measures["log_volume"]

    def noise(self, graph: Graph) -> float:
        """The typical error of a position along one axis."""
        return math.exp(
            (self.student.log_variance["one"] + graph.measures["log_variance"].sum() / len(graph)) / 2
        )

    def _observations(self, graph: Graph) -> tuple[Terms, Indices, Floats]:
        if graph is not self._graph:
            features = {"resized": np.log1p(self._size.misfit(graph))} if self._size else {}
            self._graph, self._terms = graph, self.student.terms(features, len(graph))
        return self._terms, np.arange(len(graph), dtype=np.int32), graph.measures["offset"]
