"""Faults of the masks that look like events: two cells that share a mask for a while, or one cell in two.

Each is a fusion and a parting, some frames apart, in one order or the other. No factor of the messages
spans so many frames, so they are weighed on the chosen links, with the scales that the cues have fitted.
"""

from typing import NamedTuple

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length
from cellweave.engine.cues.trait import Trait
from cellweave.engine.events.fates import End
from cellweave.engine.links import Links

# Frames. A segmenter's faults come and go, and a cell seldom divides again so soon.
_LONGEST = 8
# The log odds that each fault must beat. Sisters that fuse are unlikely enough already.
_MERGE, _SPLIT = 5.0, 4.0
# The halves of a disc lie 0.6 of their summed radii apart, and whole cells 0.9 or more.
_TOUCHING, _TOUCHING_SLOPE = 0.8, 40.0
# A mask of less than this share of the usual size is a speck, if it has no link in and lasts two frames.
_SPECK = 0.4


class Union(NamedTuple):
    """Two cells that make one mask of the frame before or after."""

    one: int
    other: int
    evidence: float  # a log-likelihood ratio


class Mender:
    """Holds the links as each cell's parent, and names the `faults` of the cells that it mends."""

    def __init__(self, end: End, size: Trait | None, links: Links) -> None:
        """`links` hold places in the timeline."""
        self._timeline = timeline = end.timeline
        motion, area, frame = end.motion, timeline.cells.size, timeline.cells.frame
        # Outlines err by a few percent of a gap, and of their size, however still the cells are.
        self._variance = motion.variance * timeline.interval**2 + 0.03**2
        self._size_variance = np.inf if area is None else (size.noise**2 if size else 0) + 0.05**2
        self._step = motion.jumps.carried + motion.velocity * timeline.interval[:, None] - timeline.points
        self._area = np.ones(len(frame)) if area is None else area / (np.median(area) or 1) + 1e-3
        # Where cells often die, a neighbour takes their room, which looks like a fusion.
        ends = np.count_nonzero(frame < frame[-1]) - len(np.unique(links.source))
        self._fusion_prior = 1.75 - 3.5 * max(float(np.median(end.log_odds)) + 5, 0) * ends / (ends + 10)
        self._parent, self._probability = np.full(len(frame), -1), np.zeros(len(frame))
        self._parent[links.target], self._probability[links.target] = links.source, links.probability
        self.faults: dict[int, str] = {}

    def mend(self) -> Links:
        frame, parent = self._timeline.cells.frame, self._parent
        starts = (parent < 0) | (frame[parent] < frame - 1)
        children = np.bincount(parent[~starts], minlength=len(parent))
        moved, daughters = ((~starts & (children[parent] == count)).nonzero()[0] for count in (1, 2))
        self._next, self._last = np.full((2, len(parent)), -1)
        self._next[parent[moved]], self._last[moved] = moved, parent[moved]
        one, other = daughters[parent[daughters].argsort(kind="stable")].reshape(-1, 2).T
        divisions = map(Union, one, other, self._likelihoods(one, other, parent[one], -1)[0])
        self._partings = self._unions(starts, children == 0, -1) | dict(
            zip(parent[one], divisions, strict=True)
        )
        self._came_from = {piece: whole for whole, union in self._partings.items() for piece in union[:2]}
        fusions = self._unions(children == 0, starts, 1)
        for whole, fusion in sorted(fusions.items(), key=lambda item: -item[1].evidence):
            if self.faults.keys().isdisjoint([whole, *fusion[:2]]) and not self._join_fragments(
                whole, fusion
            ):
                self._part_merged(whole, fusion)
        brief = (children == 0) | ((self._next >= 0) & (children[self._next] == 0))
        specks = (
            (parent < 0) & brief & (self._area < _SPECK) & (frame > 0) & (frame < frame[-1] - 1)
        ).nonzero()[0]
        self.faults = {cell: "spurious" for cell in (*specks, *self._next[specks]) if cell >= 0} | self.faults
        target = (parent >= 0).nonzero()[0]
        return Links(parent[target], target, self._probability[target])

    def _unions(self, loose: np.ndarray, free: np.ndarray, way: int) -> dict[int, Union]:
        """The masks that look like a `loose` cell of the frame before (`way` 1) or after (-1), with another.

        That other is linked to the mask or, if the mask is `free`, is a loose neighbour.
        """
        timeline, frame = self._timeline, self._timeline.cells.frame
        cell = (loose & (frame + way >= 0) & (frame + way <= frame[-1])).nonzero()[0]
        earlier = (
            cell if way > 0 else timeline.trees.nearest(frame[cell] - 1, timeline.points[cell], 1).cell[:, 0]
        )
        place = timeline.points[cell] + way * self._step[earlier]
        whole = timeline.trees.nearest(frame[cell] + way, place, 3).cell.repeat(3, axis=1)
        other, partner = np.tile(timeline.neighbours[cell, :3], 3), self._last if way > 0 else self._next
        other = np.where(free[whole], np.where(loose[other], other, -1), partner[whole])
        row, column = ((whole >= 0) & (other >= 0)).nonzero()
        cell, whole, other = cell[row], whole[row, column], other[row, column]
        both, alone = self._likelihoods(cell, other, whole, way)
        evidence = both - alone + (way > 0) * self._fusion_prior
        # Only near misses could be rescued by their other half, and a mask far from both is neither.
        likely = ((evidence > -8) & (both > -12)).nonzero()[0]
        return {whole[k]: Union(other[k], cell[k], evidence[k]) for k in likely[evidence[likely].argsort()]}

    def _likelihoods(self, cell: Indices, other: Indices, whole: Indices, way: int) -> tuple[Floats, Floats]:
        """Of `whole` being both cells, and the `other` alone."""
        points, total = self._timeline.points, self._area[cell] + self._area[other]
        apart, earlier = points[cell] - points[other], other if way > 0 else whole
        miss, variance = points[whole] - points[other] - way * self._step[earlier], self._variance[earlier]
        alone = self._fit(miss, variance, self._area[whole] / self._area[other])
        miss = miss - (self._area[cell] / total)[:, None] * apart
        return self._fit(miss, variance + squared_length(apart) / 200, self._area[whole] / total), alone

    def _fit(self, miss: Floats, variance: Floats, size_ratio: Floats) -> Floats:
        """The log density of a position and a size, as Student's t of 6 degrees, over that of exact ones."""
        position = (3 + miss.shape[1] / 2) * np.log1p(squared_length(miss) / variance / 6)
        return -position - 3.5 * np.log1p(np.log(size_ratio) ** 2 / self._size_variance / 6)

    def _join_fragments(self, whole: int, fusion: Union) -> bool:
        """If the two that fuse have only just parted, they are one cell. The larger piece continues it."""
        pieces = [sorted(fusion[:2], key=lambda piece: -self._area[piece])]
        while (mother := self._came_from.get(pieces[-1][0], -1)) != self._came_from.get(pieces[-1][1]):
            pieces.append(self._last[pieces[-1]])
            if len(pieces) > _LONGEST or min(pieces[-1]) < 0:
                return False
        log_odds = (
            fusion.evidence + self._partings[mother].evidence + self._closeness(np.array(pieces)) - _SPLIT
        )
        if log_odds > 0:
            self.faults |= dict.fromkeys(np.ravel(pieces), "fragment")
            self._relink(log_odds, (mother, pieces[-1][0]), (pieces[0][0], whole), cut=pieces[0][1])
        return log_odds > 0

    def _closeness(self, pairs: Indices) -> float:
        """The log odds of pieces against whole cells. Without masks, only a brief parting is suspect."""
        timeline, dimensions = self._timeline, self._timeline.dimensions
        if not timeline.cells.has("covariance"):
            return 7.5 - 4.25 * len(pairs)
        volume = np.abs(np.linalg.det(timeline.cells.feature("covariance")[pairs]))
        radii = np.sqrt(dimensions + 2) * volume ** (0.5 / dimensions) / timeline.unit + 1e-9
        apart = np.sqrt(squared_length(np.subtract(*timeline.points[pairs.T]))) / radii.sum(axis=1)
        return float(np.clip(_TOUCHING_SLOPE * (_TOUCHING - apart.mean()), -12, 8))

    def _part_merged(self, whole: int, fusion: Union) -> None:
        """If the mask soon parts into two that lie as those before it did, one is bridged across it."""
        masks, (a, b, _), points = [whole], fusion, self._timeline.points
        while masks[-1] not in self._partings:
            masks.append(self._next[masks[-1]])
            if len(masks) > _LONGEST or masks[-1] < 0:
                return
        parting = self._partings[masks[-1]]
        ours, theirs = np.array([parting[:2], parting[1::-1]])
        ratio = self._area[theirs] / self._area[ours] * self._area[a] / self._area[b]
        turned = points[theirs] - points[ours] - (points[b] - points[a])
        alike = self._fit(turned, 2 * self._variance[a] * (len(masks) + 1), np.sqrt(ratio))
        log_odds, best = fusion.evidence + parting.evidence + alike.max() - _MERGE, alike.argmax()
        if log_odds > 0 and self.faults.keys().isdisjoint([*masks, *ours]):
            self.faults |= dict.fromkeys(masks, "merged")
            self._relink(
                min(log_odds, abs(alike[0] - alike[1])),
                (a, whole),
                (masks[-1], ours[best]),
                (b, theirs[best]),
            )

    def _relink(self, log_odds: float, *links: tuple[int, int], cut: int = -1) -> None:
        """Each source keeps this link alone, and the cell to `cut` keeps none. None of them is ever sure."""
        (sources, targets), cells = np.array(links).T, self._timeline.cells
        last = min(cells.frame[targets.max()] + _LONGEST, len(cells.order))
        later = self._parent[sources.min() : cells.start[last]]
        later[np.isin(later, [*sources, cut])] = -1
        self._parent[targets], self._probability[targets] = sources, 0.98 / (1 + np.exp(-log_odds))
