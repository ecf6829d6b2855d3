"""Stage jumps: motion of a whole frame that is too large for nearest neighbours to reveal."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellweave.engine.cells import Cells
from cellweave.engine.graph import Floats
from cellweave.engine.matching import match
from cellweave.engine.motion.timeline import Priors, Snapshot, Timeline
from cellweave.engine.tree import Tree, build_tree, nearest

_SAMPLE = 128
_VOTERS = 48
_TOLERANCE = 0.3  # how close a cell must land to another to count, in gaps between neighbours
_PROBES = 3
# A fit is 0 if no more cells land than by chance, and 1 if all do.
_POOR_FIT = 0.4
_NO_FIT = 0.15


_THROWS = np.random.default_rng(0).normal(0, 1.5, (_SAMPLE, 3))


class Jumps(NamedTuple):
    outgoing: Floats  # (d, n): how far each cell is carried on the way to the next frame
    incoming: Floats  # and on the way from the last
    jumped: np.ndarray  # one a frame
    step: float  # a first guess at the motion that is left, along one axis


def find_jumps(
    timeline: Timeline, snapshots: Sequence[Snapshot], priors: Priors | None, threads: int | None
) -> Jumps:
    """Search the pairs that fit worse than the rest, and every pair that fits badly if probes find jumps."""
    trees, pairs = timeline.trees, len(timeline.trees) - 1
    moved = [_expected(timeline, snapshots, priors, t) for t in range(pairs)]
    misses = [_misses(points, trees[t + 1]) for t, points in enumerate(moved)]
    chance = np.array([_landed_by_chance(points, trees[t + 1]) for t, points in enumerate(moved)])
    fit = (np.array([_landed(miss) for miss in misses]) - chance) / (1.001 - chance)
    usual, failures = np.median(fit), 0
    for t in np.argsort(fit, kind="stable").tolist():
        unusual = fit[t] < 0.6 * usual and len(misses[t]) * (usual - fit[t]) > 3
        if fit[t] < _POOR_FIT and (failures < _PROBES or unusual):
            better = _realign(moved[t], trees[t + 1], chance[t], threads)
            failures += 1 if better is None else -_PROBES
            if better is not None:
                moved[t], misses[t] = better, _misses(better, trees[t + 1])

    outgoing, incoming = np.zeros((2, *timeline.points.shape))
    jumped = np.array([points is not tree.points for points, tree in zip(moved, trees, strict=False)])
    for t in jumped.nonzero()[0]:
        outgoing[:, timeline.cells(t)] = shift = (moved[t] - trees[t].points).T
        landed = build_tree(moved[t])
        guide = landed.row[nearest(landed, trees[t + 1].points, 1, threads=threads).cell[:, 0]]
        incoming[:, timeline.cells(t + 1)] = shift[:, guide]
    speeds = np.concatenate(
        [miss / interval for miss, interval in zip(misses, timeline.interval, strict=False)]
    )
    step = np.median(speeds) / math.sqrt(timeline.dimensions - 0.6)
    return Jumps(outgoing, incoming, jumped, float(max(step, speeds.clip(max=0.5).mean() / 4, 0.01)))


def _expected(timeline: Timeline, snapshots: Sequence[Snapshot], priors: Priors | None, t: int) -> Floats:
    source, target = timeline.index[t : t + 2]
    given = None if priors is None else priors(source, target, snapshots[source].cells.points)
    tree = timeline.trees[t]
    return tree.points if given is None else (given[tree.row] - timeline.origin.T) / timeline.unit


def _spread_sample(points: Floats, count: int) -> Floats:
    return points[:: -(-len(points) // count)]


def _misses(points: Floats, tree: Tree) -> Floats:
    return np.sqrt(nearest(tree, _spread_sample(points, _SAMPLE), 1, threads=1).squared_distance[:, 0])


def _landed(misses: Floats) -> float:
    return float(np.exp(-0.5 * (misses / _TOLERANCE) ** 2).mean())


def _landed_by_chance(points: Floats, tree: Tree) -> float:
    """How well the points land when each is thrown a few gaps away at random."""
    sample = _spread_sample(points, _SAMPLE)
    return _landed(_misses(sample + _THROWS[: len(sample), : points.shape[1]], tree))


def _realign(points: Floats, tree: Tree, chance: float, threads: int | None) -> Floats | None:
    """The points after a shift or, failing that, a turn, if clearly more of them then land on a cell."""
    misses = _misses(points, tree)
    # A shift can always land one cell, and the best of many lands a few more by chance.
    luck = (1 + 0.9 * math.sqrt(len(misses))) / len(misses)
    best, landed = None, max(_landed(misses), chance * (len(misses) > 12)) + luck
    if landed > 1:
        return None
    for moved in (points + shift for shift in _voted_shifts(points, tree)):
        if (share := _landed(_misses(moved, tree))) > landed:
            best, landed = moved, share
    if (_landed(misses) - chance) < _NO_FIT * (1 - chance) and landed - chance < _POOR_FIT * (1 - chance):
        turned = _matched(points, tree, threads)
        if turned is not None and _landed(_misses(turned, tree)) > landed:
            best = turned
    return best


def _voted_shifts(points: Floats, tree: Tree) -> list[Floats]:
    """The commonest offsets from a few cells to the cells of the next frame, each refined."""
    voters, sample = _spread_sample(points, _VOTERS), _spread_sample(points, _SAMPLE)
    targets = tree.points
    if len(targets) > 2000:
        targets = targets[nearest(tree, voters, 2000, threads=1).cell]
    offsets = (targets - voters[:, None]).reshape(-1, points.shape[1])
    shifts = []
    # Two grids, half a box apart, so that a cluster is not always cut by a border.
    for phase in (0.0, 0.5):
        box = np.floor(offsets / (2.5 * _TOLERANCE) + phase).astype(np.int64) @ (
            1 << 20 * np.arange(points.shape[1])
        )
        boxes, votes = np.unique(box, return_counts=True)
        for winner in boxes[np.argsort(-votes, kind="stable")[:3]]:
            shift = offsets[box == winner].mean(axis=0)
            for _ in range(2):
                found = nearest(tree, sample + shift, 1, threads=1)
                weight = np.exp(-0.5 * found.squared_distance[:, 0] / _TOLERANCE**2) + 1e-12
                shift = weight @ (tree.points[found.cell[:, 0]] - sample) / weight.sum()
            shifts.append(shift)
    return shifts


def _matched(points: Floats, tree: Tree, threads: int | None) -> Floats | None:
    """Carry the points by the affine map of the links that the section matcher finds."""
    found = match(Cells(points), Cells(tree.points), threads=threads)
    if len(found.source) < max(8, 0.3 * len(points)):
        return None
    design = np.column_stack([points - points.mean(axis=0), np.ones(len(points))])
    steps = tree.points[found.target] - points[found.source]
    return points + design @ np.linalg.lstsq(design[found.source], steps, rcond=1e-6)[0]
