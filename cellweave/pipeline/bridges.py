"""Bridge the gaps in a stack: cells missed in a section, and sections that are blank or ruined.

Sections further apart are matched like any pair, so nothing depends on the sections between them.
A link is kept if its source's track had ended and its target's had not begun.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cellweave.engine import Match

Span = tuple[int, int]

# A bridge crosses up to this many sections with cells in them, and any number of blank ones.
MOST_SKIPPED = 3
_LEAST_PROBABILITY = 0.7
# Wider gaps are tried where this share of the cells needed a bridge over the narrower one.
_WORTH_WIDENING = 0.01
# Or where this share of the tracks end on both sides, as around ruined sections.
_CUT_OFF = 0.8


def is_linked(counts: list[int], span: Span, found: Match) -> bool:
    """Whether more than a scrap of the smaller section found partners."""
    return len(found.source) > 0.05 * min(counts[span[0]], counts[span[1]])


def bridge_gaps(
    counts: list[int], pairs: dict[Span, Match], link: Callable[[Sequence[Span]], Iterable[Match]]
) -> dict[Span, Match]:
    """The links across gaps, narrowest first. `link` matches the pairs of sections that it is given."""
    ended, unbegun = ([np.ones(count, bool) for count in counts] for _ in range(2))
    bridges: dict[Span, Match] = {}

    def take(span: Span, found: Match) -> None:
        ended[span[0]][found.source] = unbegun[span[1]][found.target] = False

    def worth_trying(source: int, middle: Sequence[int], target: int) -> bool:
        if not (ended[source].any() and unbegun[target].any()):
            return False
        if len(middle) < 2 or min(ended[source].mean(), unbegun[target].mean()) > _CUT_OFF:
            return True
        narrower = [bridges.get(span) for span in ((source, middle[-1]), (middle[0], target))]
        return any(b is not None and len(b.source) > _WORTH_WIDENING * counts[source] for b in narrower)

    for span, found in pairs.items():
        take(span, found)
    filled = [index for index, count in enumerate(counts) if count]
    for skipped in range(MOST_SKIPPED + 1):
        runs = [filled[start : start + skipped + 2] for start in range(len(filled) - skipped - 1)]
        spans = [
            (r[0], r[-1]) for r in runs if (r[0], r[-1]) not in pairs and worth_trying(r[0], r[1:-1], r[-1])
        ]
        for span, found in zip(spans, link(spans), strict=True):
            kept = ended[span[0]][found.source] & unbegun[span[1]][found.target]
            kept &= found.probability > _LEAST_PROBABILITY * found.parameters["confidence"] * bool(skipped)
            bridges[span] = Match(found.source[kept], found.target[kept], found.probability[kept])
            take(span, bridges[span])
    return bridges
