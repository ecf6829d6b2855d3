"""Give the engine a cue of your own: here, that a cell's heading changes slowly."""

import numpy as np

from cellweave.engine import Cells, link


class Heading:
    """Partners' headings differ by a von Mises angle, and strangers' by any angle."""

    def fit(self, graph, beliefs):
        agreement = np.average(self.cosine(graph), weights=beliefs.link).clip(0, 0.98)
        self.concentration = agreement * (2 - agreement**2) / (1 - agreement**2)

    def score(self, graph):
        """Each candidate's log-likelihood ratio against chance. It is 0 if headings tell nothing."""
        return self.concentration * self.cosine(graph) - np.log(np.i0(self.concentration))

    def cosine(self, graph):
        heading = graph.cells.feature("heading")
        return np.cos(heading[graph.target] - heading[graph.source])


rng, count = np.random.default_rng(0), 300
points = rng.uniform(0, 17, (count, 2)) + rng.normal(0, 0.25, (6, count, 2)).cumsum(axis=0)
headings = rng.uniform(0, 2 * np.pi, count) + rng.normal(0, 0.15, (6, count)).cumsum(axis=0)
frames = [Cells(p, features={"heading": h}) for p, h in zip(points, headings, strict=True)]

for cues in [], [Heading()]:
    found = link(frames, cues=cues)  # Cells are numbered through all frames.
    right = (found.target - found.source == count).sum()
    print(f"With {len(cues)} cues of our own: {right} of {5 * count} links are right")
