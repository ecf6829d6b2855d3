"""Of the cells around where each is expected in the next frame: the moves and divisions worth scoring."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel, run_chunks
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.graph import Graph
from cellweave.engine.timeline import NEIGHBOURS, Timeline
from cellweave.engine.vectors import Axes, add, load, squared_distance, times, unsigned

# A move is weighed if its rough chance to change the beliefs is above this.
_WORTH_MOVING = 2e-2
# A leap is weighed if the chance that both of its cells are free is above this.
_LEAPING = 0.3


class Gates(NamedTuple):
    """What says which of a cell's nearest targets are worth scoring. Lengths are squared."""

    variance: Floats  # of each cell's forecast
    doubt: Floats  # the chance that it does not simply move to its likeliest target
    may_start: Floats
    free: Floats  # the rough chance that a cell could be another's daughter
    parent: Indices  # as last believed, or -1
    midpoint: float  # the variance of two daughters' midpoint
    separation: Floats  # their usual distance, for each mother
    separation_width: float  # the variance of its logarithm
    worst: float  # the highest cost of a division, or 0 if there are none


def gated(timeline: Timeline, expected: Floats, near: Indices, gates: Gates, threads: int | None) -> Graph:
    """`near`, (sources, k), lists the targets around each `expected` place, padded with -1."""

    def gate(begin: int, end: int) -> tuple[Indices, Indices]:
        links = np.empty((2, (end - begin) * near.shape[1]), np.int32)
        pairs = np.empty((2, (end - begin) * math.comb(near.shape[1], 2)), np.int32)
        scratch = np.empty(near.shape[1]), np.empty(near.shape[1], np.int32)
        cells = timeline.points, timeline.trees.trees.axes, expected, near
        counts = _gate(begin, end, *cells, gates, links, pairs, *scratch)
        return links[:, : counts[0]], pairs[:, : counts[1]]

    links, pairs = zip(*run_chunks(gate, len(near), threads=threads, grain=2048), strict=True)
    before = np.cumsum([0, *(part.shape[1] for part in links)], dtype=np.int32)
    first, second = np.hstack([part + count for part, count in zip(pairs, before, strict=False)])
    source, target = np.hstack(links)
    return Graph(timeline.cells, source, target, {}, first, second)


@kernel
def _gate(
    begin: int,
    end: int,
    points: Floats,
    axes: Axes,
    expected: Floats,
    near: Indices,
    gates: Gates,
    links: Indices,
    pairs: Indices,
    free: Floats,
    place: Indices,
) -> tuple[int, int]:
    """List the moves and divisions that are worth scoring, and count them.

    `near`, (n, k), holds the targets around where each cell is `expected`. `links`, (2, m), gets sources and
    targets, and `pairs`, (2, m), two places in that for each division. The last two arguments are scratch.

    A move is kept if it is the nearest, an overlap listed after the NEIGHBOURS, the last choice, half of a
    division, a likely leap, or if need / (1 + distance^2 / 4 variance)^2 > _WORTH_MOVING. A division is kept
    if its cost, (misfit of the midpoint * misfit of the separation)^3 / the chance that its cells are free,
    is low.
    """
    link_count = pair_count = 0
    for i in range(begin, end):
        centre, first, worst, around = load(expected, i, axes), pair_count, gates.worst, near[i]
        reach, doubt = 4 * gates.variance[i], gates.doubt[i]
        precision = 1 / (4 * gates.midpoint + reach / 2)
        for b in range(len(around)):
            place[b], free[b] = -1, 0.0
            if around[b] < 0:
                continue
            target = unsigned(around[b])
            other, loose, own = load(points, target, axes), gates.may_start[target], gates.parent[target] == i
            # A loose end and a loose start want one another even from afar.
            need = 0.1 + doubt + loose + 100 * doubt * loose
            far = reach + squared_distance(other, centre, axes)
            certain = (b == 0) | (b >= NEIGHBOURS) | own | (doubt * loose > _LEAPING)
            place[b] += certain | (need * reach * reach > _WORTH_MOVING * far * far)
            free[b] = 2.0 if own else gates.free[target]
            for a in range(b if free[b] * worst > 1 else 0):
                # Unless one daughter is her own already, the mother must be free too.
                need = (
                    min(free[a], free[b], 1.0)
                    if max(free[a], free[b]) > 1
                    else free[a] * free[b] * min(doubt + 0.1, 1.0)
                )
                if need * worst < 1:
                    continue
                one = load(points, around[a], axes)
                ratio = squared_distance(one, other, axes) / gates.separation[i] + 0.05
                cost = 1 + squared_distance(times(add(one, other), 0.5, axes), centre, axes) * precision
                cost *= 1 + (ratio + 1 / ratio - 2) / (24 * gates.separation_width)
                if cost**3 < worst * need:
                    pairs[0, pair_count], pairs[1, pair_count], pair_count = a, b, pair_count + 1
                    place[a] = place[b] = 0
        for b in range(len(around)):
            links[0, link_count], links[1, link_count] = i, around[b]
            place[b], link_count = link_count, link_count + (place[b] == 0)
        for k in range(first, pair_count):
            pairs[0, k], pairs[1, k] = place[pairs[0, k]], place[pairs[1, k]]
    return link_count, pair_count
