from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, linear_sum_assignment, milp

from cellweave.engine import Candidates, Divisions, assign


def random_candidates(rng, sources, targets, tied):
    offered = rng.random((sources, targets)) < rng.uniform(1, 6) / max(targets, 1)
    source, target = np.nonzero(offered)
    score = rng.integers(-1, 4, len(source)).astype(float) if tied else rng.normal(3, 3, len(source))
    start = np.searchsorted(source, np.arange(sources + 1))
    return Candidates(start.astype(np.int32), target.astype(np.int32), score, targets)


@pytest.mark.parametrize("tied", [False, True])
def test_matching_scores_as_much_as_scipy(tied):
    rng = np.random.default_rng(0)
    for _ in range(300):
        sources, targets = rng.integers(0, 60, 2)
        candidates = random_candidates(rng, sources, targets, tied)
        chosen, gap = assign(candidates)
        dense = np.zeros((sources, targets))
        dense[candidates.source, candidates.target] = candidates.score.clip(0)
        assert candidates.score[chosen].sum() == pytest.approx(dense[linear_sum_assignment(-dense)].sum())
        assert len(set(candidates.source[chosen])) == len(set(candidates.target[chosen])) == chosen.sum()
        assert gap == 0


def test_infinite_scores_forbid_or_are_refused():
    start, target = np.array([0, 2], np.int32), np.array([0, 1], np.int32)
    assert assign(Candidates(start, target, np.array([-np.inf, 1]), 2)).chosen.tolist() == [False, True]
    with pytest.raises(ValueError, match="NaN"):
        Candidates.of([0, 0], target, [np.nan, 1])


def random_divisions(rng, candidates):
    start = candidates.start
    pairs = [
        pair for cell in range(len(start) - 1) for pair in combinations(range(*start[cell : cell + 2]), 2)
    ]
    first, second = np.array([pair for pair in pairs if rng.random() < 0.4], np.int32).reshape(-1, 2).T.copy()
    return Divisions(first, second, rng.normal(5, 4, len(first)))


def best_by_milp(candidates, divisions):
    sources, links = len(candidates.start) - 1, len(candidates.target)
    uses = np.zeros((sources + candidates.target_count, links))
    uses[candidates.source, np.arange(links)] = uses[sources + candidates.target, np.arange(links)] = 1
    uses = np.hstack([uses, np.maximum(uses[:, divisions.first], uses[:, divisions.second])])
    score = np.append(candidates.score, divisions.score)
    limits = {"constraints": LinearConstraint(uses, ub=1), "bounds": Bounds(0, 1)}
    return -milp(-score, integrality=np.ones(len(score)), options={"mip_rel_gap": 0}, **limits).fun


def total_score(candidates, divisions, chosen):
    assert len(set(candidates.target[chosen])) == chosen.sum()
    forks = chosen[divisions.first] & chosen[divisions.second]
    children = np.bincount(candidates.source[chosen], minlength=len(candidates.start))
    assert children.max() <= 2
    assert (children == 2).sum() == forks.sum()
    return candidates.score[chosen & (children[candidates.source] == 1)].sum() + divisions.score[forks].sum()


@pytest.mark.parametrize("tied", [False, True])
def test_small_problems_with_divisions_equal_milp(tied):
    rng = np.random.default_rng(1)
    for _ in range(40):
        candidates = random_candidates(rng, *rng.integers(8, 25, 2), tied)
        divisions = random_divisions(rng, candidates)
        chosen, gap = assign(candidates, divisions)
        assert total_score(candidates, divisions, chosen) == pytest.approx(
            best_by_milp(candidates, divisions)
        )
        assert gap == pytest.approx(0, abs=1e-9)


def test_gap_of_a_large_problem_covers_its_shortfall():
    rng = np.random.default_rng(2)
    for _ in range(3):
        candidates = random_candidates(rng, 150, 170, False)
        divisions = random_divisions(rng, candidates)
        chosen, gap = assign(candidates, divisions)
        found, best = total_score(candidates, divisions, chosen), best_by_milp(candidates, divisions)
        assert 0.95 * best < found <= best + 1e-6 <= found + gap + 2e-6
