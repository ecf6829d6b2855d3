"""From offers to scored candidate links, under the model fitted to all of them."""

from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.graph import Candidates
from cellweave.engine.sections.alignment import Alignment
from cellweave.engine.sections.maps import STRAIN
from cellweave.engine.sections.model import SLOTS, Model, Offers, corrected, likelihoods, refit
from cellweave.engine.sections.pair import Pair
from cellweave.engine.triplets import Shapes

_LEAST_ODDS = 0.01


class Proposal(NamedTuple):
    candidates: Candidates
    shapes: Shapes  # what the triplets are held to
    model: Model


def propose(alignment: Alignment) -> Proposal:
    """A candidate's score is the log odds of the link against its source ending and its target beginning."""
    pair, offers, count = alignment.pair, alignment.offers, len(alignment.maps.partner)
    if alignment.anchors:
        alignment.review.update_offers(pair, alignment.maps, alignment.model, offers, alignment.threads)
    model, correction, _ = refit(pair, offers, alignment.model)
    start, target, odds = (
        np.empty(count + 1, np.int32),
        np.empty(count * SLOTS, np.int32),
        np.empty(count * SLOTS),
    )
    _odds(pair, offers, model, correction, Candidates(start, target, odds, 0))
    candidates = Candidates(start, target[: start[-1]], np.log(odds[: start[-1]]), len(alignment.maps.owner))
    points, strain = (pair.source.tree.points, pair.target.tree.points), STRAIN**0.5
    shapes = Shapes(*points, pair.neighbours, alignment.review.jacobian, offers.variance * correction, strain)
    return Proposal(candidates, shapes, model)


@kernel
def _odds(pair: Pair, offers: Offers, model: Model, correction: float, out: Candidates) -> None:
    prior, axes, count = model.continuing / (1.0 - model.continuing) ** 2, pair.source.tree.axes, 0
    for cell in range(len(offers.target)):
        out.start[cell] = count
        for slot in range(SLOTS):
            target = offers.target[cell, slot]
            if target < 0:
                break
            terms = corrected(offers, cell, slot, correction, axes)
            kept, strayed = likelihoods(
                model, terms, pair.source.radius[cell], pair.target.radius[target], axes
            )
            odds = prior * (kept + strayed)
            out.target[count], out.score[count] = target, odds
            count += odds > _LEAST_ODDS
    out.start[len(offers.target)] = count
