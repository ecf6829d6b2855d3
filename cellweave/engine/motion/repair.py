"""Undo what only looks like a division: a bud, or a mask that splits or merges for one frame."""

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.links import Links
from cellweave.engine.motion.regression import squared_length
from cellweave.engine.motion.timeline import Timeline

# In variances. Where cells die and divide all the time, weak likenesses to a merge are common.
_CLEAR_SPLIT = 5.0
_CLEAR_MERGE = 25.0
_WORST_MISFIT = 20.0


class _Judge:
    """Knows how far this sequence's cells stray from their expected places and sizes."""

    def __init__(self, timeline: Timeline, expected: Floats, links: Links) -> None:
        self.points, self.expected, self.size = timeline.points, expected, timeline.size
        source, target = links.take(slice(None, None, len(links.source) // 5000 + 1)).pairs.T
        self.variance = (
            np.median(squared_length(self.points[:, target] - expected[:, source])) / 1.4 + 0.03**2
        )
        if self.size is not None:
            self.size_variance = 2.2 * np.median(np.log(self.size[target] / self.size[source]) ** 2) + 0.07**2

    def is_union(self, whole: np.ndarray, part: np.ndarray, other: np.ndarray, margin: float) -> np.ndarray:
        """Whether `whole` is clearly more like both cells of the frame before than like `part` alone."""
        miss = self.points[:, whole] - self.expected[:, part]
        apart = self.points[:, other] - self.points[:, part]
        alone, together, share = squared_length(miss) / self.variance, 0.0, 0.5
        if self.size is not None:
            total = self.size[part] + self.size[other]
            alone += np.log(self.size[whole] / self.size[part]) ** 2 / self.size_variance
            together, share = (
                np.log(self.size[whole] / total) ** 2 / self.size_variance,
                self.size[other] / total,
            )
        together += squared_length(miss - share * apart) / (self.variance + squared_length(apart) / 100)
        return (alone - together > margin) & (together < _WORST_MISFIT)


def _buds(timeline: Timeline, expected: Floats, links: Links, first: np.ndarray) -> np.ndarray:
    """The links to small newcomers beside a mother who stays put. `first` is each division's first link.

    One such division may be chance, unless the newcomer is tiny. Most of them being so is not.
    """
    points, mother, pair = timeline.points, links.source[first], links.target[np.array([first, first + 1])]
    miss = np.array([squared_length(points[:, cell] - expected[:, mother]) for cell in pair])
    lopsided = miss.min(axis=0) < 0.25**2 * squared_length(points[:, pair[0]] - points[:, pair[1]])
    far, tiny = miss.argmax(axis=0), np.zeros(len(first), np.bool_)
    if "size" in timeline.traits:
        size = timeline.traits["size"].values[0]
        ratio = np.exp((size[pair[1]] - size[pair[0]]) * (2 * far - 1))
        lopsided, tiny = lopsided & (ratio < 0.7), ratio < 0.3
    usual = lopsided.sum() >= max(5, 0.6 * len(first))
    return (first + far)[lopsided & (tiny | usual)]


def repair(timeline: Timeline, expected: Floats, links: Links) -> Links:
    """`expected` is where each cell would be in the next frame if it moved as its neighbours do."""
    source, target = links.source.copy(), links.target
    first = (source[1:] == source[:-1]).nonzero()[0]
    if not len(first):
        return links
    judge, kept = _Judge(timeline, expected, links), np.ones(len(source), np.bool_)
    kept[_buds(timeline, expected, links, first)] = False
    first = first[kept[first] & kept[first + 1]]
    children = np.bincount(source, minlength=len(timeline))
    parent, child = np.full((2, len(timeline)), -1)
    parent[target], child[source] = source, target

    # Split: one daughter ends at once, and her sister's next mask is the two of them together.
    for stays, ends in (first, first + 1), (first + 1, first):
        odd = (children[target[stays]] == 1) & (children[target[ends]] == 0)
        sister, piece = target[stays[odd]], target[ends[odd]]
        kept[ends[odd][judge.is_union(child[sister], sister, piece, _CLEAR_SPLIT)]] = False

    # Merge: the mother is the cell before her together with a neighbour of it that has just ended.
    first = first[kept[first] & kept[first + 1] & (parent[source[first]] >= 0)]
    first = first[timeline.frame[parent[source[first]]] == timeline.frame[source[first]] - 1]
    for rank in range(4):
        before = parent[source[first]]
        lost = timeline.surroundings.neighbours[before, rank]
        merged = (children[lost] == 0) & judge.is_union(source[first], before, lost, _CLEAR_MERGE)
        merged = merged.nonzero()[0][np.unique(lost[merged], return_index=True)[1]]
        link, before, lost = first[merged], before[merged], lost[merged]
        daughters = timeline.points[:, target[link + 1]] - timeline.points[:, target[link]]
        second = (daughters * (timeline.points[:, lost] - timeline.points[:, before])).sum(axis=0) > 0
        source[link + second], children[lost] = lost, 1
        first = np.delete(first, merged)
    return Links(source, target, links.probability).take(kept)
