"""Part nuclei that lie on top of one another, whose profiles a pair of sections cannot tell from one."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cellweave.engine import Match
from cellweave.engine.propose.gaps import Span

# Both profiles at a waist are below this share of the widest on their side.
_WAIST = 0.6
# The profile before each lies between the two by this factor, as on a rounded tip and not at a bad outline.
_SLOPE = 1.1
# Past this spread of the tracks' log sizes the objects are not nuclei, and a waist is part of their shape.
_ALIKE = 0.8
# With fewer profiles, their median says more of them than of how the section was stained or outlined.
_FEWEST = 20


def part_stacked(sizes: list[np.ndarray], links: dict[Span, Match]) -> dict[Span, Match]:
    """The links, less those where a track tapers to a tip and then swells again.

    A profile is judged against its own section, unless the sections as a whole taper to a tip and swell
    again, as between two layers of nuclei.
    """
    if min((len(size) for size in sizes if len(size)), default=0) >= _FEWEST:
        levels = [np.array([np.median(size) if len(size) else 0.0]) + 1e-30 for size in sizes]
        only = np.zeros(1, int)
        chain = dict.fromkeys(
            pairwise(k for k, size in enumerate(sizes) if len(size)), Match(only, only, only + 1.0)
        )
        # Medians vary little, so this can ask for a deeper waist.
        if not any(_waists([level**0.7 for level in levels], chain).values()):
            sizes = [size / level for size, level in zip(sizes, levels, strict=True)]
    waists = _waists(sizes, links)
    return links | {
        span: replace(links[span], **vars(links[span].take(~cut))) for span, cut in waists.items()
    }


def _waists(sizes: list[np.ndarray], links: dict[Span, Match]) -> dict[Span, np.ndarray]:
    """Which links are waists. There are none if the objects are not nuclei."""
    # For each side of each profile: the size of the next on its track, and the largest from itself onward.
    beside = [np.full((2, len(size)), np.nan, np.float32) for size in sizes]
    widest = [np.tile(size.astype(np.float32), (2, 1)) for size in sizes]
    for side, step in enumerate((1, -1)):
        for span in sorted(links)[::step]:
            (near, far), (ours, theirs) = span[::step], (links[span].source, links[span].target)[::step]
            beside[far][side, theirs] = sizes[near][ours]
            widest[far][side, theirs] = np.maximum(widest[far][side, theirs], widest[near][side, ours])
    inner = (top.max(axis=0)[np.isfinite(n).all(axis=0)][::7] for top, n in zip(widest, beside, strict=True))
    peaks = np.concatenate([[], *inner])
    if not len(peaks) or np.subtract(*np.log(np.percentile(peaks, [84, 16]))) / 2 > _ALIKE:
        return {}

    def tapers(side: int, span: Span, ends: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        size, other = sizes[span[side]][ends[side]], sizes[span[1 - side]][ends[1 - side]]
        shoulder, top = (table[span[side]][side, ends[side]] for table in (beside, widest))
        return (
            (size < _WAIST * top) & (shoulder > np.maximum(_SLOPE * size, other)) & (top > _SLOPE * shoulder)
        )

    ends = {span: (found.source, found.target) for span, found in links.items()}
    return {span: tapers(0, span, rows) & tapers(1, span, rows) for span, rows in ends.items()}
