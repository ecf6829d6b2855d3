import numpy as np
import pytest
from cellweave.engine.contrast import Comparison, Contrast

from cellweave.engine import Cells, match
from cellweave.evaluation.tissue import simulate_tissue

PARTNER = np.repeat([1.0, 0.0], 2000)


def fitted(distance, known):
    pairs = Comparison(distance, np.zeros(4000))
    return Contrast.fit(pairs, known, PARTNER, 1 - PARTNER).score(pairs, known)


def test_the_score_is_the_likelihood_ratio():
    distance = np.random.default_rng(0).normal(-2 * PARTNER)
    middle = np.abs(distance + 1) < 0.8
    assert fitted(distance, np.zeros(4000))[middle] == pytest.approx(-2 * (distance[middle] + 1), abs=0.3)


def test_noise_and_repeated_evidence_count_for_nothing():
    rng = np.random.default_rng(0)
    known = rng.normal(-2 * PARTNER)
    assert not fitted(rng.normal(size=4000), known).any()
    assert not fitted(known + rng.normal(0, 0.3, 4000), known).any()


def link(tissue, looks):
    """The right links and the wrong ones between the first two sections."""
    rows = tissue.rows(0), tissue.rows(1)
    area = tissue.cells.area.to_numpy()
    found = match(*(Cells(tissue.points[k], area[k], None if looks is None else looks[k]) for k in rows))
    right = (tissue.identity[rows[0]][found.source] == tissue.identity[rows[1]][found.target]).sum()
    return right, len(found.source) - right


def test_looks_align_a_pair_that_positions_cannot():
    tissue, rng = simulate_tissue(300, 2, turn=True, warp=1, jitter=0.7), np.random.default_rng(0)
    noise = rng.normal(size=(len(tissue.cells), 8))
    looks = rng.normal(size=(len(tissue.parent), 8))[tissue.identity] + 0.5 * noise
    right, wrong = link(tissue, looks)
    assert right > 0.9 * len(tissue.links) > 20 * wrong
    assert link(tissue, noise) == link(tissue, None)
    assert link(tissue, None)[0] < 0.8 * right


def test_a_shared_gradient_of_stain_does_not_link_unrelated_sections():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 1, (2, 400, 2))
    looks = np.concatenate([points, np.zeros((2, 400, 4))], axis=2) + rng.normal(0, 0.15, (2, 400, 6))
    assert len(match(*(Cells(points[k], embedding=looks[k]) for k in (0, 1))).source) <= 4
