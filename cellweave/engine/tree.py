"""A spatial index: points in Morton order under a binary tree of bounding boxes.

A uniform grid would be quadratic on clustered cells. The order also keeps neighbours close in memory,
and depends only on the points, which is what makes results independent of row order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, run_chunks
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.vectors import Axes, Vector, load, squared_distance, unsigned

LEAF_SIZE = 16
BEGIN, END, AFTER, PARENT = range(4)


class Tree(NamedTuple):
    """Node 0 is the root. A node's first child follows it, and `AFTER` is the node after its subtree."""

    points: Floats  # in tree order, which is the order that every index into a tree refers to
    row: Indices  # each point's row in the input
    leaf: Indices  # each point's node
    nodes: Indices  # BEGIN, END, AFTER, PARENT
    low: Floats
    high: Floats
    axes: Axes


class Neighbours(NamedTuple):
    """One row a query, nearest first, padded with -1 and infinity."""

    cell: Indices
    squared_distance: Floats


def build_tree(points: Floats, tie_breakers: Sequence[np.ndarray] = ()) -> Tree:
    """Index (n, 2) or (n, 3) points. `tie_breakers`, each (n,), order points that coincide."""
    points = np.ascontiguousarray(points, np.float64)
    count, dimensions = points.shape
    axes, codes = tuple(range(dimensions)), np.empty(count, np.int64)
    _morton_codes(points, axes, codes)
    row = codes.argsort()
    codes = codes[row]
    repeats = (codes[1:] == codes[:-1]).nonzero()[0]
    if len(repeats):
        tied = np.union1d(repeats, repeats + 1)
        rows = row[tied]
        keys = [rows, *(key[rows] for key in tie_breakers), *points[rows].T, codes[tied]]
        row[tied] = rows[np.lexsort(keys)]

    # Room for the worst case; pages that are never written cost nothing.
    nodes = np.empty((2 * count + 1, 4), np.int32)
    leaf = np.empty(count, np.int32)
    nodes = nodes[: _split(codes, nodes, leaf)]
    low, high = np.empty((2, len(nodes), dimensions))
    tree = Tree(points.take(row, axis=0), row.astype(np.int32), leaf, nodes, low, high, axes)
    _fit_boxes(tree)
    return tree


def neighbours(
    tree: Tree, count: int, *, of: Indices | None = None, threads: int | None = None
) -> Neighbours:
    """The nearest other points of each point, or of those listed in `of`. All indices are in tree order."""
    cells = np.arange(len(tree.points), dtype=np.int32) if of is None else of.astype(np.int32, copy=False)
    found = _no_neighbours(len(cells), count)
    run_chunks(_neighbours, len(cells), tree, cells, found, threads=threads, grain=1024)
    return found


def nearest(
    tree: Tree, queries: Floats, count: int, *, radius: float = np.inf, threads: int | None = None
) -> Neighbours:
    """The points nearest to each query and closer than `radius`, as indices in tree order."""
    found = _no_neighbours(len(queries), count)
    queries = np.ascontiguousarray(queries, np.float64)
    run_chunks(_nearest, len(queries), tree, queries, float(radius) ** 2, found, threads=threads)
    return found


def _no_neighbours(queries: int, count: int) -> Neighbours:
    return Neighbours(np.empty((queries, count), np.int32), np.empty((queries, count)))


@kernel
def _morton_codes(points: Floats, axes: Axes, codes: np.ndarray) -> None:
    """Fill `codes`, (n,), with the interleaved bits of `points`, (n, d), scaled to their bounding cube."""
    low, high = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf)
    for i in range(len(points)):
        p = load(points, i, axes)
        low = min(low[0], p[0]), min(low[1], p[1]), min(low[2], p[2])
        high = max(high[0], p[0]), max(high[1], p[1]), max(high[2], p[2])
    extent = max(high[0] - low[0], high[1] - low[1], high[2] - low[2], 1e-290)
    scale = ((1 << (63 // len(axes))) - 1) / extent
    for i in range(len(points)):
        code = 0
        for axis in range(len(axes)):
            code = code << 1 | _spread_bits(int((points[i, axis] - low[axis]) * scale), axes)
        codes[i] = code


@helper
def _spread_bits(x: int, axes: Axes) -> int:
    if len(axes) == 2:
        x = (x | x << 16) & 0x0000FFFF0000FFFF
        x = (x | x << 8) & 0x00FF00FF00FF00FF
        x = (x | x << 4) & 0x0F0F0F0F0F0F0F0F
        x = (x | x << 2) & 0x3333333333333333
        return (x | x << 1) & 0x5555555555555555
    x = (x | x << 32) & 0x001F00000000FFFF
    x = (x | x << 16) & 0x001F0000FF0000FF
    x = (x | x << 8) & 0x100F00F00F00F00F
    x = (x | x << 4) & 0x10C30C30C30C30C3
    return (x | x << 2) & 0x1249249249249249


@kernel
def _split(codes: np.ndarray, nodes: Indices, leaf: Indices) -> int:
    """Split each range of the sorted `codes`, (n,), at its highest differing bit, depth first.

    Fills `nodes`, (up to 2n + 1, 4), and each point's `leaf`, (n,). Returns the number of nodes.
    """
    node, begin, end, parent = 0, 0, len(codes), -1
    while True:
        nodes[node, BEGIN], nodes[node, END], nodes[node, PARENT] = begin, end, parent
        if end - begin > LEAF_SIZE:
            first, last = codes[begin], codes[end - 1]
            low, high = begin, end - 1
            while high - low > 1:
                middle = (low + high) // 2
                if first ^ codes[middle] < last ^ codes[middle]:
                    low = middle
                else:
                    high = middle
            node, end, parent = node + 1, high if first != last else (begin + end) // 2, node
            continue
        for i in range(begin, end):
            leaf[i] = node
        parent = node
        while parent >= 0 and nodes[parent, END] == end:
            nodes[parent, AFTER] = node + 1
            parent = nodes[parent, PARENT]
        if parent < 0:
            return node + 1
        node, begin, end = node + 1, end, nodes[parent, END]


@kernel
def _fit_boxes(tree: Tree) -> None:
    """Fill `low` and `high`, (nodes, d), with the least and the most of each node's points."""
    for node in range(len(tree.nodes) - 1, -1, -1):
        for axis in range(len(tree.axes)):
            low, high = np.inf, -np.inf
            if tree.nodes[node, AFTER] == node + 1:
                for i in range(tree.nodes[node, BEGIN], tree.nodes[node, END]):
                    low, high = min(low, tree.points[i, axis]), max(high, tree.points[i, axis])
            else:
                second = tree.nodes[node + 1, AFTER]
                low = min(tree.low[node + 1, axis], tree.low[second, axis])
                high = max(tree.high[node + 1, axis], tree.high[second, axis])
            tree.low[node, axis], tree.high[node, axis] = low, high


@helper
def _clip(value: float, low: float, high: float) -> float:
    """`min` and `max` take care over NaN, which costs more here than the rest of the search."""
    value = value if value > low else low
    return value if value < high else high


@helper
def _gap(tree: Tree, node: int, point: Vector) -> float:
    """Squared distance from a point to a node's box."""
    low, high = load(tree.low, node, tree.axes), load(tree.high, node, tree.axes)
    closest = (
        _clip(point[0], low[0], high[0]),
        _clip(point[1], low[1], high[1]),
        _clip(point[2], low[2], high[2]),
    )
    return squared_distance(point, closest, tree.axes)


@helper
def _holds_ball(tree: Tree, node: int, point: Vector, squared_radius: float) -> bool:
    inside = True
    for axis in range(len(tree.axes)):
        below, above = (
            point[axis] - tree.low[unsigned(node), axis],
            tree.high[unsigned(node), axis] - point[axis],
        )
        inside &= (below * abs(below) >= squared_radius) & (above * abs(above) >= squared_radius)
    return inside


@helper
def leaf_near(tree: Tree, point: Vector) -> int:
    """A good place to start a search."""
    node = 0
    while tree.nodes[node, AFTER] != node + 1:
        second = tree.nodes[node + 1, AFTER]
        node = node + 1 if _gap(tree, node + 1, point) <= _gap(tree, second, point) else second
    return node


@helper
def search(
    tree: Tree, point: Vector, start: int, limit: float, skip: int, cells: Indices, distances: Floats
) -> None:
    """Fill `cells` and `distances` with the nearest points but `skip`, at a squared distance below `limit`.

    Works outwards from the node `start`: any node gives the same distances, and a close one is quicker.
    """
    last, found = len(cells) - 1, 0
    searched, node, stop = start, start, tree.nodes[start, AFTER]
    while True:
        while node < stop:
            entry = tree.nodes[unsigned(node)]
            after = entry[AFTER]
            if _gap(tree, node, point) >= limit:
                node = after
                continue
            if after == node + 1:
                for i in range(entry[BEGIN], entry[END]):
                    distance = squared_distance(load(tree.points, i, tree.axes), point, tree.axes)
                    if distance < limit and i != skip:
                        slot = min(found, last)
                        while slot > 0 and distances[unsigned(slot - 1)] > distance:
                            here, before = unsigned(slot), unsigned(slot - 1)
                            cells[here], distances[here] = cells[before], distances[before]
                            slot -= 1
                        cells[slot], distances[slot] = i, distance
                        found += 1
                        if found > last:
                            limit = distances[last]
            node += 1
        if searched == 0 or _holds_ball(tree, searched, point, limit):
            break
        parent = tree.nodes[searched, PARENT]
        node = tree.nodes[searched, AFTER] if searched == parent + 1 else parent + 1
        searched, stop = parent, tree.nodes[node, AFTER]
    for slot in range(found, last + 1):
        cells[slot], distances[slot] = -1, np.inf


@kernel
def _neighbours(begin: int, end: int, tree: Tree, cells: Indices, found: Neighbours) -> None:
    """`search` around the tree's own `cells`, (m,), leaving each out, into the (m, k) arrays `found`."""
    for i in range(begin, end):
        point = load(tree.points, cells[i], tree.axes)
        search(tree, point, tree.leaf[cells[i]], np.inf, cells[i], found.cell[i], found.squared_distance[i])


@kernel
def _nearest(begin: int, end: int, tree: Tree, queries: Floats, limit: float, found: Neighbours) -> None:
    """`search` around `queries`, (m, d), within the squared `limit`, into the (m, k) arrays `found`."""
    for i in range(begin, end):
        point = load(queries, i, tree.axes)
        search(tree, point, leaf_near(tree, point), limit, -1, found.cell[i], found.squared_distance[i])
