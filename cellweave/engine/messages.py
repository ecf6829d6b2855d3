"""Damped sum-product over candidate links.

Three kinds of factor meet at a link. Its source takes no partner, one, or two daughters. Its target
takes at most one. Triplets reward the combinations that keep their shape. Messages are kept as odds,
so a round needs no logarithm.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.graph import Beliefs, Candidates, Divisions, Factors, Floats

# Odds stay within the range where taking one term back out of a sum is accurate.
_LARGEST_SCORE = 24.0
_LARGEST_SUPPORT = 1e3
_SETTLED = 1e-3


class _Messages(NamedTuple):
    """Odds, one a candidate."""

    from_source: Floats
    from_target: Floats
    from_triplets: Floats
    probability: Floats


def propagate(
    candidates: Candidates,
    factors: Factors | None = None,
    divisions: Divisions | None = None,
    *,
    weight: Floats | None = None,
    rounds: int = 8,
    damping: float = 0.3,
) -> Beliefs:
    """Estimate each link's probability.

    A triplet tells link a: `1 + weight[a] * sum(gain * q_b * q_c)` over its combinations (a, b, c),
    where q is a link's probability without that triplet's own message. `damping` is the share of a
    triplet's last message that it keeps. Stops early once no probability moves.
    """
    count = len(candidates.target)
    factors = factors or Factors.none()
    divisions = divisions or Divisions.none(len(candidates.start) - 1)
    link_odds = np.exp(np.minimum(candidates.score, _LARGEST_SCORE))
    division_odds = np.exp(np.minimum(divisions.score, _LARGEST_SCORE))
    messages = _Messages(np.empty(count), np.ones(count), np.ones(count), np.zeros(count))
    division_probability, claims = np.empty(len(division_odds)), np.empty(candidates.target_count)
    sent, heard = np.ones(factors.links.shape), np.zeros(count)
    weight = np.ones(count) if weight is None else weight

    done, change = 0, 1.0
    while done < max(rounds, 1) and change > _SETTLED:
        if done and len(factors.gain):
            _from_triplets(factors, weight, damping, messages, sent, heard)
        _from_sources(candidates.start, link_odds, divisions, division_odds, messages, division_probability)
        change = _from_targets(candidates.target, messages, claims)
        done += 1
    return Beliefs(messages.probability, division_probability, np.log(messages.from_triplets), done, change)


def soften_swaps(candidates: Candidates, probability: Floats) -> None:
    """Give two cells that could trade targets their exact odds of doing so, in place.

    Around so short a loop, messages count the same evidence once a round, and end up certain.
    """
    _soften_swaps(candidates, np.full(candidates.target_count, -1, np.int64), candidates.source, probability)


@kernel
def _soften_swaps(candidates: Candidates, owner: np.ndarray, source: np.ndarray, probability: Floats) -> None:
    start, target, score = candidates.start, candidates.target, candidates.score
    for link in range(len(probability)):
        if probability[link] > 0.3 and (
            owner[target[link]] < 0 or probability[link] > probability[owner[target[link]]]
        ):
            owner[target[link]] = link
    for mine in owner:
        if mine < 0:
            continue
        for taken in range(start[source[mine]], start[source[mine] + 1]):
            theirs = owner[target[taken]]
            if theirs < 0 or source[theirs] <= source[mine]:
                continue
            for given in range(start[source[theirs]], start[source[theirs] + 1]):
                if target[given] == target[mine]:
                    odds = math.exp(score[mine] + score[theirs] - score[taken] - score[given])
                    traded = min(probability[taken], probability[given])
                    shift = (min(probability[mine], probability[theirs]) + traded) / (1 + odds) - traded
                    probability[mine], probability[theirs] = (
                        probability[mine] - shift,
                        probability[theirs] - shift,
                    )
                    probability[taken], probability[given] = (
                        probability[taken] + shift,
                        probability[given] + shift,
                    )


@kernel
def _from_sources(
    start: np.ndarray,
    link_odds: Floats,
    divisions: Divisions,
    division_odds: Floats,
    messages: _Messages,
    division_probability: Floats,
) -> None:
    out, free, support = messages.from_source, messages.from_target, messages.from_triplets
    for cell in range(len(start) - 1):
        total = 1.0
        for link in range(start[cell], start[cell + 1]):
            out[link] = link_odds[link]
            total += link_odds[link] * free[link] * support[link]
        for division in range(divisions.start[cell], divisions.start[cell + 1]):
            first, second = divisions.first[division], divisions.second[division]
            with_first, with_second = free[first] * support[first], free[second] * support[second]
            out[first] += division_odds[division] * with_second
            out[second] += division_odds[division] * with_first
            division_probability[division] = division_odds[division] * with_first * with_second
            total += division_probability[division]
        for division in range(divisions.start[cell], divisions.start[cell + 1]):
            division_probability[division] /= total
        for link in range(start[cell], start[cell + 1]):
            out[link] /= max(total - out[link] * free[link] * support[link], 1.0)


@kernel
def _from_targets(target: np.ndarray, messages: _Messages, claims: Floats) -> float:
    """Also updates the probabilities, and returns their largest change."""
    for cell in range(len(claims)):
        claims[cell] = 1.0
    for link in range(len(target)):
        claims[target[link]] += messages.from_source[link] * messages.from_triplets[link]
    change = 0.0
    for link in range(len(target)):
        claim = messages.from_source[link] * messages.from_triplets[link]
        free = 1.0 / max(claims[target[link]] - claim, 1.0)
        # The two ends agree at a fixed point. Until then, the lower view keeps both sums within 1.
        odds = claim * min(free, messages.from_target[link])
        probability = odds / (1.0 + odds)
        change = max(change, abs(probability - messages.probability[link]))
        messages.from_target[link], messages.probability[link] = free, probability
    return change


@kernel
def _from_triplets(
    factors: Factors, weight: Floats, damping: float, messages: _Messages, sent: Floats, heard: Floats
) -> None:
    """`sent` holds the last message at each corner of each combination. `heard` is zero between triplets."""
    links = factors.links
    for triplet in range(len(factors.start) - 1):
        rows = range(factors.start[triplet], factors.start[triplet + 1])
        for row in rows:
            a, b, c = links[row, 0], links[row, 1], links[row, 2]
            p_a, p_b, p_c = messages.probability[a], messages.probability[b], messages.probability[c]
            q_a = p_a / (p_a + (1.0 - p_a) * sent[row, 0])
            q_b = p_b / (p_b + (1.0 - p_b) * sent[row, 1])
            q_c = p_c / (p_c + (1.0 - p_c) * sent[row, 2])
            heard[a] += factors.gain[row] * q_b * q_c
            heard[b] += factors.gain[row] * q_a * q_c
            heard[c] += factors.gain[row] * q_a * q_b
        for row in rows:
            for corner in range(3):
                link = links[row, corner]
                fresh = max(1.0 + weight[link] * heard[link], 0.1)
                sent[row, corner] = damping * sent[row, corner] + (1.0 - damping) * fresh
        for row in rows:
            for corner in range(3):
                heard[links[row, corner]] = 0.0

    support = messages.from_triplets
    for link in range(len(support)):
        support[link] = 1.0
    for triplet in range(len(factors.start) - 1):
        # A link hears from a triplet once, however many of its combinations it is in.
        for row in range(factors.start[triplet], factors.start[triplet + 1]):
            for corner in range(3):
                link = links[row, corner]
                if heard[link] != triplet + 1:
                    heard[link] = triplet + 1
                    support[link] *= sent[row, corner]
    for link in range(len(support)):
        support[link] = min(max(support[link], 1.0 / _LARGEST_SUPPORT), _LARGEST_SUPPORT)
        heard[link] = 0.0
