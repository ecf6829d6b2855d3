"""Find every region in which two sections match: which seeds to try first, and when to stop."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.alignment import Alignment
from cellweave.engine.graph import Floats, Indices
from cellweave.engine.model import DISTANCE, HEIGHT, LOOSE, SHARP, SLOTS, Model, refit
from cellweave.engine.offers import fit_flexibility
from cellweave.engine.orphans import adopt_orphans, look_everywhere
from cellweave.engine.pair import NEIGHBOURS, Pair, sample, widen
from cellweave.engine.seeds import Constellations, Seeds, carried_to, congruent
from cellweave.engine.tree import nearest

Attempt = tuple[Model, Seeds]

# The evidence that the first region needs beyond the logarithm of all guesses so far. Unrelated sections
# pass by chance about once in e^8, or 3,000, pairs.
_MARGIN = 8.0
# The cells from which the model is first fitted, so that the rest grow with the right scales.
_PILOT = 96
_MOST_AMBIGUOUS = 3
_FEW_CELLS = 24
_NOISY = [LOOSE._replace(relative_noise=noise**2) for noise in (0.05, 0.075, 0.11)]


def align(
    pair: Pair, threads: int | None = None, *, hints: Iterable[Attempt] = (), trusted: bool = False
) -> Alignment:
    """Anchor as many source cells as the evidence allows. Unrelated sections get no anchors and no offers.

    `hints` are seeds to try first. If the positions are `trusted` and no region is found, cells are
    offered the targets where they stand.
    """
    counts = len(pair.source.radius), len(pair.target.radius)
    attempts = chain(hints, _attempts(pair, threads, trusted)) if min(counts) > 3 else iter(())
    alignment = _first_region(pair, attempts, threads)
    if alignment.anchors:
        _spread(alignment)
    elif trusted or max(counts) <= _FEW_CELLS:
        _assume_aligned(alignment, trusted)
    return alignment


def _first_region(pair: Pair, attempts: Iterator[Attempt], threads: int | None) -> Alignment:
    """The first region that has no rival or, failing that, the first one found."""
    alignment, guesses, ambiguous = Alignment(pair, LOOSE, threads), 0.0, []
    for number, (model, seeds) in enumerate(attempts):
        if number > 2 and model is not SHARP:
            alignment.pair = pair = widen(pair, threads)
        alignment.model, guesses = model, guesses + seeds.tried.sum()
        if not alignment.grow(seeds._replace(tried=np.full(len(seeds.tried), guesses)), _MARGIN, _PILOT):
            continue
        anchors = alignment.anchored()
        alignment.confidence /= 1 + alignment.rival_maps(anchors[sample(len(anchors), 5)])
        if alignment.confidence == 1:
            return alignment
        ambiguous.append(alignment)
        if len(ambiguous) > _MOST_AMBIGUOUS:
            break
        alignment = Alignment(pair, LOOSE, threads)
    return ambiguous[0] if ambiguous else alignment


def _attempts(pair: Pair, threads: int | None, trusted: bool) -> Iterator[Attempt]:
    """Cheap guesses first: no movement, the middle of one section in the middle of the other, anywhere."""
    points, everyone = pair.source.tree.points, np.arange(len(pair.source.radius))
    for count in (5, 24) if trusted else (5,):
        cells = everyone[sample(len(points), count)]
        closest = nearest(pair.target.tree, points[cells] + pair.shift, 3).cell
        yield (
            LOOSE,
            carried_to(pair, LOOSE, cells, closest, np.tile(np.eye(len(pair.shift)), (len(cells), 1, 1))),
        )

    middle, other_middle = _outwards(points, 480), _outwards(pair.target.tree.points, 1200)
    for ours, theirs in ((4, 40), (16, 400)):
        around = Constellations.of(pair.target, other_middle[:theirs])
        yield SHARP, congruent(pair, SHARP, Constellations.of_source(pair, middle[:ours]), around)

    whole = Constellations.of(pair.target, np.arange(len(pair.target.radius)), threads)

    def anywhere(model: Model, cells: Indices) -> Iterator[Attempt]:
        found = look_everywhere(pair, model, Constellations.of_source(pair, cells), whole, threads)
        return ((model, seeds) for seeds in found)

    def in_the_middle(turn: int) -> Attempt:
        model, ours = _NOISY[turn % len(_NOISY)], Constellations.of_source(pair, middle[turn::turns])
        return model, congruent(pair, model, ours, whole.take(other_middle))

    spread, turns = everyone[sample(len(points), 72)], max(len(middle) // 20, 1)
    yield from anywhere(SHARP, spread[::3])
    # Where half of the cells end at each cut, only one in hundreds makes a good seed.
    yield from thread_map(in_the_middle, range(turns), threads)
    yield from anywhere(_NOISY[0], spread[1::3])
    yield from anywhere(_NOISY[1], spread[2::3])


def _outwards(points: Floats, count: int) -> Indices:
    """The cells nearest to the centroid, nearest first."""
    offset = points - np.einsum("ij->j", points) / len(points)
    distance = np.einsum("ij,ij->i", offset, offset)
    closest = distance.argpartition(min(count, len(points)) - 1)[:count]
    return closest[distance[closest].argsort()]


def _spread(alignment: Alignment) -> None:
    """From the pilot region to all that can be matched."""
    anchors = alignment.anchored()
    _widen_if_hard(alignment)
    alignment.resume(anchors[sample(len(anchors), 32)], 0.0)
    _widen_if_hard(alignment)
    if alignment.pair.neighbours.shape[1] <= NEIGHBOURS:
        adopt_orphans(alignment)
        return
    # The model and the anchors improve each other.
    for turn in range(4):
        before = alignment.anchors
        alignment.model = fit_flexibility(alignment.pair, alignment.maps, alignment.model)
        alignment.review.forget()
        adopt_orphans(alignment)
        if turn and alignment.anchors < 1.02 * before:
            return


def _widen_if_hard(alignment: Alignment) -> None:
    spacing = alignment.pair.source.spacing
    usual = math.exp(np.log(spacing[sample(len(spacing), 64)]).mean())
    if alignment.model.continuing < 0.65 or alignment.model.noise > 0.06**2 * usual:
        alignment.pair = widen(alignment.pair, alignment.threads)


def _assume_aligned(alignment: Alignment, trusted: bool) -> None:
    """Offer each cell the targets where it stands. Without trust, only if that beats chance, and in doubt."""
    pair, offers, dimensions = alignment.pair, alignment.offers, len(alignment.pair.shift)
    found = nearest(pair.target.tree, pair.source.tree.points + pair.shift, SLOTS, threads=alignment.threads)
    alignment.model = LOOSE._replace(continuing=0.8)
    offers.variance[:] = LOOSE.relative_noise * pair.source.spacing
    offers.target[:] = found.cell
    offers.terms[..., DISTANCE] = found.squared_distance / offers.variance[:, None]
    offers.terms[..., HEIGHT] = (2 * math.pi * LOOSE.relative_noise) ** (-dimensions / 2)
    alignment.review.jacobian[:] = np.eye(dimensions)
    if not trusted:
        cells = min(len(pair.source.radius), len(pair.target.radius))
        alignment.confidence = cells / (cells + 1)
        if refit(pair, offers, alignment.model).evidence < min(1.5 * cells, 7.0):
            offers.target[:], offers.variance[:] = -1, 0.0
