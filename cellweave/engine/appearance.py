"""Embeddings as evidence. How much they count is fitted on the links that geometry is sure of."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cellweave.engine.cells import Cells
from cellweave.engine.graph import Candidates, Floats, Indices
from cellweave.engine.model import SHARP, Model
from cellweave.engine.pair import NEIGHBOURS, Pair, sample
from cellweave.engine.seeds import Constellations, Seeds

_LARGEST_SCORE = 7.0
_FEWEST_LINKS = 8
_CHUNK = 16384


class Looks(NamedTuple):
    """One section's embeddings."""

    embedding: Floats  # in the input's order
    log_variance: Floats  # one a cell, in the input's order
    row: Indices  # from tree order to the input's

    @classmethod
    def of(cls, cells: Cells, row: Indices) -> "Looks | None":
        if cells.embedding is None:
            return None
        given = np.zeros(len(cells)) if cells.log_variance is None else cells.log_variance
        return cls(cells.embedding, (given.mean(axis=1) if given.ndim == 2 else given).clip(-60, 60), row)


class Appearance(NamedTuple):
    score: Floats  # one a candidate, to be added to its score
    weight: Floats  # one a candidate, for the triplets' messages
    separation: float  # between partners and strangers, in standard deviations


def judge_appearance(ours: Looks, theirs: Looks, candidates: Candidates, probability: Floats) -> Appearance:
    """Score each candidate by the log-likelihood ratio of its embeddings' distance, partners against strangers.

    The weight is exp(-(log variance of source + log variance of target) / 2), relative to its median and
    bounded. Both fade with the separation, so an embedding that says nothing changes nothing.
    """
    source, target = ours.row[candidates.source], theirs.row[candidates.target]
    sure = (probability > 0.8).nonzero()[0]
    sure = sure[sample(len(sure), 4000)]
    if len(sure) < _FEWEST_LINKS:
        return Appearance(np.zeros(len(source)), np.ones(len(source)), 0.0)
    distance = _log_distance(ours, theirs, source, target)
    # The next link in tree order is close by, so these strangers share the local staining.
    partners, strangers = distance[sure], _log_distance(ours, theirs, source[sure], np.roll(target[sure], 1))
    spread, gap = np.sqrt((partners.var() + strangers.var()) / 2) + 1e-6, strangers.mean() - partners.mean()
    separation = max(gap / spread - 2 * np.sqrt(2 / len(sure)), 0.0)
    score = separation * ((partners.mean() + strangers.mean()) / 2 - distance) / spread
    doubt = (ours.log_variance[source] + theirs.log_variance[target]) / 2
    weight = np.exp((np.median(doubt[sure]) - doubt).clip(-0.7, 0.7) * min(separation, 1.0))
    return Appearance(score.clip(-_LARGEST_SCORE, _LARGEST_SCORE), weight, float(separation))


def _log_distance(ours: Looks, theirs: Looks, source: Indices, target: Indices) -> Floats:
    """Of the squared distance over the summed variances."""
    squares = np.empty(len(source))
    for begin in range(0, len(source), _CHUNK):
        rows = slice(begin, begin + _CHUNK)
        step = ours.embedding[source[rows]] - theirs.embedding[target[rows]]
        squares[rows] = np.einsum("ij,ij->i", step, step)
    floor = 1e-6 * ours.embedding[ours.row[sample(len(ours.row), 256)]].var(axis=0).sum() + 1e-300
    return np.log(squares + floor) - np.logaddexp(ours.log_variance[source], theirs.log_variance[target])


def lookalike_seeds(pair: Pair, ours: Looks, theirs: Looks) -> Iterator[tuple[Model, Seeds]]:
    """Seeds where a cell and its neighbours most resemble a target and its neighbours, as on a lattice."""
    cells = np.arange(len(ours.row))[sample(len(ours.row), 4)]
    seeds = Seeds.empty(len(cells), len(pair.shift))
    lengths = np.einsum("ij,ij->i", theirs.embedding, theirs.embedding)
    for seed, cell in enumerate(cells):
        group = np.append(cell, pair.neighbours[cell, :NEIGHBOURS])
        distance = lengths - 2 * ours.embedding[ours.row[group]] @ theirs.embedding.T
        alike = distance[:, theirs.row].argmin(axis=1)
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
