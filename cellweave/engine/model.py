"""How a cell differs from its partner, and the re-estimation of that from the data.

An offer's likelihood ratio compares two accounts of the target cell: it is the source cell again,
displaced and resized by Student-t noise, or it is any cell that happens to lie there.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.graph import Floats, Indices
from cellweave.engine.pair import Pair, sample
from cellweave.engine.vectors import Axes

SLOTS = 4
DISTANCE, HEIGHT, RATIO = range(3)
_FIT_CELLS = 600
_STRAY_VARIANCE = 12.0


class Model(NamedTuple):
    """The position variance at a cell is `noise + relative_noise * spacing`, both squared lengths."""

    noise: float
    relative_noise: float
    continuing: float  # the share of source cells that have a partner
    straying: float  # the share of partners that lie much further off, as when an outline has split
    flexibility: float  # multiplies how much a map is expected to vary from place to place, squared
    size_slope: float  # a partner's radius is about `size_offset + size_slope * radius`
    size_offset: float
    size_noise: float


# Two guesses that serve until there are links to fit. LOOSE ignores sizes.
SHARP = Model(0.0, 0.04**2, 0.75, 0.05, 1.0, 1.0, 0.0, 0.5)
LOOSE = Model(0.0, 0.075**2, 0.5, 0.05, 1.0, 0.0, 0.0, 1.0)


class Fit(NamedTuple):
    model: Model
    correction: float  # multiplies the variances that the offers were made with
    evidence: float  # the sample's log-likelihood ratio against chance


class Offers(NamedTuple):
    """Each source cell's likeliest targets under its neighbours' maps: one row a cell, padded with -1.

    `terms` holds the squared DISTANCE in units of the predicted variance, the HEIGHT of the predicted
    density over that of chance, and the likelihood RATIO.
    """

    target: Indices
    terms: Floats
    variance: Floats  # the position noise near the cell; zero where no map reaches it

    @classmethod
    def empty(cls, count: int) -> "Offers":
        return cls(np.full((count, SLOTS), -1, np.int32), np.empty((count, SLOTS, 3)), np.zeros(count))


@helper
def variance_at(model: Model, spacing: float) -> float:
    return model.noise + model.relative_noise * spacing


@helper
def height(room: float, axes: Axes) -> float:
    """The peak of the position density over the density of cells, given squared spacing over variance."""
    return room / (2 * math.pi) if len(axes) == 2 else room * math.sqrt(room) * 0.0721


@helper
def falloff(distance: float, axes: Axes) -> float:
    """Student's t with 6 degrees of freedom in the plane and 5 in space, which needs no power function."""
    base = 1.0 / (1.0 + distance * (1.0 / (8 - len(axes))))
    return (base * base) * (base * base)


@helper
def size_error(model: Model, before: float, after: float) -> float:
    error = (after - model.size_offset - model.size_slope * before) / model.size_noise
    return error * error


@helper
def size_ratio(model: Model, before: float, after: float) -> float:
    """Student's t with 3 degrees of freedom, given the source's radius and not given it."""
    ratio = (3.0 + after * after) / (3.0 + size_error(model, before, after))
    return ratio * ratio / model.size_noise


@helper
def agreement(model: Model, distance: float, before: float, after: float, axes: Axes) -> tuple[float, float]:
    """How well position and size fit a partner that kept its outline, and one that strayed and may not have."""
    size = size_ratio(model, before, after)
    flatter = height(1 / _STRAY_VARIANCE, axes) / height(1.0, axes)
    strayed = model.straying * flatter * falloff(distance / _STRAY_VARIANCE, axes) * (0.7 + 0.3 * size)
    return (1.0 - model.straying) * falloff(distance, axes) * size, strayed


def refit(pair: Pair, offers: Offers, model: Model) -> Fit:
    """Expectation-maximisation on a sample of the cells that a map reaches."""
    cells = offers.variance.nonzero()[0]
    cells = cells[sample(len(cells), _FIT_CELLS)]
    if not len(cells):
        return Fit(model, 1.0, 0.0)
    ratios = np.empty(SLOTS)
    return Fit(
        *_refit(cells, pair.source.radius, pair.target.radius, offers, model, pair.source.tree.axes, ratios)
    )


@helper
def corrected_height(offers: Offers, cell: int, slot: int, correction: float, axes: Axes) -> float:
    """An offer's height, were its variance `correction` times as large."""
    return offers.terms[cell, slot, HEIGHT] * height(1.0 / correction, axes) / height(1.0, axes)


@kernel
def _refit(
    cells: np.ndarray, before: Floats, after: Floats, offers: Offers, model: Model, axes: Axes, ratios: Floats
) -> tuple[Model, float, float]:
    correction, variance = 1.0, 0.0
    for cell in cells:
        variance += math.log(offers.variance[cell]) / len(cells)
    for _ in range(12):
        # The starting values are weak priors, which keep a fit to a handful of cells sensible.
        links, strays, spread, precision = 0.0, 0.0, 0.05 * len(axes), 0.05 * len(axes)
        evidence = 0.0
        n, x, y, xx, xy, yy = 1.0, 0.0, 0.0, 1.0, 0.5, 1.0
        for cell in cells:
            total = (1.0 - model.continuing) / model.continuing
            for slot in range(SLOTS):
                target = offers.target[cell, slot]
                if target < 0:
                    break
                distance = offers.terms[cell, slot, DISTANCE] / correction
                kept, strayed = agreement(model, distance, before[cell], after[target], axes)
                ratios[slot] = corrected_height(offers, cell, slot, correction, axes) * (kept + strayed)
                total += ratios[slot]
            evidence += math.log(total * model.continuing)
            for slot in range(SLOTS):
                target = offers.target[cell, slot]
                if target < 0:
                    break
                share, distance = ratios[slot] / total, offers.terms[cell, slot, DISTANCE]
                kept, strayed = agreement(model, distance / correction, before[cell], after[target], axes)
                stray = share * strayed / (kept + strayed)
                links, strays = links + share, strays + stray
                weight = (share - stray) * 8.0 / (8 - len(axes) + distance / correction)
                spread, precision = spread + weight * distance, precision + weight * len(axes)
                a, b = before[cell], after[target]
                weight = (share - stray) * 4.0 / (3.0 + size_error(model, a, b))
                n, x, y = n + weight, x + weight * a, y + weight * b
                xx, xy, yy = xx + weight * a * a, xy + weight * a * b, yy + weight * b * b
        xx, xy, yy = xx - x * x / n, xy - x * y / n, yy - y * y / n
        slope = xy / xx
        size = (slope, (y - slope * x) / n, max(math.sqrt((yy - slope * xy) / n), 0.03))
        if yy < 1.001:  # No sizes were given.
            size = (0.0, 0.0, 1.0)
        continuing = min((links + 1.0) / (len(cells) + 2.0), 0.99)
        settled = (
            abs(spread / precision / correction - 1.0) < 0.03 and abs(size[2] / model.size_noise - 1) < 0.03
        )
        correction = spread / precision
        model = Model(
            math.exp(variance) * correction,
            0.003**2,
            continuing,
            (strays + 0.3) / (links + 6),
            model.flexibility,
            size[0],
            size[1],
            size[2],
        )
        if settled:
            break
    return model, correction, evidence
