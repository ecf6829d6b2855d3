"""Motion: a cell's step, forecast from its neighbours' steps and from how it arrived."""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices, squared_length, sum_by
from cellweave.engine.cues.flow import MEAN, neighbour_weights, read_flow
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.memory import remember
from cellweave.engine.propose.stage_jumps import Jumps
from cellweave.engine.regression import Features, Student
from cellweave.engine.timeline import Timeline

# The variance of a displacement grows with this power of time: between diffusion (1) and drift (2).
SPREADING = 1.3
# A less likely way of arriving is not followed.
_WORTH_FOLLOWING = 0.01
# A cell's mobility is an average over about its last three steps.
_MEMORY = 0.65
# The priors of the forecast. A feature at 0 counts only if the sequence shows that it should.
_MEAN = {"drift": 1.0, "flow": 0.6, "slope": 0.0, "own": 0.1, "rush": 0.6, "inherited": 0.0}
_LOG_VARIANCE = {"unrest": 0.3, "unlinked": 0.0, "speed": 0.2, "mobility": 0.0}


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
        self._forecast()

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        link = (beliefs.link > _WORTH_FOLLOWING).nonzero()[0].astype(np.int32)
        cell = np.append(self._everyone, graph.target.take(link))
        probability = np.append(beliefs.starts + 1e-4, beliefs.link.take(link))
        weight = probability.copy()
        weight[len(self._everyone) :] /= graph.measure("future", lambda: np.ones(len(graph))).take(link)
        self._beliefs, self._arrivals = (
            beliefs,
            Arrivals(cell, link, weight / np.bincount(cell, weight).take(cell)),
        )
        self._terms = self.student.terms(self._arrival_features(graph, beliefs), len(cell))
        self._fitted_on = arrival, onward, velocity, wider = self._continuations(graph)
        self.student.fit(
            self._terms, arrival, velocity, probability.take(arrival) * beliefs.move.take(onward), wider
        )
        self._forecast()

    def score(self, graph: Graph) -> Scores:
        beliefs = self._beliefs if self._beliefs and self._beliefs.graph is graph else None
        arrival, onward, velocity, wider = self._fitted_on if beliefs else self._continuations(graph)
        (cell, link, weight), count = self._arrivals, len(self._everyone)
        density = np.exp(self.student.log_density(self._terms, arrival, velocity, wider))
        likelihood = sum_by(onward, density * weight.take(arrival), len(graph)) + 1e-30
        # Densities are of displacements, which are velocities times the time.
        chance = self.timeline.log_density.take(graph.target) + velocity.shape[1] * graph.measures["log_time"]
        move = np.log(likelihood.astype(np.float32)) - chance
        if beliefs is None:
            return Scores(move=move)
        future = sum_by(arrival, density * (beliefs.move / likelihood).take(onward), len(cell))
        future += (1.001 - beliefs.moves).take(cell)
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

    def _arrival_features(self, graph: Graph, beliefs: Beliefs) -> Features:
        """Motion is split into the frame's drift, the local flow on top of that, and the cell's own."""
        (cell, link, _), count = self._arrivals, len(self._everyone)
        flow = read_flow(self.timeline, self._weights, beliefs, self.velocity, self._typical, self._threads)
        own = graph.measures["offset"] - flow.local.take(graph.source, axis=0)
        speed = np.log(0.3 + squared_length(own) * np.float32(1 / self._typical))
        mobility = remember(beliefs, (1 - _MEMORY) * beliefs.move * speed, _MEMORY)
        moved = (beliefs.move.take(link) / beliefs.link.take(link)).astype(np.float32)
        # All are 0 for an arrival by no link.
        last, inherited = np.zeros((2, len(cell), own.shape[1]), np.float32)
        last_speed, earlier = np.zeros((2, len(cell)), np.float32)
        own = own.take(link, axis=0)
        last[count:], inherited[count:] = own * moved[:, None], own * (1 - moved[:, None])
        last_speed[count:] = speed.take(link) * moved
        earlier[count:] = mobility.take(graph.source.take(link)) * moved
        # A step far beyond the usual is no noise, and so persists.
        rush = last / (1 + 6 * np.exp(-last_speed))[:, None]
        around = flow._asdict() | {"flow": flow.local - flow.drift}
        features = {
            "own": last,
            "rush": rush,
            "inherited": inherited,
            "speed": last_speed,
            "mobility": earlier,
        }
        features["unlinked"] = np.arange(len(cell)) < count
        return features | {
            name: values.take(cell, axis=0) for name, values in around.items() if name != "local"
        }

    def _forecast(self) -> None:
        """Each cell's `velocity` and its `variance` along one axis, averaged over its arrivals."""
        (cell, _, weight), (mean, log_variance) = self._arrivals, self.student.forecast(self._terms)
        *axes, self.variance = (
            np.bincount(cell, row * weight).astype(np.float32) for row in (*mean.T, np.exp(log_variance))
        )
        self.velocity = np.column_stack(axes)

    def _continuations(self, graph: Graph) -> tuple[Indices, Indices, Floats, Floats]:
        """Every pairing of an arrival with a link out of its cell, with the link's velocity and widening."""
        cell = self._arrivals.cell
        pairs = np.empty((2, _pair_up(cell, graph.start, np.empty((2, 0), np.int32))), np.int32)
        _pair_up(cell, graph.start, pairs)
        wider = (SPREADING - 2) * graph.measures["log_time"] + graph.measures.get("resized", 0)
        return pairs[0], pairs[1], graph.measures["offset"].take(pairs[1], axis=0), wider.take(pairs[1])


@kernel
def _pair_up(cell: Indices, start: Indices, out: Indices) -> int:
    """Count the pairs (k, link) with start[cell[k]] <= link < start[cell[k] + 1].

    `out`, (2, m), gets those that fit.
    """
    count = 0
    for k in range(len(cell)):
        if cell[k] < len(start) - 1:
            for link in range(start[cell[k]], start[cell[k] + 1]):
                if count < out.shape[1]:
                    out[0, count], out[1, count] = k, link
                count += 1
    return count
