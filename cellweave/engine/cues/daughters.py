"""Where two daughters appear: on either side of where their mother was heading."""

import math

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.cues.motion import SPREADING, Motion
from cellweave.engine.cues.trait import Trait
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import Student
from cellweave.engine.vectors import Axes, add, dot, load, store, subtract, times, unsigned

# In gaps between neighbours. Closer daughters would get an unbounded density.
_LEAST_SEPARATION = 0.15


class Daughters:
    """score = log(t(midpoint; the mother's forecast) * t(log separation) / the density of cells at both)"""

    def __init__(self, motion: Motion, size: Trait | None, length: Floats | float) -> None:
        """The midpoint is weighted by `size`, on which the separation may depend too.

        It is first expected at three quarters of a gap, or for a long cell a little over half its `length`.
        """
        self._motion, timeline, step = motion, motion.timeline, motion.jumps.step
        self._mass = np.exp(size.values[:, 0]) if size else np.ones(len(timeline), np.float32)
        # A mother lurches by a fifth of a gap as she divides, beyond her usual motion.
        wider = {"one": math.log(2 * step**2 + 0.2**2), "spread": 0.3}
        self.midpoint = Student(timeline.dimensions, {"forecast": 1.0}, wider, step / 5)
        self.separation = Student(1, {"one": 0.0, "usual": 1.0, "size": 0.0}, {"one": 2 * math.log(0.5)}, 0.1)
        usual = np.log(np.maximum(0.6 * length, np.full(len(timeline), 0.75)))
        features = {"usual": usual[:, None], "size": size.level[:, None] if size else 0.0}
        self._separation_terms = self.separation.terms(features, len(timeline))
        self._follow_motion()

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._follow_motion()
        midpoint, separation, log_time = self._measure(graph)
        wider = (SPREADING - 2) * log_time
        self.midpoint.fit(self._midpoint_terms, graph.mother, midpoint, beliefs.division, wider)
        self.separation.fit(self._separation_terms, graph.mother, separation, beliefs.division)

    def score(self, graph: Graph) -> Scores:
        (midpoint, separation, log_time), timeline = self._measure(graph), self._motion.timeline
        wider, dimensions = (SPREADING - 2) * log_time, timeline.dimensions
        score = self.midpoint.log_density(self._midpoint_terms, graph.mother, midpoint, wider)
        score += self.separation.log_density(self._separation_terms, graph.mother, separation)
        # The separation is spread over half a sphere, since the daughters come in no order.
        score -= dimensions * (log_time + separation[:, 0]) + math.log(math.pi * (dimensions - 1))
        return Scores(division=score - sum(map(timeline.log_density.take, graph.daughters)))

    @property
    def usual_separation(self) -> Floats:
        """For each cell."""
        return np.exp(self.separation.mean(self._separation_terms.mean)[:, 0])

    def _follow_motion(self) -> None:
        motion = self._motion
        features = {"forecast": motion.velocity, "spread": np.log(motion.variance / motion.jumps.step**2)}
        self._midpoint_terms = self.midpoint.terms(features, len(motion.timeline))

    def _measure(self, graph: Graph) -> tuple[Floats, Floats, Floats]:
        """Each division's velocity of the midpoint, log separation, and log time."""
        offset, log_time = graph.measures["offset"], graph.measures["log_time"].take(graph.first)
        midpoint, apart = np.empty((len(log_time), offset.shape[1]), np.float32), np.empty_like(log_time)
        halves, axes = (graph.first, graph.second), self._motion.timeline.trees.trees.axes
        _weigh_halves(*halves, graph.target, offset, self._mass, axes, midpoint, apart)
        separation = np.log(apart * np.exp(2 * log_time) + _LEAST_SEPARATION**2) / 2
        return midpoint, separation[:, None], log_time


@kernel
def _weigh_halves(
    first: Indices,
    second: Indices,
    target: Indices,
    offset: Floats,
    mass: Floats,
    axes: Axes,
    midpoint: Floats,
    apart: Floats,
) -> None:
    """For the two links of each division, with `offset`s a and b, (links, d), and targets of `mass` m and n:

    midpoint = (m a + n b) / (m + n), which is (divisions, d), and apart = |a - b|^2, (divisions,).
    """
    for k in range(len(first)):
        one, other = unsigned(first[k]), unsigned(second[k])
        own, sisters = mass[unsigned(target[one])], mass[unsigned(target[other])]
        start = load(offset, other, axes)
        between = subtract(load(offset, one, axes), start)
        store(midpoint, k, axes, add(start, times(between, own / (own + sisters), axes)))
        apart[k] = dot(between, between, axes)
