"""Embeddings as evidence. How much they count is fitted on the links that geometry is sure of."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cellweave.engine.cells import Cells
from cellweave.engine.contrast import Comparison, Contrast, Looks, compare, mismatch
from cellweave.engine.graph import Candidates, Floats, Indices
from cellweave.engine.sections.model import SHARP, Model
from cellweave.engine.sections.pair import NEIGHBOURS, Pair, sample
from cellweave.engine.sections.seeds import Constellations, Seeds

_MOST_WEIGHT = 0.7  # in log


class Appearance(NamedTuple):
    score: Floats  # one a candidate, to be added to its score
    weight: Floats  # one a candidate, for the triplets' messages
    separation: float  # between partners and strangers, in standard deviations


def looks_of(cells: Cells, row: Indices) -> Looks | None:
    """A section's embeddings in tree order, given each place's input row."""
    if cells.embedding is None:
        return None
    return Looks(*(values[row] for values in Looks.of(cells.embedding, cells.log_variance)))


def judge_appearance(
    pair: Pair, ours: Looks, theirs: Looks, candidates: Candidates, probability: Floats
) -> Appearance:
    """Score each candidate by its embeddings' distance, as fitted on likely links against strangers.

    The weight is exp(-(log variance of source + log variance of target) / 2), relative to its median and
    bounded. Both fade with the separation, so an embedding that says nothing changes nothing.
    """

    def differences(source: Indices, target: Indices) -> tuple[Comparison, Floats]:
        sizes = pair.source.radius[None, source], pair.target.radius[None, target]
        return compare(ours, source, theirs, target), mismatch(*sizes)

    source, target = candidates.source, candidates.target
    likely = (probability > 0.5).nonzero()[0]
    likely = likely[sample(len(likely), 4000)]
    # The next links in tree order are close by, so these strangers share the local staining.
    targets = np.concatenate([np.roll(target[likely], shift) for shift in range(3)])
    examples = differences(np.tile(source[likely], 3), targets)
    partner = np.repeat([1.0, 0.0, 0.0], len(likely))
    contrast = Contrast.fit(*examples, partner * np.tile(probability[likely], 3), 1.0 - partner)
    if not contrast.separation:
        return Appearance(np.zeros(len(source)), np.ones(len(source)), 0.0)
    doubt = (ours.log_variance[source] + theirs.log_variance[target]) / 2
    log_weight = (np.median(doubt[likely]) - doubt).clip(-_MOST_WEIGHT, _MOST_WEIGHT)
    score = contrast.score(*differences(source, target))
    return Appearance(score, np.exp(log_weight * min(contrast.separation, 1.0)), contrast.separation)


def lookalike_seeds(pair: Pair, ours: Looks, theirs: Looks) -> Iterator[tuple[Model, Seeds]]:
    """Seeds where a cell and its neighbours most resemble a target and its neighbours, as on a lattice."""
    cells = np.arange(len(ours.embedding))[sample(len(ours.embedding), 4)]
    seeds = Seeds.empty(len(cells), len(pair.shift))
    lengths = np.einsum("ij,ij->i", theirs.embedding, theirs.embedding)
    for seed, cell in enumerate(cells):
        group = np.append(cell, pair.neighbours[cell, :NEIGHBOURS])
        distance = lengths - 2 * ours.embedding[group] @ theirs.embedding.T
        alike = distance.argmin(axis=1)
        agree = np.isin(alike, Constellations.of(pair.target, alike[:1]).around)
        if agree.sum() > len(pair.shift) + 1:
            before = pair.source.tree.points[group[agree]] - pair.source.tree.points[cell]
            after = pair.target.tree.points[alike[agree]] - pair.target.tree.points[alike[0]]
            seeds.source[seed, 0], seeds.target[seed, 0], seeds.score[seed] = (
                cell,
                alike[0],
                np.exp(agree.sum()),
            )
            seeds.jacobian[seed] = np.linalg.lstsq(before, after)[0].T
    yield SHARP, seeds
