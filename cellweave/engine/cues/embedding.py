"""Embeddings: how unlike a cell looks to its successor, and a mother to her daughters."""

from collections.abc import Callable, Sequence

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length
from cellweave.engine.cues.contrast import Contrast
from cellweave.engine.cues.trait import Trait
from cellweave.engine.graph import Beliefs, Graph, Scores, Stack

# A frame's embeddings, (n, d), and their log variances, (n, d) or (n,), in the caller's order.
Appearance = tuple[np.ndarray, np.ndarray | None]
# Gives those of two frames, for the links between them.
Embeddings = Callable[[int, int], tuple[Appearance, Appearance]]

# Pairs compared at once, which bounds the memory.
_CHUNK = 16384


class Embedding:
    """Contrasts on the log squared distance of two embeddings, and on how unsure they are."""

    def __init__(self, cells: Stack, embeddings: Embeddings, traits: Sequence[Trait], weight: float) -> None:
        self._cells, self._embeddings, self._weight = cells, embeddings, weight
        self._row = np.concatenate(cells.order)
        self.moved, self.inherited = (Contrast(self._distances, traits) for _ in range(2))

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self.moved.fit(graph.cells, graph.source, graph.target, beliefs.move)
        self.inherited.fit(graph.cells, graph.source, graph.target, beliefs.link - beliefs.move)

    def score(self, graph: Graph) -> Scores:
        # Sisters that look alike resemble their mother alike, so that evidence counts once.
        inherited = sum(self.inherited.score(graph.mother, daughter) for daughter in graph.daughters) / 2
        moved = self.moved.score(graph.source, graph.target)
        return Scores(move=self._weight * moved, division=self._weight * inherited)

    def _distances(self, source: Indices, target: Indices) -> list[Floats]:
        cells, (squares, variance) = self._cells, np.empty((2, len(source)))
        span = cells.frame[source].astype(np.int64) * len(cells.frames) + cells.frame[target]
        order = span.argsort(kind="stable")
        for pairs in np.split(order, np.flatnonzero(np.diff(span[order])) + 1):
            frames = divmod(span[pairs[0]], len(cells.frames))
            before, after = self._embeddings(*(cells.index[frame] for frame in frames))
            for chunk in np.array_split(pairs, len(pairs) // _CHUNK + 1):
                ours, theirs = self._row[source[chunk]], self._row[target[chunk]]
                squares[chunk] = squared_length(before[0][ours] - after[0][theirs])
                variance[chunk] = _variance(before[1], ours) + _variance(after[1], theirs)
        # Identical embeddings are very close, but not infinitely so.
        distance, doubt = np.log(squares + 1e-4 * squares.mean() + 1e-300), np.log(variance)
        return [np.array([distance, doubt, distance * doubt])]


def _variance(log_variance: np.ndarray | None, rows: Indices) -> Floats | float:
    if log_variance is None:
        return 0.5
    return np.exp(log_variance[rows].reshape(len(rows), -1).mean(axis=1).clip(-60, 60))
