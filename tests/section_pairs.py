"""Pairs of sections with known links, for the engine's tests."""

import numpy as np

from cellweave.engine import Cells
from cellweave.evaluation.tissue import simulate_tissue

TURN = np.array([[0.6, 0.8], [-0.8, 0.6]])


def tissue_pair(cells=600, sized=True, **damage):
    """Two `Cells` and the set of true (source row, target row) links."""
    tissue = simulate_tissue(cells, 2, **damage)
    area = tissue.cells["area"].to_numpy()
    first, second = (Cells(tissue.points[r], area[r] if sized else None) for r in map(tissue.rows, (0, 1)))
    return first, second, set(zip(tissue.links.source_label - 1, tissue.links.target_label - 1, strict=True))


def link_set(found):
    return set(zip(found.source.tolist(), found.target.tolist(), strict=True))


def f1(found, truth):
    return 2 * len(link_set(found) & truth) / (len(found.source) + len(truth))


def lattice(side=20):
    return np.stack(np.mgrid[:side, :side], axis=-1).reshape(-1, 2).astype(float)
