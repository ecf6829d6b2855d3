"""The section stages, each against a slow and obvious twin."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from section_pairs import TURN

from cellweave.engine import Cells, match
from cellweave.engine.propose.alignment import maps
from cellweave.engine.propose.alignment.model import DISTANCE, LOOSE, Offers, falloff, height
from cellweave.engine.propose.alignment.offers import _make_offers
from cellweave.engine.propose.alignment.pair import prepare
from cellweave.engine.propose.alignment.seeds import Constellations, carried_to, congruent, triplets_of


def turned_pair(dimensions=2, count=80):
    """A mirrored, turned copy; where each source cell went, in tree order; and the map."""
    rng = np.random.default_rng(0)
    points, turn = rng.random((count, dimensions)), np.linalg.qr(rng.normal(size=(dimensions,) * 2))[0]
    turn[:, 0] *= -np.linalg.det(turn)
    pair = prepare(Cells(points), Cells(points @ turn.T))
    return pair, pair.target.tree.row.argsort()[pair.source.tree.row], turn


@pytest.mark.parametrize("axes", [(0, 1), (0, 1, 2)])
def test_the_position_density_is_students_t(axes):
    point, density = (
        np.arange(len(axes)) + 0.5,
        stats.multivariate_t(np.zeros(len(axes)), 0.7, df=8 - len(axes)),
    )
    slow = [getattr(f, "py_func", f) for f in (height, falloff)]
    assert slow[0](1 / 0.7, axes) * slow[1](point @ point / 0.7, axes) == pytest.approx(
        density.pdf(point), 0.01
    )


def test_triplets_are_all_pairs_of_the_nearest_five():
    pair = turned_pair()[0]
    found = triplets_of(pair.source, Constellations.of_source(pair, np.arange(80)))
    expected = {(i, *others) for i in range(80) for others in combinations(pair.neighbours[i, :5], 2)}
    assert set(map(tuple, found.row)) == expected
    a, b, c = pair.source.tree.points[found.row.T]
    np.testing.assert_allclose(found.sides, np.linalg.norm([a - b, a - c, b - c], axis=2).T)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_congruent_seeds_find_a_mirrored_turn(dimensions):
    pair, partner, turn = turned_pair(dimensions)
    ours, theirs = Constellations.of_source(pair, np.arange(5)), Constellations.of(pair.target, np.arange(80))
    seeds = congruent(pair, LOOSE, ours, theirs)
    best = seeds.promising()[0]
    np.testing.assert_array_equal(seeds.target[best], partner[seeds.source[best]])
    np.testing.assert_allclose(seeds.jacobian[best], turn, atol=1e-5)


def test_carried_seeds_correct_a_small_turn():
    pair, partner, turn = turned_pair()
    off = np.array([[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]])
    seeds = carried_to(
        pair, LOOSE._replace(relative_noise=1e-4), np.array([7]), np.arange(80)[None], (off @ turn)[None]
    )
    assert seeds.target[0, 0] == partner[7]
    np.testing.assert_allclose(seeds.jacobian[0], turn, atol=1e-5)


def test_a_prediction_is_bayesian_quadratic_regression():
    rng = np.random.default_rng(1)
    points = rng.random((100, 2))
    pair = prepare(Cells(points), Cells(points + 0.02 * points**2 + rng.normal(0, 0.001, points.shape)))
    partner = pair.target.tree.row.argsort()[pair.source.tree.row].astype(np.int32)
    x, y = pair.source.tree.points, pair.target.tree.points[partner]
    anchors = maps.Maps(partner, partner.argsort().astype(np.int32), y, np.tile(np.eye(2), (100, 1, 1)))
    offers, jacobian, cells = Offers.empty(100, 2), np.empty((100, 2, 2)), np.arange(100, dtype=np.int32)
    _make_offers(cells, pair, anchors, LOOSE, offers, jacobian, maps.Scratch.empty())
    for cell in range(0, 100, 9):
        near, spacing = pair.neighbours[cell], pair.source.spacing[cell]
        offset, noise = x[near] - x[cell], LOOSE.relative_noise * spacing
        start, reach = y[near[0]] - offset[0], (offset**2).sum(axis=1)
        design = np.column_stack([offset**2, offset.prod(axis=1), offset, np.ones(len(near))])
        weight = noise / (noise + maps._TWIST * reach**3 / spacing**2 + maps._ROUGHNESS * reach)
        donor = (noise + maps.STRAIN * reach[0]) / 0.1
        prior = noise / np.array([*[maps._BEND / spacing] * 3, maps.STRAIN, maps.STRAIN, donor])
        precision = design.T * weight @ design + np.diag(prior)
        terms = np.linalg.solve(precision, design.T * weight @ (y[near] - start - offset))
        np.testing.assert_allclose(jacobian[cell], np.eye(2) + terms[3:5].T, atol=1e-9)
        variance = offers.variance[cell] * (1 + np.linalg.inv(precision)[5, 5])
        miss = pair.target.tree.points[offers.target[cell, 0]] - start - terms[5]
        assert offers.terms[cell, 0, DISTANCE] == pytest.approx(miss @ miss / variance, 1e-5)


def test_the_fit_recovers_the_noise_and_the_share_that_continues():
    rng = np.random.default_rng(2)
    points = rng.random((2000, 2)) * 2000
    after = np.where(
        rng.random((2000, 1)) < 0.8, points + rng.normal(0, 2, (2000, 2)), rng.random((2000, 2)) * 2000
    )
    fitted = match(Cells(points), Cells(after @ TURN)).parameters
    assert fitted["continuing_share"] == pytest.approx(0.8, abs=0.05)
    assert fitted["position_noise"] == pytest.approx(2, rel=0.25)
