"""A time-lapse, in which cells move on their own and divide. It is fitted a stretch of frames at a time."""

import numpy as np

from cellweave.engine.arrays import Floats, sum_by
from cellweave.engine.cells import Cells
from cellweave.engine.events.broods import Broods
from cellweave.engine.events.buds import Buds
from cellweave.engine.events.faults import Mender
from cellweave.engine.fit import choose, in_callers_rows
from cellweave.engine.links import Links, Match, among
from cellweave.engine.modes.request import Request
from cellweave.engine.modes.stretch import Movie, Stretch, fit_stretch, survey
from cellweave.engine.regression import describe

# The model is never quite right, so its odds are raised to this power.
_TEMPER = 0.45
# It is less right for a daughter, and in a frame where it doubts much. These lower the log of the power.
_DAUGHTER, _DOUBT = 0.25, 2.5
# Where divisions are less sure than this on average, they only stand in for fast moves, or are buds.
# Real sequences with few frames reach 0.55 or more.
_LEAST_FISSION = 0.35
# A fit with divisions takes many buds for daughters. If this share of new cells is left, one without decides.
_SOME_BUDS = 0.25
# For each cell, `Stretch.evidence` is about 0 between unrelated frames, and up to 0.9 if cells are packed.
_CLEARLY_UNRELATED, _CLEARLY_RELATED = 0.25, 1.5
# A cut between packed frames reaches this under a model that was fitted to the other pairs.
_PACKED_CHANCE = 0.55
# With fewer cells than this, chance and a ruined frame cannot be told from a hard one.
FEWEST_TO_JUDGE = 25
# Among such frames, so many cells tell as much as one of a larger frame.
_POOLED = 3


def link_stretch(movie: Movie, index: list[int], request: Request) -> Match:
    """Depends only on the frames at `index`: at least two, none of them empty."""
    timeline, jumps = survey(movie, index, request)
    stretch = fit_stretch(movie, timeline, jumps, request)
    # A caller who gives the candidates has vouched for them.
    unrelated = _unrelated(stretch, request) if request.candidates is None else np.zeros(len(index) - 1, bool)
    ruined = np.append(False, unrelated) & np.append(unrelated, False)
    if ruined.any() and not unrelated.all():
        return link_stretch(movie, np.compress(~ruined, index).tolist(), request)
    probability, links, gap = _decide(stretch, unrelated)
    divisions = movie.divisions
    if divisions == "auto":
        dividing = stretch.beliefs.division.sum() > 0.5
        halving = dividing and stretch.fission() >= _LEAST_FISSION
        if dividing and (not halving or Buds(timeline, links).are_common(_SOME_BUDS)):
            plain = fit_stretch(movie._replace(divisions="none"), timeline, jumps, request)
            undivided = _decide(plain, unrelated)
            if not halving or Buds(timeline, undivided[1]).are_common():
                stretch, halving, (probability, links, gap) = plain, False, undivided
        divisions = "fission" if halving else "auto"

    graph, cells = stretch.beliefs.graph, timeline.cells
    mender = Mender(stretch.cues["end"], stretch.cues.get("size"), links)
    links = mender.mend() if request.candidates is None and not unrelated.any() else links
    if divisions == "fission" and request.candidates is None:
        links = Broods(stretch.cues["start"], links, mender.faults).adopt()
    buds = {}
    if divisions in ("auto", "budding"):
        found = Buds(timeline, links)
        divisions = "budding" if divisions == "budding" or found.are_common() else "none"
        if divisions == "budding":
            buds = {int(cells.row[bud]): int(cells.row[mother]) for bud, mother in found.mothers.items()}
    links = Links(cells.row[links.source], cells.row[links.target], links.probability)
    request.on_stage("assignment", {"links": len(links.source), "gap": gap})
    weighed = None
    if request.keep_candidates:
        weighed = in_callers_rows(graph, probability)
        weighed = Links.join([weighed.take(~among(weighed.pairs, links.pairs)), links])
    parameters = {
        "assignment_gap": gap,
        "cell_gap": timeline.unit,
        "divisions": divisions,
        "jumps_after": np.compress(jumps.jumped, index).tolist(),
        "cues": describe({name: cue for name, cue in stretch.cues.items() if name != "constraints"}),
    }
    faults = {int(cells.row[cell]): fault for cell, fault in mender.faults.items()}
    return Match(links.source, links.target, links.probability, parameters, weighed, faults, buds)


def _decide(stretch: Stretch, unrelated: np.ndarray) -> tuple[Floats, Links, float]:
    """Each candidate's probability, the chosen links as places in the timeline, and the solver's gap."""
    beliefs, graph = stretch.beliefs, stretch.beliefs.graph
    probability, frame = beliefs.link.clip(1e-9, 1 - 1e-7), graph.cells.frame.take(graph.source)
    counts, halves = np.diff(graph.cells.start), 1 - beliefs.move / probability
    doubt = sum_by(frame, probability * (1 - probability), len(counts)) / counts
    power = _TEMPER * np.exp(-_DAUGHTER * halves - _DOUBT * doubt.take(frame))
    cuts = np.append(0, unrelated.cumsum())[graph.cells.frame]
    odds = (probability / (1 - probability)) ** power * (cuts[graph.source] == cuts[graph.target])
    probability = (odds / (1 + odds)).round(6)
    chosen, gap = choose(graph, probability, stretch.beliefs.division)
    return probability, Links(graph.source[chosen], graph.target[chosen], probability[chosen]), gap


def _unrelated(stretch: Stretch, request: Request) -> np.ndarray:
    """The pairs that link no better than a decoy: one of them, with a frame turned round."""
    cells = stretch.beliefs.graph.cells
    counts = np.minimum(np.diff(cells.start)[1:], np.diff(cells.start)[:-1])
    evidence, few = stretch.evidence() / counts, counts < FEWEST_TO_JUDGE
    # Pairs of few cells are judged as one.
    pooled = np.where(few, counts[few].sum() // _POOLED, counts)
    evidence[few] = evidence[few] @ counts[few] / max(counts[few].sum(), 1)
    doubtful = (evidence < _CLEARLY_RELATED) & (pooled >= FEWEST_TO_JUDGE)
    # A model fitted to the other pairs expects neighbours to agree, and so flatters a ruined one.
    least = np.clip(np.median(evidence) / 2.5, _CLEARLY_UNRELATED, _PACKED_CHANCE)
    # Where most pairs are clear, so is that model. A decoy would fit one of its own, and mislead.
    if not doubtful.any() or np.median(evidence) >= _CLEARLY_RELATED:
        return doubtful & (evidence < least)
    pair = int(np.argmax(counts * doubtful))
    source, target = cells.frames[pair : pair + 2]
    turned = target.points - target.points.mean(axis=0)
    turned[:, -2:] *= -1
    frames = Cells(source.points - source.points.mean(axis=0), source.size), Cells(turned, target.size)
    decoy = Movie(frames, np.arange(2.0), jumps=False)
    plain = Request(threads=request.threads)
    chance = fit_stretch(decoy, *survey(decoy, [0, 1], plain), plain).evidence()[0] / counts[pair]
    # Two fits to chance differ by about 1.2 / sqrt(cells). Among related pairs, one gets the benefit of that.
    margin = (0.1 + 3 / np.sqrt(pooled + 1)) * doubtful.mean()
    return doubtful & (evidence < np.maximum(chance + margin, least))
