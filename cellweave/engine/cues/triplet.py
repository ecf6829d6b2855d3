"""Triplets: a move is believable if the triangles between its cell and the neighbours keep their shape."""

import math

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.solve.messages import TRIANGLES, Triplets, side_fit, squared_difference

SIDES = 400
MODE = 2
EVERY = 2
HOW = 2, 1, 1e-2
DECIDED = 1e-2
BASE = 0.0
OPEN = 0.1, 0.3, 0.95
WIDTH = 8.0
MOST = 0.9
GAIN = 2.0
BONUS = 1.0


class Triplet:
    """Fits the factors of `messages.Triplets`, from the measure `offset`.

    Their weight follows how much better the moves of neighbours agree than those of cells further apart.
    """

    def __init__(self, neighbours: Indices) -> None:
        self.neighbours, self.how = neighbours, HOW
        self.tolerance, self.usual, self.weight = (*OPEN,)

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self.how = MODE, EVERY, DECIDED
        errors = np.empty((2, SIDES))
        offset = graph.measures["offset"]
        self.tolerance, self.usual, far = _compare_sides(
            graph.start, self.neighbours, offset, beliefs.move, errors, WIDTH
        )
        self.weight = min(max(GAIN * (1 - far / self.usual) + BASE, 0.0), MOST)
        self.weight *= self.weight > 0.05

    def score(self, graph: Graph) -> Scores:
        offset = graph.measures["offset"]
        return Scores(
            triplets=Triplets(self.neighbours, offset, self.tolerance, self.usual / BONUS, self.weight, *self.how)
        )


@kernel
def _compare_sides(
    start: Indices, neighbours: Indices, offset: Floats, move: Floats, errors: Floats, width: float
) -> tuple[float, float, float]:
    count, level, cells = 0, 0.0, len(start) - 1
    for cell in range(0, cells, cells // errors.shape[1] + 1):
        near = far = neighbours[cell, count % min(2 * TRIANGLES, neighbours.shape[1])]
        for _ in range(3):
            far = neighbours[far, -1] if far >= 0 else far
        if min(near, far) < 0 or far == cell:
            continue
        links = _likely(start, move, cell), _likely(start, move, near), _likely(start, move, far)
        if min(links) >= 0:
            errors[0, count] = squared_difference(offset, links[0], links[1])
            errors[1, count] = squared_difference(offset, links[0], links[2])
            level += math.log(errors[0, count] + 1e-30)
            count += 1
    tolerance, usual, chance = width * math.exp(level / max(count, 1)), 1.0, 1.0
    for k in range(count):
        usual, chance = usual + side_fit(errors[0, k], tolerance), chance + side_fit(errors[1, k], tolerance)
    return tolerance, usual / (count + 1), chance / (count + 1)


from cellweave._runtime import helper


@helper
def _likely(start: Indices, move: Floats, cell: int) -> int:
    for link in range(start[cell], start[cell + 1]):
        if move[link] > 0.5:
            return link
    return -1
