"""Motion: a cell's step, forecast from its neighbours' steps and from how it arrived."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices, squared_length, sum_by
from cellweave.engine.cues.flow import MEAN, Flow, neighbour_weights, read_flow
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.memory import remember
from cellweave.engine.propose.stage_jumps import Jumps
from cellweave.engine.regression import Student, Terms
from cellweave.engine.timeline import Timeline
from cellweave.engine.vectors import Axes, unsigned

# The variance of a displacement grows with this power of time: between diffusion (1) and drift (2).
SPREADING = 1.3
# A less likely way of arriving is not followed.
_WORTH_FOLLOWING = 0.04
# A cell's mobility is an average over about its last three steps.
_MEMORY = 0.65
# The share of moves that are first expected to be leaps, and the square of how far those go, in gaps.
_LEAPS, _LEAP_REACH = 0.03, 6.0
# The small chances of plain moves to be leaps add up to about so many, which show nothing.
_STRAY_LEAPS = 0.25
# The priors of the forecast. A feature at 0 counts only if the sequence shows that it should.
_MEAN = {"drift": 1.0, "flow": 0.6, "slope": 0.0, "own": 0.1, "rush": 0.6, "inherited": 0.0}
_LOG_VARIANCE = {"unrest": 0.3, "unlinked": 0.0, "speed": 0.2, "mobility": 0.0}


class Arrivals(NamedTuple):
    """The ways in which cells may have arrived: first each cell by no link, then by the likely links."""

    cell: Indices
    link: Indices  # of those after the first
    weight: Floats  # its probability, leaving out what the cell does next


class Steps(NamedTuple):
    """The last steps of the cells that arrived by a link."""

    own: Floats  # (links, d), for every link of the graph: its velocity less the local flow
    moved: Floats  # for each arrival, as are the rest: the chance that it was no division
    speed: Floats  # the log of that velocity's square, in typical steps
    persists: Floats  # the share of it that is too large for noise


class Motion:
    """score = log(sum over the source's arrivals of weight * t(velocity; forecast) + leaps) - log density

    A cell that is knocked loose leaps, whatever its forecast. The measure `leap` is the chance of that.

    The same factor, summed over what a cell does next, scores the links by which it may have arrived. These
    are the messages that run along time. It reads the measure `offset`, which is a velocity.
    """

    def __init__(self, timeline: Timeline, jumps: Jumps, threads: int | None) -> None:
        self.timeline, self.jumps, self._threads = timeline, jumps, threads
        count, dimensions = timeline.points.shape
        log_variance = {"one": 2 * math.log(jumps.step), **_LOG_VARIANCE}
        self.student = Student(dimensions, _MEAN, log_variance, jumps.step / 10)
        self._typical, self._weights = dimensions * jumps.step**2, neighbour_weights(timeline, threads)
        self._everyone = np.arange(count, dtype=np.int32)
        self._arrivals = Arrivals(self._everyone, self._everyone[:0], np.ones(count))
        unrest = np.log1p(self._opening_variance() / jumps.step**2) / _LOG_VARIANCE["unrest"]
        self._terms = self.student.terms(
            dict.fromkeys([*_MEAN, *log_variance], 0.0) | {"unrest": unrest}, count
        )
        self._beliefs: Beliefs | None = None
        self.leaps, self._others_leap = _LEAPS, np.full(count, _LEAPS)
        self._forecast()

    @property
    def expected(self) -> Floats:
        """Where each cell is forecast to be in the next frame."""
        return self.jumps.carried + self.velocity * self.timeline.interval[:, None]

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._steps = beliefs.move * (1 - graph.measures.get("leap", 0))
        # The opening's candidates hold no leaps, and so cannot tell how common they are.
        if self._beliefs:
            leapt = sum_by(graph.source, beliefs.move - self._steps, len(self._everyone))
            moves = beliefs.move.sum() + 1
            self.leaps = float(leapt.sum() / moves)
            # A cell's own leap is left out, or any end and a start nearby would confirm themselves as one.
            self._others_leap = (leapt.sum() - leapt - _STRAY_LEAPS).clip(0) / moves
        link = (beliefs.link > _WORTH_FOLLOWING).nonzero()[0].astype(np.int32)
        cell = np.append(self._everyone, graph.target.take(link))
        probability = np.append(beliefs.starts + 1e-4, beliefs.link.take(link))
        weight = probability.copy()
        weight[len(self._everyone) :] /= graph.measure("future", lambda: np.ones(len(graph))).take(link)
        self._beliefs, self._arrivals = (
            beliefs,
            Arrivals(cell, link, weight / np.bincount(cell, weight).take(cell)),
        )
        self._terms = self._arrival_terms(graph, beliefs)
        self._fitted_on = arrival, onward, velocity, wider = self._continuations(graph)
        self.student.fit(
            self._terms, arrival, velocity, probability.take(arrival) * self._steps.take(onward), wider
        )
        self._forecast()

    def score(self, graph: Graph) -> Scores:
        beliefs = self._beliefs if self._beliefs and self._beliefs.graph is graph else None
        arrival, onward, velocity, wider = self._fitted_on if beliefs else self._continuations(graph)
        (cell, link, weight), count = self._arrivals, len(self._everyone)
        density = np.exp(self.student.log_density(self._terms, arrival, velocity, wider))
        leap = graph.measure("leap density", lambda: _leap_density(graph.measures["offset"]))
        leap = leap * self._others_leap.take(graph.source)
        likelihood = sum_by(onward, density * weight.take(arrival), len(graph)) + leap + 1e-30
        graph.measures["leap"] = leap / likelihood
        # Densities are of displacements, which are velocities times the time.
        chance = self.timeline.log_density.take(graph.target) + velocity.shape[1] * graph.measures["log_time"]
        move = np.log(likelihood.astype(np.float32)) - chance
        if beliefs is None:
            return Scores(move=move)
        future = sum_by(arrival, density * (beliefs.move / likelihood).take(onward), len(cell))
        future += (1.001 - sum_by(graph.source, self._steps, count)).take(cell)
        graph.measures["future"] = np.ones(len(graph))
        graph.measures["future"][link] = future[count:] / future.take(cell[count:])
        return Scores(link=np.log(graph.measures["future"]), move=move)

    def _opening_variance(self) -> Floats:
        """Where cells land on the next frame's no better than by chance, they may have gone anywhere nearby.

        A narrow forecast there would link a sliding band one cell off. A broad one lets the triplets decide.
        """
        timeline, miss = self.timeline, np.zeros(len(self.timeline))
        miss[: timeline.cells.start[-2]] = self.jumps.near.squared_distance[:, 0]
        # In the plane, a point thrown among evenly spaced cells misses by about 1 in these units.
        miss = np.minimum(7 * miss * np.exp(timeline.log_density * (2 / timeline.dimensions)), 2)
        around = np.einsum("ij,ij->i", miss.take(timeline.neighbours), self._weights[:, MEAN])
        # A handful of cells can all land badly by luck.
        return 4 * (around * (timeline.neighbours[:, 5] >= 0)) ** 3

    def _arrival_terms(self, graph: Graph, beliefs: Beliefs) -> Terms:
        """Motion is split into the frame's drift, the local flow on top of that, and the cell's own."""
        (cell, link, _), terms = self._arrivals, self.student.empty_terms(len(self._arrivals.cell))
        flow = read_flow(self.timeline, self._weights, beliefs, self.velocity, self._typical, self._threads)
        own = graph.measures["offset"] - flow.local.take(graph.source, axis=0)
        speed = np.log(0.3 + squared_length(own) * np.float32(1 / self._typical))
        mobility = remember(beliefs, (1 - _MEMORY) * beliefs.move * speed, _MEMORY)
        moved = (beliefs.move.take(link) / beliefs.link.take(link)).astype(np.float32)
        last_speed = speed.take(link) * moved
        # A step far beyond the usual is no noise, and so persists.
        steps = Steps(own, moved, last_speed, 1 / (1 + 6 * np.exp(-last_speed)))
        _describe(cell, link, graph.source, flow, steps, mobility, self.timeline.trees.trees.axes, *terms)
        return terms

    def _forecast(self) -> None:
        """Each cell's `velocity` and its `variance` along one axis, averaged over its arrivals."""
        (cell, _, weight), (mean, log_variance) = self._arrivals, self.student.forecast(self._terms)
        self.velocity = np.zeros(self.timeline.points.shape, np.float32)
        self.variance = np.zeros(len(self.velocity), np.float32)
        _average(cell, weight, mean, np.exp(log_variance), self.velocity, self.variance)

    def _continuations(self, graph: Graph) -> tuple[Indices, Indices, Floats, Floats]:
        """Every pairing of an arrival with a link out of its cell, with the link's velocity and widening."""
        cell, offset = self._arrivals.cell, graph.measures["offset"]
        count = np.bincount(cell, minlength=len(self._everyone)).take(graph.source).sum()
        (arrival, onward), wider = np.empty((2, count), np.int32), np.empty(count, np.float32)
        velocity = np.empty((count, offset.shape[1]), np.float32)
        widening = (SPREADING - 2) * graph.measures["log_time"] + graph.measures.get("resized", 0)
        _pair_up(
            cell,
            graph.start,
            offset,
            widening,
            self.timeline.trees.trees.axes,
            arrival,
            onward,
            velocity,
            wider,
        )
        return arrival, onward, velocity, wider


def _leap_density(velocity: Floats) -> Floats:
    """Proportional to (1 + speed^2 / _LEAP_REACH)^-3."""
    half = velocity.shape[1] / 2
    peak = math.gamma(3) / math.gamma(3 - half) / (math.pi * _LEAP_REACH) ** half
    falloff = 1 / (1 + squared_length(velocity) * (1 / _LEAP_REACH))
    return peak * falloff * falloff * falloff


@kernel
def _pair_up(
    cell: Indices,
    start: Indices,
    offset: Floats,
    widening: Floats,
    axes: Axes,
    arrival: Indices,
    onward: Indices,
    velocity: Floats,
    wider: Floats,
) -> None:
    """List the pairs (k, link) with start[cell[k]] <= link < start[cell[k] + 1] in `arrival` and `onward`.

    Each also gets its link's `offset`, (links, d), as `velocity`, and its `widening` as `wider`.
    """
    pair = unsigned(0)
    for k in range(len(cell)):
        if cell[k] < len(start) - 1:
            for link in range(unsigned(start[cell[k]]), unsigned(start[cell[k] + 1])):
                arrival[pair], onward[pair], wider[pair] = k, link, widening[link]
                for axis in range(len(axes)):
                    velocity[pair, axis] = offset[link, axis]
                pair += unsigned(1)


@kernel
def _describe(
    cell: Indices,
    link: Indices,
    source: Indices,
    flow: Flow,
    steps: Steps,
    mobility: Floats,
    axes: Axes,
    mean: Floats,
    log_variance: Floats,
) -> None:
    """Fill each arrival's terms, (6, m, d) and (5, m), in the order of _MEAN and _LOG_VARIANCE.

    Those of the cell's own past are 0 for the first arrivals, which came by no link.
    """
    unlinked = len(cell) - len(link)
    for k in range(len(cell)):
        own, j = unsigned(cell[k]), unsigned(max(k - unlinked, 0))
        linked = k >= unlinked
        moved, persists = (steps.moved[j], steps.persists[j]) if linked else (np.float32(0), np.float32(0))
        for axis in range(len(axes)):
            step = steps.own[unsigned(link[j]), axis] if linked else np.float32(0)
            mean[0, k, axis], mean[2, k, axis] = flow.drift[own, axis], flow.slope[own, axis]
            mean[1, k, axis] = flow.local[own, axis] - flow.drift[own, axis]
            mean[3, k, axis], mean[4, k, axis] = step * moved, step * moved * persists
            mean[5, k, axis] = step - step * moved
        log_variance[0, k], log_variance[1, k], log_variance[2, k] = 1, flow.unrest[own], not linked
        log_variance[3, k] = steps.speed[j] if linked else 0
        log_variance[4, k] = mobility[source[link[j]]] * moved if linked else 0


@kernel
def _average(
    cell: Indices, weight: Floats, mean: Floats, spread: Floats, velocity: Floats, variance: Floats
) -> None:
    """Add each arrival's weight times its `mean`, (m, d), and its `spread`, (m,), to those of its cell."""
    for k in range(len(cell)):
        own = unsigned(cell[k])
        variance[own] += weight[k] * spread[k]
        for axis in range(mean.shape[1]):
            velocity[own, axis] += weight[k] * mean[k, axis]
