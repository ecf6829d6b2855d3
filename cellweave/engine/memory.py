"""Averages along each cell's believed track, which fade with time."""

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.graph import Beliefs


def remember(beliefs: Beliefs, fresh: Floats, kept: float) -> Floats:
    """For each cell, the sum of `fresh`, (links, k), over its past, with the share `kept` at each move."""
    graph = beliefs.graph
    memory = np.zeros((len(graph.cells), fresh.shape[1]), np.float32)
    _hand_on(graph.source, graph.target, beliefs.move, fresh.astype(np.float32, copy=False), kept, memory)
    return memory


@kernel
def _hand_on(
    source: Indices, target: Indices, move: Floats, fresh: Floats, kept: float, memory: Floats
) -> None:
    """memory[target] += fresh + kept * move * memory[source], for `fresh`, (links, k), and `memory`, (n, k).

    Links are in order of time, so a cell's past is complete before it is handed on.
    """
    for link in range(len(source)):
        for k in range(fresh.shape[1]):
            memory[target[link], k] += fresh[link, k] + kept * move[link] * memory[source[link], k]
