"""Find every region in which two sections match: which seeds to try first, and when to stop."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.propose.alignment.model import (
    DISTANCE,
    HEIGHT,
    LOOSE,
    OFFSET,
    RATIO,
    ROOM,
    SHARP,
    SLOTS,
    Model,
    refit,
)
from cellweave.engine.propose.alignment.offers import fit_flexibility
from cellweave.engine.propose.alignment.orphans import adopt_orphans, look_everywhere
from cellweave.engine.propose.alignment.pair import Pair, widen
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds, carried_to, congruent
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.propose.alignment.sweep import swept
from cellweave.engine.tree import nearest, neighbours

Attempt = tuple[Model, Seeds]
Finder = Callable[[Pair, Model, Constellations, Constellations], Seeds]

# The evidence that the first region needs beyond the logarithm of all guesses so far. Unrelated sections
# pass by chance about once in e^8, or 3,000, pairs.
_MARGIN = 8.0
# The cells from which the model is first fitted, so that the rest grow with the right scales.
_PILOT = 160
# The chance that a map is right when the shifts by one cell fit as well.
_AMBIGUOUS = 0.2
_MOST_AMBIGUOUS = 3
_MANY_ORPHANS = 0.2
_FLEXIBILITIES = (6.0, 2.0, 16.0, 4.0, 8.0, 2.0)

_FEW_CELLS = 24
# In gaps between neighbours. With more noise than this, any few cells in one place would seem to match.
_MOST_NOISE = 0.25
_SEEDS_A_CELL = 16
_SWEPT_PAIRS = 3_000_000
# Thick sections, those with ragged outlines, and very thick ones.
_NOISY = [
    LOOSE._replace(relative_noise=noise**2, continuing=share)
    for noise, share in ((0.05, 0.45), (0.11, 0.45), (0.06, 0.3))
]


def align(
    pair: Pair, threads: int | None = None, *, hints: Iterable[Attempt] = (), trusted: bool = False
) -> Alignment:
    """Anchor as many source cells as the evidence allows. Unrelated sections get no anchors and no offers.

    `hints` are seeds to try first. If the positions are `trusted` and no region is found, cells are
    offered the targets where they stand.
    """
    counts = len(pair.source.radius), len(pair.target.radius)
    attempts = chain(hints, _attempts(pair, threads, trusted)) if min(counts) > 3 else iter(())
    alignment = _first_region(pair, attempts, threads, trusted)
    if alignment.anchors:
        _spread(alignment)
    elif trusted or max(counts) <= _FEW_CELLS:
        _assume_aligned(alignment, trusted)
    return alignment


def _first_region(pair: Pair, attempts: Iterator[Attempt], threads: int | None, trusted: bool) -> Alignment:
    """The first region that has no rival or, failing that, the first one found."""
    alignment, guesses, ambiguous = Alignment(pair, LOOSE, threads), 0.0, []
    for number, (model, seeds) in enumerate(attempts):
        if number > 2 and model is not SHARP:
            alignment.pair = pair = widen(pair, threads)
        alignment.model, guesses = model, guesses + seeds.tried.sum()
        if not alignment.grow(seeds._replace(tried=np.full(len(seeds.tried), guesses)), _MARGIN, _PILOT):
            continue
        if (trusted and not number) or not alignment.is_ambiguous():
            return alignment
        alignment.confidence = _AMBIGUOUS
        ambiguous.append(alignment)
        if len(ambiguous) > _MOST_AMBIGUOUS:
            break
        alignment = Alignment(pair, LOOSE, threads)
    return ambiguous[0] if ambiguous else alignment


def _attempts(pair: Pair, threads: int | None, trusted: bool) -> Iterator[Attempt]:
    """Cheap guesses first: no movement, the middle of one section in the middle of the other, anywhere."""
    points, everyone = pair.source.tree.points, np.arange(len(pair.source.radius))
    for count, choices in ((6, 1), (24, 3)) if trusted else ((6, 1),):
        cells = everyone[sample(len(points), count)]
        closest = nearest(pair.target.tree, points[cells] + pair.shift, choices).cell
        unmoved = np.tile(np.eye(len(pair.shift)), (len(cells), 1, 1))
        yield LOOSE, carried_to(pair, LOOSE, cells, closest, unmoved)

    middle, other_middle = _outwards(points, 480), _outwards(pair.target.tree.points, 1200)
    flat = len(pair.shift) == 2
    for find, ours, theirs in (congruent, 4, 40), (swept if flat else congruent, 16, 400):
        around = Constellations.of(pair.target, other_middle[:theirs])
        yield SHARP, find(pair, SHARP, Constellations.of_source(pair, middle[:ours]), around)
    whole = Constellations.of(pair.target, np.arange(len(pair.target.radius)), threads)

    def anywhere(find: Finder, model: Model, cells: Indices) -> Iterator[Attempt]:
        ours = Constellations.of_source(pair, cells)
        return ((model, seeds) for seeds in look_everywhere(partial(find, pair, model, ours), whole, threads))

    def in_the_middle(turn: int) -> Attempt:
        model, ours = _NOISY[turn % len(_NOISY)], Constellations.of_source(pair, middle[turn::turns])
        return model, swept(pair, model, ours, whole.take(other_middle), _SEEDS_A_CELL)

    if flat:
        # Where half of the cells end at each cut, only one in dozens makes a good seed.
        turns = max(len(middle) // 80, min(len(_NOISY), len(middle)))
        yield from thread_map(in_the_middle, range(turns), threads)
        # The sections may overlap only at their edges.
        yield from anywhere(
            swept, _NOISY[0], everyone[sample(len(points), max(_SWEPT_PAIRS // len(whole.cell), 72))]
        )
        return
    # A look-up costs much a cell, so a large volume gets fewer.
    spread, step = everyone[sample(len(points), 72)], 3 * min(1 + len(whole.cell) // 8192, 12)
    for first, model in enumerate((SHARP, *_NOISY[:2])):
        yield from anywhere(congruent, model, spread[first::step])


def _outwards(points: Floats, count: int) -> Indices:
    """The cells nearest to the centroid, nearest first."""
    offset = points - np.einsum("ij->j", points) / len(points)
    distance = np.einsum("ij,ij->i", offset, offset)
    closest = distance.argpartition(min(count, len(points)) - 1)[:count]
    return closest[distance[closest].argsort()]


def _spread(alignment: Alignment) -> None:
    """From the pilot region to all that can be matched."""
    anchors = alignment.anchored()
    spacing = alignment.pair.source.spacing
    noisy = 0.06**2 * math.exp(np.log(spacing[sample(len(spacing), 64)]).mean())
    _widen_if_hard(alignment, noisy)
    alignment.resume(anchors[sample(len(anchors), 32)], 0.0)
    _widen_if_hard(alignment, noisy)
    left = adopt_orphans(alignment)
    if not alignment.pair.is_wide and left < _MANY_ORPHANS * len(alignment.maps.partner):
        return
    # Growth may have stopped where the tissue bends more than expected. Suppler maps cross such places.
    for flexibility in _FLEXIBILITIES:
        before = np.count_nonzero(alignment.maps.partner >= 0)
        alignment.regrow(flexibility)
        if not adopt_orphans(alignment) or np.count_nonzero(alignment.maps.partner >= 0) < 1.01 * before:
            break
    alignment.model = fit_flexibility(alignment.pair, alignment.maps, alignment.model)
    alignment.review.forget()
    alignment.move_anchors()


def _widen_if_hard(alignment: Alignment, noisy: float) -> None:
    if alignment.model.continuing < 0.65 or alignment.model.noise > noisy:
        alignment.pair = widen(alignment.pair, alignment.threads)


def _assume_aligned(alignment: Alignment, trusted: bool) -> None:
    """Offer each cell the targets where it stands. Without trust, only if that beats chance, and in doubt."""
    pair, offers, dimensions = alignment.pair, alignment.offers, len(alignment.pair.shift)
    found = nearest(pair.target.tree, pair.source.tree.points + pair.shift, SLOTS, threads=alignment.threads)
    alignment.model = LOOSE._replace(continuing=0.8)
    offers.variance[:] = LOOSE.relative_noise * pair.source.spacing
    offers.target[:] = found.cell
    offers.terms[..., DISTANCE] = found.squared_distance / offers.variance[:, None]
    offers.terms[..., ROOM] = 1 / LOOSE.relative_noise
    offers.terms[..., HEIGHT] = (2 * math.pi * LOOSE.relative_noise) ** (-dimensions / 2)
    offers.terms[..., RATIO] = offers.terms[..., HEIGHT] * (1 + offers.terms[..., DISTANCE] / 6) ** -4
    offers.terms[..., OFFSET:] = (
        pair.target.tree.points[found.cell] - (pair.source.tree.points + pair.shift)[:, None]
    )
    if not trusted:
        cells = min(len(pair.source.radius), len(pair.target.radius))
        alignment.confidence = cells / (cells + 1)
        fit, gap = (
            refit(pair, offers, alignment.model),
            np.median(neighbours(pair.source.tree, 1).squared_distance),
        )
        if fit.evidence < min(1.5 * cells, 7.0) or fit.model.noise > _MOST_NOISE**2 * gap:
            offers.target[:], offers.variance[:] = -1, 0.0
