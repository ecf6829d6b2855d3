"""Bridge the gaps in a stack: cells missed in some sections, and sections that are blank or ruined.

Sections further apart are matched like any pair, from the tracks that they share if there are any.
A link is kept if its source's track had ended and its target's had not begun.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from cellweave.engine.arrays import Indices
from cellweave.engine.cues.given import Given
from cellweave.engine.events.continuing import Continuing, link_log_odds
from cellweave.engine.fit import Linker, fit
from cellweave.engine.graph import Cue, Graph, Stack
from cellweave.engine.links import Match
from cellweave.engine.modes.request import ignore_stage

Span = tuple[int, int]
# Matches pairs of sections, each given with the (k, 2) rows of the cells that are known to be the same.
LinkSpans = Callable[[Mapping[Span, Indices | None]], Iterable[Match]]

# Sections that share no tracks are searched across up to this many with cells, and any number of blank ones.
MOST_SKIPPED = 3
_LEAST_PROBABILITY = 0.6
# Where this share of the tracks end on both sides, the sections between are taken to be ruined.
_CUT_OFF = 0.8
# Otherwise this share of the cells must be on shared tracks: thick sections far apart have little in common.
_LASTING = 0.15
# And a wider gap is tried only where this share of the cells needed a bridge over the narrower one.
_WORTH_WIDENING = 0.01


def bridge_gaps(counts: list[int], pairs: dict[Span, Match], link: LinkSpans) -> dict[Span, Match]:
    """The links across gaps, narrowest first."""
    start, links = np.cumsum([0, *counts]), {}
    # Cells are numbered through all sections. A track that has ended leads to a last cell beyond them.
    after, begun = np.full(start[-1] + 1, start[-1]), np.zeros(start[-1], bool)

    def take(span: Span, found: Match) -> None:
        links[span], target = found, start[span[1]] + found.target
        after[start[span[0]] + found.source], begun[target] = target, True

    def loose(source: int, target: int) -> tuple[np.ndarray, np.ndarray]:
        return after[start[source] : start[source + 1]] == start[-1], ~begun[
            start[target] : start[target + 1]
        ]

    def shared(source: int, target: int) -> Indices:
        cell = np.arange(start[source], start[source + 1])
        while (early := cell < start[target]).any():
            cell[early] = after[cell[early]]
        rows = (cell < start[target + 1]).nonzero()[0]
        return np.column_stack([rows, cell[rows] - start[target]])

    def worth_trying(run: list[int]) -> Iterable[tuple[Span, Indices | None]]:
        span = source, target = run[0], run[-1]
        ends = min(side.mean() for side in loose(*span))
        narrower = [links[other] for other in ((source, run[-2]), (run[1], target)) if other in links]
        needed = any(len(found.source) > _WORTH_WIDENING * counts[source] for found in narrower)
        if span in pairs or not ends:
            return
        if needed and len(known := shared(*span)) > _LASTING * min(counts[source], counts[target]):
            yield span, known
        elif len(run) == 2 or (ends > _CUT_OFF and len(run) - 2 <= MOST_SKIPPED):
            yield span, None

    for span, found in pairs.items():
        take(span, found)
    filled = [index for index, count in enumerate(counts) if count]
    for skipped in range(len(filled) - 1):
        runs = (filled[first : first + skipped + 2] for first in range(len(filled) - skipped - 1))
        spans = dict(job for run in runs for job in worth_trying(run))
        if not spans and skipped > MOST_SKIPPED:
            break
        for span, found in zip(spans, link(spans), strict=True):
            take(span, _among_free(found, *loose(*span)) if skipped else found)
    return {span: found for span, found in links.items() if span not in pairs}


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
    cues: dict[str, Cue] = {"given": Given(), "continuing": Continuing(int(ended.sum()))}
    probability = fit(Linker(lambda _: graph, cues, list(cues.values()), (1,) * 5), ignore_stage).link
    kept = probability > _LEAST_PROBABILITY
    return Match(found.source[free[kept]], found.target[free[kept]], probability[kept] * confidence)
