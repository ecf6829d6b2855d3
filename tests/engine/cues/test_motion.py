"""The kernels behind the motion cue, each against a slow and obvious twin."""

import numpy as np
import pytest

from cellweave.engine import Beliefs, Cells, Graph
from cellweave.engine.cues.flow import MEAN, SLOPE, neighbour_weights, read_flow
from cellweave.engine.cues.motion import _pair_up
from cellweave.engine.memory import remember
from cellweave.engine.timeline import build_timeline


@pytest.fixture(params=[2, 3])
def timeline(request):
    points = np.random.default_rng(0).random((3, 40, request.param))
    return build_timeline(list(map(Cells, points)), np.arange(3.0), [0, 1, 2], 1)


@pytest.fixture
def beliefs(timeline):
    """Each cell of the first two frames has two links into the next."""
    rng, source = np.random.default_rng(1), np.arange(80, dtype=np.int32).repeat(2)
    target = (source // 40 * 40 + 40 + rng.integers(0, 40, 160)).astype(np.int32)
    offset, link = rng.normal(0, 0.3, (160, timeline.dimensions)).astype(np.float32), rng.random(160) / 2
    return Beliefs(Graph(timeline.cells, source, target, {"offset": offset}), link, 0.8 * link, np.empty(0))


def test_the_weights_give_a_mean_and_a_planes_correction(timeline):
    for i, weights in enumerate(neighbour_weights(timeline, 1)):
        sides = timeline.points[timeline.neighbours[i]] - timeline.points[i]
        squares = (sides**2).sum(axis=1)
        mean = 1 / (squares[3] + squares) / (1 / (squares[3] + squares)).sum()
        centred = sides - mean @ sides
        spread = (centred.T * mean) @ centred + 0.1 * squares[3] * np.eye(timeline.dimensions)
        slope = -mean * (centred @ np.linalg.solve(spread, mean @ sides))
        np.testing.assert_allclose(weights[[MEAN, SLOPE]], [mean, slope], atol=1e-5)


def test_the_flow_averages_the_other_cells_steps(timeline, beliefs):
    weights, velocity = neighbour_weights(timeline, 1), beliefs.graph.measures["offset"]
    forecast = np.full(timeline.points.shape, 0.1, np.float32)
    flow = read_flow(timeline, weights, beliefs, forecast, 0.2, 1)
    step, trust, surprise = np.zeros_like(forecast), np.zeros(120), np.zeros(120)
    for i in range(80):
        own = beliefs.graph.source == i
        either, move = (beliefs.link + beliefs.move)[own] / 2, beliefs.move[own]
        step[i] = either @ velocity[own] / either.sum()
        miss = ((step[i] - 0.1) ** 2).sum() / 0.2
        square = max(move @ ((velocity[own] - 0.1) ** 2).sum(axis=1) / 0.2 / either.sum(), miss)
        trust[i] = (either.sum() + move.sum()) / 2 / (1 + square - miss) / (1 + miss / 8)
        surprise[i] = np.log(0.3 + square)
    surprise -= np.average(surprise, weights=trust)
    for i, near in enumerate(timeline.neighbours):
        mean, slope = weights[i] * trust[near]
        local, total = mean @ step[near] / (mean.sum() + 0.05), mean.sum() + 0.05
        others = (np.arange(120) // 40 == i // 40) & (np.arange(120) != i)
        drift = trust[others] @ step[others] / (trust[others].sum() + 2)
        expected = drift, local, slope @ (step[near] - local) / total, mean @ surprise[near] / (total + 0.05)
        for found, slow in zip(flow, expected, strict=True):
            np.testing.assert_allclose(found[i], slow, atol=1e-4)


def test_a_memory_fades_along_the_moves(beliefs):
    graph, slow = beliefs.graph, np.zeros(120)
    for cell in range(120):
        slow[cell] = (beliefs.link + 0.7 * beliefs.move * slow[graph.source])[graph.target == cell].sum()
    np.testing.assert_allclose(remember(beliefs, beliefs.link, 0.7), slow, atol=1e-5)


def test_arrivals_are_paired_with_their_cells_links(beliefs):
    cell, graph = np.array([3, 100, 0, 3], np.int32), beliefs.graph
    slow = [(k, link) for k, own in enumerate(cell) for link in np.flatnonzero(graph.source == own)]
    pairs = np.empty((2, len(slow)), np.int32)
    assert _pair_up(cell, graph.start, pairs) == len(slow) and list(zip(*pairs, strict=True)) == slow
