"""Embeddings as a cue: how unlike a cell is to its successor, a mother to a daughter, and two sisters."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.contrast import Comparison, Contrast, Looks, compare, mismatch
from cellweave.engine.graph import Floats
from cellweave.engine.motion.options import Forks, Origins, Outcomes, PossibleLinks
from cellweave.engine.motion.timeline import Embeddings, Timeline

# The contrasts are fitted on links that the embeddings helped to choose, which overstates them.
_TRUST = 0.6


class Likeness(NamedTuple):
    """How much each of the three comparisons is found to matter."""

    moved: Contrast = Contrast()
    daughter: Contrast = Contrast()
    sisters: Contrast = Contrast()

    @classmethod
    def fit(
        cls, timeline: Timeline, links: PossibleLinks, forks: Forks, outcomes: Outcomes, origins: Origins
    ) -> "Likeness":
        """Needs fresh candidates: those left after pruning are no fair sample of rivals."""
        pairs, sisters = _comparisons(timeline, links, forks)
        unrelated = (1 - origins.moved - origins.daughter).clip(0)
        return cls(
            Contrast.fit(*pairs, origins.moved, unrelated),
            Contrast.fit(*pairs, origins.daughter, unrelated),
            Contrast.fit(*sisters, outcomes.fork, 1 - outcomes.fork),
        )

    def score(self, timeline: Timeline, links: PossibleLinks, forks: Forks) -> tuple[Floats, Floats]:
        """What to add to the scores of moves and of divisions."""
        pairs, sisters = _comparisons(timeline, links, forks)
        inherited = self.daughter.score(*pairs)
        # Sisters that look alike resemble their mother alike, so that evidence counts once.
        fork = (inherited[forks.first] + inherited[forks.second]) / 2 + self.sisters.score(*sisters)
        return _TRUST * self.moved.score(*pairs), _TRUST * fork


def _comparisons(
    timeline: Timeline, links: PossibleLinks, forks: Forks
) -> tuple[tuple[Comparison, Floats], ...]:
    """For links and for sisters: how their embeddings differ, and their traits."""
    scaled = [values * weight**0.5 / spread for values, spread, weight in timeline.traits.values()]
    traits = np.concatenate([np.empty((0, len(timeline)), np.float32), *scaled])
    before, after = traits[:, links.source], traits[:, links.target]
    doubt = (links.doubt[forks.first] + links.doubt[forks.second]) / 2
    return (
        (Comparison(links.unlikeness, links.doubt), mismatch(before, after)),
        (Comparison(forks.unlikeness, doubt), mismatch(after[:, forks.first], after[:, forks.second])),
    )


def compare_embeddings(
    timeline: Timeline,
    embeddings: Embeddings | None,
    source: np.ndarray,
    target: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each link's distance and doubt, and the distance of the daughters that `first` and `second` lead to."""
    distance, doubt, sisters = (np.zeros(len(like), np.float32) for like in (source, source, first))
    if embeddings is None:
        return distance, doubt, sisters
    row = timeline.grove.trees.row
    bounds = np.searchsorted(source, timeline.start)
    fork_bounds = np.searchsorted(first, bounds)
    for t in range(len(timeline.time) - 1):
        later = timeline.frame[target[bounds[t] : bounds[t + 1]]]
        for u in np.unique(later).tolist():
            before, after = (Looks.of(*given) for given in embeddings(timeline.index[t], timeline.index[u]))
            links = (later == u).nonzero()[0] + bounds[t]
            distance[links], doubt[links] = compare(before, row[source[links]], after, row[target[links]])
            if u == t + 1:
                forks = slice(*fork_bounds[t : t + 2])
                one, other = row[target[first[forks]]], row[target[second[forks]]]
                sisters[forks] = compare(after, one, after, other).distance
    return distance, doubt, sisters
