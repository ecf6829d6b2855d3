"""What the links believed so far say about each cell's surroundings and its past.

A cell is left out of every average that is used to judge it, or a wrong link would confirm itself.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel, run_chunks
from cellweave.engine.graph import Floats, Indices
from cellweave.engine.motion.options import Origins, Outcomes, PossibleLinks, sum_by
from cellweave.engine.motion.surroundings import CLOSE, NEIGHBOURS, SLOPE, WIDE
from cellweave.engine.motion.timeline import Timeline
from cellweave.engine.vectors import ZERO, Axes, add, dot, load, store, subtract, times

Context = dict[str, np.ndarray]


class _Steps(NamedTuple):
    """One row a cell: its expected steps out of its frame and into it."""

    outgoing: Floats
    incoming: Floats
    trust: Floats  # in the outgoing step
    arrived: Floats  # the probability of the incoming one
    surprise: Floats  # how far the outgoing step was from its forecast


class _Flow(NamedTuple):
    """Neighbours' steps, averaged."""

    close_flow: np.ndarray
    wide_flow: np.ndarray
    flow_slope: np.ndarray
    inflow: np.ndarray
    local_unrest: np.ndarray


class _Past(NamedTuple):
    """Averages along each cell's track that fade with time."""

    heading: np.ndarray
    mobility: np.ndarray
    newborn: np.ndarray
    young: np.ndarray


_VECTORS = (*_Flow._fields[:-1], "heading", "drift", "last_drift")
_NUMBERS = ("local_unrest", "frame_unrest", "mobility", "newborn", "young", "endings", "forkings", "births")


def blank_context(timeline: Timeline) -> Context:
    count = len(timeline)
    context: Context = dict.fromkeys(_VECTORS, np.zeros((timeline.dimensions, count), np.float32))
    context |= dict.fromkeys(_NUMBERS, np.zeros(count, np.float32))
    return context | {f"{name}_trend": np.zeros_like(trait.values) for name, trait in timeline.traits.items()}


def read_context(
    timeline: Timeline,
    links: PossibleLinks,
    outcomes: Outcomes,
    origins: Origins,
    expected: np.ndarray,
    typical_step: float,
    trust_pauses: bool,
    threads: int | None,
) -> Context:
    """`expected` is the velocity that was forecast for each cell.

    Links across a pause are guesses until velocities are known. Unless `trust_pauses`, the flow there is
    taken to be what it was before.
    """
    count, dimensions, frame = len(timeline), timeline.dimensions, timeline.frame
    axes, variance = tuple(range(dimensions)), dimensions * typical_step**2
    steps = _Steps(*np.zeros((2, count, dimensions)), *np.zeros((3, count)))
    _sum_steps(links, origins, expected, variance, axes, steps)
    if not trust_pauses:
        paused = timeline.interval[frame] > 1.5
        steps.outgoing[paused], steps.trust[paused] = steps.incoming[paused], steps.arrived[paused]
        steps.surprise[paused] = 1.0
    moved = sum_by(links.source, outcomes.move, count)

    drift = _among_others(timeline, steps.outgoing.T, steps.trust, 2.0)
    last_drift = _among_others(timeline, steps.incoming.T, steps.arrived, 2.0)
    steps.surprise[:] -= (steps.surprise * steps.trust).sum() / (steps.trust.sum() + 1e-9)
    frame_unrest = _among_others(timeline, steps.surprise, steps.trust, 5.0)
    flow = _Flow._make([*np.empty((4, dimensions, count), np.float32), np.empty(count, np.float32)])
    run_chunks(_average, count, *timeline.surroundings[:2], steps, axes, flow, threads=threads)
    past = _Past(np.zeros((dimensions, count), np.float32), *np.zeros((3, count), np.float32))
    _follow(links, origins, flow.wide_flow, variance, axes, past)

    context = flow._asdict() | past._asdict()
    context |= {"drift": drift, "last_drift": last_drift, "frame_unrest": frame_unrest}
    last = len(timeline.time) - 1
    context["endings"] = _frame_rate(timeline, outcomes.end, frame < last)
    context["forkings"] = _frame_rate(
        timeline, sum_by(links.source, origins.daughter, count) / 2, frame < last
    )
    context["births"] = _frame_rate(timeline, origins.born, frame > 0)
    for name, trait in timeline.traits.items():
        change = (trait.values.take(links.target, axis=1) - trait.values.take(links.source, axis=1)).clip(
            -1, 1
        )
        own = np.array([sum_by(links.source, row * outcomes.move, count) for row in change]) / (moved + 1e-9)
        context[f"{name}_trend"] = _among_others(timeline, own, moved, 5.0)
    return context


def _among_others(timeline: Timeline, values: np.ndarray, weight: Floats, doubt: float) -> np.ndarray:
    """The mean over the other cells of each cell's frame, and `doubt` imagined cells with the value 0."""
    weighted, counts = values * weight, np.diff(timeline.start)
    total = timeline.frame_sums(weighted).repeat(counts, axis=-1) - weighted
    return (total / ((timeline.frame_sums(weight) + doubt).repeat(counts) - weight)).astype(np.float32, "C")


def _frame_rate(timeline: Timeline, happened: Floats, possible: np.ndarray) -> np.ndarray:
    """Log of how much more often than usual something happens to the other cells of each cell's frame."""
    counts = np.diff(timeline.start)
    usual = (counts - 1) * happened[possible].mean() + 3
    others = (timeline.frame_sums(happened) + 3).repeat(counts) - happened
    return np.log((others / usual.repeat(counts)).astype(np.float32))


@kernel
def _sum_steps(
    links: PossibleLinks, origins: Origins, expected: np.ndarray, variance: float, axes: Axes, steps: _Steps
) -> None:
    link = 0
    while link < len(links.source):
        cell, total, square, weight, moved = links.source[link], ZERO, 0.0, 1e-9, 0.0
        forecast = load(expected.T, cell, axes)
        while link < len(links.source) and links.source[link] == cell:
            velocity, target = load(links.velocity.T, link, axes), links.target[link]
            chance = origins.moved[link]
            error, either = subtract(velocity, forecast), chance + origins.daughter[link] / 2
            total, weight = add(total, times(velocity, either, axes)), weight + either
            square, moved = square + chance * dot(error, error, axes), moved + chance
            store(
                steps.incoming,
                target,
                axes,
                add(load(steps.incoming, target, axes), times(velocity, chance, axes)),
            )
            steps.arrived[target] += chance
            link += 1
        mean = times(total, 1 / weight, axes)
        error = subtract(mean, forecast)
        miss = dot(error, error, axes) / variance
        square = max(square / (weight * variance), miss)
        store(steps.outgoing, cell, axes, mean)
        # A cell that is torn between partners, divides or strays says less about its neighbours.
        steps.trust[cell] = (weight + moved) / 2 / ((1 + square - miss) * (1 + miss / 8))
        steps.surprise[cell] = math.log(0.3 + square)
    for cell in range(len(steps.arrived)):
        store(
            steps.incoming,
            cell,
            axes,
            times(load(steps.incoming, cell, axes), 1 / (steps.arrived[cell] + 1e-9), axes),
        )


@kernel
def _average(
    begin: int, end: int, neighbours: Indices, kernels: np.ndarray, steps: _Steps, axes: Axes, flow: _Flow
) -> None:
    for i in range(begin, end):
        close, wide, slope, inflow, unrest = ZERO, ZERO, ZERO, ZERO, 0.0
        close_sum, wide_sum, slope_sum, inflow_sum = 0.01, 0.01, 0.0, 0.01
        for k in range(NEIGHBOURS):
            j = neighbours[i, k]
            step, trust = load(steps.outgoing, j, axes), steps.trust[j]
            a, b, c = kernels[i, CLOSE, k] * trust, kernels[i, WIDE, k] * trust, kernels[i, SLOPE, k] * trust
            close, close_sum = add(close, times(step, a, axes)), close_sum + a
            wide, wide_sum = add(wide, times(step, b, axes)), wide_sum + b
            slope, slope_sum = add(slope, times(step, c, axes)), slope_sum + c
            unrest += b * steps.surprise[j]
            a = kernels[i, WIDE, k] * steps.arrived[j]
            inflow, inflow_sum = add(inflow, times(load(steps.incoming, j, axes), a, axes)), inflow_sum + a
        wide = times(wide, 1 / wide_sum, axes)
        store(flow.close_flow.T, i, axes, times(close, 1 / close_sum, axes))
        store(flow.wide_flow.T, i, axes, wide)
        store(
            flow.flow_slope.T,
            i,
            axes,
            times(subtract(slope, times(wide, slope_sum, axes)), 1 / wide_sum, axes),
        )
        store(flow.inflow.T, i, axes, times(inflow, 1 / inflow_sum, axes))
        flow.local_unrest[i] = unrest / (wide_sum + 0.1)


@kernel
def _follow(
    links: PossibleLinks, origins: Origins, flow: np.ndarray, variance: float, axes: Axes, past: _Past
) -> None:
    """Links are in order of time, so a cell's past is complete before it is handed on."""
    for link in range(len(links.source)):
        source, target, chance = links.source[link], links.target[link], origins.moved[link]
        past.newborn[target] += origins.daughter[link] + chance * 0.6 * past.newborn[source]
        past.young[target] += origins.daughter[link] + chance * 0.9 * past.young[source]
        if chance > 1e-3:
            own = subtract(load(links.velocity.T, link, axes), load(flow.T, source, axes))
            heading = add(
                times(load(past.heading.T, source, axes), 0.6 * chance, axes), times(own, 0.4 * chance, axes)
            )
            store(past.heading.T, target, axes, add(load(past.heading.T, target, axes), heading))
            speed = math.log(0.3 + dot(own, own, axes) / variance)
            past.mobility[target] += chance * (0.7 * past.mobility[source] + 0.3 * speed)
