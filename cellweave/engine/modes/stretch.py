"""One stretch of a time-lapse: its proposer, cues and events, and their fit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from cellweave.engine.arrays import Floats, squared_length, sum_by
from cellweave.engine.cells import Cells
from cellweave.engine.cues.axis import Axis
from cellweave.engine.cues.daughters import Daughters
from cellweave.engine.cues.embedding import Embedding, Embeddings
from cellweave.engine.cues.growth import relative_size, traits_of
from cellweave.engine.cues.motion import Motion
from cellweave.engine.cues.overlap import Overlap
from cellweave.engine.cues.spindle import Spindle
from cellweave.engine.cues.trait import Trait
from cellweave.engine.cues.triplet import Triplet
from cellweave.engine.events.fates import Division, End, Start
from cellweave.engine.events.skip import Skip
from cellweave.engine.fit import Linker, fit, total_scores
from cellweave.engine.graph import Beliefs
from cellweave.engine.modes.request import Request
from cellweave.engine.propose.motion import MotionProposer
from cellweave.engine.propose.overlap import Overlaps, SharedPixels
from cellweave.engine.propose.stage_jumps import Jumps, Priors, find_jumps
from cellweave.engine.timeline import Timeline, build_timeline

DivisionMode = Literal["auto", "none", "fission", "budding"]
DIVISIONS = get_args(DivisionMode)

# More rounds, or more passes in each, mend about 1% more errors on real sequences.
_PASSES, _IMPATIENCE = (2, 2, 2, 2), 3.0
# Rivals for a daughter take longer to settle than those for a partner.
_MESSAGE_ROUNDS = 22
# Less sure links swap back and forth from round to round, which is no sign that the fit is still moving.
_SURE = 0.8
# An embedding is fitted on links that it helped to choose, which overstates it.
_EMBEDDING_WEIGHT = 0.6


class Movie(NamedTuple):
    frames: Sequence[Cells]
    times: Floats
    priors: Priors | None = None
    embeddings: Embeddings | None = None
    overlaps: Sequence[Overlaps | None] | None = None  # out of each frame but the last
    divisions: DivisionMode = "auto"
    jumps: bool = True  # whether to look for stage jumps


@dataclass
class Stretch:
    motion: Motion
    cues: dict[str, Any]
    beliefs: Beliefs

    def evidence(self) -> Floats:
        """For each frame but the last: the log likelihood of the next, over that of cells strewn by chance.

        It is the Bethe estimate of the sum over all linkings: their mean score, plus their entropy.
        """
        # Each pair is judged alone: with no bridges, on a copy of the graph whose future no cue knows.
        graph, frame = replace(self.beliefs.graph), self.beliefs.graph.cells.frame
        link, moved = (
            part * (graph.measures["skipped"] == 0) for part in (self.beliefs.link, self.beliefs.move)
        )
        divided = self.beliefs.division * (graph.measures["skipped"].take(graph.first) == 0)
        beliefs = Beliefs(graph, link, moved, divided)
        move, division, _ = total_scores(
            graph, (c for name, c in self.cues.items() if name not in ("constraints", "overlap"))
        )
        start, end, divide = (np.exp(self.cues[name].log_odds) for name in ("start", "end", "division"))
        start, count = start / (1 + start), len(graph.cells.frames)
        parts = (
            (graph.source, beliefs.move * move + _entropy(beliefs.move) - _entropy(1 - beliefs.link)),
            (graph.mother, beliefs.division * division + _entropy(beliefs.division)),
        )
        total = sum(sum_by(frame[cell], values, count) for cell, values in parts)
        total += sum_by(frame, _entropy(beliefs.ends) + np.log(end / (1 + end + divide)), count)
        return total[:-1] + sum_by(frame, _entropy(beliefs.starts) + np.log(start) + 1 - start, count)[1:]

    def fission(self) -> float:
        """How sure the divisions are on average. One whose mother stays put beside a bud counts as false."""
        graph, probability = self.beliefs.graph, self.beliefs.division
        one, other = (graph.measures["offset"][half] for half in (graph.first, graph.second))
        expected = self.motion.velocity[graph.mother]
        nearer = np.minimum(squared_length(one - expected), squared_length(other - expected))
        halving = nearer > 0.25**2 * squared_length(one - other)
        return float((probability**2 @ halving + 1e-3) / (probability.sum() + 1e-3))


def _entropy(probability: Floats) -> Floats:
    return -probability * np.log(np.maximum(probability, 1e-12))


def survey(movie: Movie, index: list[int], request: Request) -> tuple[Timeline, Jumps]:
    """What every fit of the frames at `index` starts from. They are at least two, and none is empty."""
    timeline = build_timeline(movie.frames, movie.times, index, request.threads)
    request.on_stage("neighbours", {"cells": len(timeline)})
    jumps = find_jumps(timeline, movie.priors, movie.jumps, request.threads)
    request.on_stage("jumps", {"jumps": int(jumps.jumped.sum())})
    return timeline, jumps


def fit_stretch(movie: Movie, timeline: Timeline, jumps: Jumps, request: Request) -> Stretch:
    cells, motion = timeline.cells, Motion(timeline, jumps, request.threads)
    cues = _cues_and_events(timeline, motion, request.without)
    opening, shared = list(cues.values()), None
    if movie.overlaps:
        steps = zip(pairwise(cells.index), jumps.jumped, strict=True)
        known = [None if b > a + 1 or jumped else movie.overlaps[a] for (a, b), jumped in steps]
        shared, cues["overlap"] = SharedPixels(cells, known), Overlap()
    if movie.embeddings:
        traits = [cue for cue in cues.values() if isinstance(cue, Trait)]
        cues["embedding"] = Embedding(cells, movie.embeddings, traits, _EMBEDDING_WEIGHT)
    given, dividing = request.given_links(cells), movie.divisions in ("auto", "fission")
    propose = MotionProposer(motion, cues["daughters"], dividing, shared, given, request.threads)
    linker = request.adapt(
        Linker(propose, cues, opening, _PASSES, _IMPATIENCE, _SURE, _MESSAGE_ROUNDS), cells
    )
    return Stretch(motion, dict(linker.cues), fit(linker, request.on_stage))


def _cues_and_events(timeline: Timeline, motion: Motion, without: Collection[str]) -> dict[str, Any]:
    """Those that have priors, and so can open the fitting."""
    cues: dict[str, Any] = traits_of(timeline, without)
    # What a cell's fate may depend on.
    looks = {name: cue.level for name, cue in cues.items() if isinstance(cue, Trait)}
    if "size" not in looks and "size" not in without and (size := relative_size(timeline)) is not None:
        # Where all cells are of one size, a mask that is not is likely to be faulty.
        looks["size"] = (size / 0.15).clip(-3, 3).astype(np.float32)
    looks |= {"odd size": looks["size"] ** 2 / 2} if "size" in looks else {}
    if timeline.cells.has("covariance"):
        cues["axis"] = Axis(timeline.cells.feature("covariance"))
    length = cues["axis"].length / timeline.unit if "axis" in cues else 0.0
    return cues | {
        "motion": motion,
        "daughters": Daughters(motion, cues.get("size"), length),
        "spindle": Spindle(timeline),
        "triplet": Triplet(timeline.neighbours, motion),
        "start": Start(motion, looks),
        "end": End(motion, looks, cues.get("size")),
        "division": Division(motion, looks | timeline.crowding, cues.get("size")),
        "skip": Skip(),
    }
