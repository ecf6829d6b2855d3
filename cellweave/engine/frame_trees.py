"""One spatial index a frame, stored end to end, so that one call can search any number of frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel, run_chunks
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.tree import Neighbours, Tree, leaf_near, search
from cellweave.engine.vectors import load


class FrameTrees(NamedTuple):
    trees: Tree  # every field is the frames' fields, joined
    start: np.ndarray  # of each frame's cells
    node_start: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "FrameTrees":
        joined = Tree._make(
            [*map(np.concatenate, zip(*(tree[:-1] for tree in trees), strict=True)), trees[0].axes]
        )
        return cls(
            joined,
            np.cumsum([0, *(len(t.points) for t in trees)]),
            np.cumsum([0, *(len(t.nodes) for t in trees)]),
        )

    def scaled(self, factor: float) -> "FrameTrees":
        trees = self.trees
        return self._replace(
            trees=trees._replace(
                points=trees.points * factor, low=trees.low * factor, high=trees.high * factor
            )
        )

    def points(self, frame: int) -> Floats:
        return self.trees.points[self.start[frame] : self.start[frame + 1]]

    def nearest(
        self, frame: np.ndarray | int, queries: Floats, count: int, threads: int | None = 1
    ) -> Neighbours:
        """The cells nearest to each query, (n, d), in its frame. Cells are numbered through all frames."""
        return self._find(
            np.full(len(queries), frame, np.int32), np.ascontiguousarray(queries), count, False, threads
        )

    def neighbours(self, frame: np.ndarray, count: int, threads: int | None) -> Neighbours:
        """Each cell's nearest others, given each cell's frame."""
        return self._find(frame, self.trees.points, count, True, threads)

    def _find(
        self, frame: np.ndarray, queries: Floats, count: int, own: bool, threads: int | None
    ) -> Neighbours:
        found = Neighbours(np.empty((len(queries), count), np.int32), np.empty((len(queries), count)))
        run_chunks(
            _search_frames, len(queries), self, frame, queries, own, *found, threads=threads, grain=768
        )
        return found


@kernel
def _search_frames(
    begin: int,
    end: int,
    frames: FrameTrees,
    frame: np.ndarray,
    queries: Floats,
    own: bool,
    cells: Indices,
    distances: Floats,
) -> None:
    """`tree.search` for `queries`, (m, d), each in its `frame`, into `cells` and `distances`, (m, k).

    If they are its `own` points, query i is cell i, and does not find itself.
    """
    every = frames.trees
    for i in range(begin, end):
        first, node = frames.start[frame[i]], frames.node_start[frame[i]]
        tree = Tree(
            every.points[first:],
            every.row,
            every.leaf,
            every.nodes[node:],
            every.low[node:],
            every.high[node:],
            every.axes,
        )
        point = load(queries, i, every.axes)
        leaf = every.leaf[i] if own else leaf_near(tree, point)
        search(tree, point, leaf, np.inf, i - first if own else -1, cells[i], distances[i])
        for k in range(cells.shape[1]):
            cells[i, k] += first * (cells[i, k] >= 0)
