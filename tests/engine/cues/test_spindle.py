import numpy as np
import pytest

from cellweave.engine import Beliefs, Cells, Graph
from cellweave.engine.cues.spindle import Spindle
from cellweave.engine.timeline import build_timeline

COUNT = 300


def fitted(dimensions, axes_at):
    """Every cell of the first frame divides, along the axis for its place. Returns those too."""
    rng = np.random.default_rng(0)
    timeline = build_timeline(list(map(Cells, rng.random((2, COUNT, dimensions)))), np.arange(2.0), [0, 1], 1)
    axes = axes_at(timeline.points[:COUNT]) + rng.normal(0, 0.2, (COUNT, dimensions))
    source, first = np.arange(COUNT, dtype=np.int32).repeat(2), np.arange(0, 2 * COUNT, 2, dtype=np.int32)
    offset = np.stack([axes, -axes], axis=1).reshape(-1, dimensions).astype(np.float32)
    graph = Graph(timeline.cells, source, source + COUNT, {"offset": offset}, first, first + 1)
    cue = Spindle(timeline)
    cue.fit(graph, Beliefs(graph, np.ones(2 * COUNT), np.zeros(2 * COUNT), np.ones(COUNT)))
    return cue, cue.score(graph).division, axes / np.linalg.norm(axes, axis=1, keepdims=True)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_division_is_scored_by_an_angular_gaussian_of_its_neighbours(dimensions):
    cue, scores, axes = fitted(dimensions, lambda points: points - points.mean(axis=0))
    assert cue.local > 0 and scores.mean() > 0.3
    common = 10 * np.eye(dimensions) + dimensions * axes.T @ axes
    np.testing.assert_allclose(cue._common[0], common * dimensions / common.trace(), atol=1e-5)
    for score, axis, near in zip(scores, axes, cue._timeline.neighbours, strict=False):
        scatter = cue._common[0] + cue.local * dimensions * axes[near].T @ axes[near]
        density = np.linalg.det(scatter) ** -0.5 * (axis @ np.linalg.solve(scatter, axis)) ** (
            -dimensions / 2
        )
        assert score == pytest.approx(np.log(0.05 + 0.95 * density), abs=1e-3)


def test_a_common_axis_counts_and_random_axes_do_not():
    assert fitted(3, lambda points: np.ones_like(points))[1].mean() > 1.5
    cue, scores, _ = fitted(3, np.zeros_like)
    assert cue.local == 0 and np.abs(scores).mean() < 0.15
