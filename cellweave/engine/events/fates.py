"""In a time-lapse, a cell may start, end or divide."""

from typing import ClassVar

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cues.motion import Motion
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.memory import remember
from cellweave.engine.regression import Features, Logistic

# A cell stays young for about five frames; the regression finds what that means for it.
_YOUTH = 0.8
# Doubtful events count for less than their probability. Otherwise each false division would teach the model
# to expect more, and so would the false end that makes room for it.
_SCEPTICISM = 1.5


class _Fate:
    """The log odds of an event against a plain move: a logistic regression on what is known of a cell.

    A feature whose prior weight is 0 counts only if the sequence shows that it should. "frequency" is how
    much more often than usual the event befalls the other cells of the frame.
    """

    prior: ClassVar[dict[str, float]]

    def __init__(self, motion: Motion, features: Features, possible: np.ndarray) -> None:
        self.motion, self.timeline, self._fixed, self._possible = motion, motion.timeline, features, possible
        # Among few cells, one doubtful event could teach the model to expect exactly that event.
        self.model = Logistic(dict.fromkeys(features, 0.0) | self.prior, 2.0 + 1000 / len(possible), 0.3)
        self._company = self.timeline.among_others(np.ones(len(possible), np.float32))
        self._design = self.model.design(
            dict.fromkeys(self.prior, 0.0) | features | self._places(), len(possible)
        )

    def _places(self) -> Features:
        return {}

    def _refit(self, happened: Floats, moved: Floats, features: Features) -> None:
        happened = happened * self._possible
        # As if three more events had been seen and expected.
        usual = self._company * np.float32(happened.sum() / self._possible.sum()) + 3
        frequency = np.log((self.timeline.among_others(happened.astype(np.float32)) + 3) / usual)
        features = self._fixed | features | self._places() | {"frequency": frequency}
        self._design = self.model.design(features, len(happened))
        self.model.fit(self._design, happened**_SCEPTICISM, moved * self._possible, 1)


class End(_Fate):
    prior: ClassVar = {"one": -3.0, "exit": 0.8, "frequency": 0.5, "started": 1.5, "daughter": -1.5}

    def __init__(self, motion: Motion, features: Features) -> None:
        frame = motion.timeline.cells.frame
        super().__init__(motion, features, frame < frame[-1])

    def _places(self) -> Features:
        timeline, motion = self.timeline, self.motion
        ahead = motion.jumps.carried + motion.velocity * timeline.interval[:, None]
        return {"exit": timeline.exposure(ahead, np.sqrt(motion.variance) * timeline.interval)}

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        started = beliefs.starts * (graph.cells.frame > 0)
        self._refit(beliefs.ends, beliefs.moves, {"started": started, "daughter": beliefs.is_daughter})

    def score(self, graph: Graph) -> Scores:
        return Scores(end=self.model.log_odds(self._design) + np.log(self.timeline.interval))


class Start(_Fate):
    prior: ClassVar = {"one": -4.5, "entry": 0.8, "frequency": 0.5}

    def __init__(self, motion: Motion, features: Features) -> None:
        super().__init__(motion, features, motion.timeline.cells.frame > 0)

    def _places(self) -> Features:
        motion, shift = self.motion, np.diff(self.motion.jumps.stage, axis=0, prepend=0)
        came_from = self.timeline.points - shift.take(self.timeline.cells.frame, axis=0) - motion.velocity
        return {"entry": self.timeline.exposure(came_from, np.sqrt(motion.variance))}

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        self._refit(beliefs.starts, 1 - beliefs.starts, {})

    def score(self, graph: Graph) -> Scores:
        """The chance, not the odds: the cues hold a link against the density of all cells, new or not."""
        return Scores(start=-np.log1p(np.exp(-self.model.log_odds(self._design))))


class Division(_Fate):
    prior: ClassVar = {"one": -2.5, "frequency": 0.5, "daughter": -3.5, "young": -1.0, "size": 0.5}

    def __init__(self, motion: Motion, features: Features) -> None:
        frame = motion.timeline.cells.frame
        super().__init__(motion, {"size": 0.0} | features, frame < frame[-1])

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        young = remember(beliefs, (beliefs.link - beliefs.move)[:, None], _YOUTH)[:, 0]
        self._refit(beliefs.divides, beliefs.moves, {"daughter": beliefs.is_daughter, "young": young})

    def score(self, graph: Graph) -> Scores:
        log_odds = self.model.log_odds(self._design) + np.log(self.timeline.interval)
        return Scores(division=log_odds.take(graph.mother))
