"""How a cell differs from its partner, and the re-estimation of that from the data.

An offer's likelihood ratio compares two accounts of the target cell: it is the source cell again,
displaced and resized by Student-t noise, or it is any cell that happens to lie there.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.vectors import Axes

Terms = tuple[float, float, float]

SLOTS = 4
DISTANCE, ROOM, HEIGHT, RATIO, OFFSET = range(5)
_FIT_CELLS = 600
# When an outline splits or merges, its centre moves by a share of the spacing, however low the noise.
_STRAY_VARIANCE = 4.0
_STRAY_SHARE = 0.09**2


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

    `terms` holds the squared DISTANCE and the squared spacing, or ROOM, in units of the predicted
    variance; the HEIGHT of the predicted density over that of chance; the likelihood RATIO; and from
    OFFSET on, the vector from the predicted place to the target.
    """

    target: Indices
    terms: np.ndarray
    variance: Floats  # the position noise near the cell; zero where no map reaches it

    @classmethod
    def empty(cls, count: int, dimensions: int) -> "Offers":
        return cls(
            np.full((count, SLOTS), -1, np.int32),
            np.empty((count, SLOTS, OFFSET + dimensions), np.float32),
            np.zeros(count),
        )


@helper
def variance_at(model: Model, spacing: float) -> float:
    return model.noise + model.relative_noise * spacing


@helper
def height(room: float, axes: Axes) -> float:
    """The peak of the position density over the density of cells, given squared spacing over variance."""
    return room / (2 * math.pi) if len(axes) == 2 else room * math.sqrt(room) * 0.0721


@helper
def falloff(distance: float, axes: Axes) -> float:
    """Student's t, with the 6 degrees of freedom (5 in space) that need no power function."""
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
def resemblance(pair: Pair, cell: int, target: int) -> float:
    """The likelihood ratio of two cells' embeddings; 1 without a guide."""
    guide = pair.guide
    if not len(guide.alike):
        return 1.0
    distance = 0.0
    for axis in range(guide.source.shape[1]):
        distance += (guide.source[cell, axis] - guide.target[target, axis]) ** 2
    return guide.alike[cell, 1] + guide.alike[cell, 2] / (1.0 + (distance * guide.alike[cell, 0]) ** 4)


@helper
def likelihoods(model: Model, terms: Terms, before: float, after: float, axes: Axes) -> tuple[float, float]:
    """The likelihood ratios of a partner that kept its outline, and of one that strayed."""
    distance, room, peak = terms
    wider = _STRAY_VARIANCE + _STRAY_SHARE * room
    kept = (1.0 - model.straying) * falloff(distance, axes) * size_ratio(model, before, after)
    # Its size may have changed by much more, but the larger piece of a split is still the likelier.
    change = 2.0 / (2.0 + (after - model.size_offset - model.size_slope * before) ** 2)
    size = (change * (1.0 + after * after / 3)) ** 2 * 1.2
    strayed = model.straying * height(1 / wider, axes) / height(1.0, axes) * falloff(distance / wider, axes)
    return peak * kept, peak * strayed * (size if model.size_noise < 0.85 else 1.0)


@helper
def corrected(offers: Offers, cell: int, slot: int, correction: float, axes: Axes) -> Terms:
    """An offer's distance, room and height, were its variance `correction` times as large."""
    terms, sharper = offers.terms[cell, slot], 1.0 / correction
    return (
        terms[DISTANCE] * sharper,
        terms[ROOM] * sharper,
        terms[HEIGHT] * height(sharper, axes) / height(1.0, axes),
    )


def refit(pair: Pair, offers: Offers, model: Model) -> Fit:
    """Expectation-maximisation on a sample of the cells that a map reaches."""
    cells = offers.variance.nonzero()[0].astype(np.int32)
    cells = cells[sample(len(cells), _FIT_CELLS)].copy()
    if not len(cells):
        return Fit(model, 1.0, 0.0)
    ratios = np.empty((SLOTS, 2))
    return Fit(
        *_refit(cells, pair.source.radius, pair.target.radius, offers, model, pair.source.tree.axes, ratios)
    )


@kernel
def _refit(
    cells: np.ndarray, before: Floats, after: Floats, offers: Offers, model: Model, axes: Axes, ratios: Floats
) -> tuple[Model, float, float]:
    correction, variance = 1.0, 0.0
    for cell in cells:
        variance += math.log(offers.variance[cell]) / len(cells)
    for _ in range(12):
        # The starting sums are weak priors, which keep a fit to a handful of cells sensible.
        links, strays, spread, precision = 0.0, 0.0, 0.05 * len(axes), 0.05 * len(axes)
        evidence = 0.0
        n, x, y, xx, xy, yy = 1.0, 0.0, 0.0, 1.0, 0.5, 1.0
        for cell in cells:
            total = (1.0 - model.continuing) / model.continuing
            for slot in range(SLOTS):
                target = offers.target[cell, slot]
                if target < 0:
                    break
                terms = corrected(offers, cell, slot, correction, axes)
                ratios[slot, 0], ratios[slot, 1] = likelihoods(
                    model, terms, before[cell], after[target], axes
                )
                total += ratios[slot, 0] + ratios[slot, 1]
            evidence += math.log(total * model.continuing)
            for slot in range(SLOTS):
                target = offers.target[cell, slot]
                if target < 0:
                    break
                kept, stray, distance = (
                    ratios[slot, 0] / total,
                    ratios[slot, 1] / total,
                    offers.terms[cell, slot, DISTANCE],
                )
                links, strays = links + kept + stray, strays + stray
                weight = kept * 8.0 / (8 - len(axes) + distance / correction)
                spread, precision = spread + weight * distance, precision + weight * len(axes)
                a, b = before[cell], after[target]
                weight = kept * 4.0 / (3.0 + size_error(model, a, b))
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
