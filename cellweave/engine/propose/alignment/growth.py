"""Grow regions of anchors from seeds, one neighbour at a time.

Growth is also the test of a seed. Each cell is predicted before its target is looked at, so the
product of the likelihood ratios passes e^t by chance with a probability of at most e^-t (Ville's
inequality). A region that fails the test is taken back. Tears are where growth stops.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.maps import STRAIN, Maps, Scratch, predict
from cellweave.engine.propose.alignment.model import RATIO, SLOTS, Model, Offers
from cellweave.engine.propose.alignment.offers import ANCHORING, offer, withdraw
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair
from cellweave.engine.propose.alignment.seeds import Seeds
from cellweave.engine.vectors import load, load_matrix, store, store_matrix

# A cell passes its map on while the running mean of the evidence around it is positive.
# The ceiling keeps good tissue from carrying a map far across a tear.
_MEMORY = 0.75
_MOST_SUPPORT = 0.6
# A trial ends once its evidence has fallen this far from its best.
_GIVE_UP = 6.0
# A seed's map is rough until a few cells have corrected it.
_SEED_STRAIN = 0.1**2
_FAN = 10
_LEVELS = 32
BEFORE, NEXT, LEVEL, DONOR, NEAR = range(5)


class Front(NamedTuple):
    """Working memory. Waiting cells sit in one ring a level, and the best surrounded goes first."""

    cells: Indices  # BEFORE, NEXT, LEVEL, DONOR and a NEAR target; the rings' heads follow the cells
    visited: Indices  # in the order of this trial
    stamp: np.ndarray  # twice the trial that last queued the cell, plus one once it was visited
    support: Floats
    trials: np.ndarray  # one number: the trials so far

    @classmethod
    def empty(cls, count: int) -> "Front":
        cells, visited = np.empty((count + _LEVELS, 5), np.int32), np.empty(count, np.int32)
        return cls(cells, visited, np.zeros(count, np.int64), np.empty(count), np.zeros(1, np.int64))


@kernel
def grow(
    pair: Pair,
    seeds: Seeds,
    needed: Floats,
    enough: int,
    model: Model,
    maps: Maps,
    offers: Offers,
    front: Front,
    scratch: Scratch,
) -> int:
    """Try each seed in turn, and keep the regions whose evidence reaches what is `needed`.

    Stops early once a kept region has `enough` cells. Returns the anchors gained.
    """
    gained, rings = 0, len(front.stamp)
    for seed in range(len(needed)):
        front.trials[0] += 1
        visited, planted = 2 * front.trials[0] + 1, _plant(pair, seeds, seed, maps, front)
        for head in range(rings, rings + _LEVELS):
            front.cells[head, BEFORE] = front.cells[head, NEXT] = head
        count, top, evidence, best = 0, 0, 0.0, 0.0
        while count < enough if best >= needed[seed] else evidence > best - _GIVE_UP:
            if count < planted:
                cell = front.visited[count]
            else:
                while top >= 0 and front.cells[rings + top, NEXT] == rings + top:
                    top -= 1
                if top < 0:
                    break
                cell = front.visited[count] = front.cells[rings + top, NEXT]
                _unlink(front.cells, cell)
                strain = STRAIN + _SEED_STRAIN / (1 + 0.1 * count) ** 2
                evidence += _visit(pair, model, strain, cell, visited, maps, offers, front, scratch)
                best = max(best, evidence)
            count, front.stamp[cell] = count + 1, visited
            if front.support[cell] > 0:
                top = max(top, _promote_neighbours(pair, cell, visited - 1, maps, front))
        for cell in front.visited[int(seeds.target[seed, 0] < 0) : count]:
            if best >= needed[seed]:
                gained += maps.partner[cell] >= 0
                continue
            withdraw(offers, cell)
            if maps.partner[cell] >= 0:
                maps.owner[maps.partner[cell]] = -1
                maps.partner[cell] = -1
        if count >= enough and best >= needed[seed]:
            break
    return gained


@helper
def _plant(pair: Pair, seeds: Seeds, seed: int, maps: Maps, front: Front) -> int:
    """Anchor a seed's cells, unless one is taken. They were chosen for fitting, so they are no evidence."""
    axes, count = pair.source.tree.axes, 0
    if seeds.target[seed, 0] < 0:  # Growth resumes from a cell that is already an anchor.
        cell = front.visited[0] = seeds.source[seed, 0]
        front.cells[cell, NEAR], front.support[cell] = maps.partner[cell], _MOST_SUPPORT
        return int(maps.partner[cell] >= 0)
    while count < 3 and seeds.source[seed, count] >= 0:
        if maps.partner[seeds.source[seed, count]] >= 0 or maps.owner[seeds.target[seed, count]] >= 0:
            return 0
        count += 1
    for corner in range(count):
        cell, target = seeds.source[seed, corner], seeds.target[seed, corner]
        maps.partner[cell], maps.owner[target] = target, cell
        store(maps.position, cell, axes, load(pair.target.tree.points, target, axes))
        store_matrix(maps.jacobian, cell, axes, load_matrix(seeds.jacobian, seed, axes))
        front.visited[corner], front.cells[cell, NEAR], front.support[cell] = cell, target, _MOST_SUPPORT
    return count


@helper
def _visit(
    pair: Pair,
    model: Model,
    strain: float,
    cell: int,
    visited: int,
    maps: Maps,
    offers: Offers,
    front: Front,
    scratch: Scratch,
) -> float:
    """Predict one cell and anchor it if a free target fits. Returns the evidence."""
    axes, donor = pair.source.tree.axes, front.cells[cell, DONOR]
    guess = predict(pair, maps, model, cell, donor, strain, scratch)
    withdraw(offers, cell)
    offer(pair, model, cell, guess, 1.0, front.cells[donor, NEAR], offers, scratch)

    partner, best, total = -1, 0.0, 1.0 - model.continuing
    for slot in range(SLOTS):
        target = offers.target[cell, slot]
        if target >= 0 and maps.owner[target] < 0:
            ratio = model.continuing * offers.terms[cell, slot, RATIO]
            total += ratio
            if ratio > best:
                partner, best = target, ratio
    evidence = math.log(total)

    around, count = front.support[donor], 1
    for other in pair.neighbours[cell, :NEIGHBOURS]:
        if front.stamp[other] == visited:
            around, count = around + front.support[other], count + 1
    # Cells past the edge of a region would teach the model that nothing matches.
    offers.variance[cell] = guess.noise if around > 0.15 * count else 0.0
    front.support[cell] = min(_MEMORY * around / count + (1 - _MEMORY) * evidence, _MOST_SUPPORT)

    position, front.cells[cell, NEAR] = guess.position, front.cells[donor, NEAR]
    if best > ANCHORING * total and front.support[cell] > 0:
        maps.partner[cell], maps.owner[partner], front.cells[cell, NEAR] = partner, cell, partner
        position = load(pair.target.tree.points, partner, axes)
    store(maps.position, cell, axes, position)
    store_matrix(maps.jacobian, cell, axes, guess.jacobian)
    return evidence


@helper
def _unlink(cells: Indices, cell: int) -> None:
    cells[cells[cell, BEFORE], NEXT], cells[cells[cell, NEXT], BEFORE] = (
        cells[cell, NEXT],
        cells[cell, BEFORE],
    )


@helper
def _promote_neighbours(pair: Pair, cell: int, queued: int, maps: Maps, front: Front) -> int:
    """Queue the cell's free neighbours, and raise them if it is an anchor. Returns the highest level used."""
    cells, anchored, top = front.cells, maps.partner[cell] >= 0, 0
    for rank in range(min(_FAN, pair.neighbours.shape[1])):
        other = pair.neighbours[cell, rank]
        if other < 0 or maps.partner[other] >= 0 or front.stamp[other] > queued:
            continue
        if front.stamp[other] < queued:
            front.stamp[other], cells[other, LEVEL] = queued, 0
        elif anchored:
            _unlink(cells, other)
        else:
            continue
        level = min(cells[other, LEVEL] + anchored * (3 if rank < 2 else 2 if rank < 5 else 1), _LEVELS - 1)
        head = len(front.stamp) + level
        last, top = cells[head, BEFORE], max(top, level)
        cells[other, LEVEL], cells[other, DONOR], cells[other, BEFORE], cells[other, NEXT] = (
            level,
            cell,
            last,
            head,
        )
        cells[last, NEXT] = cells[head, BEFORE] = other
    return top
