"""Vacancy: in packed tissue, the place of a cell that ends may be taken by a new one."""

import numpy as np

from cellweave.engine.arrays import Floats, sample, squared_length
from cellweave.engine.events.continuing import Continuing
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.propose.alignment.pair import ball_volume
from cellweave.engine.propose.alignment.shortlists import squared_reach

# The new cells in one cell's volume around a place that is filled again: a level, a peak, and the volume
# under the peak. In simulated packings these hardly depend on the share of the cells that end.
_LEVEL, _PEAK, _PEAK_VOLUME = 0.4, 1.4, 0.15
# Cells that merely cannot overlap are as packed as this, and leave room enough for new ones.
_LOOSE = 0.4
# Of the new cells expected, false and badly placed cells alone make up to the first share. Where every place
# is refilled at least the second is found, as wrong links hide some.
_FOUND = 0.3, 0.7


class Vacancy:
    """score = -log(1 + tightness * refilled * max(near(u) / (1 - share) - 1, 0))

    The other cues expect strangers to lie at random, 1 - share of them in a cell's volume. But the cells
    that continue leave them only the places of those that ended, around which there are
    near(u) = _LEVEL + _PEAK exp(-u / _PEAK_VOLUME), where u is the volume within a link's `offset`.

    The place of a cell that was only missed stays empty. So `refilled` is fitted, from the new cells that lie
    too far from an ended one to be its partner, over as many as near(u) expects there.
    """

    def __init__(self, continuing: Continuing, packing: float, squared_spacing: Floats) -> None:
        """`packing` runs from 0, for cells at random, to 1. `squared_spacing` is one a source."""
        self._continuing, self._squared_spacing = continuing, squared_spacing
        self.tightness, self.refilled = max(packing - _LOOSE, 0) / (1 - _LOOSE), 0.0

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        if not self.tightness or not len(graph):
            return
        some, share = sample(len(graph), 500), self._continuing.share
        variance = np.exp(graph.measures["log_variance"][some]) / self._squared_spacing[graph.source[some]]
        reach = squared_reach(float(np.median(variance)), share, 1.0)
        outer = min(float(ball_volume(np.array(reach), graph.measures["offset"].shape[1])), 1.0)
        volume = self._volume(graph)
        far = np.flatnonzero((volume > outer / 2) & (volume < outer))
        found = beliefs.ends.take(graph.source[far]) @ beliefs.starts.take(graph.target[far])
        expected = self._continuing.count * (1 - share) * outer / 2 * _near(0.75 * outer)
        self.refilled = float(np.interp(found / (expected + 1), _FOUND, (0, 1)))

    def score(self, graph: Graph) -> Scores:
        if not self.refilled:
            return Scores()
        excess = np.maximum(_near(self._volume(graph)) / (1 - self._continuing.share) - 1, 0)
        return Scores(link=-np.log1p(self.tightness * self.refilled * excess))

    def _volume(self, graph: Graph) -> Floats:
        offset, spacing = graph.measures["offset"], self._squared_spacing
        return graph.measure(
            "vacancy",
            lambda: ball_volume(squared_length(offset) / spacing.take(graph.source), offset.shape[1]),
        )


def _near(volume: Floats | float) -> Floats:
    return _LEVEL + _PEAK * np.exp(-volume / _PEAK_VOLUME)
