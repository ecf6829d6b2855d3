"""Sum-product against marginals found by listing every matching. They are equal where there is no loop."""

from itertools import product

import numpy as np
import pytest
from cellweave.engine.messages import propagate, soften_swaps
from hypothesis import given
from hypothesis import strategies as st

from cellweave.engine.graph import Candidates, Divisions, Factors

scores = st.lists(st.floats(-3, 5), min_size=7, max_size=7).map(np.array)


def indices(*values):
    return np.array(values, np.int32)


def slow_marginals(candidates, factors=None, divisions=None):
    factors, divisions = factors or Factors.none(), divisions or Divisions.none(len(candidates.start) - 1)
    states = [
        [((), 0.0)]
        + [((k,), candidates.score[k]) for k in range(*candidates.start[i : i + 2])]
        + [
            ((divisions.first[d], divisions.second[d]), divisions.score[d])
            for d in range(*divisions.start[i : i + 2])
        ]
        for i in range(len(candidates.start) - 1)
    ]
    mass, total = np.zeros(len(candidates.target)), 0.0
    for choice in product(*states):
        links = [k for chosen, _ in choice for k in chosen]
        if len(set(candidates.target[links])) == len(links):
            gains = [
                1 + g for row, g in zip(factors.links, factors.gain, strict=True) if set(row) <= set(links)
            ]
            weight = np.exp(sum(score for _, score in choice)) * np.prod(gains)
            mass[links] += weight
            total += weight
    return mass / total


@given(scores)
def test_a_chain_with_a_division(score):
    candidates = Candidates(indices(0, 2, 4, 6), indices(0, 1, 1, 2, 2, 3), score[:6], 4)
    divisions = Divisions(indices(0, 0, 1, 1), indices(2), indices(3), score[6:])
    found = propagate(candidates, divisions=divisions, rounds=50)
    np.testing.assert_allclose(found.link_probability, slow_marginals(candidates, None, divisions), atol=0.01)


@given(scores)
def test_a_triplet_passes_belief_between_cells(score):
    candidates = Candidates(indices(0, 2, 3, 4), indices(0, 1, 2, 3), score[:4], 4)
    factors = Factors(indices(0, 1), indices([1, 2, 3]), np.exp(score[4:5]))
    found = propagate(candidates, factors, rounds=50, damping=0.1)
    np.testing.assert_allclose(found.link_probability, slow_marginals(candidates, factors), atol=0.02)


def test_the_weight_scales_a_triplets_message():
    candidates = Candidates(indices(0, 1, 2, 3), indices(0, 1, 2), np.array([0.0, 20, 20]), 3)
    factors = Factors(indices(0, 1), indices([0, 1, 2]), np.array([4.0]))
    found = propagate(candidates, factors, weight=np.array([0.5, 1, 1]), rounds=50)
    assert np.exp(found.support[0]) == pytest.approx(1 + 0.5 * 4, abs=0.01)


def test_cells_that_could_swap_get_their_exact_odds():
    candidates = Candidates(indices(0, 2, 4), indices(0, 1, 0, 1), np.array([10, 9.5, 9.5, 10]), 2)
    probability = propagate(candidates, rounds=50).link_probability
    assert probability[0] > 0.9
    soften_swaps(candidates, probability)
    np.testing.assert_allclose(probability, slow_marginals(candidates), atol=1e-3)
