import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from cellweave.engine.assignment import assign
from cellweave.engine.graph import Candidates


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
        assign(Candidates(start, target, np.array([np.nan, 1]), 2))
