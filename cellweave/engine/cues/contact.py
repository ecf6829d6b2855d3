"""Contact: the profiles that touch a link's source should be linked to those that touch its target."""

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices, starts, sum_by
from cellweave.engine.graph import Beliefs, Graph, Stack
from cellweave.engine.propose.overlap import Overlaps

# Log odds between no neighbour and every neighbour agreeing, as fitted on EM sections.
WEIGHT = 3.8


class Contact:
    """score = WEIGHT * (agreement - 1/2), where agreement = (touching @ probability @ touching.T)[link]

    Each row of `touching` has length 1, so the agreement is a cosine.
    """

    def __init__(self, cells: Stack, contacts: tuple[Overlaps, Overlaps]) -> None:
        """`contacts` say how much each section's profiles touch one another."""
        sides = [(cells.places(t), side) for t, side in enumerate(contacts)]
        cell = np.concatenate([places[side.source] for places, side in sides])
        other = np.concatenate([places[side.target] for places, side in sides])
        shared, order = np.concatenate([side.shared for side in contacts]), np.lexsort([other, cell])
        strength = np.sqrt(shared / (sum_by(cell, shared, len(cells))[cell] + 1e-300))
        self._touching = starts(cell, len(cells)), other[order].astype(np.int32), strength[order]

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._probability = beliefs.link

    def score(self, graph: Graph) -> Floats:
        agreement, expected = np.zeros(len(graph)), np.zeros(len(graph.cells))
        _agree(graph.start, graph.target, self._probability, *self._touching, expected, agreement)
        return WEIGHT * (agreement - 0.5)


@kernel
def _agree(
    start: Indices,
    target: Indices,
    probability: Floats,
    touch_start: Indices,
    touched: Indices,
    strength: Floats,
    expected: Floats,
    out: Floats,
) -> None:
    """out[i -> j] = sum over the links k -> l of strength[i, k] * probability[k -> l] * strength[j, l].

    Links and contacts are both grouped by cell. `expected`, (cells,), is scratch, and zero before and after.
    """
    for cell in range(len(start) - 1):
        contacts = range(touch_start[cell], touch_start[cell + 1])
        for k in contacts:
            for link in range(start[touched[k]], start[touched[k] + 1]):
                expected[target[link]] += strength[k] * probability[link]
        for link in range(start[cell], start[cell + 1]):
            for k in range(touch_start[target[link]], touch_start[target[link] + 1]):
                out[link] += strength[k] * expected[touched[k]]
        for k in contacts:
            for link in range(start[touched[k]], start[touched[k] + 1]):
                expected[target[link]] = 0.0
