"""Overlap: how much of a target's mask its source's covers."""

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.graph import Beliefs, Graph, Scores, Stack

# Position and shape already tell most of what the overlap does, so this is below its fitted slope alone.
STRENGTH = 3.0


class Overlap:
    """score = STRENGTH * usual * (share - usual), so it counts as much as true links usually have of it.

    For a daughter the second `usual` is half way to that of daughters, whose overlap is always thinner.
    It reads the measure `overlap`, which is NaN where masks say nothing, as across a gap. It says
    nothing of a `leap`.
    """

    def __init__(self) -> None:
        self.usual = self.usual_daughter = 0.0

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        share = graph.measures["overlap"]
        known = share >= 0
        self.usual, self.usual_daughter = (
            float((share * weight)[known].sum() / (weight[known].sum() + 1))
            for weight in (beliefs.move, beliefs.link - beliefs.move)
        )

    def score(self, graph: Graph) -> Scores:
        share = graph.measures["overlap"]
        move, half = (
            np.where(share >= 0, STRENGTH * self.usual * (share - usual), 0)
            for usual in (self.usual, (self.usual + self.usual_daughter) / 2)
        )
        return Scores(
            move=move * (1 - graph.measures.get("leap", 0)),
            division=half.take(graph.first) + half.take(graph.second),
        )


# Log odds of a link: a constant, any overlap, the overlap, and the logs of the blurred overlap and the size.
# They were fitted on EM sections with known links.
PACKED_WEIGHTS = np.array([2.9, 1.3, 2.2, 1.1, 0.5])


class PackedOverlap:
    """The log odds of a link between packed profiles, from the measures `shared` and `blurred`.

    Large profiles seldom end, and their overlap is seldom chance.
    """

    def __init__(self, cells: Stack) -> None:
        self._size = np.maximum(np.asarray(cells.size), 1e-300)

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        """A pair cannot tell these weights: the likeliest targets are its only examples."""

    def score(self, graph: Graph) -> Floats:
        area = np.sqrt(self._size[graph.source] * self._size[graph.target])
        overlap = np.minimum(graph.measures["shared"] / area, 1)
        blurred = np.log(graph.measures.get("blurred", overlap) + 0.01)
        size = np.log(area / np.median(self._size)).clip(-4, 3)
        return np.column_stack([np.ones(len(graph)), overlap > 0, overlap, blurred, size]) @ PACKED_WEIGHTS
