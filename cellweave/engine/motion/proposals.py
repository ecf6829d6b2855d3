"""Candidates: the cells nearest to where each cell is expected, in the next frame or just after a gap."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, run_chunks
from cellweave.engine.graph import Floats, Indices
from cellweave.engine.motion.likeness import compare_embeddings
from cellweave.engine.motion.options import Forks, PossibleLinks, select
from cellweave.engine.motion.scoring import Scene
from cellweave.engine.motion.timeline import Embeddings, Snapshot, Timeline
from cellweave.engine.vectors import Axes, Vector, add, load, squared_distance, times

LONGEST_GAP = 3  # frames in a row in which a cell may be missed

_NEAREST = {2: 8, 3: 10}
_FORKS = 4
_FARTHEST_MOVE = 12.0  # standard deviations
_WORST_FORK = 30.0
_LOOSE = 0.02
_SETTLED = 1e-3


class Expectation(NamedTuple):
    """One entry a cell."""

    velocity: np.ndarray
    variance: np.ndarray
    may_end: Floats
    may_start: Floats
    doubt: Floats  # the chance that it does not simply move to its likeliest target
    parent: np.ndarray  # as last believed


class Overlaps(NamedTuple):
    """Masks that overlap one in the next frame."""

    key: np.ndarray  # source times the count of cells, plus target; sorted, and ending in a sentinel
    share: np.ndarray
    known: np.ndarray  # one a frame

    @classmethod
    def of(cls, timeline: Timeline, snapshots: Sequence[Snapshot], jumped: np.ndarray) -> "Overlaps":
        known, keys, shares = (
            np.zeros(len(timeline.time), np.bool_),
            [np.array([np.iinfo(np.int64).max])],
            [np.zeros(1)],
        )
        for t, (before, after) in enumerate(pairwise(timeline.index)):
            overlap = snapshots[after].overlap
            if overlap is not None and after == before + 1 and not jumped[t]:
                source, target = (
                    timeline.row[timeline.cells(k)].argsort() + timeline.start[k] for k in (t, t + 1)
                )
                keys.append(source[overlap.source] * len(timeline) + target[overlap.target])
                shares.append(overlap.share)
                known[t] = True
        key = np.concatenate(keys)
        order = key.argsort()
        return cls(key[order], np.concatenate(shares, dtype=np.float32)[order], known)

    def cover(self, timeline: Timeline, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        if not self.known.any():
            return np.full(len(source), np.nan, np.float32)
        key, frame = source * len(timeline) + target, timeline.frame[source]
        place = np.searchsorted(self.key, key)
        known = self.known[frame] & (timeline.frame[target] == frame + 1)
        return np.where(known, self.share[place] * (self.key[place] == key), np.nan)


class _Gates(NamedTuple):
    """What says which of a cell's nearest targets are worth scoring. Lengths are squared."""

    variance: Floats
    doubt: Floats
    may_start: Floats
    parent: np.ndarray
    midpoint: float
    separation: float
    separation_width: float


class _Offers(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    first: np.ndarray
    second: np.ndarray


def propose(
    scene: Scene,
    expectation: Expectation,
    overlaps: Overlaps,
    embeddings: Embeddings | None,
    threads: int | None,
) -> tuple[PossibleLinks, Forks]:
    timeline = scene.timeline
    carried = scene.jumps.outgoing + timeline.points
    expected = (carried + expectation.velocity * timeline.interval[timeline.frame]).T.copy()
    source, target, first, second = _offers(scene, expectation, expected, threads)
    step = (timeline.points.take(target, axis=1) - carried.take(source, axis=1)).astype(np.float32)
    if len((bridges := _bridges(scene, expectation, expected, threads))[0]):
        columns = tuple(
            np.concatenate(parts, axis=-1) for parts in zip((source, target, step), bridges, strict=True)
        )
        order = columns[0].argsort(kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(len(order))
        (source, target, step), first, second = select(columns, order), place[first], place[second]
    time = timeline.time[timeline.frame]
    elapsed = (time[target] - time[source]).astype(np.float32)
    unlikeness, doubt, sisters = compare_embeddings(timeline, embeddings, source, target, first, second)
    cover = overlaps.cover(timeline, source, target)
    return PossibleLinks(source, target, elapsed, step / elapsed, cover, unlikeness, doubt), Forks(
        first, second, sisters
    )


def _offers(scene: Scene, expectation: Expectation, expected: Floats, threads: int | None) -> _Offers:
    """Links and divisions into the next frame."""
    timeline, division, sources = scene.timeline, scene.model.division, scene.timeline.start[-2]
    breadth = _NEAREST[timeline.dimensions]
    near = timeline.grove.nearest(timeline.frame[:sources] + 1, expected[:sources], breadth, threads).cell
    widest = timeline.interval[timeline.frame] * float(scene.model.steady.motion.axis_scale.max())
    unclaimed = np.bincount(near[:, 0], minlength=len(timeline)) == 0
    gates = _Gates(
        (expectation.variance * widest**2).astype(np.float64),
        expectation.doubt,
        np.maximum(expectation.may_start, 0.3 * unclaimed),
        expectation.parent,
        math.exp(division.midpoint.log_variance.weights[0]),
        math.exp(2 * division.separation.mean.weights[0]),
        max(math.exp(division.separation.log_variance.weights[0]), 0.1),
    )

    def gate(begin: int, end: int) -> _Offers:
        out = _Offers(
            *np.empty((2, near[begin:end].size), np.int64), *np.empty((2, (end - begin) * _FORKS), np.int64)
        )
        trees, scratch = timeline.grove.trees, np.empty((3, 16))
        links, forks = _gate(begin, end, trees.points, trees.axes, expected, near, gates, scratch, out)
        return _Offers(out.source[:links], out.target[:links], out.first[:forks], out.second[:forks])

    parts, links = run_chunks(gate, sources, threads=threads), 0
    for part in parts:
        part.first[:] += links
        part.second[:] += links
        links += len(part.source)
    return _Offers(*map(np.concatenate, zip(*parts, strict=True)))


def _bridges(
    scene: Scene, expectation: Expectation, expected: Floats, threads: int | None
) -> list[np.ndarray]:
    """Sources, targets and steps of links over a gap, from cells that may end to cells that may start."""
    timeline, drift, jump = scene.timeline, scene.context["drift"], scene.jumps.outgoing
    source, found = (expectation.may_end > _LOOSE).nonzero()[0], []
    place, origin = expected[source].T, timeline.points[:, source] + jump[:, source]
    for ahead in range(1, LONGEST_GAP + 2):
        count = np.searchsorted(timeline.frame[source], len(timeline.time) - ahead)
        source, place, origin = source[:count], place[:, :count], origin[:, :count]
        frame = timeline.frame[source] + ahead
        near = timeline.grove.nearest(frame, place.T, 1 if ahead == 1 else 3, threads).cell
        if ahead > 1:
            row, rank = ((near >= 0) & (expectation.may_start[near] > _LOOSE)).nonzero()
            target = near[row, rank].astype(np.int64)
            found.append(
                (source[row], target, (timeline.points[:, target] - origin[:, row]).astype(np.float32))
            )
        # The missed cell rides on the stage's motion at the cell nearest to it.
        guide, interval = near[:, 0], timeline.interval[frame]
        ride = jump[:, guide] + (drift[:, guide] - drift[:, source]) * interval
        origin, place = origin + ride, place + ride + expectation.velocity[:, source] * interval
    return [np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)]


@helper
def _fork_cost(
    one: Vector, other: Vector, centre: Vector, variance: float, gates: _Gates, axes: Axes
) -> float:
    """Grows as the density of such a division falls, and needs no logarithm."""
    offset = squared_distance(times(add(one, other), 0.5, axes), centre, axes) / (
        4 * gates.midpoint + 2 * variance
    )
    ratio = squared_distance(one, other, axes) / gates.separation + 0.05
    return (1 + offset) * (1 + (ratio + 1 / ratio - 2) / (24 * gates.separation_width))


@kernel
def _gate(
    begin: int,
    end: int,
    points: Floats,
    axes: Axes,
    expected: Floats,
    near: Indices,
    gates: _Gates,
    scratch: Floats,
    out: _Offers,
) -> tuple[int, int]:
    """Keep each cell's best few pairs of daughters, the links that they need, and the links within reach."""
    links, forks = 0, 0
    costs, pairs, link_of = scratch[0], scratch[1], scratch[2]
    for i in range(begin, end):
        centre, count, kept, worst = load(expected, i, axes), 0, 0, _WORST_FORK
        while count < near.shape[1] and near[i, count] >= 0:
            count += 1
        for b in range(count):
            other, loose = load(points, near[i, b], axes), gates.may_start[near[i, b]]
            reach = _FARTHEST_MOVE**2 * gates.variance[i] if gates.doubt[i] + loose > _SETTLED else 0.0
            link_of[b] = (
                b < 2 or gates.parent[near[i, b]] == i or squared_distance(other, centre, axes) < reach
            )
            for a in range(b):
                # A cell with no other explanation is worth a longer shot.
                need = min(0.1 * gates.doubt[i] + gates.may_start[near[i, a]] + loose, 1.0)
                if need < 0.1 * _SETTLED:
                    continue
                one = load(points, near[i, a], axes)
                cost = _fork_cost(one, other, centre, gates.variance[i], gates, axes) / (0.15 + 10 * need)
                if cost < worst:
                    slot = min(kept, _FORKS - 1)
                    while slot and costs[slot - 1] > cost:
                        costs[slot], pairs[slot] = costs[slot - 1], pairs[slot - 1]
                        slot -= 1
                    costs[slot], pairs[slot], kept = cost, a * 16 + b, min(kept + 1, _FORKS)
                    worst = costs[_FORKS - 1] if kept == _FORKS else worst
        for slot in range(kept):
            link_of[int(pairs[slot]) // 16] = link_of[int(pairs[slot]) % 16] = 1
        for b in range(count):
            if link_of[b]:
                out.source[links], out.target[links], link_of[b] = i, near[i, b], links
                links += 1
        for slot in range(kept):
            out.first[forks] = link_of[int(pairs[slot]) // 16]
            out.second[forks] = link_of[int(pairs[slot]) % 16]
            forks += 1
    return links, forks
