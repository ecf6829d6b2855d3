"""Undo the divisions that a mask mimics when, for one frame, it splits in two or merges with another."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.motion.drift import Jumps
from cellweave.engine.motion.options import select
from cellweave.engine.motion.regression import squared_length
from cellweave.engine.motion.timeline import Timeline

_SIZE_TOLERANCE = 0.2  # in log size


class Chosen(NamedTuple):
    """Links, in order of source."""

    source: np.ndarray
    target: np.ndarray
    probability: Floats


def repair(timeline: Timeline, jumps: Jumps, links: Chosen) -> Chosen:
    source, target = links.source.copy(), links.target
    children = np.bincount(source, minlength=len(timeline))
    parent, child = np.full((2, len(timeline)), -1)
    parent[target], child[source] = source, target
    first = (source[1:] == source[:-1]).nonzero()[0]
    kept = np.ones(len(source), np.bool_)

    # Split: one daughter ends at once, and her sister's next mask is the two of them together.
    for stays, ends in (first, first + 1), (first + 1, first):
        odd = (children[target[stays]] == 1) & (children[target[ends]] == 0)
        sister, piece = target[stays[odd]], target[ends[odd]]
        whole = child[sister]
        place = timeline.points[:, whole] - jumps.incoming[:, whole]
        kept[ends[odd][_is_union(timeline, whole, place, sister, piece)]] = False

    # Merge: the mother is the cell before her together with a neighbour of it that has just ended.
    first = first[kept[first] & kept[first + 1] & (parent[source[first]] >= 0)]
    first = first[timeline.frame[parent[source[first]]] == timeline.frame[source[first]] - 1]
    for rank in range(3):
        whole = source[first]
        before = parent[whole]
        lost = timeline.neighbours[before, rank]
        place = timeline.points[:, whole] - jumps.incoming[:, whole]
        merged = (children[lost] == 0) & _is_union(timeline, whole, place, before, lost)
        merged = merged.nonzero()[0][np.unique(lost[merged], return_index=True)[1]]
        link, before, lost = first[merged], before[merged], lost[merged]
        daughters = timeline.points[:, target[link + 1]] - timeline.points[:, target[link]]
        alike = (daughters * (timeline.points[:, lost] - timeline.points[:, before])).sum(axis=0) > 0
        source[link + alike], children[lost] = lost, 1
        first = np.delete(first, merged)
    return Chosen(*select(links._replace(source=source), kept.nonzero()[0]))


def _is_union(
    timeline: Timeline, whole: np.ndarray, place: Floats, part: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """Whether `whole`, which is at `place` in the frame of the parts, is like both rather than like `part`."""
    own, added = timeline.points[:, part], timeline.points[:, other]
    if timeline.size is None:
        share, fits = 0.5, squared_length(added - own) < 1
    else:
        total = timeline.size[part] + timeline.size[other]
        share, error = timeline.size[other] / total, np.abs(np.log(timeline.size[whole] / total))
        fits = (error < _SIZE_TOLERANCE) & (
            2 * error < np.abs(np.log(timeline.size[whole] / timeline.size[part]))
        )
    return fits & (squared_length(place - own - share * (added - own)) < squared_length(place - own))
