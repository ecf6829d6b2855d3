"""Bridge the gaps in a stack: cells missed in a section, and sections that are blank or ruined.

Sections further apart are matched like any pair, so nothing depends on the sections between them.
A link is kept if its source's track had ended and its target's had not begun.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cellweave.engine.cues.given import Given
from cellweave.engine.events.continuing import Continuing, link_log_odds
from cellweave.engine.fit import Linker, fit
from cellweave.engine.graph import Graph, Stack
from cellweave.engine.links import Match
from cellweave.engine.modes.request import ignore_stage

Span = tuple[int, int]

# A bridge crosses up to this many sections with cells in them, and any number of blank ones.
MOST_SKIPPED = 3
_LEAST_PROBABILITY = 0.6
# Where this share of the tracks end on both sides, the sections between are taken to be ruined.
_CUT_OFF = 0.8
# Otherwise this share of the tracks must get as far: thick sections that far apart have little in common.
_LASTING = 0.3
# And a wider gap is tried only where this share of the cells needed a bridge over the narrower one.
_WORTH_WIDENING = 0.01


def bridge_gaps(
    counts: list[int], pairs: dict[Span, Match], link: Callable[[Sequence[Span]], Iterable[Match]]
) -> dict[Span, Match]:
    """The links across gaps, narrowest first. `link` matches the pairs of sections that it is given."""
    ended, unbegun = ([np.ones(count, bool) for count in counts] for _ in range(2))
    links: dict[Span, Match] = {}

    def take(span: Span, found: Match) -> None:
        links[span] = found
        ended[span[0]][found.source] = unbegun[span[1]][found.target] = False

    def worth_trying(run: list[int]) -> bool:
        source, target = run[0], run[-1]
        if (source, target) in pairs or not (ended[source].any() and unbegun[target].any()):
            return False
        if len(run) == 2 or min(ended[source].mean(), unbegun[target].mean()) > _CUT_OFF:
            return True
        narrower = [links[span] for span in ((source, run[-2]), (run[1], target)) if span in links]
        needed = any(len(found.source) > _WORTH_WIDENING * counts[source] for found in narrower)
        return needed and _lasting(counts, links, run) > _LASTING

    for span, found in pairs.items():
        take(span, found)
    filled = [index for index, count in enumerate(counts) if count]
    for skipped in range(MOST_SKIPPED + 1):
        runs = (filled[start : start + skipped + 2] for start in range(len(filled) - skipped - 1))
        spans = [(run[0], run[-1]) for run in runs if worth_trying(run)]
        for span, found in zip(spans, link(spans), strict=True):
            take(span, _among_free(found, ended[span[0]], unbegun[span[1]]) if skipped else found)
    return {span: found for span, found in links.items() if span not in pairs}


def _lasting(counts: list[int], links: dict[Span, Match], run: list[int]) -> float:
    """The share of the tracks in the first section of a run that reach its last, of those that could."""
    reached = {index: np.full(counts[index], index == run[0]) for index in run}
    for position, source in enumerate(run):
        for target in run[position + 1 :]:
            if found := links.get((source, target)):
                reached[target][found.target] = reached[source][found.source]
    return float(reached[run[-1]].sum() / min(counts[index] for index in run))


def _among_free(found: Match, ended: np.ndarray, unbegun: np.ndarray) -> Match:
    """The links between loose ends, with their probabilities given that they are loose ends.

    Where few cells are ever missed, one that ends and one that begins in the same place are two cells.
    """
    free = (ended[found.source] & unbegun[found.target]).nonzero()[0]
    confidence = found.parameters["confidence"]
    given = (found.probability[free] / confidence).clip(1e-9, 1 - 1e-9)
    # Chance is now any cell that has not begun, and not any cell at all.
    before = link_log_odds((len(found.source) + 1) / (len(ended) + 2)) + np.log(unbegun.mean())
    places = np.arange(len(free), dtype=np.int32)
    cells = Stack((), (found.source[free], found.target[free]))
    graph = Graph(
        cells, places, places + np.int32(len(free)), {"score": np.log(given / (1 - given)) - before}
    )
    cues = {"given": Given(), "continuing": Continuing(int(ended.sum()))}
    probability = fit(Linker(lambda _: graph, cues, list(cues.values()), (1,) * 5), ignore_stage).link
    kept = probability > _LEAST_PROBABILITY
    return Match(found.source[free[kept]], found.target[free[kept]], probability[kept] * confidence)
