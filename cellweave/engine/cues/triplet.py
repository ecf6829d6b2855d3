"""Triplets: a move is believable if the triangles between its cell and the neighbours keep their shape."""

import math

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.cues.motion import Motion
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.solve.messages import TRIANGLES, Triplets, side_fit

# The sides that are sampled to fit three numbers.
_SIDES = 400
# The tolerance over the typical squared error of a side. Tighter ones punish cells that move on their own.
_LENIENCE = 12.0
# Some share of the triangles always breaks, and a weight below the least changes no link.
_LEAST_WEIGHT, _MOST_WEIGHT = 0.3, 0.95


class Triplet:
    """Fits the factors of `messages.Triplets`, on the measure `offset`.

    weight = 4 * (1 - the fit of far cells' moves / that of neighbours'), so it is 0 where neighbours agree
    no better than any two cells. Until it is fitted, it expects rigid motion to a third of a unit.
    """

    def __init__(self, neighbours: Indices, motion: Motion | None = None) -> None:
        self._neighbours, self._motion = neighbours, motion
        self.tolerance, self.usual, self.weight = 0.08, 0.3, _MOST_WEIGHT

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        arguments = graph.start, self._neighbours, self._offsets(graph), beliefs.move
        self.tolerance, self.usual, chance = _compare_sides(*arguments, np.empty((2, _SIDES)))
        weight = min(4 * (1 - chance / self.usual), _MOST_WEIGHT)
        self.weight = weight if weight > _LEAST_WEIGHT else 0.0

    def score(self, graph: Graph) -> Scores:
        factors = Triplets(self._neighbours, self._offsets(graph), self.tolerance, self.usual, self.weight)
        return Scores(triplets=factors)

    def _offsets(self, graph: Graph) -> Floats:
        """A forecast of motion has heard the neighbours already, so half of it is taken out."""
        forecast = self._motion.velocity.take(graph.source, axis=0) if self._motion else 0
        return graph.measures["offset"] - forecast / 2


@helper
def _likely_move(start: Indices, move: Floats, cell: int) -> int:
    for link in range(start[cell], start[cell + 1]):
        if move[link] > 0.5:
            return link
    return -1


@kernel
def _compare_sides(
    start: Indices, neighbours: Indices, offset: Floats, move: Floats, errors: Floats
) -> tuple[float, float, float]:
    """Hold the likely moves of a sample of cells against a neighbour's, and one three neighbourhoods away.

    `offset` is (links, d), and `errors`, (2, sample), gets their squared differences. Returns the tolerance,
    which is _LENIENCE times the geometric mean of the near errors, and the mean near and far `side_fit`.
    """
    count, level, cells = 0, 0.0, len(start) - 1
    for cell in range(0, cells, cells // errors.shape[1] + 1):
        near = far = neighbours[cell, count % min(2 * TRIANGLES, neighbours.shape[1])]
        for _ in range(3):
            far = neighbours[far, -1] if far >= 0 else far
        if min(near, far) < 0 or far == cell:
            continue
        own, others = (
            _likely_move(start, move, cell),
            (_likely_move(start, move, near), _likely_move(start, move, far)),
        )
        if min(own, others[0], others[1]) >= 0:
            for k in range(2):
                errors[k, count] = 1e-20
                for axis in range(offset.shape[1]):
                    errors[k, count] += (offset[own, axis] - offset[others[k], axis]) ** 2
            level, count = level + math.log(errors[0, count]), count + 1
    tolerance, usual, chance = _LENIENCE * math.exp(level / max(count, 1)), 1.0, 1.0
    for k in range(count):
        usual, chance = usual + side_fit(errors[0, k], tolerance), chance + side_fit(errors[1, k], tolerance)
    return tolerance, usual / (count + 1), chance / (count + 1)
