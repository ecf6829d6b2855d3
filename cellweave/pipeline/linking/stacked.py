"""Part nuclei that lie on top of one another, whose profiles a pair of sections cannot tell from one."""

import numpy as np

from cellweave.engine import Match
from cellweave.engine.propose.gaps import Span

# Both profiles at a waist are below this share of the widest on their side.
_WAIST = 0.6
# The profile before each lies between the two by this factor, as on a rounded tip and not at a bad outline.
_SLOPE = 1.1
# Past this spread of the tracks' log sizes the objects are not nuclei, and a waist is part of their shape.
_ALIKE = 0.8


def part_stacked(sizes: list[np.ndarray], links: dict[Span, Match]) -> dict[Span, Match]:
    """The links, less those where a track tapers to a tip and then swells again."""
    spans = sorted(links)
    # For each side of each profile: the size of the next on its track, and the largest from itself onward.
    beside = [np.full((2, len(size)), np.nan, np.float32) for size in sizes]
    widest = [np.tile(size.astype(np.float32), (2, 1)) for size in sizes]
    for side, order in enumerate((spans, spans[::-1])):
        for span in order:
            (near, far), found = span[:: 1 - 2 * side], links[span]
            ours, theirs = (found.source, found.target)[:: 1 - 2 * side]
            beside[far][side, theirs] = sizes[near][ours]
            widest[far][side, theirs] = np.maximum(widest[far][side, theirs], widest[near][side, ours])
    peaks = np.concatenate(
        [top.max(axis=0)[np.isfinite(n).all(axis=0)][::7] for top, n in zip(widest, beside, strict=True)]
        or [[]]
    )
    if not len(peaks) or np.subtract(*np.log(np.percentile(peaks, [84, 16]))) / 2 > _ALIKE:
        return links

    def without_waists(span: Span, found: Match) -> Match:
        waist, ends = np.ones(len(found.source), bool), (found.source, found.target)
        for side, (section, rows) in enumerate(zip(span, ends, strict=True)):
            size, shoulder, top = (
                sizes[section][rows],
                beside[section][side, rows],
                widest[section][side, rows],
            )
            other = sizes[span[1 - side]][ends[1 - side]]
            waist &= (
                (size < _WAIST * top)
                & (shoulder > _SLOPE * size)
                & (shoulder > other)
                & (top > _SLOPE * shoulder)
            )
        return Match(found.source[~waist], found.target[~waist], found.probability[~waist], found.parameters)

    return {span: without_waists(span, found) for span, found in links.items()}
