"""In a time-lapse, a cell may start, end or divide."""

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cues.growth import Size
from cellweave.engine.cues.motion import Motion
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.memory import foresee, remember
from cellweave.engine.regression import Features, Logistic

# A cell stays young for about five frames; the regression finds what that means for it.
_YOUTH = 0.8
# Doubtful events count for less than their probability. Otherwise each false division would teach the model
# to expect more, and so would the false end that makes room for it.
_SCEPTICISM = 1.75


class _Fate:
    """The log odds of an event against a plain move: a logistic regression on what is known of a cell.

    A feature whose prior weight is 0 counts only if the sequence shows that it should. "frequency" is how
    much more often than usual the event befalls the other cells of the frame.
    """

    def __init__(self, motion: Motion, features: Features, prior: Features, blind_frame: int) -> None:
        """The event cannot be seen in the `blind_frame`, which is the first or the last."""
        self.motion, self.timeline = motion, motion.timeline
        frame = self.timeline.cells.frame
        self._possible, prior = frame != frame[blind_frame], dict.fromkeys(features, 0.0) | prior
        # Among few cells, one doubtful event could teach the model to expect exactly that event.
        self.model = Logistic(prior | {"frequency": 0.5}, 2.0 + 1000 / len(frame), 0.3)
        self._company = self.timeline.among_others(np.ones(len(frame), np.float32))
        self._design = self.model.design(dict.fromkeys(self.model.names, 0.0) | features, len(frame))
        self._describe({})

    @property
    def log_odds(self) -> Floats:
        return self.model.log_odds(self._design)

    def _outside(self) -> Floats | float:
        """Log odds that the event's other side is out of the field."""
        return 0.0

    def _describe(self, features: Features) -> None:
        """Renew those that follow from the beliefs."""
        for name, values in (features | {"outside": self._outside()}).items():
            if name in self.model.names:
                self._design[self.model.names.index(name)] = values

    def _refit(self, happened: Floats, moved: Floats, **features: Floats | float) -> None:
        happened = happened * self._possible
        # As if three more events had been seen and expected.
        usual = self._company * np.float32(happened.sum() / self._possible.sum()) + 3
        seen = self.timeline.among_others(happened.astype(np.float32)) + 3
        self._describe(features | {"frequency": np.log(seen / usual)})
        self.model.fit(self._design, happened**_SCEPTICISM, moved * self._possible)


class End(_Fate):
    def __init__(self, motion: Motion, features: Features, size: Size | None) -> None:
        super().__init__(motion, features, {"one": -3.0, "outside": 0.5, "daughter": -1.5, "growth": 0.0}, -1)
        self._size = size

    def _outside(self) -> Floats:
        timeline, motion = self.timeline, self.motion
        return timeline.exposure(motion.expected, np.sqrt(motion.variance) * timeline.interval)

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        growth = self._size.growth if self._size else 0.0
        self._refit(beliefs.ends, beliefs.moves, daughter=beliefs.is_daughter, growth=growth)

    def score(self, graph: Graph) -> Scores:
        return Scores(end=self.log_odds + np.log(self.timeline.interval))


class Start(_Fate):
    def __init__(self, motion: Motion, features: Features) -> None:
        timeline, shift = motion.timeline, np.diff(motion.jumps.stage, axis=0, prepend=0)
        self._unshifted = timeline.points - shift.take(timeline.cells.frame, axis=0)
        super().__init__(motion, features, {"one": -4.8, "outside": 0.8, "fleeting": 0.0}, 0)

    def _outside(self) -> Floats:
        return self.timeline.exposure(self._unshifted - self.motion.velocity, np.sqrt(self.motion.variance))

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        frame = self.timeline.cells.frame
        # Specks and fragments soon end. Counted with the rest, they would make any daughter a likely start.
        fleeting = 3 * foresee(beliefs, beliefs.ends * (frame < frame[-1]), _YOUTH)
        self._refit(beliefs.starts, 1 - beliefs.starts, fleeting=fleeting)

    def score(self, graph: Graph) -> Scores:
        """The chance, not the odds: the cues hold a link against the density of all cells, new or not."""
        return Scores(start=-np.log1p(np.exp(-self.log_odds)))


class Division(_Fate):
    def __init__(self, motion: Motion, features: Features, size: Size | None) -> None:
        prior = {"one": -2.5, "daughter": -3.5, "young": -1.0, "size": 0.5, "growth": 0.0}
        super().__init__(motion, features, prior, -1)
        self._size = size

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        young = remember(beliefs, beliefs.link - beliefs.move, _YOUTH)
        past = {
            "daughter": beliefs.is_daughter,
            "young": young,
            "growth": self._size.growth if self._size else 0.0,
        }
        self._refit(beliefs.divides, beliefs.moves, **past)

    def score(self, graph: Graph) -> Scores:
        log_odds = self.log_odds + np.log(self.timeline.interval)
        return Scores(division=log_odds.take(graph.mother))
