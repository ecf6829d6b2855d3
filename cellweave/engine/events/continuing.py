"""Between two sections, a cell continues or ends."""

import math

from cellweave.engine.graph import Beliefs, Graph, Scores

# In real pairs up to this share of the cells are only missed, and those leave their places empty.
_MISSED = 0.4


class Continuing:
    """Among `count` cells, the share that have a partner. As many of the next section's cells have one.

    In packed tissue the cells that continue leave new ones only the places of those that ended, so a
    stranger is likelier there. `packing` runs from 0, for cells at random, to 1.
    """

    def __init__(self, count: int, packing: float = 0.0) -> None:
        self.count, self.packing, self.share = count, packing, 0.5

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        # However clean a pair is, one cell in a hundred may have no partner.
        self.share = min((beliefs.link.sum() + 1) / (self.count + 2), 0.99)

    def score(self, graph: Graph) -> Scores:
        # Once half of the cells end, all of their places are taken.
        replaced = min(max((1 - self.share - _MISSED) / (0.5 - _MISSED), 0), 1)
        free = 1 - self.packing * self.share * replaced
        return Scores(link=link_log_odds(self.share) + math.log(free))


def link_log_odds(share: float) -> float:
    """Against its source ending and its target starting."""
    return math.log(share / (1 - share) ** 2)
