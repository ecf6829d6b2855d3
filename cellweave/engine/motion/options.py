"""What each cell might do next, and what is believed of it."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Candidates, Divisions, Floats
from cellweave.engine.messages import propagate, soften_swaps

BORN, MOVED, DAUGHTER = range(3)

_HIGHEST_SCORE = 23.0
_WORTH_KEEPING = 5e-4
_WORTH_FOLLOWING = 2e-3


class PossibleLinks(NamedTuple):
    """Possible links in the whole sequence, in order of source."""

    source: np.ndarray
    target: np.ndarray
    elapsed: np.ndarray
    velocity: np.ndarray  # (d, n), with stage jumps taken out
    cover: np.ndarray  # the share of the target's mask that the source's covers; NaN where that says nothing
    unlikeness: np.ndarray  # of the two embeddings
    doubt: np.ndarray  # of the two embeddings


class Forks(NamedTuple):
    """Possible divisions, in order of mother, as two links."""

    first: np.ndarray
    second: np.ndarray
    unlikeness: np.ndarray  # of the daughters' embeddings


class Outcomes(NamedTuple):
    """A number for each way that a cell can leave its frame."""

    move: Floats  # one a link
    fork: Floats
    end: Floats  # one a cell


class Origins(NamedTuple):
    """A number for each way that a cell can come to be in its frame."""

    born: Floats  # one a cell
    moved: Floats  # one a link
    daughter: Floats  # one a link


class Arrivals(NamedTuple):
    """The origins that are worth following, as a list in order of cell."""

    cell: np.ndarray
    source: np.ndarray  # the cell itself, if born
    kind: np.ndarray
    slot: np.ndarray  # its place in the three `Origins`, end to end
    velocity: np.ndarray
    weight: Floats  # its probability, leaving out what the cell does next


def select(table: tuple[np.ndarray, ...], rows: np.ndarray) -> list[np.ndarray]:
    return [column.take(rows, axis=-1) for column in table]


def starts(cells: np.ndarray, count: int) -> np.ndarray:
    """Where each cell's entries begin in a list that is in order of cell."""
    start = np.zeros(count + 1, np.int32)
    np.cumsum(np.bincount(cells, minlength=count), out=start[1:])
    return start


def as_graph(
    source: np.ndarray, target: np.ndarray, forks: Forks, move: Floats, fork: Floats, count: int
) -> tuple[Candidates, Divisions]:
    first, second = forks.first.astype(np.int32), forks.second.astype(np.int32)
    return (
        Candidates(starts(source, count), target.astype(np.int32), move, count),
        Divisions(starts(source[forks.first], count), first, second, fork),
    )


def infer(
    links: PossibleLinks, forks: Forks, move: Floats, fork: Floats, count: int
) -> tuple[Outcomes, Origins, dict[str, float]]:
    """Probabilities, from the log odds of each link and division, and counts of the work done."""
    # Messages clip high scores one by one. Lowering all of a cell's together keeps their order.
    mother, excess = links.source[forks.first], np.zeros(count)
    for cell, score in (links.source, move), (mother, fork):
        high = score > _HIGHEST_SCORE
        np.maximum.at(excess, cell[high], score[high] - _HIGHEST_SCORE)
    move, fork = move - excess[links.source], fork - excess[mother]
    candidates, divisions = as_graph(links.source, links.target, forks, move, fork, count)
    # Fresh candidates are many, and need only be thinned out.
    most = 16 if len(move) < 2 * count else 8
    linked, fork, _, rounds, change = propagate(candidates, None, divisions, rounds=most)
    work = {"messages": rounds * (2 * len(move) + len(fork)), "rounds": rounds, "last_change": change}

    fork = np.minimum(fork, np.minimum(linked[forks.first], linked[forks.second]))
    daughter = sum_by(forks.first, fork, len(linked)) + sum_by(forks.second, fork, len(linked))
    daughter = np.minimum(daughter, linked)
    move = linked - daughter
    soften_swaps(candidates, move)
    end = np.maximum(1 - sum_by(links.source, move + daughter / 2, count), 1e-6)
    born = np.maximum(1 - sum_by(links.target, linked, count), 1e-6)
    return Outcomes(move, fork, end), Origins(born, move, daughter), work


def sum_by(group: np.ndarray, values: np.ndarray, count: int) -> Floats:
    return np.bincount(group, values, count).astype(np.float64, copy=False)


def plausible(forks: Forks, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, Forks]:
    """The links and divisions worth another look, and those divisions in terms of those links."""
    kept_forks = (outcomes.fork > _WORTH_KEEPING).nonzero()[0]
    first, second, unlikeness = select(forks, kept_forks)
    kept = outcomes.move > _WORTH_KEEPING
    kept[first] = kept[second] = True
    place = kept.cumsum() - 1
    return kept.nonzero()[0], kept_forks, Forks(place[first], place[second], unlikeness)


def list_arrivals(links: PossibleLinks, origins: Origins, hindsight: Origins) -> Arrivals:
    """`hindsight` is the factor by which each cell's future has changed the odds of its origins."""
    count, link_count = len(origins.born), len(origins.moved)
    owner = np.concatenate([np.arange(count), links.target, links.target])
    probability = np.concatenate(origins)
    weight = probability / np.concatenate(hindsight)
    weight /= sum_by(owner, weight, count)[owner]
    slot = (np.maximum(weight, probability) > _WORTH_FOLLOWING).nonzero()[0]
    slot = slot[owner[slot].argsort(kind="stable")]
    kind = (slot >= count).astype(np.int8) + (slot >= count + link_count)
    cell, link = owner[slot], (slot - count) % link_count
    source = np.where(kind == BORN, cell, links.source[link])
    return Arrivals(cell, source, kind, slot, links.velocity.take(link, axis=1), weight[slot])
