"""Orphans are cells in a patch that no region explains. Seed again among those of both sections."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from cellweave._runtime import kernel, thread_map
from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.propose.alignment.model import Model
from cellweave.engine.propose.alignment.pair import sample
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds, carried, congruent
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.tree import build_tree, nearest

Found = TypeVar("Found")

# The evidence that a further region needs. A torn piece seldom slides far from the one beside it, so
# that grows with the square of the slide in spacings, up to a ceiling which a dozen cells pass.
_NEAR_MARGIN = 2.0
_PER_SLIDE = 0.3
_FAR_MARGIN = 30.0
_FEWEST_FAR = 10
_FEWEST = 7
_NEAREST = 6
_CHOICES = 16
_QUERIES = 24
_BLOCK = 2048
_MOST_ROUNDS = 64


def adopt_orphans(alignment: Alignment) -> int:
    """Try known maps a little further on and, if that gains nothing, any map anywhere. Returns those left."""
    pair, maps, threads = alignment.pair, alignment.maps, alignment.threads
    tried_from, looked_up = np.full(len(maps.partner), np.inf), np.zeros(len(maps.partner), bool)
    # Looking everywhere costs queries times targets; the budget keeps the total linear.
    budget, before = 4 * _QUERIES * max(len(maps.owner), 4 * _BLOCK), alignment.anchors
    if len(_source_orphans(alignment).cell) < _FEWEST:
        return 0
    for _ in range(_MOST_ROUNDS):
        alignment.move_anchors()
        ours = _source_orphans(alignment)
        if len(ours.cell) < _FEWEST or maps.partner.max() < 0:
            return 0
        theirs = _orphans(alignment.model, alignment.free_targets(), maps.owner)
        left = min(len(ours.cell), len(theirs.cell))
        if left < _FEWEST:
            return 0
        # Intact sections have orphans too, at their edges. A glance does until something turns up.
        queries = 4 * _QUERIES if alignment.anchors > before or pair.is_wide else _QUERIES
        if _carry(alignment, ours, theirs, tried_from, queries):
            continue
        fresh = (~looked_up[ours.cell] & (ours.around[:, :_FEWEST_FAR].min(axis=1) >= 0)).nonzero()[0]
        ours = ours.take(fresh[sample(len(fresh), queries // 4)])
        looked_up[ours.cell], budget = True, budget - len(ours.cell) * len(theirs.cell)
        if not len(ours.cell) or budget < 0:
            break
        found = look_everywhere(partial(congruent, pair, alignment.model, ours), theirs, threads)
        if not sum(alignment.grow(seeds, _FAR_MARGIN) for seeds in found):
            break
    return left


def look_everywhere(
    find: Callable[[Constellations], Seeds], theirs: Constellations, threads: int | None
) -> Iterator[Seeds]:
    """Search one block of their cells at a time, so that chance cannot drown the true match."""
    return _in_blocks(len(theirs.cell), lambda rows: find(theirs.take(rows)), threads)


def _in_blocks(count: int, find: Callable[[slice], Found], threads: int | None) -> Iterator[Found]:
    blocks = [slice(begin, begin + _BLOCK) for begin in range(0, count, _BLOCK)]
    return thread_map(find, blocks, threads if len(blocks) > 1 else 1)


def _source_orphans(alignment: Alignment) -> Constellations:
    free = Constellations.of_source(alignment.pair, (alignment.maps.partner < 0).nonzero()[0])
    return _orphans(alignment.model, free, alignment.maps.partner)


def _orphans(model: Model, free: Constellations, partner: Indices) -> Constellations:
    """The free cells with more free neighbours than tissue that matches would leave, and those neighbours."""
    # Log-likelihood ratios of an anchor and of a free cell; one cell in ten is anchored by chance.
    hit, miss = math.log(model.continuing / 0.1), math.log((1 - model.continuing) / 0.9)
    most_anchored = (_NEAREST + 1) * miss / (miss - hit) if miss < 0 else 0.0
    orphans = Constellations(np.empty_like(free.cell), np.empty_like(free.around))
    return orphans.take(
        slice(_keep_orphans(free, partner, most_anchored, np.zeros(len(partner), bool), orphans))
    )


@kernel
def _keep_orphans(
    free: Constellations, partner: Indices, most_anchored: float, lonely: np.ndarray, orphans: Constellations
) -> int:
    for row in range(len(free.cell)):
        anchored = 0
        for other in free.around[row, :_NEAREST]:
            anchored += other >= 0 and partner[other] >= 0
        lonely[free.cell[row]] = anchored <= most_anchored
    count = 0
    for row in range(len(free.cell)):
        company, kept = 0, 0
        for rank in range(free.around.shape[1] if lonely[free.cell[row]] else 0):
            other, orphans.around[count, rank] = free.around[row, rank], -1
            if other >= 0 and partner[other] < 0:
                orphans.around[count, kept] = other
                company, kept = company + lonely[other], kept + 1
        # One or two such cells arise by chance, and could not make a region.
        if company >= 2:
            orphans.cell[count] = free.cell[row]
            count += 1
    return count


def _carry(
    alignment: Alignment, ours: Constellations, theirs: Constellations, tried_from: Floats, queries: int
) -> int:
    """Try the nearest anchor's map on some of the orphans, and again once an anchor is twice as near."""
    pair, maps, model, threads = alignment.pair, alignment.maps, alignment.model, alignment.threads
    points, targets = pair.source.tree.points, pair.target.tree.points
    rows = np.arange(len(ours.cell))[sample(len(ours.cell), max(2 * queries, len(ours.cell) // 8))]
    # The anchors around the orphans, and enough others for a patch that touches none.
    anchors, beside = alignment.anchored(), pair.neighbours[ours.cell].ravel()
    anchors = np.append(beside[maps.partner[beside] >= 0], anchors[sample(len(anchors), len(ours.cell))])
    anchors = np.bincount(anchors).nonzero()[0]
    tree = build_tree(points[anchors])
    found = nearest(tree, points[ours.cell[rows]], 1, threads=threads)
    donors, distance = found.cell[:, 0], found.squared_distance[:, 0]
    closer = distance < tried_from[ours.cell[rows]] / 4
    if not closer.any():
        return 0
    ours, donors = ours.take(rows[closer]), anchors[tree.row[donors[closer]]]
    tried_from[ours.cell] = distance[closer]
    jacobian = maps.jacobian[donors]
    expected = maps.position[donors] + np.einsum("nij,nj->ni", jacobian, points[ours.cell] - points[donors])
    tree = build_tree(targets[theirs.cell])

    def find(rows: slice) -> tuple[Seeds, Floats]:
        choices = tree.row[nearest(tree, expected[rows], min(_CHOICES, len(theirs.cell)), threads=1).cell]
        seeds = carried(pair, model, ours.take(rows), theirs, choices, jacobian[rows])
        slide = ((targets[seeds.target[:, 0]] - expected[rows]) ** 2).sum(axis=1) / pair.source.spacing[
            ours.cell[rows]
        ]
        return seeds, np.minimum(_NEAR_MARGIN + _PER_SLIDE * slide, _FAR_MARGIN)

    gained = alignment.resume(np.unique(donors), _NEAR_MARGIN + 1)
    return gained + sum(alignment.grow(*found) for found in _in_blocks(len(donors), find, threads))
