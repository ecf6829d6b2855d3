"""Shortlists: every map among a cell's neighbours proposes targets, so both sides of a tear are heard."""

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.maps import STRAIN, Maps, Prediction, closeness, predict
from cellweave.engine.propose.alignment.model import (
    DISTANCE,
    OFFSET,
    PEAK,
    RATIO,
    SLOTS,
    VARIANCE,
    Model,
    Shortlists,
    falloff,
    likeness,
    peak_ratio,
    ratio_in,
)
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair
from cellweave.engine.tree import Neighbours, search
from cellweave.engine.vectors import load, squared_distance, store, store_matrix

# The share of the likelihood that makes a target a cell's provisional partner.
ANCHORING = 0.6
# When an outline splits or merges, its centre moves by a share of the spacing, however low the noise.
# Such a link can be told from chance only where most cells continue.
_STRAY_REACH = 0.45
# A link with these odds is not worth a second look.
_DECISIVE_ODDS = 3000.0
# A second map is not worth making from a smaller share of the votes than this.
_OUTVOTED = 0.1
# The neighbours that weigh most in a map.
_NEAREST = 8


def squared_reach(variance: float, continuing: float, squared_spacing: float) -> float:
    """How far from a prediction targets are listed."""
    return 25 * variance + (_STRAY_REACH * continuing) ** 2 * squared_spacing


_squared_reach = helper(squared_reach)


@helper
def enlist(
    pair: Pair,
    model: Model,
    cell: int,
    guess: Prediction,
    share: float,
    lists: Shortlists,
    scratch: Neighbours,
) -> None:
    """Add the targets around a prediction to the cell's shortlist. `share` is the chance of its map."""
    tree, spacing = pair.target.tree, pair.source.squared_spacing[cell]
    reach = _squared_reach(guess.variance, model.continuing, spacing)
    search(tree, guess.position, tree.leaf[guess.near], reach, -1, scratch.cell, scratch.squared_distance)
    for rank in range(len(scratch.cell)):
        target, distance = scratch.cell[rank], scratch.squared_distance[rank] / guess.variance
        if target < 0:
            break
        # Chance is judged by whichever section is more crowded here. The target's estimate is the rougher.
        crowded = min(spacing, 1.3 * pair.target.squared_spacing[target])
        peak, slot = share * peak_ratio(crowded / guess.variance, tree.axes), 0
        ratio = peak * falloff(distance, tree.axes) * likeness(pair, model, cell, target)
        while slot < SLOTS - 1 and lists.target[cell, slot] >= 0 and lists.target[cell, slot] != target:
            slot += 1
        if ratio_in(lists, cell, slot) >= ratio:
            continue
        while slot > 0 and lists.terms[cell, slot - 1, RATIO] < ratio:
            lists.target[cell, slot] = lists.target[cell, slot - 1]
            for term in range(OFFSET + len(tree.axes)):
                lists.terms[cell, slot, term] = lists.terms[cell, slot - 1, term]
            slot -= 1
        lists.target[cell, slot], terms = target, lists.terms[cell, slot]
        terms[RATIO], terms[DISTANCE], terms[PEAK], terms[VARIANCE] = ratio, distance, peak, guess.variance
        for axis in range(len(tree.axes)):
            terms[OFFSET + axis] = tree.points[target, axis] - guess.position[axis]


@helper
def clear(lists: Shortlists, cell: int) -> None:
    lists.noise[cell] = 0.0
    for slot in range(SLOTS):
        lists.target[cell, slot] = -1


@kernel
def find_stale(
    begin: int,
    end: int,
    pair: Pair,
    maps: Maps,
    model: Model,
    lists: Shortlists,
    seen: Indices,
    stale: np.ndarray,
) -> None:
    """Mark in `stale`, (n,), the doubtful cells whose neighbours' partners differ from `seen`, (n,)."""
    decisive = _DECISIVE_ODDS * (1.0 - model.continuing) ** 2 / model.continuing
    for cell in range(begin, end):
        settled = ratio_in(lists, cell, 0) > decisive + _DECISIVE_ODDS * ratio_in(lists, cell, 1)
        changed = lists.noise[cell] == 0
        if changed or not settled or maps.partner[cell] != lists.target[cell, 0]:
            for other in pair.neighbours[cell, :_NEAREST]:
                changed |= maps.partner[other] != seen[other]
        stale[cell] = changed


@kernel
def renew(
    cells: Indices,
    pair: Pair,
    maps: Maps,
    model: Model,
    lists: Shortlists,
    jacobian: Floats,
    scratch: Neighbours,
) -> None:
    """Make the shortlists of `cells`, (m,), anew: one prediction for each map among the anchored neighbours.

    Row k of `jacobian`, (m, d, d), gets that of the map behind the kth cell's best target.
    """
    points, axes, wide = pair.source.tree.points, pair.source.tree.axes, pair.neighbours.shape[1] > NEIGHBOURS
    for row, cell in enumerate(cells):
        clear(lists, cell)
        here, spacing, anchored, everyone = (
            load(points, cell, axes),
            pair.source.squared_spacing[cell],
            0.0,
            0.0,
        )
        for other in pair.neighbours[cell]:
            vote = closeness(squared_distance(load(points, other, axes), here, axes), spacing)
            anchored, everyone = anchored + vote * (maps.partner[other] >= 0), everyone + vote
        # A map is as likely as its share of the anchors that there are, or that there should be. In a hard
        # pair the share is squared, which keeps a few chance anchors from finding more.
        expected, used, best = max(anchored, 0.7 * model.continuing * everyone), 0, -1.0
        for rank, donor in enumerate(pair.neighbours[cell]):
            if donor < 0 or maps.partner[donor] < 0 or used >> rank & 1:
                continue
            if wide and used and anchored < _OUTVOTED * expected:
                break
            guess = predict(pair, maps, model, cell, donor, STRAIN)
            used, anchored = used | guess.members, anchored - guess.votes
            share = guess.votes / expected
            enlist(pair, model, cell, guess, share * share if wide else share, lists, scratch)
            if ratio_in(lists, cell, 0) > best:
                best, lists.noise[cell] = ratio_in(lists, cell, 0), guess.noise
                store_matrix(jacobian, row, axes, guess.jacobian)


@kernel
def sum_claims(lists: Shortlists, maps: Maps, claims: Floats) -> None:
    """Free every target, and add to `claims`, (targets,), the ratios of the cells whose best target it is."""
    maps.owner[:] = -1
    for cell in range(len(maps.partner)):
        claims[lists.target[cell, 0]] += ratio_in(lists, cell, 0)


@kernel
def move_anchors(
    begin: int, end: int, pair: Pair, model: Model, lists: Shortlists, maps: Maps, claims: Floats
) -> None:
    """Anchor each cell whose best ratio is over ANCHORING of the sum of its rivals' and its own.

    The rivals are its second target, other cells' claims on its first, and having no partner.
    `claims` is from `sum_claims`. No two cells can win one target.
    """
    axes, nothing = pair.source.tree.axes, (1.0 - model.continuing) / model.continuing
    for cell in range(begin, end):
        partner, maps.partner[cell] = lists.target[cell, 0], -1
        if ratio_in(lists, cell, 0) > ANCHORING * (nothing + claims[partner] + ratio_in(lists, cell, 1)):
            maps.partner[cell], maps.owner[partner], maps.near[cell] = partner, cell, partner
            store(maps.position, cell, axes, load(pair.target.tree.points, partner, axes))
