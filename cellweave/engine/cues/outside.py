"""A caller's own cue, checked so that its faults are named and never reach the solver."""

from typing import Any

import numpy as np

from cellweave.engine.graph import Beliefs, Cue, Graph, Scores

# Stands in for an infinite score, which would turn sums into NaN.
_CERTAIN = 50.0


class Outside:
    def __init__(self, cue: Cue) -> None:
        self.cue, self.name = cue, type(cue).__name__
        if not all(callable(getattr(cue, method, None)) for method in ("fit", "score")):
            raise ValueError(f"the cue {self.name} must be a feature's name, or have methods fit and score")

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        try:
            self.cue.fit(graph, beliefs)
        except Exception as error:
            raise ValueError(f"the cue {self.name} failed to fit: {error!r}") from error

    def score(self, graph: Graph) -> Scores:
        try:
            given = self.cue.score(graph)
        except Exception as error:
            raise ValueError(f"the cue {self.name} failed to score: {error!r}") from error
        if not isinstance(given, Scores):
            return Scores(link=self._checked(given, len(graph)))
        counts = len(graph), len(graph), len(graph.first), len(graph.cells), len(graph.cells)
        parts = [
            np.full(n, part) if np.isscalar(part) else part for part, n in zip(given, counts, strict=False)
        ]
        return Scores(*map(self._checked, parts, counts))

    def _checked(self, given: Any, count: int) -> Any:
        scores = np.asarray(given)
        if scores.shape != (count,) or scores.dtype.kind not in "biuf":
            got = f"{scores.shape} of {scores.dtype}"
            raise ValueError(f"the cue {self.name} must give numbers of shape ({count},), got {got}")
        if np.isnan(scores).any():
            raise ValueError(f"the cue {self.name} gave NaN; a score of 0 stands for no evidence")
        return scores.astype(np.float64).clip(-_CERTAIN, _CERTAIN)
