"""The factor that joins how a cell arrived to what it does next, for a block of cells.

Summing it over arrivals scores the cell's outcomes in the light of its past. Summing it over outcomes
scores its arrivals in the light of its future. These are the messages that run along time.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.motion.context import Context
from cellweave.engine.motion.drift import Jumps
from cellweave.engine.motion.features import arrival_features, birth_features
from cellweave.engine.motion.model import Model
from cellweave.engine.motion.options import Arrivals, Forks, Outcomes, PossibleLinks, select, starts, sum_by
from cellweave.engine.motion.regression import Evidence, Residuals, Student, squared_length, thin
from cellweave.engine.motion.timeline import Timeline

# The variance of a displacement grows with this power of time: between diffusion (1) and drift (2).
_SPREADING = 1.3
_FARTHEST = 15.0  # standard deviations
_WITHIN_REACH = 0.6  # gaps between neighbours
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
    """Every pairing of an arrival with an outcome of the same cell, under one kind of act."""

    arrival: np.ndarray
    outcome: np.ndarray
    likelihood: Floats
    cues: list[tuple[Student, Residuals]]


class Block:
    def __init__(self, scene: Scene, cells: slice, links: PossibleLinks, forks: Forks) -> None:
        self.timeline, self.jumps, self.model, self.context, arrivals = scene
        self.cells, self.count = cells, cells.stop - cells.start
        rows = self._rows(arrivals.cell)
        arrivals = Arrivals(*(column[..., rows] for column in arrivals))
        self.cell = arrivals.cell - cells.start
        self.weight = arrivals.weight / sum_by(self.cell, arrivals.weight, self.count)[self.cell]
        self.features = features = arrival_features(self.timeline, self.context, arrivals, self.model.step)

        self.motion = motion = self.model.steady.motion.forecast(features)
        frame = self.timeline.frame[arrivals.cell]
        interval = self.timeline.interval[frame]
        ahead = (self.timeline.points[:, cells] + self.jumps.outgoing[:, cells]).take(self.cell, axis=1)
        sd = np.exp(motion.log_variance / 2) * interval
        features["exit"] = self.timeline.exposure(ahead + motion.mean * interval, sd)
        features["forecast"] = motion.mean - features["drift"]
        features["forecast_spread"] = motion.log_variance - 2 * math.log(self.model.step)
        # Each fate is weighed only if those before it did not happen.
        self.fates = self.model.ending, self.model.forking, self.model.upsetting
        self.odds = [fate.odds(features) * interval for fate in self.fates]
        self.has_future = frame < len(self.timeline.time) - 1
        left, chances = features["one"], []
        for odds in self.odds:
            left = left / (1 + odds)
            chances.append(left * odds)
        self.ends, divides, upset = chances

        self.link_rows = self._rows(links.source)
        self.fork_rows = slice(*np.searchsorted(forks.first, [self.link_rows.start, self.link_rows.stop]))
        self.acts = [
            self._divisions(links, Forks(*(column[self.fork_rows] for column in forks)), divides),
            *self._moves(PossibleLinks(*(column[..., self.link_rows] for column in links)), upset, left),
        ]
        self.variance = self._average(np.exp(motion.log_variance))
        self.newcomers = birth_features(
            self.timeline, self.context, cells, self.jumps.incoming, np.sqrt(self.variance)
        )
        self.birth_odds = self.model.birth.odds(self.newcomers)

    def score(self, room: Outcomes | None) -> Scores:
        """`room` is what the rest of the graph says of each outcome. Without it, nothing is sent back."""
        division, upset, steady = self.acts
        move, fork = (
            sum_by(act.outcome, likelihood * self.weight[act.arrival], rows.stop - rows.start)
            for act, likelihood, rows in (
                (steady, steady.likelihood + upset.likelihood, self.link_rows),
                (division, division.likelihood, self.fork_rows),
            )
        )
        hindsight = np.ones(len(self.cell))
        if room is not None:
            future = np.where(self.has_future, sum(self._beliefs(room)[1]), 1.0)
            hindsight = (future / sum_by(self.cell, future * self.weight, self.count)[self.cell]).clip(
                1e-4, 1e4
            )
        birth = np.log(self.birth_odds / (1 + self.birth_odds)) + self.timeline.log_density[self.cells]
        velocity = np.array([self._average(row) for row in self.motion.mean])
        return Scores(
            move + _TINY, fork + _TINY, self._average(self.ends), hindsight, birth, velocity, self.variance
        )

    def evidence(self, room: Outcomes, born: Floats) -> Evidence:
        """What these cells say about each part of the model."""
        beliefs, by_fate = self._beliefs(room)
        total = sum_by(self.cell, sum(by_fate) * self.weight, self.count)[self.cell]
        share = self.weight / total * self.has_future
        evidence: Evidence = {}
        for act, belief in zip(self.acts, beliefs, strict=True):
            rows, weight = thin(belief * share[act.arrival])
            for student, residuals in act.cues:
                evidence |= student.observed(self.features, Residuals(*select(residuals, rows)), weight)
        happened = np.array(by_fate) * share
        for k, (fate, odds) in enumerate(zip(self.fates, self.odds, strict=True)):
            evidence |= fate.observed(self.features, odds, happened[k], happened[k:].sum(axis=0))
        has_past = self.timeline.frame[self.cells] > 0
        return evidence | self.model.birth.observed(
            self.newcomers, self.birth_odds, born[self.cells] * has_past, has_past
        )

    def _beliefs(self, room: Outcomes) -> tuple[list[Floats], list[Floats]]:
        """The weight of each act's transitions, and each arrival's total for ending and for each act."""
        division, upset, steady = self.acts
        free = room.move[self.link_rows][steady.outcome]
        beliefs = [
            division.likelihood * room.fork[self.fork_rows][division.outcome],
            upset.likelihood * free,
            steady.likelihood * free,
        ]
        sums = [
            sum_by(act.arrival, belief, len(self.cell))
            for act, belief in zip(self.acts, beliefs, strict=True)
        ]
        return beliefs, [self.ends * room.end[self.cells][self.cell], *sums]

    def _average(self, values: np.ndarray) -> np.ndarray:
        """Over each cell's arrivals."""
        return sum_by(self.cell, values * self.weight, self.count).astype(np.float32)

    def _rows(self, cells: np.ndarray) -> slice:
        return slice(*np.searchsorted(cells, [self.cells.start, self.cells.stop]))

    def _pair_up(self, source: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start = starts(source - self.cells.start, self.count)
        first, counts = start[self.cell], np.diff(start)[self.cell]
        arrival = np.arange(len(counts)).repeat(counts)
        return arrival, np.arange(len(arrival)) + (first + counts - counts.cumsum())[arrival]

    def _compare(
        self, student: Student, arrival: np.ndarray, values: np.ndarray, wider: np.ndarray | float = 0.0
    ) -> tuple[Student, Residuals]:
        known = student is self.model.steady.motion
        forecast = self.motion if known else student.forecast(self.features)
        return student, student.compare(forecast, arrival, values, wider)

    def _moves(self, links: PossibleLinks, upset: np.ndarray, steady: np.ndarray) -> Iterator[_Transitions]:
        arrival, outcome = self._pair_up(links.source)
        velocity, log_time = links.velocity.take(outcome, axis=1), np.log(links.elapsed).take(outcome)
        changes = {
            name: (values.take(links.target, axis=1) - values.take(links.source, axis=1)).take(
                outcome, axis=1
            )
            for name, (values, _, _) in self.timeline.traits.items()
        }
        usual = self._compare(self.model.steady.motion, arrival, velocity, (_SPREADING - 2) * log_time)
        jolt = self._compare(self.model.upset.motion, arrival, velocity, (_SPREADING - 2) * log_time)
        # Heavy tails would let a cell that vanishes take any newcomer in sight.
        reach = min(_WITHIN_REACH, _FARTHEST * 1.5 * self.model.step)
        too_far = (usual[1].misfit > _FARTHEST**2) & (squared_length(usual[1].error) > reach**2)
        for move, chance, cues in (self.model.upset, upset, [jolt]), (self.model.steady, steady, [usual]):
            # Densities are of displacements, which are velocities times the time.
            density = cues[0][1].log_density - len(velocity) * log_time - np.float32(20) * too_far
            for name, trait in self.timeline.traits.items():
                cues.append(self._compare(move.traits[name], arrival, changes[name]))
                density += trait.weight * cues[-1][1].log_density
            yield _Transitions(arrival, outcome, _likelihood(chance[arrival], density), cues)

    def _divisions(self, links: PossibleLinks, forks: Forks, chance: np.ndarray) -> _Transitions:
        arrival, outcome = self._pair_up(links.source[forks.first])
        mother, first, elapsed, one = select(links[:4], forks.first[outcome])
        second, other = select((links.target, links.velocity), forks.second[outcome])
        division, dimensions, log_time, share = self.model.division, len(one), np.log(elapsed), 0.5
        if "size" in self.timeline.traits:
            size = self.timeline.traits["size"].values[0]
            share = 1 / (1 + np.exp(size[second] - size[first]))
        separation = np.log(squared_length(one - other) * elapsed**2 + 0.15**2) / 2
        cues = [
            self._compare(
                division.midpoint, arrival, other + share * (one - other), (_SPREADING - 2) * log_time
            ),
            self._compare(division.separation, arrival, separation[None]),
        ]
        density = cues[0][1].log_density + cues[1][1].log_density
        # The separation is spread over half a sphere, since the daughters come in no order.
        density -= dimensions * (log_time + separation) + math.log(math.pi * (dimensions - 1))
        for name, (values, _, weight) in self.timeline.traits.items():
            a, b, before = (values.take(cell, axis=1) for cell in (first, second, mother))
            cues.append(self._compare(division.inheritance[name], arrival, (a + b) / 2 - before))
            cues.append(self._compare(division.asymmetry[name], arrival, a - b))
            density += weight * (cues[-1][1].log_density + cues[-2][1].log_density)
        return _Transitions(arrival, outcome, _likelihood(chance[arrival], density), cues)


def _likelihood(chance: np.ndarray, log_density: np.ndarray) -> Floats:
    return chance * np.exp(log_density.clip(-60, 60))
