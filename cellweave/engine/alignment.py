"""The state of the search for matching regions: the anchors so far, and the model fitted to them."""

import numpy as np

from cellweave.engine.graph import Floats, Indices
from cellweave.engine.growth import Front, grow
from cellweave.engine.maps import Maps, Scratch
from cellweave.engine.model import Model, Offers, refit
from cellweave.engine.offers import Review
from cellweave.engine.pair import Pair
from cellweave.engine.seeds import Seeds, carried_to
from cellweave.engine.tree import neighbours

_RIVALS = 4


class Alignment:
    def __init__(self, pair: Pair, model: Model, threads: int | None) -> None:
        self.pair, self.model, self.threads = pair, model, threads
        self.maps = Maps.empty(pair)
        self.offers = Offers.empty(len(pair.neighbours))
        self.review = Review(self.maps)
        self.anchors = 0  # gained by growth
        self.confidence = 1.0  # that these maps are the right ones; it multiplies the links' probabilities
        self._front = Front.empty(len(pair.neighbours))

    def grow(self, seeds: Seeds, margin: float | Floats, enough: int | None = None) -> int:
        """Keep the regions whose evidence beats the guesses behind their seed by `margin`, in natural logs.

        Refits the model whenever the anchors have doubled. Returns the anchors gained.
        """
        order = seeds.promising()
        if not len(order):
            return 0
        needed = (np.log1p(seeds.tried) + margin)[order]
        best_first = Seeds(*(column[order] for column in seeds))
        enough = enough or len(self.maps.partner) + 1
        gained = grow(
            self.pair,
            best_first,
            needed,
            enough,
            self.model,
            self.maps,
            self.offers,
            self._front,
            Scratch.empty(),
        )
        self.anchors += gained
        if 2 * gained > self.anchors:
            self.model = refit(self.pair, self.offers, self.model).model
            self.review.forget()
        return gained

    def resume(self, anchors: Indices, margin: float) -> int:
        """Grow on from cells that are anchors already."""
        return self.grow(Seeds.at_anchors(anchors, len(self.pair.shift)), margin)

    def anchored(self) -> Indices:
        return (self.maps.partner >= 0).nonzero()[0]

    def move_anchors(self) -> None:
        self.review.move_anchors(self.pair, self.maps, self.model, self.offers, self.threads)

    def rival_maps(self, anchors: Indices) -> int:
        """How many shifts by one cell are taken to fit these anchors as well as their partners: on a lattice, some."""
        partners, jacobian = self.maps.partner[anchors], self.maps.jacobian[anchors]
        beside = neighbours(self.pair.target.tree, min(_RIVALS, len(self.maps.owner) - 1), of=partners).cell
        own, rival = (
            np.sort(np.log(carried_to(self.pair, self.model, anchors, targets, jacobian).score + 1e-9))[
                len(anchors) // 2
            ]
            for targets in (partners[:, None], beside)
        )
        return _RIVALS if rival > max(0.6 * own, 7.0) else 0
