"""Flow: how the other cells around each cell are believed to move. The motion cue forecasts from it.

A cell is left out of every average that is used to judge it, or a wrong link would confirm itself.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel, run_chunks
from cellweave.engine.arrays import Floats, Indices, sum_by
from cellweave.engine.graph import Beliefs
from cellweave.engine.timeline import Timeline
from cellweave.engine.vectors import ZERO, Axes, add, add_outer, dot, load, solve, store, subtract, times

MEAN, SLOPE = range(2)
# The trust in an imagined neighbour at rest. It outweighs a lone one that has strayed.
_STILL = 0.05
# In usual intervals. Links across a longer pause are guesses, so the flow there is what it was before.
_PAUSE = 2.5


class Flow(NamedTuple):
    """One row a cell."""

    drift: Floats  # the mean step in its frame
    local: Floats  # the mean step of its neighbours
    slope: Floats  # what a plane through their steps adds to that, which matters at a colony's rim
    unrest: Floats  # log of how far they strayed from their forecasts, in typical steps squared


def neighbour_weights(timeline: Timeline, threads: int | None) -> Floats:
    weights = np.zeros((len(timeline), 2, timeline.neighbours.shape[1]), np.float32)
    arguments = timeline.points, timeline.trees.trees.axes, timeline.neighbours, weights
    run_chunks(_weigh, len(timeline), *arguments, threads=threads)
    return weights


def read_flow(
    timeline: Timeline,
    weights: Floats,
    beliefs: Beliefs,
    forecast: Floats,
    variance: float,
    threads: int | None,
) -> Flow:
    """`forecast` is each cell's expected velocity, and `variance` a typical step's squared length."""
    graph, axes, count = beliefs.graph, timeline.trees.trees.axes, len(timeline)
    steps = np.zeros((count, len(axes) + 2), np.float32)
    links = graph.start, graph.measures["offset"], beliefs.link, beliefs.move
    _mean_steps(*links, forecast, variance, axes, steps)
    if (paused := timeline.interval > _PAUSE).any():
        last = (*graph.measures["offset"].T, 0.0, 1.0)
        steps[paused] = np.column_stack(
            [sum_by(graph.target, part * beliefs.move, count)[paused] for part in last]
        )
    others = timeline.among_others(steps)
    usual = float(steps[:, -2].sum() / (steps[:, -1].sum() + 1e-9))
    # As if two more cells had stood still.
    drift = others[:, :-2] / (others[:, -1:] + 2)
    flow = Flow(drift, np.empty_like(drift), np.empty_like(drift), np.empty(count, np.float32))
    run_chunks(_average, count, timeline.neighbours, weights, steps, usual, axes, *flow[1:], threads=threads)
    return flow


@kernel
def _weigh(begin: int, end: int, points: Floats, axes: Axes, neighbours: Indices, out: Floats) -> None:
    """Fill `out`, (n, 2, k), from `points`, (n, d), and `neighbours`, (n, k).

    MEAN is proportional to 1 / (r^2 + distance^2), where r reaches the fourth neighbour, and sums to 1.
    SLOPE = -MEAN * (side - centre) @ (spread + r^2 / 10)^-1 @ centre, for the sides' centre and spread.
    """
    for i in range(begin, end):
        here, weights, near, count = load(points, i, axes), out[i], neighbours[i], 0
        while count < len(near) and near[count] >= 0:
            count += 1
        if not count:
            continue
        side = subtract(load(points, near[min(3, count - 1)], axes), here)
        reach, total, centre = dot(side, side, axes) + 1e-9, 0.0, ZERO
        for k in range(count):
            side = subtract(load(points, near[k], axes), here)
            weight = reach / (reach + dot(side, side, axes))
            weights[MEAN, k], total, centre = weight, total + weight, add(centre, times(side, weight, axes))
        centre, ridge = times(centre, 1 / total, axes), 0.1 * reach
        middle, spread = add(here, centre), ((ridge, 0.0, 0.0), (0.0, ridge, 0.0), (0.0, 0.0, ridge))
        for k in range(count):
            weights[MEAN, k] *= 1 / total
            side = subtract(load(points, near[k], axes), middle)
            spread = add_outer(spread, times(side, weights[MEAN, k], axes), side, axes)
        towards = solve(spread, centre, axes)
        for k in range(count):
            side = subtract(load(points, near[k], axes), middle)
            weights[SLOPE, k] = -weights[MEAN, k] * dot(side, towards, axes)


@kernel
def _mean_steps(
    start: Indices,
    velocity: Floats,
    link: Floats,
    move: Floats,
    forecast: Floats,
    variance: float,
    axes: Axes,
    out: Floats,
) -> None:
    """Fill `out`, (n, d + 2), with each cell's trust times: its mean step, its surprise, and 1.

    With errors from the `forecast`, (n, d), in `variance`s: miss is the mean step's squared error, square
    the mean of the moves', surprise = log(0.3 + square), and trust falls with square - miss and with miss.
    """
    for cell in range(len(start) - 1):
        total, square, weight, moved, expected = ZERO, 0.0, 1e-9, 0.0, load(forecast, cell, axes)
        for k in range(start[cell], start[cell + 1]):
            step, either = load(velocity, k, axes), (link[k] + move[k]) / 2
            error = subtract(step, expected)
            total, weight = add(total, times(step, either, axes)), weight + either
            square, moved = square + move[k] * dot(error, error, axes), moved + move[k]
        mean = times(total, 1 / weight, axes)
        error = subtract(mean, expected)
        miss = dot(error, error, axes) / variance
        square = max(square / (weight * variance), miss)
        # A cell that is torn between partners, divides or strays says less about its neighbours.
        trust = (weight + moved) / 2 / ((1 + square - miss) * (1 + miss / 8))
        store(out, cell, axes, times(mean, trust, axes))
        out[cell, len(axes)], out[cell, len(axes) + 1] = trust * math.log(np.float32(0.3 + square)), trust


@kernel
def _average(
    begin: int,
    end: int,
    neighbours: Indices,
    weights: Floats,
    steps: Floats,
    usual: float,
    axes: Axes,
    local: Floats,
    slope: Floats,
    unrest: Floats,
) -> None:
    """Average the `steps` of `_mean_steps` over each cell's `neighbours`, by the `weights` of `_weigh`.

    local = sum(MEAN trust step) / sum(MEAN trust), slope = sum(SLOPE trust (step - local)) / sum(MEAN trust),
    both (n, d), and unrest, (n,), is the mean surprise less the `usual` one.
    """
    for i in range(begin, end):
        mean, tilt, surprise, total, tilt_total = ZERO, ZERO, 0.0, _STILL, 0.0
        for k in range(neighbours.shape[1]):
            other, a, b = max(neighbours[i, k], 0), weights[i, MEAN, k], weights[i, SLOPE, k]
            step, trust = load(steps, other, axes), steps[other, len(axes) + 1]
            mean, total = add(mean, times(step, a, axes)), total + a * trust
            tilt, tilt_total = add(tilt, times(step, b, axes)), tilt_total + b * trust
            surprise += a * (steps[other, len(axes)] - usual * trust)
        mean = times(mean, 1 / total, axes)
        store(local, i, axes, mean)
        store(slope, i, axes, times(subtract(tilt, times(mean, tilt_total, axes)), 1 / total, axes))
        unrest[i] = surprise / (total + _STILL)
