"""Broods: between distant frames, a daughter may divide again, so that a cell has three or more descendants.

The messages give such a mother two of them, and the others start. So the cells that start are weighed on
the chosen links, as members of the families around them.
"""

from collections.abc import Collection

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length, sum_by
from cellweave.engine.cues.growth import relative_size
from cellweave.engine.events.fates import Start
from cellweave.engine.links import Links
from cellweave.engine.regression import log_falloff

# A second division needs a cycle shorter than the interval, and then few cells get by without a first. Its
# odds are about the share of the frame's cells that divide, to this power.
_POWER = 4
_LEAST_ODDS = 0.01
# A cell may belong to the family of one of so many neighbours.
_KIN = 6
_ROUNDS = 8
# The least standard deviations: of a member's place and a family's centre, in gaps, and of its log size.
_SCATTER, _MISS, _EXCESS = 0.3, 0.1, 0.08


class Broods:
    """odds = prior * t(place; the family's middle) * family(with the cell) / (family(without) * starts there)

    family = t(its centre of mass; the mother's forecast) * t(its size over hers; the frame's growth). A
    family holds each possible member in proportion to its probability, and the spreads are fitted in turn.
    """

    def __init__(self, start: Start, links: Links, faulty: Collection[int]) -> None:
        """`links` hold places in the timeline. The `faulty` masks are explained already."""
        self._start, self._links, self._timeline = start, links, start.timeline
        frame, count = self._timeline.cells.frame, len(self._timeline)
        steps = links.take(frame.take(links.target) == frame.take(links.source) + 1)
        children = np.bincount(steps.source, minlength=count)
        self._daughters = steps.take(children.take(steps.source) == 2)
        dividing, lasting = (sum_by(frame, children > least, frame[-1] + 1) for least in (1, 0))
        self._prior = (dividing / (lasting + 2)) ** _POWER
        loose = (self._prior > _LEAST_ODDS).take(frame - 1)
        loose[links.target] = loose[list(faulty)] = False
        self._loose = loose.nonzero()[0]

    def adopt(self) -> Links:
        """The links, and those to the further descendants."""
        if not len(self._loose):
            return self._links
        mother_of, count = np.full(len(self._timeline) + 1, -1), len(self._timeline)
        mother_of[self._daughters.target] = self._daughters.source
        mothers = mother_of[self._timeline.neighbours[self._loose, :_KIN]]
        offers = np.column_stack([mothers.ravel(), self._loose.repeat(_KIN)])
        mother, cell = np.unique(offers[offers[:, 0] >= 0], axis=0).T
        if not len(cell):
            return self._links
        sure = sum_by(self._daughters.source, self._daughters.probability, count) / 2
        probability = self._weigh(mother, cell)
        adopted = Links(mother, cell, (0.98 * probability * sure[mother]).round(6)).take(probability > 0.5)
        return Links.join([self._links, adopted])

    def _weigh(self, mother: Indices, cell: Indices) -> Floats:
        """The probability that each `cell` descends from its `mother`."""
        timeline, forecast, daughters = self._timeline, self._start.motion.expected, self._daughters
        frame, count, points = timeline.cells.frame, len(timeline), timeline.points
        log_size = relative_size(timeline)
        size = np.ones(count) if log_size is None else np.exp(log_size)
        total = sum_by(frame, size, frame[-1] + 1)
        grown = size * np.append(total[1:] / total[:-1], 1).take(frame)
        family, member = np.append(mother, daughters.source), np.append(cell, daughters.target)
        offered, dimensions = slice(len(cell)), timeline.dimensions
        # The fitted starts include the broods, whose share is taken out below.
        starts = np.exp(timeline.log_density[cell] - np.logaddexp(0, -self._start.log_odds[cell]))
        probability = np.append(0.5 / np.bincount(cell)[cell], np.ones(len(daughters.source)))
        for _ in range(_ROUNDS):
            mass = probability * size[member]
            others = sum_by(family, mass, count)[family] - mass
            moments = mass[:, None] * points[member]
            middle = np.column_stack([sum_by(family, axis, count)[family] for axis in moments.T]) - moments
            middle /= others[:, None]
            apart, whole = points[member] - middle, others + size[member]
            miss = middle - forecast[family]
            variance = _variance(apart, probability, _SCATTER)
            log_odds = _log_t(apart, variance) - dimensions / 2 * np.log(2 * np.pi * variance)
            log_odds += _improvement(miss + (size[member] / whole)[:, None] * apart, miss, probability, _MISS)
            if log_size is not None:
                within, without = np.log([whole, others] / grown[family])[..., None]
                log_odds += _improvement(within, without, probability, _EXCESS)
            strangers = 1 - probability[offered].sum() / (len(self._loose) + 2)
            odds = self._prior[frame[mother]] * np.exp(log_odds[offered]) / (strangers * starts)
            # Damped, or two rivals for one place would take it and leave it together.
            probability[offered] = (probability[offered] + odds / (1 + sum_by(cell, odds, count)[cell])) / 2
        return probability[offered]


def _variance(errors: Floats, weight: Floats, least_sd: float) -> float:
    """Along one axis. The mean of the lengths is less swayed by wrong families than that of the squares."""
    length = np.average(np.sqrt(squared_length(errors)), weights=weight)
    return float(length**2 / errors.shape[1] + least_sd**2)


def _log_t(errors: Floats, variance: float) -> Floats:
    return log_falloff(squared_length(errors) / variance, errors.shape[1])


def _improvement(within: Floats, without: Floats, weight: Floats, least_sd: float) -> Floats:
    """The log-likelihood ratio of a family's errors with a member and without."""
    variance = _variance(within, weight, least_sd)
    return _log_t(within, variance) - _log_t(without, variance)
