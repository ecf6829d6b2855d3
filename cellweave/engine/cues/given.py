"""What the proposer itself made of each link. It opens the fitting, until the other cues have learnt."""

from cellweave.engine.arrays import Floats
from cellweave.engine.graph import Beliefs, Graph


class Given:
    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        """There is nothing to learn."""

    def score(self, graph: Graph) -> Floats:
        return graph.measures["score"]
