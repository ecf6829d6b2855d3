"""Corrections in a time-lapse: link the frames around them again."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from cellweave.engine import Links
from cellweave.engine.links import among
from cellweave.engine.propose.gaps import Span
from cellweave.engine.solve.constraints import Constraints
from cellweave.pipeline.review.evidence import Evidence
from cellweave.pipeline.review.splicing import Change, splice

# A time-lapse's motion is fitted again from this many cells on either side, within these numbers of frames.
_CONTEXT_CELLS, _CONTEXT_FRAMES = 900, (2, 8)
# A correction shows that the model is wrong just there. Most new links below this are wrong too.
_LEAST_NEW_LINK = 0.8
# An old link is kept as a sister if it is this probable. It yields to any new link above the second value.
_LEAST_SISTER, _SUREST_SISTER = 0.7, 0.99


def mend_window(evidence: Evidence, span: Span, links: Links, change: Change) -> Links:
    stack = evidence.stack
    begin, end = stack.start[span[0]], stack.start[span[1] + 1]

    def inside(pairs: np.ndarray) -> np.ndarray:
        return (pairs[:, 0] >= begin) & (pairs[:, 1] < end)

    forced, forbidden = (pairs[inside(pairs)] for pairs in change.now)
    # The engine can be bound to two daughters. Those of a larger brood are added afterwards.
    first_two = forced[pd.Series(forced[:, 0]).groupby(forced[:, 0]).cumcount() < 2]
    found = evidence.movie(span)(forced=first_two - begin, forbidden=forbidden - begin).shifted(begin, begin)
    found = Constraints(forced, forbidden).impose(found)
    if len(np.unique(links.source)) < len(links.source):
        found = _with_sisters(found, links, forced, stack.frame)
    mended = splice(links, inside(links.pairs), found, change.upset)
    return mended.take(among(mended.pairs, links.pairs) | (mended.probability > _LEAST_NEW_LINK))


def _with_sisters(found: Links, old: Links, forced: np.ndarray, frame: Callable[..., np.ndarray]) -> Links:
    """Where a cell is forced to a second daughter, keep its first, unless another has a surer claim.

    A division that the run missed is one that the model finds unlikely, so the new solve misses it again.
    """
    for source, target in forced[~among(forced, old.pairs)]:
        sister = old.take(old.source == source)
        if (
            len(sister.source) != 1
            or (found.source == source).sum() != 1
            or frame(sister.target) != frame(target)
        ):
            continue
        claimed = found.target == sister.target[0]
        if min(sister.probability[0], _SUREST_SISTER) > found.probability[claimed].max(initial=_LEAST_SISTER):
            found = Links.join([found.take(~claimed), sister])
    return found


def context_windows(spans: list[Span], forced: np.ndarray, counts: np.ndarray) -> Iterator[Span]:
    """The spans with their context, joined where they overlap. None cuts a `forced` bridge."""
    covered = np.zeros(len(counts) + 1, np.int8)
    for first, last in spans:
        context = int(np.clip(round(_CONTEXT_CELLS / max(counts[first], 1)), *_CONTEXT_FRAMES))
        covered[max(first - context, 0) : min(last + context + 1, len(counts))] = 1
    bridges = [(first, last + 1) for first, last in forced.tolist() if last - first > 1]
    while cut := [(first, end) for first, end in bridges if np.ptp(covered[first:end])]:
        for first, end in cut:
            covered[first:end] = 1
    for first, end in np.flatnonzero(np.diff(covered, prepend=0)).reshape(-1, 2).tolist():
        yield first, end - 1
