"""A stack of serial sections: each pair on its own, and then across gaps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cellweave.engine.arrays import Indices
from cellweave.engine.cells import Cells
from cellweave.engine.links import Links, Match
from cellweave.engine.modes.request import Request
from cellweave.engine.propose.gaps import Span, bridge_gaps


def link_stack(
    frames: Sequence[Cells], request: Request, match_pair: Callable[[Span, Request], Match]
) -> Match:
    """`match_pair` gives a pair's links, in the rows of its two sections."""
    counts = [len(cells) for cells in frames]
    start = np.cumsum([0, *counts])

    def link(spans: Mapping[Span, Indices | None]) -> Iterable[Match]:
        for span, known in spans.items():
            local = request.between(*(range(*start[k : k + 2]) for k in span))
            yield match_pair(span, replace(local, known=known))

    spans = [(index, index + 1) for index in range(len(frames) - 1)]
    pairs = dict(zip(spans, link(dict.fromkeys(spans)), strict=True))
    found = pairs | bridge_gaps(counts, pairs, link)
    links = Links.join(match.shifted(*start[list(span)]) for span, match in found.items())
    weighed = Links.join(
        (match.candidates or match).shifted(*start[list(span)]) for span, match in found.items()
    )
    parameters = {"pairs": [match.parameters for match in pairs.values()]}
    return Match(
        links.source,
        links.target,
        links.probability,
        parameters,
        weighed if request.keep_candidates else None,
    )
