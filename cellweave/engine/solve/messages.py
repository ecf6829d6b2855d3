"""Damped sum-product over candidate links.

Three kinds of factor meet at a link. Its source takes no partner, one, or two daughters. Its target
takes at most one. Triplets reward a move that keeps the shape of the triangles around its source.
Messages are kept as odds, so a round needs no logarithm. Its loops run over all links, and not cell by cell:
the processor cannot predict where a cell's few links end.
"""

from typing import Any, NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.solve.problem import NO_DIVISIONS, Candidates, Divisions
from cellweave.engine.vectors import unsigned

# Odds stay within the range where taking one term back out of a sum is accurate.
_HIGHEST_SCORE = 23.0
# Messages stop once no probability moves by more than this.
_SETTLED = 1e-3
# The share of its last message that a triplet keeps. Undamped, neighbours flip back and forth together.
_DAMPING = 0.3
# A move this unlikely says nothing to its neighbours, which spares most of the work.
_NEGLIGIBLE = 0.03
# Triplets seldom change a cell with less doubt than the first, or raise a move less likely than the second.
_DECIDED, _HOPELESS = 0.05, 1e-3
TRIANGLES = 3
# A cell's moves hear the triplets so many at a time, side by side in the processor's vector registers.
_LANES = 16
# Where each row of lanes begins: the moves' offsets, the fits of two sides, and the triangles' product.
_Y, _X, _Z, _SIDE, _OTHER_SIDE, _PRODUCT, _ALL_LANES = range(0, 7 * _LANES, _LANES)


class Triplets(NamedTuple):
    """Each source cell makes a triangle with its neighbours 0 and 3, 1 and 4, and 2 and 5.

    Two links keep the side between their sources if their offsets agree. With the probability `weight` a
    triangle should keep its shape; otherwise it says nothing, so a cell may move on its own.
    """

    neighbours: Indices  # (sources, 6 or more), nearest first, padded with -1
    offset: Floats  # (links, d), float32: how far each link strays from the motion common to all
    tolerance: float  # the squared difference of two offsets at which a side fits a quarter as well
    usual: float  # how well the sides of true links fit on average
    weight: float


NO_TRIPLETS = Triplets(np.empty((0, 0), np.int32), np.empty((0, 0), np.float32), 1.0, 1.0, 0.0)


class Marginals(NamedTuple):
    """What message passing concludes."""

    link: Floats  # one a candidate: its probability, as a move or as half of a division
    move: Floats  # one a candidate
    division: Floats  # one a possible division
    rounds: int
    change: float  # the largest change of a probability in the last round


class _Messages(NamedTuple):
    """Odds, one a candidate unless marked."""

    own: Floats
    from_source: Floats
    from_target: Floats
    from_triplets: Floats
    division: Floats  # one a division
    source: Indices
    total: Floats  # one a source: the weight of all its events
    claims: Floats  # one a target
    sums: Floats  # scratch: the total of its source, or the claims on its target


class _Hearing(NamedTuple):
    """Scratch for the triplets, as float32."""

    likely: Floats  # (links, 4): the offset and the probability of each move that is not negligible
    start: Indices  # where each source's begin
    lanes: Floats


def propagate(
    candidates: Candidates,
    divisions: Divisions = NO_DIVISIONS,
    triplets: Triplets = NO_TRIPLETS,
    *,
    rounds: int = 16,
) -> Marginals:
    """Turn scores into probabilities, given that a cell has one parent at most.

    Parameters
    ----------
    candidates, divisions
        The possible events.
    triplets
        Evidence that neighbours move alike.
    rounds
        The most rounds of messages.

    Returns
    -------
    Marginals
        The probabilities `link`, `move` and `division`, as in `Beliefs`.
    """
    count, sources, division_count = len(candidates.target), len(candidates.start) - 1, len(divisions.score)
    sums = map(np.empty, (sources, candidates.target_count, count))
    odds = _Messages._make([*np.ones((4, count)), np.empty(division_count), candidates.source, *sums])
    _cap_scores(candidates, divisions, odds)
    np.exp(odds.own, out=odds.own)
    np.exp(odds.division, out=odds.division)
    likely = np.empty((count if triplets.weight > 0 else 0, 4), np.float32)
    hearing = _Hearing(likely, np.empty(sources + 1, np.int32), np.zeros(_ALL_LANES, np.float32))
    found = np.zeros(count), np.zeros(count), np.empty(division_count)
    owner = np.full((candidates.target_count, 2), -1, np.int32)
    return Marginals(
        *found, *_propagate(candidates, divisions, triplets, odds, hearing, rounds, *found, owner)
    )


@kernel
def _propagate(
    candidates: Candidates,
    divisions: Divisions,
    triplets: Triplets,
    odds: _Messages,
    hearing: _Hearing,
    rounds: int,
    link: Floats,
    move: Floats,
    division: Floats,
    owner: Indices,
) -> tuple[int, float]:
    """Fill `link` and `move`, (links,), and `division`, (divisions,). `owner`, (targets, 2), is scratch.

    A link's probability is x / (1 + x), where x is the product of the odds from its source and its target.
    """
    done, change = 0, 1.0
    while done < max(rounds, 1) and change > _SETTLED:
        if done and triplets.weight > 0:
            _from_triplets(candidates.start, triplets, move, odds, hearing)
        _from_sources(divisions, odds, move, division)
        change = _from_targets(candidates.target, odds, link)
        done += 1
    for k in range(len(link)):
        move[k] = link[k]
    for k in range(len(division)):
        first, second = divisions.first[k], divisions.second[k]
        division[k] = min(division[k] / odds.total[odds.source[first]], move[first], move[second])
        move[first], move[second] = move[first] - division[k], move[second] - division[k]
    _soften_swaps(candidates, odds, link, move, owner)
    return done, change


@helper
def _at_least(value: float, least: float) -> float:
    """`max` takes care over NaN, which costs more here than the division after it."""
    return value if value > least else least


@kernel
def _cap_scores(candidates: Candidates, divisions: Divisions, odds: _Messages) -> None:
    """Fill `odds.own`, (links,), and `odds.division`, (divisions,), with the scores, less any excess.

    excess = max(the source's highest score - _HIGHEST_SCORE, 0), so a source's events keep their order.
    """
    source, highest = odds.source, odds.total
    for cell in range(len(highest)):
        highest[cell] = _HIGHEST_SCORE
    for k in range(len(source)):
        highest[unsigned(source[k])] = _at_least(highest[unsigned(source[k])], candidates.score[k])
    for k in range(len(odds.division)):
        mother = unsigned(source[unsigned(divisions.first[k])])
        highest[mother] = _at_least(highest[mother], divisions.score[k])
    for k in range(len(source)):
        odds.own[k] = candidates.score[k] - highest[unsigned(source[k])] + _HIGHEST_SCORE
    for k in range(len(odds.division)):
        mother = unsigned(source[unsigned(divisions.first[k])])
        odds.division[k] = divisions.score[k] - highest[mother] + _HIGHEST_SCORE


@helper
def _from_sources(divisions: Divisions, odds: _Messages, move: Floats, division: Floats) -> None:
    """A source tells each link: the weight of its events with that link, over that of those without.

    `division` is left as a weight, which is a probability only over its mother's `total`.
    """
    source, total, sums, out, free = odds.source, odds.total, odds.sums, odds.from_source, odds.from_target
    for cell in range(len(total)):
        total[cell] = 1.0
    for k in range(len(source)):
        out[k] = odds.own[k] * odds.from_triplets[k]
        move[k] = out[k] * free[k]
        total[unsigned(source[k])] += move[k]
    for k in range(len(division)):
        first, second, own = unsigned(divisions.first[k]), unsigned(divisions.second[k]), odds.division[k]
        with_first, with_second = own * free[second], own * free[first]
        out[first] += with_first
        out[second] += with_second
        division[k] = weight = with_first * free[first]
        total[unsigned(source[first])] += weight
    for k in range(len(source)):
        sums[k] = total[unsigned(source[k])]
    for k in range(len(source)):
        move[k] /= sums[k]
        out[k] /= _at_least(sums[k] - out[k] * free[k], 1.0)


@helper
def _from_targets(target: Indices, odds: _Messages, link: Floats) -> float:
    """A target tells each link: 1 / (1 + the other claims on it). Returns the largest change of `link`."""
    claims, sums, change = odds.claims, odds.sums, 0
    for cell in range(len(claims)):
        claims[cell] = 1.0
    for k in range(len(target)):
        claims[unsigned(target[k])] += odds.from_source[k]
    for k in range(len(target)):
        sums[k] = claims[unsigned(target[k])]
    for k in range(len(target)):
        free = 1.0 / _at_least(sums[k] - odds.from_source[k], 1.0)
        # The two ends agree at a fixed point. Until then, the lower view keeps both sums within 1.
        both = odds.from_source[k] * (free if free < odds.from_target[k] else odds.from_target[k])
        probability = both / (1.0 + both)
        # The largest of whole numbers can be found several at a time.
        change = max(change, int(abs(probability - link[k]) * 1e9))
        odds.from_target[k], link[k] = free, probability
    return change / 1e9


@helper
def side_fit(squared_error: Any, tolerance: Any) -> Any:
    """1 for a side that keeps its length and direction. The floor forgives a neighbour that strays."""
    closeness = tolerance / (tolerance + squared_error)
    return np.float32(0.02) + np.float32(0.98) * closeness * closeness


@helper
def _list_likely(start: Indices, offset: Floats, move: Floats, hearing: _Hearing) -> None:
    count, likely = 0, hearing.likely
    for cell in range(len(start) - 1):
        hearing.start[cell] = count
        for link in range(unsigned(start[cell]), unsigned(start[cell + 1])):
            # Every move is written, and a negligible one is then written over.
            row = unsigned(count)
            likely[row, 0], likely[row, 1], likely[row, 2] = _in_space(offset, link)
            likely[row, 3], count = move[link], count + (move[link] > _NEGLIGIBLE)
    hearing.start[len(start) - 1] = count


@helper
def _in_space(offset: Floats, link: int) -> tuple[np.float32, np.float32, np.float32]:
    return offset[link, 0], offset[link, 1], offset[link, 2] if offset.shape[1] == 3 else np.float32(0)


@helper
def _fit_sides(neighbour: int, triplets: Triplets, hearing: _Hearing, row: int) -> None:
    """Fill a `row` of lanes with the fit of each move's side to the neighbour, over the usual fit.

    It is averaged over the neighbour's moves. Its other fates count 1.
    """
    lanes, likely, tolerance = hearing.lanes, hearing.likely, np.float32(triplets.tolerance)
    for lane in range(_LANES):
        lanes[row + lane] = 1
    if neighbour < 0:
        return
    for k in range(unsigned(hearing.start[neighbour]), unsigned(hearing.start[neighbour + 1])):
        y, x, z, chance = likely[k, 0], likely[k, 1], likely[k, 2], likely[k, 3]
        scale = chance * np.float32(1 / triplets.usual)
        for lane in range(_LANES):
            error = (lanes[_Y + lane] - y) ** 2 + (lanes[_X + lane] - x) ** 2 + (lanes[_Z + lane] - z) ** 2
            lanes[row + lane] += scale * side_fit(error, tolerance) - chance


@helper
def _multiply_triangles(near: Indices, triplets: Triplets, hearing: _Hearing) -> None:
    """Each triangle tells a move: 1 - weight + weight * side * other side."""
    lanes, weight, one = hearing.lanes, np.float32(triplets.weight), np.float32(1)
    for lane in range(_LANES):
        lanes[_PRODUCT + lane] = 1
    for corner in range(min(TRIANGLES, len(near) - TRIANGLES)):
        _fit_sides(near[corner], triplets, hearing, _SIDE)
        _fit_sides(near[corner + TRIANGLES], triplets, hearing, _OTHER_SIDE)
        for lane in range(_LANES):
            lanes[_PRODUCT + lane] *= one + weight * (lanes[_SIDE + lane] * lanes[_OTHER_SIDE + lane] - one)


@helper
def _from_triplets(
    start: Indices, triplets: Triplets, move: Floats, odds: _Messages, hearing: _Hearing
) -> None:
    """Each move hears the product of its triangles.

    A cell's moves are then raised together if they lost on average. They may gain on its other fates, but
    a cell that agrees with nobody has still moved, and not ended or divided.
    """
    _list_likely(start, triplets.offset, move, hearing)
    support, fresh, lanes = odds.from_triplets, odds.sums, hearing.lanes
    for cell in range(len(start) - 1):
        links = range(unsigned(start[cell]), unsigned(start[cell + 1]))
        moves, best, before, after = 0.0, 0.0, 1e-300, 1e-300
        for link in links:
            moves, best = moves + move[link], _at_least(best, move[link])
        if min(1.0, 10 * moves) - best < _DECIDED:
            continue
        for first in range(start[cell], start[cell + 1], _LANES):
            used = range(min(_LANES, start[cell + 1] - first))
            for lane in used:
                lanes[_Y + lane], lanes[_X + lane], lanes[_Z + lane] = _in_space(
                    triplets.offset, first + lane
                )
            _multiply_triangles(triplets.neighbours[cell], triplets, hearing)
            for lane in used:
                link = unsigned(first + lane)
                share = odds.own[link] * odds.from_target[link] * (move[link] > _HOPELESS)
                fresh[link] = lanes[_PRODUCT + lane]
                before, after = before + share, after + share * fresh[link]
        raised = (1.0 - _DAMPING) * max(before / after, 1.0)
        for link in links:
            heard = _DAMPING * support[link] + raised * fresh[link]
            support[link] = heard if move[link] > _HOPELESS else support[link]


@helper
def _soften_swaps(
    candidates: Candidates, odds: _Messages, link: Floats, move: Floats, owner: Indices
) -> None:
    """Give two cells that could trade targets their exact odds of doing so.

    Around so short a loop, messages count the same evidence once a round, and end up certain.
    """
    start, target = candidates.start, candidates.target
    for cell in range(len(start) - 1):
        for k in range(start[cell], start[cell + 1]):
            odds.own[k] *= odds.from_triplets[k]
            # Below this, a link is not the one that its target is likely to take.
            if move[k] > (0.3 if owner[target[k], 0] < 0 else move[owner[target[k], 0]]):
                owner[target[k], 0], owner[target[k], 1] = k, cell
    for held in range(len(owner)):
        mine, cell = owner[held, 0], owner[held, 1]
        if mine < 0:
            continue
        for taken in range(start[cell], start[cell + 1]):
            theirs, other = owner[target[taken], 0], owner[target[taken], 1]
            if other <= cell:
                continue
            for given in range(start[other], start[other + 1]):
                if target[given] == held:
                    kept, swapped = odds.own[mine] * odds.own[theirs], odds.own[taken] * odds.own[given]
                    traded = min(move[taken], move[given])
                    shift = (min(move[mine], move[theirs]) + traded) * swapped / (kept + swapped) - traded
                    for k, change in (mine, -shift), (theirs, -shift), (taken, shift), (given, shift):
                        move[k], link[k] = move[k] + change, link[k] + change
