"""Sum-product against marginals found by listing every matching. They are equal where there is no loop."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellweave.engine import Candidates, Divisions, propagate
from cellweave.engine.solve.messages import Triplets
from cellweave.engine.solve.problem import NO_DIVISIONS

scores = st.lists(st.floats(-3, 5), min_size=7, max_size=7).map(np.array)


def slow_marginals(candidates, divisions=NO_DIVISIONS):
    source = candidates.source
    states = [
        [((), 0.0)]
        + [((k,), candidates.score[k]) for k in np.flatnonzero(source == cell)]
        + [((a, b), score) for a, b, score in zip(*divisions, strict=True) if source[a] == cell]
        for cell in np.unique(source)
    ]
    mass, total = np.zeros(len(source)), 0.0
    for choice in product(*states):
        links = [k for chosen, _ in choice for k in chosen]
        if len(set(candidates.target[links])) == len(links):
            weight = np.exp(sum(score for _, score in choice))
            mass[links] += weight
            total += weight
    return mass / total


@given(scores)
def test_a_chain_with_a_division(score):
    candidates = Candidates.of([0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 3], score[:6])
    divisions = Divisions.of(candidates, [2], [3], score[6:])
    found = propagate(candidates, divisions, rounds=50)
    np.testing.assert_allclose(found.link, slow_marginals(candidates, divisions), atol=0.01)
    np.testing.assert_allclose(found.link - found.move, found.division * [0, 0, 1, 1, 0, 0], atol=1e-9)


@pytest.mark.parametrize("level", [5, 10, 80])
@pytest.mark.parametrize("lead", [0.3, 1.0, 3.0])
def test_cells_that_could_swap_get_their_exact_odds(level, lead):
    candidates = Candidates.of([0, 0, 1, 1], [0, 1, 0, 1], level + np.array([lead, 0, 0, 0]))
    np.testing.assert_allclose(propagate(candidates, rounds=50).link, slow_marginals(candidates), atol=0.02)


@pytest.mark.parametrize(("weight", "choices", "dimensions"), [(0.3, 2, 2), (0.9, 2, 2), (0.5, 20, 3)])
def test_triplets_tell_a_doubtful_cell_what_its_sure_neighbours_did(weight, choices, dimensions):
    """Cell 0 has equal candidates. Its six neighbours each have one, with an offset of its own."""
    links = choices + 6
    offset = np.random.default_rng(0).normal(0, 0.3, (links, dimensions)).astype(np.float32)
    candidates = Candidates.of([0] * choices + [1, 2, 3, 4, 5, 6], np.arange(links), np.full(links, 20.0))
    neighbours = np.tile(np.arange(1, 7, dtype=np.int32), (7, 1))
    found = propagate(candidates, triplets=Triplets(neighbours, offset, 0.2, 0.5, weight), rounds=50)
    errors = ((offset[:choices, None] - offset[choices:]) ** 2).sum(axis=2)
    sides = (0.02 + 0.98 / (1 + errors / 0.2) ** 2) / 0.5
    support = (1 - weight + weight * sides[:, :3] * sides[:, 3:]).prod(axis=1)
    np.testing.assert_allclose(found.link[:choices], support / support.sum(), atol=0.015)
