"""Each kernel, and each fitted piece, against a slow and obvious version."""

from itertools import combinations

import numpy as np
import pytest
from cellweave.engine.motion import proposals
from cellweave.engine.motion.context import read_context
from cellweave.engine.motion.fitting import Fit, Hints
from cellweave.engine.motion.grove import Grove
from cellweave.engine.motion.options import Forks, PossibleLinks, infer
from cellweave.engine.motion.regression import Chance, Student
from cellweave.engine.motion.surroundings import CLOSE, SLOPE, WIDE, survey
from cellweave.engine.motion.timeline import Snapshot
from scipy import stats

from cellweave.engine.cells import Cells
from cellweave.engine.tree import build_tree
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.features.runs import overlaps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_grove_searches_each_frame_alone(rng, dimensions):
    grove = Grove.of([build_tree(rng.random((count, dimensions))) for count in (50, 2, 90)])
    frame, points = np.repeat([0, 1, 2], [50, 2, 90]), grove.trees.points
    queries, asked = rng.random((60, dimensions)), rng.integers(0, 3, 60)
    for found, places, frames, skip in (
        (grove.nearest(asked, queries, 4), queries, asked, 0),
        (grove.neighbours(frame, 4, None), points, frame, 1),
    ):
        for cells, place, t in zip(found.cell, places, frames, strict=True):
            ranked = sorted(np.flatnonzero(frame == t), key=lambda j: np.linalg.norm(points[j] - place))
            assert cells.tolist() == [*ranked[skip:], -1, -1, -1][:4]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_survey(rng, dimensions):
    grove = Grove.of([build_tree(rng.random((40, dimensions)) * 6)])
    points, found = grove.trees.points, grove.neighbours(np.zeros(40, np.int64), 12, None)
    surroundings = survey(points, found.cell, None)
    for i, weights in enumerate(surroundings.weights):
        sides, squares = points[found.cell[i]] - points[i], found.squared_distance[i]
        close, wide = (0.3 + squares) ** -2, 1 / (squares[3] + squares)
        close, wide = close / close.sum(), wide / wide.sum()
        centred = sides - wide @ sides
        spread = (centred.T * wide) @ centred + 0.1 * squares[3] * np.eye(dimensions)
        slope = -wide * (centred @ np.linalg.solve(spread, wide @ sides))
        np.testing.assert_allclose(weights[[CLOSE, WIDE, SLOPE]], [close, wide, slope], atol=1e-5)
        lean = (sides[:8] / np.sqrt(squares[:8, None])).mean(axis=0)
        assert surroundings.edge[i] == pytest.approx(np.linalg.norm(lean), abs=1e-5)


def test_context():
    cells = simulate_timelapse(30, 5, speed=0.3, cycle=8).cells
    frames = [Snapshot(Cells(table[["y", "x"]]), t) for t, table in cells.groupby("frame")]
    fit = Fit(frames, list(range(5)), Hints(None, None, None), 1, lambda *_: None)
    fit.run()
    timeline, links, (_, moved, daughter), forecast = fit.timeline, fit.links, fit.origins, fit.forecast[0]
    context = read_context(timeline, links, fit.outcomes, fit.origins, forecast, 0.2, True, 1)
    count, velocity = len(timeline), links.velocity.T
    out, into, trust, arrived = np.zeros((count, 2)), np.zeros((count, 2)), np.zeros(count), np.zeros(count)
    for i in range(count):
        own, either = links.source == i, moved + daughter / 2
        if own.any():
            weight = either[own].sum() + 1e-9
            out[i] = either[own] @ velocity[own] / weight
            miss = ((out[i] - forecast[:, i]) ** 2).sum() / 0.08
            square = max(
                moved[own] @ ((velocity[own] - forecast[:, i]) ** 2).sum(axis=1) / 0.08 / weight, miss
            )
            trust[i] = (weight + moved[own].sum()) / 2 / (1 + square - miss) / (1 + miss / 8)
        arrived[i] = moved[links.target == i].sum()
        into[i] = moved[links.target == i] @ velocity[links.target == i] / (arrived[i] + 1e-9)
    young = np.zeros(count)
    for i, (near, weights) in enumerate(zip(*timeline.surroundings[:2], strict=True)):
        for name, weight, steps in (
            ("close_flow", weights[CLOSE] * trust[near], out),
            ("wide_flow", weights[WIDE] * trust[near], out),
            ("inflow", weights[WIDE] * arrived[near], into),
        ):
            np.testing.assert_allclose(
                context[name][:, i], weight @ steps[near] / (weight.sum() + 0.01), atol=1e-5
            )
        others = (timeline.frame == timeline.frame[i]) & (np.arange(count) != i)
        np.testing.assert_allclose(
            context["drift"][:, i], trust[others] @ out[others] / (trust[others].sum() + 2), atol=1e-5
        )
        young[i] = (daughter + 0.9 * moved * young[links.source])[links.target == i].sum()
    assert young.max() > 0.9
    np.testing.assert_allclose(context["young"], young, atol=1e-5)


def test_gate_keeps_the_best_divisions_and_their_links(rng):
    points, expected = rng.random((2, 40, 2)) * 6
    near = np.argsort(((expected[:, None] - points) ** 2).sum(axis=2))[:, :8].astype(np.int32)
    parent = np.full(40, -1)
    parent[near[0, -1]] = 0
    gates = proposals._Gates(np.full(40, 0.01), rng.random(40), rng.random(40) / 3, parent, 0.05, 0.6, 0.2)
    out = proposals._Offers(*np.empty((4, 320), np.int64))
    links, forks = proposals._gate(0, 40, points, (0, 1), expected, near, gates, np.empty((3, 16)), out)

    def cost(i, a, b):
        offset = (((points[a] + points[b]) / 2 - expected[i]) ** 2).sum() / 0.22
        ratio = ((points[a] - points[b]) ** 2).sum() / 0.6 + 0.05
        need = min(0.1 * gates.doubt[i] + gates.may_start[a] + gates.may_start[b], 1)
        return (1 + offset) * (1 + (ratio + 1 / ratio - 2) / 4.8) / (0.15 + 10 * need)

    ranked = [sorted((cost(i, *pair), i, *pair) for pair in combinations(near[i], 2)) for i in range(40)]
    best = [fork[1:] for options in ranked for fork in options[:4] if fork[0] < 30]
    first, second = out.first[:forks], out.second[:forks]
    assert list(zip(out.source[first], out.target[first], out.target[second], strict=True)) == best
    in_reach = {(i, j) for i in range(40) for j in near[i] if np.linalg.norm(points[j] - expected[i]) < 1.2}
    needed = {(i, j) for i in range(40) for j in near[i, :2]} | {(i, j) for i, *pair in best for j in pair}
    assert set(zip(out.source[:links], out.target[:links], strict=True)) == in_reach | needed | {
        (0, near[0, -1])
    }


@pytest.mark.parametrize("lead", [0.3, 1.0, 3.0])
def test_two_cells_that_could_swap_get_their_exact_odds(lead):
    links = PossibleLinks(np.array([0, 0, 1, 1]), np.array([2, 3, 2, 3]), *[np.empty(4)] * 5)
    forks = Forks(*np.empty((3, 0), np.int64))
    outcomes = infer(links, forks, np.array([5 + lead, 5, 5, 5]), np.empty(0), 4)[0]
    assert outcomes.move[0] / outcomes.move[1] == pytest.approx(np.exp(lead), rel=0.1)


def test_student_recovers_its_parameters(rng):
    count = 6000
    features = {"one": np.ones(count), "size": rng.normal(size=count), "push": rng.normal(size=(2, count))}
    noise = stats.multivariate_t(np.zeros(2), df=6, seed=0).rvs(count).T * [[2], [0.5]]
    values = 0.7 * features["push"] + noise * np.exp((-2 + features["size"]) / 2)
    student = Student(2, {"push": 0.0}, {"one": 0.0, "size": 0.0}, 1e-3)
    for _ in range(15):
        residuals = student.compare(student.forecast(features), np.arange(count), values)
        for part, evidence in student.observed(features, residuals, np.ones(count)).items():
            part.update(evidence)
    fitted = [*student.mean.weights, *student.log_variance.weights, *student.axis_scale[:, 0], student.tails]
    np.testing.assert_allclose(fitted, [0.7, -2, 1, 2, 0.5, 6], atol=0.08)
    shape = np.diag(student.axis_scale[:, 0] ** 2) * np.exp(residuals.log_variance[0])
    exact = stats.multivariate_t(student.mean.weights * features["push"][:, 0], shape, df=6).logpdf(
        values[:, 0]
    )
    assert residuals.log_density[0] == pytest.approx(exact, abs=0.01)


def test_chance_recovers_a_rare_event(rng):
    features = {"one": np.ones(40_000), "size": rng.normal(size=40_000)}
    happened = rng.random(40_000) < 1 / (1 + np.exp(4 - features["size"]))
    chance = Chance({"one": -3.0, "size": 0.0}, 40_000)
    for _ in range(10):
        chance.update(
            chance.observed(features, chance.odds(features), happened * 1.0, features["one"])[chance]
        )
    np.testing.assert_allclose(chance.weights, [-4, 1], atol=0.12)


def test_overlaps(rng):
    labels = np.array([3, 9, 2**40])
    first, second = (
        np.append(0, labels)[rng.integers(0, 4, (3, 6, 5)).repeat(k, 2)[..., :5]] for k in (2, 3)
    )
    shared = {
        (i, j): ((first == a) & (second == b)).sum()
        for i, a in enumerate(labels)
        for j, b in enumerate(labels)
    }
    rows, columns, pixels = overlaps(first, second, labels, labels)
    assert dict(zip(zip(rows, columns, strict=True), pixels, strict=True)) == {
        k: n for k, n in shared.items() if n
    }
