"""Where two daughters appear: on either side of where their mother was heading."""

import math

import numpy as np

from cellweave.engine.arrays import Floats, squared_length
from cellweave.engine.cues.motion import SPREADING, Motion
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import Features, Student

# In gaps between neighbours. Closer daughters would get an unbounded density.
_LEAST_SEPARATION = 0.15


class Daughters:
    """score = log(t(midpoint; the mother's forecast) * t(log separation) / the density of cells at both)"""

    def __init__(
        self, motion: Motion, size: Floats | None, length: Floats | float, features: Features
    ) -> None:
        """The midpoint is weighted by `size`. The separation may depend on the `features`.

        It is first expected at three quarters of a gap, or for a long cell a little over half its `length`.
        """
        self._motion, self._size, timeline, step = motion, size, motion.timeline, motion.jumps.step
        wider = {"one": math.log(2 * step**2 + 0.2**2), "spread": 0.3}
        self.midpoint = Student(timeline.dimensions, {"forecast": 1.0}, wider, step / 5)
        usual = np.log(np.maximum(0.6 * length, np.full(len(timeline), 0.75)))
        features = {
            **features,
            "usual": usual,
            "crowding": timeline.log_density - timeline.log_density.mean(),
        }
        self.separation = Student(
            1, dict.fromkeys(["one", *features], 0.0) | {"usual": 1.0}, {"one": 2 * math.log(0.5)}, 0.1
        )
        self._separation_terms = self.separation.terms(
            {k: v[:, None] for k, v in features.items()}, len(timeline)
        )
        self._log_step = 2 * math.log(step)
        self._follow_motion()

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._follow_motion()
        midpoint, separation, log_time = self._measure(graph)
        self.midpoint.fit(
            self._midpoint_terms, graph.mother, midpoint, beliefs.division, (SPREADING - 2) * log_time
        )
        self.separation.fit(self._separation_terms, graph.mother, separation, beliefs.division)

    def score(self, graph: Graph) -> Scores:
        (midpoint, separation, log_time), timeline = self._measure(graph), self._motion.timeline
        score = self.midpoint.log_density(
            self._midpoint_terms, graph.mother, midpoint, (SPREADING - 2) * log_time
        )
        score += self.separation.log_density(self._separation_terms, graph.mother, separation)
        # The separation is spread over half a sphere, since the daughters come in no order.
        score -= timeline.dimensions * (log_time + separation[:, 0]) + math.log(
            math.pi * (timeline.dimensions - 1)
        )
        return Scores(division=score - sum(map(timeline.log_density.take, graph.daughters)))

    @property
    def usual_separation(self) -> Floats:
        """For each cell."""
        return np.exp(self.separation.mean(self._separation_terms.mean)[:, 0])

    def _follow_motion(self) -> None:
        motion = self._motion
        features = {"forecast": motion.velocity, "spread": np.log(motion.variance) - self._log_step}
        self._midpoint_terms = self.midpoint.terms(features, len(motion.timeline))

    def _measure(self, graph: Graph) -> tuple[Floats, Floats, Floats]:
        """Each division's velocity of the midpoint, log separation, and log time."""
        one, other = (graph.measures["offset"].take(half, axis=0) for half in (graph.first, graph.second))
        log_time, apart = graph.measures["log_time"].take(graph.first), one - other
        share: Floats | float = 0.5
        if self._size is not None:
            first, second = map(self._size.take, graph.daughters)
            share = (first / (first + second))[:, None]
        separation = np.log(squared_length(apart) * np.exp(2 * log_time) + _LEAST_SEPARATION**2) / 2
        return other + share * apart, separation[:, None], log_time
