"""Between two sections, a cell continues or ends."""

import math

from cellweave.engine.graph import Beliefs, Graph, Scores


class Continuing:
    """Among `count` cells, the share that have a partner. As many of the next section's cells have one."""

    def __init__(self, count: int) -> None:
        self.count, self.share = count, 0.5

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        # However clean a pair is, one cell in a hundred may have no partner.
        self.share = min((beliefs.link.sum() + 1) / (self.count + 2), 0.99)

    def score(self, graph: Graph) -> Scores:
        return Scores(link=link_log_odds(self.share))


def link_log_odds(share: float) -> float:
    """Against its source ending and its target starting."""
    return math.log(share / (1 - share) ** 2)
