"""Motion: a cell's step, forecast from its neighbours' steps and from how it arrived."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices, squared_length
from cellweave.engine.cues.flow import neighbour_weights, read_flow
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.memory import remember
from cellweave.engine.propose.stage_jumps import Jumps
from cellweave.engine.regression import Features, Student
from cellweave.engine.timeline import Timeline

# The variance of a displacement grows with this power of time: between diffusion (1) and drift (2).
SPREADING = 1.3
# A less likely way of arriving is not followed.
_WORTH_FOLLOWING = 0.01
FAR = 1000.0
REACH = 0.6
MEAN = {"drift": 1.0, "flow": 0.6, "slope": 0.0, "own": 0.3, "inherited": 0.0, "heading": 0.0}
VAR = {"unrest": 0.3, "unlinked": 0.0, "daughter": 0.0, "speed": 0.1, "mobility": 0.0}
BACK = 1.0
CH = 6.0
PW = 3
BROAD = 2.0
G = 0.5


class Arrivals(NamedTuple):
    """The ways in which cells may have arrived: first each cell by no link, then by the likely links."""

    cell: Indices
    link: Indices  # of those after the first
    weight: Floats  # its probability, leaving out what the cell does next


class Motion:
    """score = log(sum over the source's arrivals of weight * t(velocity; forecast) / the density of cells)

    The same factor, summed over what a cell does next, scores the links by which it may have arrived. These
    are the messages that run along time. It reads the measure `offset`, which is a velocity.
    """

    def __init__(self, timeline: Timeline, jumps: Jumps, features: Features, threads: int | None) -> None:
        """The variance may depend on the `features`."""
        self.timeline, self._features, self._threads = timeline, features, threads
        (count, dimensions), step = timeline.points.shape, jumps.step
        self.carried, frame = jumps.carried, timeline.cells.frame
        self.came_from = timeline.points - np.diff(jumps.stage, axis=0, prepend=0).take(frame, axis=0)
        log_variance = {"one": 2 * math.log(step)} | VAR | dict.fromkeys(features, 0.0)
        self.student = Student(dimensions, MEAN, log_variance, step / 10)
        self._typical, self._weights = dimensions * step**2, neighbour_weights(timeline, threads)
        self._everyone = np.arange(count, dtype=np.int32)
        self._arrivals = Arrivals(self._everyone, self._everyone[:0], np.ones(count))
        features = dict.fromkeys([*MEAN, *log_variance], 0.0)
        sources = timeline.cells.start[-2]
        miss = np.zeros(count)
        miss[:sources] = timeline.trees.nearest(frame[:sources] + 1, self.carried[:sources], 1).squared_distance[:, 0]
        miss = np.minimum(miss * np.exp(timeline.log_density * (2 / dimensions)) * CH, 2)
        miss = (miss[timeline.neighbours] * self._weights[:, 0]).sum(axis=1)
        features["unrest"] = np.log1p(miss**PW * BROAD / step**2) / VAR["unrest"]
        self._terms = self.student.terms(features, count)
        self._beliefs: Beliefs | None = None
        self._forecast()

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._beliefs, velocity = beliefs, graph.measures["offset"]
        flow = read_flow(self.timeline, self._weights, beliefs, self.velocity, self._typical, self._threads)
        own = velocity - flow.local.take(graph.source, axis=0)
        speed = np.log(0.3 + squared_length(own) * np.float32(1 / self._typical))
        past = remember(
            beliefs, np.column_stack([own, speed]) * beliefs.move[:, None].astype(np.float32), 0.65
        )

        link = (beliefs.link > _WORTH_FOLLOWING).nonzero()[0].astype(np.int32)
        cell, count = np.append(self._everyone, graph.target.take(link)), len(self._everyone)
        probability = np.append(beliefs.starts + 1e-4, beliefs.link.take(link))
        weight = probability.copy()
        weight[count:] /= graph.measure("future", lambda: np.ones(len(graph))).take(link)
        weight /= np.bincount(cell, weight).take(cell)
        self._arrivals = Arrivals(cell, link, weight)

        def arrived(values: Floats) -> Floats:
            return np.concatenate(
                [np.zeros((count, *values.shape[1:]), np.float32), values], dtype=np.float32
            )

        moved = (beliefs.move.take(link) / beliefs.link.take(link)).astype(np.float32)
        own, past = (
            own.take(link, axis=0),
            past.take(graph.source.take(link), axis=0) * (0.35 * moved[:, None]),
        )
        around = {
            "drift": flow.drift,
            "flow": flow.local - flow.drift,
            "slope": flow.slope,
            "unrest": flow.unrest,
        }
        features = {name: values.take(cell, axis=0) for name, values in (around | self._features).items()}
        features |= {
            "own": arrived(own * moved[:, None]),
            "inherited": arrived(own * (1 - moved[:, None])),
            "heading": arrived(past[:, :-1]),
            "mobility": arrived(past[:, -1]),
            "speed": arrived(speed.take(link) * moved),
            "daughter": arrived(1 - moved),
            "unlinked": 1 - arrived(np.ones(len(link))),
        }
        self._terms = self.student.terms(features, len(cell))
        arrival, onward = self._continuations(graph)
        both = probability.take(arrival) * beliefs.move.take(onward)
        self.student.fit(
            self._terms, arrival, velocity.take(onward, axis=0), both, (self._wider(graph) + G * graph.measures.get('resized', 0)).take(onward)
        )
        self._forecast()

    def score(self, graph: Graph) -> Scores:
        arrival, onward = self._continuations(graph)
        velocity, wider = graph.measures["offset"], self._wider(graph)
        values = velocity.take(onward, axis=0), (wider + G * graph.measures.get('resized', 0)).take(onward)
        density = np.exp(self.student.log_density(self._terms, arrival, *values, self._threads))
        likelihood = np.bincount(onward, density * self._arrivals.weight.take(arrival), len(graph)) + 1e-30
        # Densities are of displacements, which are velocities times the time.
        chance = self.timeline.log_density.take(graph.target) + wider * (velocity.shape[1] / (SPREADING - 2))
        move = np.log(likelihood.astype(np.float32)) - chance
        # Heavy tails would let a cell that vanishes take any newcomer in sight.
        miss = squared_length(velocity - self.velocity.take(graph.source, axis=0))
        move[
            (miss > FAR**2 * self.variance.take(graph.source) * np.exp(wider))
            & (miss > min(REACH**2, 250 * self._typical))
        ] -= 20
        beliefs, (cell, link, _) = self._beliefs, self._arrivals
        if beliefs is None or beliefs.graph is not graph:
            return Scores(move=move)
        future = np.bincount(arrival, density * (beliefs.move / likelihood).take(onward), len(cell))
        future += (1.001 - beliefs.moves).take(cell)
        count, graph.measures["future"] = len(self._everyone), np.ones(len(graph))
        graph.measures["future"][link] = (future[count:] / future.take(cell[count:])) ** BACK
        return Scores(link=np.log(graph.measures["future"]), move=move)

    def _forecast(self) -> None:
        """Each cell's `velocity` and its `variance` along one axis, averaged over its arrivals."""
        (cell, _, weight), student = self._arrivals, self.student
        log_variance = np.maximum(
            student.log_variance(self._terms.log_variance), np.float32(student.shape[1])
        )
        columns = *student.mean(self._terms.mean).T, np.exp(log_variance)
        *mean, self.variance = (np.bincount(cell, column * weight).astype(np.float32) for column in columns)
        self.velocity = np.column_stack(mean)

    def _wider(self, graph: Graph) -> Floats:
        """What the time that a link spans adds to the log variance of its velocity."""
        return graph.measure("wider", lambda: (SPREADING - 2) * np.log(graph.measures["elapsed"]))

    def _continuations(self, graph: Graph) -> tuple[Indices, Indices]:
        """Every pairing of an arrival at a cell with a link out of it."""
        cell = self._arrivals.cell
        pairs = np.empty((2, _pair_up(cell, graph.start, np.empty((2, 0), np.int32))), np.int32)
        _pair_up(cell, graph.start, pairs)
        return pairs[0], pairs[1]


@kernel
def _pair_up(cell: Indices, start: Indices, out: Indices) -> int:
    """Count the (k, link) with start[cell[k]] <= link < start[cell[k] + 1], and list what fits in `out`, (2, m)."""
    count = 0
    for k in range(len(cell)):
        if cell[k] < len(start) - 1:
            for link in range(start[cell[k]], start[cell[k] + 1]):
                if count < out.shape[1]:
                    out[0, count], out[1, count] = k, link
                count += 1
    return count
