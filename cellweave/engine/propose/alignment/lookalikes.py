"""Seeds from embeddings."""

from collections.abc import Iterator

import numpy as np

from cellweave.engine.arrays import Floats, sample
from cellweave.engine.propose.alignment.model import SHARP, Model
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds


def lookalike_seeds(pair: Pair, ours: Floats, theirs: Floats) -> Iterator[tuple[Model, Seeds]]:
    """Seeds where a cell and its neighbours most resemble a target and its neighbours, as on a lattice."""
    cells = np.arange(len(ours))[sample(len(ours), 4)]
    seeds = Seeds.empty(len(cells), len(pair.shift))
    lengths = np.einsum("ij,ij->i", theirs, theirs)
    for seed, cell in enumerate(cells):
        group = np.append(cell, pair.neighbours[cell, :NEIGHBOURS])
        distance = lengths - 2 * ours[group] @ theirs.T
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
