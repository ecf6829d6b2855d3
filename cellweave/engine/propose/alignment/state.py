"""The state of the search for matching regions: the anchors so far, and the model fitted to them."""

import numpy as np

from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.propose.alignment.growth import Front, grow
from cellweave.engine.propose.alignment.maps import Maps, Scratch
from cellweave.engine.propose.alignment.model import Model, Offers, refit
from cellweave.engine.propose.alignment.offers import Review
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds, carried_to
from cellweave.engine.tree import neighbours

_RIVALS = 4
_THIN = 0.8  # of the usual number of anchored neighbours


class Alignment:
    def __init__(self, pair: Pair, model: Model, threads: int | None) -> None:
        self.pair, self.model, self.threads = pair, model, threads
        self.maps = Maps.empty(pair)
        self.offers = Offers.empty(*self.maps.position.shape)
        self.review = Review(self.maps)
        self.anchors = 0  # gained by growth
        self.confidence = 1.0  # that these maps are the right ones; it multiplies the links' probabilities
        self._around = np.empty((len(self.maps.owner), NEIGHBOURS), np.int32)
        self._around_known = np.zeros(len(self.maps.owner), bool)
        self._front = Front.empty(len(pair.neighbours))

    def grow(self, seeds: Seeds, margin: float | Floats, enough: int | None = None) -> int:
        """Keep the regions whose evidence beats the guesses behind their seed by `margin`, in natural logs.

        Refits the model whenever the anchors have doubled. Returns the anchors gained.
        """
        order = seeds.promising()
        if not len(order):
            return 0
        needed = (np.log1p(seeds.tried) + margin)[order]
        best_first = Seeds._make(column[order] for column in seeds)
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

    def regrow(self, flexibility: float) -> None:
        """Drop the anchors of thinly anchored patches, and grow into them again under a more lenient model.

        A map that went astray holds itself in place by the few chance anchors that it has found.
        """
        maps, offers = self.maps, self.offers
        self.review.update_offers(self.pair, maps, self.model, offers, self.threads)
        fitted = refit(self.pair, offers, self.model).model
        # The fit sees only the cells that were caught, which understates both of these.
        lenient = {"noise": 1.5 * fitted.noise, "continuing": min(1.25 * fitted.continuing, 0.99)}
        self.model = fitted._replace(flexibility=flexibility, **lenient)
        self.review.forget()
        if not len(anchors := self.anchored()):
            return
        company = np.count_nonzero((maps.partner >= 0)[self.pair.neighbours[anchors]], axis=1)
        thin = company < _THIN * np.quantile(company, 0.6)
        dropped = anchors[thin]
        maps.owner[maps.partner[dropped]] = -1
        maps.partner[dropped], offers.target[dropped], offers.variance[dropped] = -1, -1, 0.0
        self.resume(anchors[~thin][np.argsort(-company[~thin], kind="stable")][::8], 3.0)

    def resume(self, anchors: Indices, margin: float) -> int:
        """Grow on from cells that are anchors already."""
        return self.grow(Seeds.at_anchors(anchors, len(self.pair.shift)), margin)

    def anchored(self) -> Indices:
        return (self.maps.partner >= 0).nonzero()[0]

    def free_targets(self) -> Constellations:
        """The targets of no anchor. Their neighbours are found once, and those of the rest never."""
        free = (self.maps.owner < 0).nonzero()[0].astype(np.int32)
        new = free[~self._around_known[free]]
        self._around[new] = Constellations.of(self.pair.target, new, self.threads).around
        self._around_known[new] = True
        return Constellations(free, self._around[free])

    def move_anchors(self) -> None:
        self.review.move_anchors(self.pair, self.maps, self.model, self.offers, self.threads)

    def is_ambiguous(self) -> bool:
        """Whether a shift by one cell fits about as well, as on a lattice. A glance settles most pairs."""
        own, rival = self._against_shifts(3)
        if rival < 0.4 * own:
            return False
        own, rival = self._against_shifts(32)
        return rival > max(0.6 * own, 3.0)

    def _against_shifts(self, count: int) -> tuple[float, float]:
        """How well the cells around some anchors land, and how well if each took a target beside its own."""
        anchors = self.anchored()
        anchors = anchors[sample(len(anchors), count)]
        partners, jacobian = self.maps.partner[anchors], self.maps.jacobian[anchors]
        beside = neighbours(self.pair.target.tree, min(_RIVALS, len(self.maps.owner) - 1), of=partners).cell
        choices = np.concatenate([partners[:, None].repeat(beside.shape[1], axis=1), beside])
        seeds = carried_to(
            self.pair, self.model, np.tile(anchors, 2), choices, np.concatenate([jacobian] * 2)
        )
        own, rival = np.log(np.sort(seeds.score.reshape(2, -1))[:, len(anchors) // 2] + 1e-9)
        return float(own), float(rival)
