"""Candidates: the cells nearest to where each cell is expected, in the next frame or just after a gap."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel, thread_map
from cellweave.engine.graph import Floats, Indices
from cellweave.engine.motion.likeness import compare_embeddings
from cellweave.engine.motion.options import Forks, Links, select
from cellweave.engine.motion.scoring import Scene
from cellweave.engine.motion.timeline import Embeddings, Overlap, Snapshot, Timeline, frame_threads
from cellweave.engine.tree import nearest
from cellweave.engine.vectors import Axes, add, load, squared_distance, times

LONGEST_GAP = 3  # frames in a row in which a cell may be missed

_NEAREST = {2: 7, 3: 10}
_FORKS = 4
_FARTHEST_MOVE = 12.0  # standard deviations
_WORST_FORK = 30.0
_LOOSE = 0.02


class Expectation(NamedTuple):
    """One entry a cell."""

    velocity: np.ndarray
    variance: np.ndarray
    may_end: Floats
    may_start: Floats
    doubt: Floats  # the chance that it does not simply move to its likeliest target


class _Gates(NamedTuple):
    """Squared lengths that say which of a cell's nearest targets are worth scoring."""

    move: Floats
    midpoint: Floats
    separation: float
    separation_width: float
    may_start: Floats  # one a target
    doubt: Floats


class _Offers(NamedTuple):
    source: np.ndarray
    target: np.ndarray
    first: np.ndarray
    second: np.ndarray


def overlap_table(
    timeline: Timeline, snapshots: Sequence[Snapshot]
) -> list[tuple[np.ndarray, np.ndarray] | None]:
    """For each frame but the last: sorted keys of the masks that overlap the next frame's, and their shares."""

    def table(t: int, overlap: Overlap) -> tuple[np.ndarray, np.ndarray]:
        source, target = (np.argsort(timeline.trees[t + k].row)[overlap[k]] for k in (0, 1))
        key = source * len(timeline) + target
        order = key.argsort()
        return np.append(key[order], np.iinfo(np.int64).max), np.append(overlap.share[order], 0.0)

    overlaps = [
        snapshots[b].overlap if b == a + 1 else None
        for a, b in zip(timeline.index, timeline.index[1:], strict=False)
    ]
    return [None if overlap is None else table(t, overlap) for t, overlap in enumerate(overlaps)]


def propose(
    scene: Scene,
    expectation: Expectation,
    overlaps: list[tuple[np.ndarray, np.ndarray] | None],
    embeddings: Embeddings | None,
    threads: int | None,
) -> tuple[Links, Forks]:
    timeline, model, interval = scene.timeline, scene.model, scene.timeline.interval
    carried = scene.jumps.outgoing + timeline.points
    expected = np.ascontiguousarray((carried + expectation.velocity * interval[timeline.frame]).T)
    variance = (
        expectation.variance
        * interval[timeline.frame] ** 2
        * float(model.steady.motion.axis_scale.max()) ** 2
    )
    gates = _Gates(
        _FARTHEST_MOVE**2 * variance,
        4 * (math.exp(model.division.midpoint.log_variance.weights[0]) + variance / 2),
        math.exp(2 * model.division.separation.mean.weights[0]),
        24 * max(math.exp(model.division.separation.log_variance.weights[0]), 0.1),
        expectation.may_start,
        expectation.doubt,
    )

    def offer(t: int) -> _Offers:
        here, tree = timeline.cells(t), timeline.trees[t + 1]
        found = nearest(tree, expected[here], _NEAREST[timeline.dimensions], threads=threads)
        out = _Offers(
            *np.empty((2, found.cell.size), np.int64), *np.empty((2, len(found.cell) * _FORKS), np.int64)
        )
        local = gates._replace(
            move=gates.move[here],
            midpoint=gates.midpoint[here],
            doubt=gates.doubt[here],
            may_start=gates.may_start[timeline.cells(t + 1)],
        )
        links, forks = _gate(
            tree.points, tree.axes, expected[here], found.cell, local, np.empty((3, 16)), out
        )
        return _Offers(out.source[:links], out.target[:links], out.first[:forks], out.second[:forks])

    offers = list(thread_map(offer, range(len(overlaps)), frame_threads(timeline.start, threads)))
    link_start = np.cumsum([0, *(len(part.source) for part in offers)])
    source = np.concatenate([part.source + timeline.start[t] for t, part in enumerate(offers)])
    target = np.concatenate([part.target + timeline.start[t + 1] for t, part in enumerate(offers)])
    first = np.concatenate([part.first + link_start[t] for t, part in enumerate(offers)])
    second = np.concatenate([part.second + link_start[t] for t, part in enumerate(offers)])
    cover = np.full(len(source), np.nan, np.float32)
    for t, table in enumerate(overlaps):
        if table is not None and not scene.jumps.jumped[t]:
            key = offers[t].source * len(timeline) + offers[t].target
            place = np.searchsorted(table[0], key)
            cover[link_start[t] : link_start[t + 1]] = table[1][place] * (table[0][place] == key)
    columns = [source, target, timeline.points.take(target, axis=1) - carried.take(source, axis=1), cover]

    if len((bridges := _bridges(scene, expectation, expected))[0]):
        place = np.searchsorted(source, bridges[0], "right")
        first, second = (link + np.searchsorted(place, link, "right") for link in (first, second))
        columns = [
            np.insert(old, place, new, axis=-1) for old, new in zip(columns, [*bridges, np.nan], strict=True)
        ]
    source, target, step, cover = columns
    time = timeline.time.astype(np.float32)[timeline.frame]
    elapsed = time[target] - time[source]
    unlikeness, doubt, sisters = compare_embeddings(timeline, embeddings, source, target, first, second)
    links = Links(source, target, elapsed, step.astype(np.float32) / elapsed, cover, unlikeness, doubt)
    return links, Forks(first, second, sisters)


def _bridges(scene: Scene, expectation: Expectation, expected: Floats) -> list[np.ndarray]:
    """Sources, targets and steps of links that skip frames, from cells that may end to cells that may start."""
    timeline, drift, interval = scene.timeline, scene.context["drift"], scene.timeline.interval
    found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((timeline.dimensions, 0)))]
    loose = (expectation.may_end > _LOOSE).nonzero()[0]
    bounds = np.searchsorted(loose, timeline.start)
    source, place, origin = found[0][0], found[0][2], found[0][2]
    # Walk forwards with every recent loose end. Each rides on the stage's motion at the cell nearest to it.
    for t in range(1, len(timeline.time) if len(loose) else 0):
        fresh = loose[bounds[t - 1] : bounds[t]]
        kept = timeline.frame[source] >= t - 1 - LONGEST_GAP
        source, old = np.append(source[kept], fresh), kept.sum()
        if not len(source):
            continue
        place = np.hstack([place[:, kept], expected[fresh].T])
        origin = np.hstack([origin[:, kept], timeline.points[:, fresh] + scene.jumps.outgoing[:, fresh]])
        near = nearest(timeline.trees[t], place.T, 4, threads=1).cell
        row, rank = (
            (near[:old] >= 0) & (expectation.may_start[near[:old] + timeline.start[t]] > _LOOSE)
        ).nonzero()
        target = near[row, rank] + timeline.start[t]
        found.append((source[row], target, timeline.points[:, target] - origin[:, row]))
        guide = near[:, 0] + timeline.start[t]
        ride = scene.jumps.outgoing[:, guide] + (drift[:, guide] - drift[:, source]) * interval[t]
        origin += ride
        place += ride + expectation.velocity[:, source] * interval[t]
    columns = tuple(np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    return select(columns, columns[0].argsort(kind="stable"))


@kernel
def _gate(
    targets: Floats, axes: Axes, expected: Floats, near: Indices, gates: _Gates, scratch: Floats, out: _Offers
) -> tuple[int, int]:
    """Keep each cell's best few pairs of daughters, the links that they need, and the links within reach."""
    links, forks, count = 0, 0, min(near.shape[1], len(targets))
    costs, pairs, link_of = scratch[0], scratch[1], scratch[2]
    for i in range(len(near)):
        centre, kept, worst = load(expected, i, axes), 0, _WORST_FORK
        for b in range(count):
            other = load(targets, near[i, b], axes)
            loose = gates.doubt[i] + gates.may_start[near[i, b]]
            link_of[b] = b < 2 or (loose > 1e-3 and squared_distance(other, centre, axes) < gates.move[i])
            for a in range(b):
                # A cell with no other explanation is worth a longer shot.
                need = min(
                    0.1 * gates.doubt[i] + gates.may_start[near[i, a]] + gates.may_start[near[i, b]], 1.0
                )
                if need < 1e-4:
                    continue
                one = load(targets, near[i, a], axes)
                middle = times(add(one, other), 0.5, axes)
                cost = 1 + squared_distance(middle, centre, axes) / gates.midpoint[i]
                cost /= 1 + 10 * need
                if cost < worst:
                    # r + 1 / r - 2 is close to log(r) squared.
                    ratio = squared_distance(one, other, axes) / gates.separation + 0.05
                    cost *= 1 + (ratio + 1 / ratio - 2) / gates.separation_width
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
            out.first[forks], out.second[forks] = (
                link_of[int(pairs[slot]) // 16],
                link_of[int(pairs[slot]) % 16],
            )
            forks += 1
    return links, forks
