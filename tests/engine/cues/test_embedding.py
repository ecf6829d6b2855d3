import numpy as np
import pytest

from cellweave.engine import Cells, match
from cellweave.engine.cues.contrast import Contrast
from cellweave.engine.cues.trait import Trait
from cellweave.engine.graph import Stack
from cellweave.evaluation.tissue import simulate_tissue

SOURCE = np.arange(2000)
CELLS = Stack((), (SOURCE, SOURCE))


def fitted(distance, traits=()):
    """The scores of 2,000 partners."""
    contrast = Contrast(lambda source, target: [distance(source, target)[None]], traits)
    contrast.fit(CELLS, SOURCE, SOURCE + 2000, np.ones(2000))
    return contrast.score(SOURCE, SOURCE + 2000)


def test_the_score_is_the_likelihood_ratio():
    noise = np.random.default_rng(0).normal(size=2000)
    score = fitted(lambda source, target: noise[source] - 2 * (target == source + 2000))
    middle = np.abs(noise - 1) < 0.8
    assert score[middle] == pytest.approx(-2 * (noise[middle] - 1), abs=0.3)


def test_noise_and_repeated_evidence_count_for_nothing():
    rng = np.random.default_rng(0)
    noise, size = (
        rng.normal(size=4000),
        (np.tile(rng.normal(size=2000), 2) + rng.normal(0, 0.2, 4000)).astype("f"),
    )
    assert not fitted(lambda source, target: np.abs(noise[source] - noise[target])).any()

    def by_size(source, target):
        return np.log((size[source] - size[target]) ** 2 + 0.01)

    assert fitted(by_size).mean() > 0.5
    assert not fitted(by_size, [Trait("size", size[:, None], 1, 1, 0.3)]).any()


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
