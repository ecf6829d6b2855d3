"""The factor that joins how a cell arrived to what it does next, for a block of cells.

Summing it over arrivals scores the cell's outcomes in the light of its past. Summing it over outcomes
scores its arrivals in the light of its future. These are the messages that run along time.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.motion.context import Context
from cellweave.engine.motion.drift import Jumps
from cellweave.engine.motion.features import arrival_features, birth_features
from cellweave.engine.motion.model import Model
from cellweave.engine.motion.options import Arrivals, Forks, Links, Outcomes, select, starts, sum_by
from cellweave.engine.motion.regression import Evidence, Forecast, Residuals, Student, squared_length
from cellweave.engine.motion.timeline import Timeline

# The variance of a displacement grows with this power of time: between diffusion (1) and drift (2).
_SPREADING = 1.3
_TINY = 1e-200


class Scene(NamedTuple):
    timeline: Timeline
    jumps: Jumps
    model: Model
    context: Context
    arrivals: Arrivals


class Scores(NamedTuple):
    """For the cells of one block, and their links, divisions and arrivals."""

    move: Floats
    fork: Floats
    end: Floats
    hindsight: Floats  # one an arrival
    birth: Floats  # log of how densely such cells appear here unannounced
    velocity: np.ndarray  # forecast
    variance: np.ndarray  # of that forecast


class _Transitions(NamedTuple):
    """Every pairing of an arrival with an outcome of the same cell."""

    arrival: np.ndarray
    outcome: np.ndarray
    likelihood: Floats
    cues: list[tuple[Student, Residuals]]


class Block:
    def __init__(self, scene: Scene, cells: slice) -> None:
        self.timeline, self.jumps, self.model, self.context, arrivals = scene
        self.cells, self.count = cells, cells.stop - cells.start
        rows = self._rows(arrivals.cell)
        arrivals = Arrivals(*(column[..., rows] for column in arrivals))
        self.cell = arrivals.cell - cells.start
        self.weight = arrivals.weight / sum_by(self.cell, arrivals.weight, self.count)[self.cell]
        self.features = features = arrival_features(self.timeline, self.context, arrivals, self.model.step)

        self.motion = motion = self.model.motion.forecast(features)
        frame = self.timeline.frame[arrivals.cell]
        interval = self.timeline.interval.astype(np.float32)[frame]
        ahead = (self.timeline.points[:, cells] + self.jumps.outgoing[:, cells]).take(self.cell, axis=1)
        sd = np.exp(motion.log_variance / 2) * interval
        features["exit"] = self.timeline.exposure(ahead + motion.mean * interval, sd)
        features["forecast"] = motion.mean - features["drift"]
        features["forecast_spread"] = motion.log_variance - 2 * math.log(self.model.step)
        self.end_odds = self.model.ending.odds(features) * interval
        self.fork_odds = self.model.forking.odds(features) * interval
        self.has_future = frame < len(self.timeline.time) - 1

    def forecast(self) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's expected velocity, and its variance along an axis."""
        *mean, variance = (
            sum_by(self.cell, row * self.weight, self.count).astype(np.float32)
            for row in (*self.motion.mean, np.exp(self.motion.log_variance))
        )
        return np.array(mean), variance

    def score(
        self, links: Links, forks: Forks, room: Outcomes | None, born: Floats | None
    ) -> tuple[Scores, Evidence]:
        """`room` is what the rest of the graph says of each outcome; without it, nothing is sent backwards.

        Given each cell's probability of being `born` too, it gathers evidence for fitting.
        """
        link_rows = self._rows(links.source)
        fork_rows = slice(*np.searchsorted(forks.first, [link_rows.start, link_rows.stop]))
        moves = self._moves(Links(*(column[..., link_rows] for column in links)))
        divisions = self._forks(links, Forks(*(column[fork_rows] for column in forks)))
        ends = self.end_odds / (1.0 + self.end_odds)
        move, fork = (
            sum_by(part.outcome, part.likelihood * self.weight[part.arrival], rows.stop - rows.start) + _TINY
            for part, rows in ((moves, link_rows), (divisions, fork_rows))
        )
        end = sum_by(self.cell, ends * self.weight, self.count)
        velocity, variance = self.forecast()
        newcomers = birth_features(
            self.timeline, self.context, self.cells, self.jumps.incoming, np.sqrt(variance)
        )
        birth_odds = self.model.birth.odds(newcomers)
        birth = np.log(birth_odds / (1 + birth_odds)) + self.timeline.log_density[self.cells]

        hindsight, evidence = np.ones(len(self.cell)), {}
        if room is not None:
            by_move = moves.likelihood * room.move[link_rows][moves.outcome]
            by_fork = divisions.likelihood * room.fork[fork_rows][divisions.outcome]
            moving = sum_by(moves.arrival, by_move, len(self.cell))
            forking = sum_by(divisions.arrival, by_fork, len(self.cell))
            ending = ends * room.end[self.cells][self.cell]
            future = np.where(self.has_future, moving + forking + ending, 1.0)
            total = sum_by(self.cell, future * self.weight, self.count)[self.cell]
            hindsight = (future / total).clip(1e-4, 1e4)
            if born is not None:
                share = self.weight / total * self.has_future
                for part, belief in (moves, by_move), (divisions, by_fork):
                    for student, residuals in part.cues:
                        evidence |= student.observed(self.features, residuals, belief * share[part.arrival])
                evidence |= self.model.ending.observed(
                    self.features, self.end_odds, ending * share, future * share
                )
                staying = (moving + forking) * share
                evidence |= self.model.forking.observed(
                    self.features, self.fork_odds, forking * share, staying
                )
                has_past = (self.timeline.frame[self.cells] > 0) * 1.0
                evidence |= self.model.birth.observed(newcomers, birth_odds, born[self.cells], has_past)
        return Scores(move, fork, end, hindsight, birth, velocity, variance), evidence

    def _rows(self, cells: np.ndarray) -> slice:
        return slice(*np.searchsorted(cells, [self.cells.start, self.cells.stop]))

    def _pair_up(self, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = starts(source - self.cells.start, self.count)
        first, counts = start[self.cell], np.diff(start)[self.cell]
        arrival = np.arange(len(counts)).repeat(counts)
        return arrival, np.arange(len(arrival)) + (first + counts - counts.cumsum())[arrival]

    def _compare(
        self, student: Student, arrival: np.ndarray, outcome: np.ndarray, values: np.ndarray
    ) -> tuple[Student, Residuals]:
        return student, student.compare(
            student.forecast(self.features), arrival, values.take(outcome, axis=1)
        )

    def _travel(
        self,
        student: Student,
        forecast: Forecast,
        pairs: tuple[np.ndarray, ...],
        velocity: np.ndarray,
        elapsed: np.ndarray,
    ) -> tuple[Residuals, np.ndarray]:
        """Also gives the log density of the displacement, which is the velocity times `elapsed`."""
        arrival, outcome = pairs
        log_time = np.log(elapsed).take(outcome)
        residuals = student.compare(
            forecast, arrival, velocity.take(outcome, axis=1), (_SPREADING - 2) * log_time
        )
        return residuals, residuals.log_density - len(velocity) * log_time

    def _moves(self, links: Links) -> _Transitions:
        pairs = self._pair_up(links.source)
        residuals, density = self._travel(
            self.model.motion, self.motion, pairs, links.velocity, links.elapsed
        )
        cues = [(self.model.motion, residuals)]
        for name, (values, _, weight) in self.timeline.traits.items():
            change = values.take(links.target, axis=1) - values.take(links.source, axis=1)
            cues.append(self._compare(self.model.traits[name].change, *pairs, change))
            density += weight * cues[-1][1].log_density
        chance = 1 / ((1 + self.end_odds) * (1 + self.fork_odds))
        return _Transitions(*pairs, chance[pairs[0]] * np.exp(density, dtype=np.float64), cues)

    def _forks(self, links: Links, forks: Forks) -> _Transitions:
        mother, first, elapsed, one = select(links[:4], forks.first)
        second, other = select((links.target, links.velocity), forks.second)
        pairs, model, dimensions = self._pair_up(mother), self.model, len(one)
        share = 0.5
        if "size" in self.timeline.traits:
            size = self.timeline.traits["size"].values[0]
            share = 1 / (1 + np.exp(size[second] - size[first]))
        centre = other + share * (one - other)
        residuals, density = self._travel(
            model.midpoint, model.midpoint.forecast(self.features), pairs, centre, elapsed
        )

        separation = np.log(squared_length(one - other) * elapsed**2 + 0.15**2) / 2
        cues = [(model.midpoint, residuals), self._compare(model.separation, *pairs, separation[None])]
        # Spread over half a sphere, since the daughters come in no order.
        density += (
            cues[-1][1].log_density - dimensions * separation[pairs[1]] - math.log(math.pi * (dimensions - 1))
        )
        for name, (values, _, weight) in self.timeline.traits.items():
            a, b, before = (values.take(cell, axis=1) for cell in (first, second, mother))
            cues.append(self._compare(model.traits[name].inheritance, *pairs, (a + b) / 2 - before))
            cues.append(self._compare(model.traits[name].asymmetry, *pairs, a - b))
            density += weight * (cues[-1][1].log_density + cues[-2][1].log_density)
        chance = self.fork_odds / ((1 + self.end_odds) * (1 + self.fork_odds))
        return _Transitions(*pairs, chance[pairs[0]] * np.exp(density, dtype=np.float64), cues)
