"""The kernels behind the motion cue, each against a slow and obvious twin."""

from dataclasses import replace

import numpy as np
import pytest

from cellweave.engine import Beliefs, Cells, Graph
from cellweave.engine.cues.daughters import Daughters
from cellweave.engine.cues.flow import MEAN, SLOPE, neighbour_weights, read_flow
from cellweave.engine.cues.motion import Motion, _leap_density
from cellweave.engine.cues.trait import Trait
from cellweave.engine.memory import foresee, remember
from cellweave.engine.propose.stage_jumps import find_jumps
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


def test_a_foresight_fades_back_along_the_moves(beliefs):
    graph, fresh = beliefs.graph, np.linspace(0, 1, 120)
    slow = fresh.copy()
    for cell in range(119, -1, -1):
        slow[cell] += (0.7 * beliefs.move * slow[graph.target])[graph.source == cell].sum()
    np.testing.assert_allclose(foresee(beliefs, fresh, 0.7), slow, atol=1e-5)


def test_arrivals_are_described_averaged_and_paired_with_their_cells_links(timeline, beliefs):
    graph, motion = beliefs.graph, Motion(timeline, find_jumps(timeline, None, False, 1), 1)
    offset, typical = graph.measures["offset"], motion._typical
    graph.measures["log_time"] = np.linspace(0, 1, len(graph), dtype=np.float32)
    flow = read_flow(timeline, motion._weights, beliefs, motion.velocity, typical, 1)
    motion.fit(graph, beliefs)
    cell, link, weight = motion._arrivals

    own = offset - flow.local[graph.source]
    speed = np.log(0.3 + (own**2).sum(axis=1) / typical)
    mobility = remember(beliefs, 0.35 * beliefs.move * speed, 0.65)
    for k, (at, by) in enumerate(zip(cell, [None] * 120 + list(link), strict=True)):
        step, fast, past = (
            (0 * own[0], 0, 0) if by is None else (own[by], speed[by], mobility[graph.source[by]])
        )
        around = flow.drift[at], flow.local[at] - flow.drift[at], flow.slope[at]
        mean = *around, 0.8 * step, 0.8 * step / (1 + 6 * np.exp(-0.8 * fast)), 0.2 * step
        np.testing.assert_allclose(motion._terms.mean[:, k], mean, atol=1e-4)
        spread = 1, flow.unrest[at], by is None, 0.8 * fast, 0.8 * past
        np.testing.assert_allclose(motion._terms.log_variance[:, k], spread, atol=1e-4)

    mean, log_variance = motion.student.forecast(motion._terms)
    shares = (cell == np.arange(120)[:, None]) * weight
    np.testing.assert_allclose(motion.velocity, shares @ mean, atol=1e-4)
    np.testing.assert_allclose(motion.variance, shares @ np.exp(log_variance), rtol=1e-4)

    arrival, onward, velocity, wider = motion._continuations(graph)
    slow = [(k, out) for k, at in enumerate(cell) for out in np.flatnonzero(graph.source == at)]
    assert list(zip(arrival, onward, strict=True)) == slow and (velocity == offset[onward]).all()
    np.testing.assert_allclose(wider, -0.7 * graph.measures["log_time"][onward], atol=1e-6)


@pytest.mark.parametrize(("dimensions", "sphere"), [(2, 2 * np.pi), (3, 4 * np.pi)])
def test_the_density_of_leaps_sums_to_one(dimensions, sphere):
    radius = np.arange(0.005, 200, 0.01)
    density = _leap_density(np.outer(radius, np.eye(dimensions)[0]))
    assert density @ radius ** (dimensions - 1) * sphere * 0.01 == pytest.approx(1, abs=1e-3)


def test_daughters_are_measured_by_their_centre_of_mass_and_their_distance(timeline, beliefs):
    first, rng = np.arange(0, 160, 2, dtype=np.int32), np.random.default_rng(2)
    graph = replace(beliefs.graph, first=first, second=first + 1)
    graph.measures["log_time"] = np.full(160, np.log(2), np.float32)
    size = Trait("size", rng.normal(size=(120, 1)).astype(np.float32), 1.0, 1.0, 1.0)
    motion = Motion(timeline, find_jumps(timeline, None, False, 1), 1)
    midpoint, separation, _ = Daughters(motion, size, 0.0)._measure(graph)
    for k, links in enumerate(np.arange(160).reshape(80, 2)):
        steps, masses = graph.measures["offset"][links], np.exp(size.values[graph.target[links], 0])
        np.testing.assert_allclose(midpoint[k], np.average(steps, 0, masses), atol=1e-5)
        apart = 2 * np.linalg.norm(steps[0] - steps[1])
        np.testing.assert_allclose(separation[k], np.log(np.hypot(apart, 0.15)), atol=1e-5)


def test_exposure_rises_smoothly_across_the_nearest_edge(timeline):
    points, sd = 1.5 * timeline.points - 2, np.linspace(0.1, 1, 120, dtype=np.float32)
    low, high = timeline.field
    depth = np.minimum(points - low, high - points).min(axis=1) / sd
    outside = (1 - depth / np.sqrt(2 + depth**2)) / 2
    slow = np.log((1 + 100 * outside) / (1.01 - outside))
    np.testing.assert_allclose(timeline.exposure(points, sd), slow, atol=1e-4)
