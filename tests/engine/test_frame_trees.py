import numpy as np
import pytest

from cellweave.engine.frame_trees import FrameTrees
from cellweave.engine.tree import build_tree


@pytest.mark.parametrize("dimensions", [2, 3])
def test_each_frame_is_searched_alone(dimensions):
    rng = np.random.default_rng(0)
    trees = FrameTrees.of([build_tree(rng.random((count, dimensions))) for count in (50, 2, 90)])
    frame, points = np.repeat([0, 1, 2], [50, 2, 90]), trees.trees.points
    queries, asked = rng.random((60, dimensions)), rng.integers(0, 3, 60)
    for found, places, frames, skip in (
        (trees.nearest(asked, queries, 4), queries, asked, 0),
        (trees.neighbours(frame, 4, None), points, frame, 1),
    ):
        for cells, place, t in zip(found.cell, places, frames, strict=True):
            ranked = sorted(np.flatnonzero(frame == t), key=lambda j: np.linalg.norm(points[j] - place))
            assert cells.tolist() == [*ranked[skip:], -1, -1, -1][:4]
