"""Every cell's nearest neighbours, a leaf of the tree at a time.

A search for one cell spends its time on branches that cannot be predicted. The cells of a leaf share one
list of the points around it, and each sorts the closest of those by counting, which needs no branch.
"""

from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, run_chunks
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.tree import AFTER, BEGIN, END, Neighbours, Tree, search
from cellweave.engine.vectors import load, unsigned

# The most points around a leaf, and the most of them that one cell sorts. Beyond either it is searched for.
_AROUND, _SORTED = 1024, 64


class _Scratch(NamedTuple):
    cell: Indices  # (_AROUND,) the points around the leaf
    points: Floats  # (d, _AROUND)
    distance: Floats  # (_AROUND,) squared, from one cell
    key: Indices  # (_AROUND,) a rounded distance in the high bits, and a place in `cell` in the low ones


def neighbourhoods(tree: Tree, count: int, threads: int | None) -> Neighbours:
    """As `tree.neighbours`, but that distances which agree to six digits may come in either order."""
    found = Neighbours(np.empty((len(tree.row), count), np.int32), np.empty((len(tree.row), count)))

    def fill(begin: int, end: int) -> None:
        cell, key = np.empty((2, _AROUND), np.int32)
        _by_leaf(begin, end, tree, found, _Scratch(cell, np.empty((3, _AROUND)), np.empty(_AROUND), key))

    run_chunks(fill, len(tree.nodes), threads=threads, grain=256)
    return found


@helper
def _gather(tree: Tree, leaf: int, limit: float, scratch: _Scratch) -> int:
    """List the points of the leaves whose box is nearer than `limit`, squared. 0 if there are too many."""
    node, count = 0, 0
    while node < len(tree.nodes):
        gap, entry = 0.0, tree.nodes[node]
        for axis in range(len(tree.axes)):
            below, above = (
                tree.low[node, axis] - tree.high[leaf, axis],
                tree.low[leaf, axis] - tree.high[node, axis],
            )
            gap += max(below, above, 0.0) ** 2
        if gap < limit and entry[AFTER] == node + 1:
            if count + entry[END] - entry[BEGIN] > _AROUND:
                return 0
            for cell in range(entry[BEGIN], entry[END]):
                for axis in range(len(tree.axes)):
                    scratch.points[axis, unsigned(count)] = tree.points[unsigned(cell), axis]
                scratch.cell[unsigned(count)], count = cell, count + 1
        node = node + 1 if gap < limit else entry[AFTER]
    return count


@kernel
def _by_leaf(begin: int, end: int, tree: Tree, found: Neighbours, scratch: _Scratch) -> None:
    """Fill the rows of `found`, (n, k), for the cells of the leaves among the nodes `begin:end`."""
    wanted, distance, key = found.cell.shape[1], scratch.distance, scratch.key
    for leaf in range(begin, end):
        limit, around = 0.0, 0
        for cell in range(
            tree.nodes[leaf, BEGIN], tree.nodes[leaf, END] * (tree.nodes[leaf, AFTER] == leaf + 1)
        ):
            here, nearest, distances = (
                load(tree.points, cell, tree.axes),
                found.cell[cell],
                found.squared_distance[cell],
            )
            few, some, count = 0, 0, 0
            for j in range(around):
                total = 0.0
                for axis in range(len(tree.axes)):
                    total += (scratch.points[axis, j] - here[axis]) ** 2
                distance[j], few, some = total, few + (total < 0.5 * limit), some + (total < 0.7 * limit)
            reach = limit * (0.5 if few > wanted else 0.7 if some > wanted else 1.0)
            for j in range(around):
                key[unsigned(count)] = j
                count += (distance[j] < reach) & (scratch.cell[j] != cell)
            if not wanted <= count <= _SORTED:
                search(tree, here, leaf, np.inf, cell, nearest, distances)
                if limit == 0.0 and distances[-1] < np.inf:
                    limit = 2 * distances[-1]
                    around = _gather(tree, leaf, limit, scratch)
                continue
            for a in range(count):
                key[a] |= np.int32(distance[unsigned(key[a])] * (2**20 / reach)) * _AROUND
            padded = (count + 31) & -32
            for a in range(count, padded):
                key[a] = 2**31 - 1
            for a in range(count):
                own, rank = key[a], np.int32(0)
                for b in range(padded):
                    rank = np.int32(rank + np.int32(key[b] < own))
                key[unsigned(_SORTED + rank)] = own & _AROUND - 1
            for slot in range(wanted):
                place = unsigned(key[_SORTED + slot])
                nearest[slot], distances[slot] = scratch.cell[place], distance[place]
