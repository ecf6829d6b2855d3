"""Offers: every map among a cell's neighbours proposes targets, so both sides of a tear are heard."""

import numpy as np

from cellweave._runtime import helper, kernel, run_chunks
from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.propose.alignment.maps import STRAIN, Maps, Prediction, Scratch, closeness, predict
from cellweave.engine.propose.alignment.model import (
    DISTANCE,
    HEIGHT,
    OFFSET,
    RATIO,
    ROOM,
    SLOTS,
    Model,
    Offers,
    height,
    likelihoods,
    refit,
    resemblance,
)
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.tree import search
from cellweave.engine.vectors import load, load_matrix, squared_distance, store, store_matrix

# The share of the likelihood that makes a target a cell's provisional partner.
ANCHORING = 0.6
_STRAY_REACH = 0.25**2
_DECISIVE_ODDS = 3000.0
_FLEXIBILITIES = (0.3, 1.0, 3.0, 9.0)


class Review:
    """Predicts cells again from all sides, since growth saw each from one, and moves the anchors to suit."""

    def __init__(self, maps: Maps) -> None:
        self.jacobian = np.zeros_like(maps.jacobian)  # of each cell's best offer
        self._seen = np.empty_like(maps.partner)
        self.forget()

    def forget(self) -> None:
        """Have every cell reviewed again, as the model has changed."""
        self._seen[:] = -2

    def update_offers(self, pair: Pair, maps: Maps, model: Model, offers: Offers, threads: int | None) -> int:
        """Renew the offers of doubtful cells whose neighbours' anchors have moved. Returns their number."""
        stale = np.empty_like(self._seen)
        count = _find_stale(pair, maps, model, offers, self._seen, self.jacobian, stale)
        self._seen[:] = maps.partner

        def renew(begin: int, end: int) -> None:
            _make_offers(stale[begin:end], pair, maps, model, offers, self.jacobian, Scratch.empty())

        run_chunks(renew, count, threads=threads, grain=1024)
        return count

    def move_anchors(self, pair: Pair, maps: Maps, model: Model, offers: Offers, threads: int | None) -> None:
        if self.update_offers(pair, maps, model, offers, threads):
            _move_anchors(pair, offers, model, self.jacobian, maps, np.empty(len(maps.owner)))


def fit_flexibility(pair: Pair, maps: Maps, model: Model) -> Model:
    """Choose how supple the maps are, by how well they predict a sample of the cells among anchors."""
    cells = np.arange(len(maps.partner), dtype=np.int32)[sample(len(maps.partner), 4000)]
    cells = cells[(maps.partner[pair.neighbours[cells, :6]] >= 0).sum(axis=1) >= 2]
    cells = cells[sample(len(cells), 400)].copy()
    offers, jacobian, fits = Offers.empty(*maps.position.shape), np.empty_like(maps.jacobian), []
    for flexibility in _FLEXIBILITIES:
        trial = model._replace(flexibility=flexibility)
        _make_offers(cells, pair, maps, trial, offers, jacobian, Scratch.empty())
        fits.append(refit(pair, offers, trial))
    return max(fits, key=lambda fit: fit.evidence).model


@helper
def offer(
    pair: Pair,
    model: Model,
    cell: int,
    guess: Prediction,
    share: float,
    near: int,
    offers: Offers,
    scratch: Scratch,
) -> None:
    """Add the targets around a prediction to the cell's offers, best first. `near` is a target close by."""
    tree, spacing = pair.target.tree, pair.source.spacing[cell]
    reach = 25 * guess.variance + _STRAY_REACH * spacing
    search(tree, guess.position, tree.leaf[near], reach, -1, scratch.cell, scratch.distance)
    for rank in range(len(scratch.cell)):
        target = scratch.cell[rank]
        if target < 0:
            break
        # Chance is judged by whichever section is more crowded here.
        peak = share * height(min(spacing, 1.3 * pair.target.spacing[target]) / guess.variance, tree.axes)
        peak *= resemblance(pair, cell, target)
        fit = scratch.distance[rank] / guess.variance, spacing / guess.variance, peak
        kept, strayed = likelihoods(
            model, fit, pair.source.radius[cell], pair.target.radius[target], tree.axes
        )
        ratio, slot = kept + strayed, 0
        while slot < SLOTS - 1 and offers.target[cell, slot] >= 0 and offers.target[cell, slot] != target:
            slot += 1
        if offers.target[cell, slot] >= 0 and offers.terms[cell, slot, RATIO] >= ratio:
            continue
        while slot > 0 and offers.terms[cell, slot - 1, RATIO] < ratio:
            offers.target[cell, slot] = offers.target[cell, slot - 1]
            for term in range(OFFSET + len(tree.axes)):
                offers.terms[cell, slot, term] = offers.terms[cell, slot - 1, term]
            slot -= 1
        offers.target[cell, slot], terms = target, offers.terms[cell, slot]
        terms[DISTANCE], terms[ROOM], terms[HEIGHT], terms[RATIO] = fit[0], fit[1], peak, ratio
        for axis in range(len(tree.axes)):
            terms[OFFSET + axis] = tree.points[target, axis] - guess.position[axis]


@helper
def withdraw(offers: Offers, cell: int) -> None:
    offers.variance[cell] = 0.0
    for slot in range(SLOTS):
        offers.target[cell, slot] = -1


@kernel
def _find_stale(
    pair: Pair, maps: Maps, model: Model, offers: Offers, seen: Indices, jacobian: Floats, stale: Indices
) -> int:
    axes, count = pair.source.tree.axes, 0
    decisive = _DECISIVE_ODDS * (1.0 - model.continuing) ** 2 / model.continuing
    for cell in range(len(seen)):
        partner, ratio = maps.partner[cell], offers.terms[cell, 0, RATIO]
        second = offers.terms[cell, 1, RATIO] if offers.target[cell, 1] >= 0 else 0.0
        offered = partner >= 0 and partner == offers.target[cell, 0] and offers.variance[cell] > 0
        if offered and ratio > decisive + second * _DECISIVE_ODDS:
            store_matrix(jacobian, cell, axes, load_matrix(maps.jacobian, cell, axes))
            continue
        changed = offers.variance[cell] == 0
        for other in pair.neighbours[cell]:
            changed |= maps.partner[other] != seen[other]
        stale[count] = cell
        count += changed
    return count


@kernel
def _make_offers(
    cells: Indices, pair: Pair, maps: Maps, model: Model, offers: Offers, jacobian: Floats, scratch: Scratch
) -> None:
    points, axes = pair.source.tree.points, pair.source.tree.axes
    for cell in cells:
        withdraw(offers, cell)
        here, spacing, anchored, everyone = load(points, cell, axes), pair.source.spacing[cell], 0.0, 0.0
        for other in pair.neighbours[cell]:
            vote = closeness(squared_distance(load(points, other, axes), here, axes), spacing)
            anchored, everyone = anchored + vote * (maps.partner[other] >= 0), everyone + vote
        # A map is as likely as its share of the anchors that there are, or that there should be.
        expected, used, best = max(anchored, 0.7 * model.continuing * everyone), 0, -1.0
        for rank in range(pair.neighbours.shape[1]):
            donor = pair.neighbours[cell, rank]
            if donor < 0 or maps.partner[donor] < 0 or used >> rank & 1:
                continue
            guess = predict(pair, maps, model, cell, donor, STRAIN, scratch)
            used |= guess.members
            offer(pair, model, cell, guess, guess.votes / expected, maps.partner[donor], offers, scratch)
            ratio = offers.terms[cell, 0, RATIO] if offers.target[cell, 0] >= 0 else 0.0
            if ratio > best:
                best, offers.variance[cell] = ratio, guess.noise
                store_matrix(jacobian, cell, axes, guess.jacobian)


@kernel
def _move_anchors(
    pair: Pair, offers: Offers, model: Model, jacobian: Floats, maps: Maps, claims: Floats
) -> None:
    """Anchor each cell whose best offer outweighs its second, other cells' claims, and having no partner."""
    axes, nothing = pair.source.tree.axes, (1.0 - model.continuing) / model.continuing
    for target in range(len(claims)):
        claims[target], maps.owner[target] = 0.0, -1
    for cell in range(len(maps.partner)):
        if offers.target[cell, 0] >= 0:
            claims[offers.target[cell, 0]] += offers.terms[cell, 0, RATIO]
    for cell in range(len(maps.partner)):
        partner, maps.partner[cell] = offers.target[cell, 0], -1
        second = offers.terms[cell, 1, RATIO] if offers.target[cell, 1] >= 0 else 0.0
        if partner >= 0 and offers.terms[cell, 0, RATIO] > ANCHORING * (nothing + claims[partner] + second):
            maps.partner[cell], maps.owner[partner] = partner, cell
            store(maps.position, cell, axes, load(pair.target.tree.points, partner, axes))
            store_matrix(maps.jacobian, cell, axes, load_matrix(jacobian, cell, axes))
