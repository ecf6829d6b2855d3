"""A time-lapse, in which cells move on their own and divide. It is fitted a stretch of frames at a time."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cells import Cells
from cellweave.engine.cues.axis import Axis
from cellweave.engine.cues.daughters import Daughters
from cellweave.engine.cues.embedding import Embedding, Embeddings
from cellweave.engine.cues.growth import traits_of
from cellweave.engine.cues.motion import Motion
from cellweave.engine.cues.overlap import Overlap
from cellweave.engine.cues.trait import Trait
from cellweave.engine.cues.triplet import Triplet
from cellweave.engine.events.fates import Division, End, Start
from cellweave.engine.events.skip import Skip
from cellweave.engine.fit import Linker, fit
from cellweave.engine.links import Links, Match
from cellweave.engine.modes.request import Request
from cellweave.engine.propose.gaps import MOST_SKIPPED
from cellweave.engine.propose.motion import MotionProposer
from cellweave.engine.propose.overlap import Overlaps, SharedPixels
from cellweave.engine.propose.stage_jumps import Priors, find_jumps
from cellweave.engine.regression import describe
from cellweave.engine.timeline import Timeline, build_timeline

# A stretch has enough frames to learn from, and few enough cells to bound the memory.
_STRETCH_CELLS = 150_000
_STRETCH_FRAMES = 24
# More rounds, or more passes in each, mend about 1% more errors on real sequences.
_PASSES = (2, 2, 2, 2)
# The model is never quite right, so its odds are raised to this power.
_TEMPER = 0.75
# An embedding is fitted on links that it helped to choose, which overstates it.
_EMBEDDING_WEIGHT = 0.6


class Movie(NamedTuple):
    frames: Sequence[Cells]
    times: Floats
    priors: Priors | None = None
    embeddings: Embeddings | None = None
    overlaps: Sequence[Overlaps | None] | None = None  # out of each frame but the last


def track(movie: Movie, request: Request, watch: Callable[[list[range]], Iterable[range]] = iter) -> Match:
    """`watch` wraps the list of stretches, to show progress."""
    counts = np.array([len(cells) for cells in movie.frames], np.int64)
    start, filled = np.append(0, counts.cumsum()), counts.nonzero()[0].tolist()
    chosen: list[Links] = []
    weighed: list[Links] = []
    stretches, margin = [], MOST_SKIPPED + 1
    for stretch in watch(_stretches(counts[filled])):
        found = _link_stretch(movie, filled[max(stretch.start - margin, 0) : stretch.stop + margin], request)
        first, last = filled[stretch[0]], filled[stretch[-1]]
        for parts, links in (chosen, found), (weighed, found.candidates):
            if links is not None:
                parts.append(links.take((links.source >= start[first]) & (links.source < start[last + 1])))
        stretches.append({"frames": movie.times[[first, last]].tolist(), **found.parameters})
    links = Links.join(chosen)
    if len(chosen) > 1:
        # A bridge out of one stretch may claim a cell that the next has linked.
        order = np.argsort(-links.probability, kind="stable")
        links = links.take(order[np.unique(links.target[order], return_index=True)[1]])
    candidates = Links.join(weighed) if request.keep_candidates else None
    return Match(links.source, links.target, links.probability, {"stretches": stretches}, candidates)


def _link_stretch(movie: Movie, index: list[int], request: Request) -> Match:
    timeline = build_timeline(movie.frames, movie.times, index, request.threads)
    cells = timeline.cells
    request.on_stage("neighbours", {"cells": len(cells)})
    jumps = find_jumps(timeline, movie.priors, request.threads)
    request.on_stage("jumps", {"jumps": int(jumps.jumped.sum())})

    cues = _cues_and_events(timeline, motion := Motion(timeline, jumps, request.threads), request.without)
    opening, shared = list(cues.values()), None
    if movie.overlaps:
        steps = zip(pairwise(index), jumps.jumped, strict=True)
        known = [None if b > a + 1 or jumped else movie.overlaps[a] for (a, b), jumped in steps]
        shared, cues["overlap"] = SharedPixels(cells, known), Overlap()
    if movie.embeddings:
        traits = [cue for cue in cues.values() if isinstance(cue, Trait)]
        cues["embedding"] = Embedding(cells, movie.embeddings, traits, _EMBEDDING_WEIGHT)
    propose = MotionProposer(motion, cues["daughters"], shared, request.given_links(cells), request.threads)
    beliefs = fit(request.adapt(Linker(propose, cues, opening, _PASSES), cells), request.on_stage)

    probability = beliefs.link.clip(1e-9, 1 - 1e-7)
    odds = (probability / (1 - probability)) ** _TEMPER
    found = request.decide(beliefs.graph, (odds / (1 + odds)).round(6))
    jumps_after = [index[t] for t in jumps.jumped.nonzero()[0]]
    found.parameters.update(cell_gap=timeline.unit, jumps_after=jumps_after, cues=describe(cues))
    return found


def _cues_and_events(timeline: Timeline, motion: Motion, without: Collection[str]) -> dict[str, Any]:
    """Those that have priors, and so can open the fitting."""
    cues: dict[str, Any] = traits_of(timeline, without)
    # What a cell's fate may depend on.
    looks = {name: cue.level for name, cue in cues.items() if isinstance(cue, Trait)}
    looks |= {"odd size": looks["size"] ** 2 / 2} if "size" in looks else {}
    if timeline.cells.has("covariance"):
        cues["axis"] = Axis(timeline.cells.feature("covariance"))
    length = cues["axis"].length / timeline.unit if "axis" in cues else 0.0
    return cues | {
        "motion": motion,
        "daughters": Daughters(motion, cues.get("size"), length),
        "triplet": Triplet(timeline.neighbours, motion),
        "start": Start(motion, looks),
        "end": End(motion, looks),
        "division": Division(motion, looks | timeline.crowding),
        "skip": Skip(),
    }


def _stretches(counts: np.ndarray) -> list[range]:
    """Runs of frames with about as many cells each."""
    if len(counts) < 2:
        return []
    number = max(min(int(counts.sum()) // _STRETCH_CELLS + 1, len(counts) // _STRETCH_FRAMES), 1)
    cuts = [0]
    for cut in np.searchsorted(counts.cumsum(), np.arange(1, number) * counts.sum() / number).tolist():
        if cuts[-1] + _STRETCH_FRAMES // 2 <= cut <= len(counts) - _STRETCH_FRAMES // 2:
            cuts.append(cut)
    return [range(*ends) for ends in pairwise([*cuts, len(counts)])]
