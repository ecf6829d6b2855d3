"""Faults of the masks that look like events: two cells that share a mask for a while, or one cell in two.

Each is a fusion and a parting, some frames apart, in one order or the other. No factor of the messages
spans so many frames, so they are weighed on the chosen links, with the scales that the cues have fitted.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length
from cellweave.engine.cues.trait import Trait
from cellweave.engine.events.fates import End
from cellweave.engine.links import Links
from cellweave.engine.regression import log_falloff

# Frames. A split soon heals, but two cells can stay in touch for long.
_LONGEST_SPLIT, _LONGEST_MERGE = 8, 32
# A merge loses so much of its log odds with each frame, as a true division has had more time.
_AGEING = 0.1
# The log odds that each fault must beat. Sisters that fuse are unlikely enough already.
_MERGE, _SPLIT = 5.0, 4.0
# The halves of a disc lie 0.6 of their summed radii apart. Whole cells lie 0.9 or more, as do two lobes.
_TOUCHING, _WHOLE, _TOUCHING_SLOPE = 0.8, 0.85, 40.0
# Between the log sizes of one usual cell and of two, the log odds of two rise by this much.
_DOUBLE = 5.5
# From frame to frame a cut may move, and change the log ratio of the two pieces by this much.
_REDRAWN = 1.0
# Two pairs of masks lie alike if that share differs by about this much.
_ALIKE = 0.04
# A mask of less than this share of the usual size is a speck, if it has no link in and lasts two frames.
_SPECK = 0.4


class Unions(NamedTuple):
    """For each mask, the two cells of the frame before or after that it may be the union of."""

    cells: Indices  # (2, masks), or -1
    evidence: Floats  # a log-likelihood ratio, or -infinity

    def put(self, whole: Indices, one: Indices, other: Indices, evidence: Floats) -> None:
        """Where a mask is named twice, the last counts."""
        self.cells[:, whole], self.evidence[whole] = (one, other), evidence


class Fault(NamedTuple):
    log_odds: float
    kind: str
    masks: list[int]
    links: list[tuple[int, int]]  # these replace the links out of their sources and into their targets
    cut: list[int]  # cells that keep no link out
    link_log_odds: float


class Mender:
    """Holds the links as each cell's parent, and names the `faults` of the cells that it mends."""

    def __init__(self, end: End, size: Trait | None, links: Links) -> None:
        """`links` hold places in the timeline."""
        self._timeline = timeline = end.timeline
        motion, area, frame = end.motion, timeline.cells.size, timeline.cells.frame
        # Outlines err by a few percent of a gap, and of their size, however still the cells are.
        self._variance = motion.variance * timeline.interval**2 + 0.03**2
        self._size_variance = np.inf if area is None else (size.noise**2 if size else 0) + 0.05**2
        self._step = motion.expected - timeline.points
        self._area = np.ones(len(frame)) if area is None else area / (np.median(area) or 1) + 1e-3
        # Each mask's log size over the usual one of its frame, and from that the log odds of two cells.
        self._bulk = np.log(self._area)
        self._bulk -= (np.bincount(frame, self._bulk) / np.bincount(frame)).take(frame)
        self._double = (_DOUBLE * (self._bulk / np.log(2) - 0.5)).clip(-4, 4) * (area is not None)
        # Where cells often die, a neighbour takes their room, which looks like a fusion.
        ends = np.count_nonzero(frame < frame[-1]) - np.count_nonzero(np.bincount(links.source))
        self._fusion_prior = 1.75 - 3.5 * max(float(np.median(end.log_odds)) + 5, 0) * ends / (ends + 10)
        self._parent, self._probability = np.full(len(frame), -1), np.zeros(len(frame))
        self._parent[links.target], self._probability[links.target] = links.source, links.probability
        self.faults: dict[int, str] = {}
        self._merged = 0

    def mend(self) -> Links:
        frame, parent = self._timeline.cells.frame, self._parent
        starts = (parent < 0) | (frame[parent] < frame - 1)
        children = np.bincount(parent[~starts], minlength=len(parent))
        moved, daughters = ((~starts & (children[parent] == count)).nonzero()[0] for count in (1, 2))
        # These have an entry more, so that -1 leads to -1.
        self._next, self._last = np.full((2, len(parent) + 1), -1)
        self._next[parent[moved]], self._last[moved] = moved, parent[moved]
        one, other = daughters[parent[daughters].argsort(kind="stable")].reshape(-1, 2).T
        partings, fusions = self._unions(starts, children == 0, -1), self._unions(children == 0, starts, 1)
        partings.put(parent[one], one, other, self._likelihoods(one, other, parent[one], -1)[0])
        self._accept([*self._fragments(partings, fusions, parent[one]), *self._merges(partings, fusions)])
        if self._timeline.cells.size is not None:
            divides = (parent[one] == parent[other]) & (parent[one] >= 0)
            self._accept(self._arrived_merged(partings, parent[one[divides]]))
        brief = (children == 0) | ((self._next[:-1] >= 0) & (children[self._next[:-1]] == 0))
        specks = (
            (parent < 0) & brief & (self._area < _SPECK) & (frame > 0) & (frame < frame[-1] - 1)
        ).nonzero()[0]
        self.faults = {cell: "spurious" for cell in (*specks, *self._next[specks]) if cell >= 0} | self.faults
        target = (parent >= 0).nonzero()[0]
        return Links(parent[target], target, self._probability[target])

    def _accept(self, found: Iterable[Fault]) -> None:
        for fault in sorted(found, reverse=True):
            if self.faults.keys().isdisjoint([*fault.masks, *np.ravel(fault.links)]):
                self.faults |= dict.fromkeys(fault.masks, fault.kind)
                self._merged += fault.kind == "merged"
                self._relink(fault)

    def _unions(self, loose: np.ndarray, free: np.ndarray, way: int) -> Unions:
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
        likely = likely[evidence[likely].argsort()]
        unions = Unions(np.full((2, len(frame) + 1), -1), np.full(len(frame) + 1, -np.inf))
        unions.put(whole[likely], other[likely], cell[likely], evidence[likely])
        return unions

    def _likelihoods(self, cell: Indices, other: Indices, whole: Indices, way: int) -> tuple[Floats, Floats]:
        """Of `whole` being both cells, and the `other` alone."""
        points, total = self._timeline.points, self._area[cell] + self._area[other]
        apart, earlier = points[cell] - points[other], other if way > 0 else whole
        miss, variance = points[whole] - points[other] - way * self._step[earlier], self._variance[earlier]
        alone = self._fit(miss, variance, self._area[whole] / self._area[other])
        miss = miss - (self._area[cell] / total)[:, None] * apart
        return self._fit(miss, variance + squared_length(apart) / 200, self._area[whole] / total), alone

    def _fit(self, miss: Floats, variance: Floats, size_ratio: Floats) -> Floats:
        """The log density of a position and a size, over that of exact ones."""
        position = log_falloff(squared_length(miss) / variance, miss.shape[1])
        return position + log_falloff(np.log(size_ratio) ** 2 / self._size_variance)

    def _fragments(self, partings: Unions, fusions: Unions, dividing: Indices) -> Iterator[Fault]:
        """Two that part and soon fuse again are one cell. The larger piece continues it."""
        mother, fused = (np.isfinite(unions.evidence).nonzero()[0] for unions in (partings, fusions))
        pieces = _follow(self._next, partings.cells[:, mother], _LONGEST_SPLIT)
        into = np.full(len(self._next), -1)
        fused = fused[fusions.evidence[fused].argsort()]
        into[fusions.cells[:, fused]] = fused
        whole = np.where(into[pieces[:, 0]] == into[pieces[:, 1]], into[pieces[:, 0]], -1)
        seen, log_odds = (
            (pieces >= 0).all(axis=1),
            partings.evidence[mother] + fusions.evidence[whole] - self._double[mother] - _SPLIT,
        )
        # A bud outgrows any piece, and may then share a mask with its mother.
        share = np.log(self._area[pieces[:, 0]] / self._area[pieces[:, 1]])
        log_odds -= 10 * np.maximum(np.abs(share - share[0]) - _REDRAWN, 0)
        frames = np.arange(1, len(pieces) + 1)[:, None]
        if self._timeline.cells.has("covariance"):
            apart = (self._apart(pieces) * seen).cumsum(axis=0) / seen.cumsum(axis=0)
            # Two lobes are seldom parted for long.
            log_odds += np.clip(_TOUCHING_SLOPE * (_TOUCHING - apart), -3 - 2 * frames, 8)
            # Those that are not seen to fuse are judged in their last frame, by the others.
            rejoined, last = log_odds.max(axis=0) > 0, seen.sum(axis=0) - 1
            # Lobes lie as a bud does on its mother, so they count only against known daughters.
            halves = rejoined & ((apart[-1] < _WHOLE) | (len(dividing) > 0))
            odds = _like_pieces(apart[-1], halves, np.isin(mother, dividing) & ~rejoined)
            odds += np.minimum(partings.evidence[mother] + 2, 0)
            log_odds[last[~rejoined], ~rejoined] = np.minimum(odds, 2)[~rejoined]
        else:  # Without masks, only a brief parting is suspect.
            log_odds += 7.5 - 4.25 * frames
        for step, k in zip(*(log_odds > 0).nonzero(), strict=True):
            masks = pieces[: step + 1, :, k]
            masks = masks[:, np.argsort(-self._area[masks[-1]], kind="stable")].tolist()
            after = whole[step, k] if whole[step, k] >= 0 else self._next[masks[-1]].max()
            links = [(mother[k], masks[0][0])] + [(masks[-1][0], after)] * int(after >= 0)
            odds = log_odds[step, k]
            yield Fault(odds, "fragment", np.ravel(masks).tolist(), links, [masks[-1][1]], odds)

    def _apart(self, pairs: Indices) -> Floats:
        """The distance between each of (steps, 2, n) cells, over their summed radii."""
        timeline, dimensions = self._timeline, self._timeline.dimensions
        volume = np.abs(np.linalg.det(timeline.cells.feature("covariance")[pairs]))
        radii = np.sqrt(dimensions + 2) * volume ** (0.5 / dimensions) / timeline.unit + 1e-9
        points = timeline.points[pairs]
        return np.linalg.norm(points[:, 0] - points[:, 1], axis=-1) / radii.sum(axis=1)

    def _merges(self, partings: Unions, fusions: Unions) -> Iterator[Fault]:
        """If a mask soon parts into two that lie as those before it did, one is bridged across it."""
        masks = _follow(self._next, np.isfinite(fusions.evidence).nonzero()[0], _LONGEST_MERGE)
        step, k = np.isfinite(partings.evidence[masks]).nonzero()
        whole, last, points, area = masks[0, k], masks[step, k], self._timeline.points, self._area
        (a, b), after = fusions.cells[:, whole], partings.cells[:, last]
        variance, alike = 2 * self._variance[a] * (step + 2), []
        for ours, theirs in after, after[::-1]:
            ratio = area[theirs] / area[ours] * area[a] / area[b]
            turned = points[theirs] - points[ours] - (points[b] - points[a])
            alike.append(self._fit(turned, variance, np.sqrt(ratio)))
        ours, theirs = np.where(alike[0] >= alike[1], after, after[::-1])
        log_odds = fusions.evidence[whole] + partings.evidence[last] + np.maximum(*alike) - _MERGE
        log_odds += self._double[whole] - _AGEING * step
        sure = np.minimum(log_odds, np.abs(alike[0] - alike[1]))
        for i in (log_odds > 0).nonzero()[0]:
            links = [(a[i], whole[i]), (last[i], ours[i]), (b[i], theirs[i])]
            yield Fault(log_odds[i], "merged", masks[: step[i] + 1, k[i]].tolist(), links, [], sure[i])

    def _arrived_merged(self, partings: Unions, mother: Indices) -> Iterator[Fault]:
        """A mask that began as large as two cells may have held two from the start. The larger continues it.

        log odds = log(merges / divisions * t(its size; two cells') / t(its size; the other mothers'))
        """
        masks, bulk = _follow(self._last, mother, _LONGEST_MERGE), self._bulk[mother]
        first = masks[(masks >= 0).sum(axis=0) - 1, np.arange(len(mother))]
        # The prior is worth three mothers.
        usual = np.median(np.append(bulk, [0.3] * 3))
        mothers = 1.5 * np.median(np.append(np.abs(bulk - usual), [0.15] * 3)) + 0.02
        pairs = np.hypot(np.median(np.abs(self._bulk)), 0.08)
        bulk = np.minimum(bulk, self._bulk[first])
        log_odds = (
            log_falloff((np.minimum(bulk - np.log(2), 0) / pairs) ** 2)
            - log_falloff((np.maximum(bulk - usual, 0) / mothers) ** 2)
            + np.log(mothers / pairs * (self._merged + 1) / (len(mother) + 3))
            + np.minimum(partings.evidence[mother] + 2, 0)
        )
        for k in ((self._parent[first] < 0) & (log_odds > -7)).nonzero()[0]:
            smaller, larger = sorted(partings.cells[:, mother[k]], key=self._area.__getitem__)
            self._probability[smaller] /= 1 + np.exp(log_odds[k])
            if log_odds[k] > 0:
                own = masks[masks[:, k] >= 0, k].tolist()
                yield Fault(log_odds[k], "merged", own, [(mother[k], larger)], [], log_odds[k])

    def _relink(self, fault: Fault) -> None:
        """None of the new links is ever sure."""
        (sources, targets), cells = np.array(fault.links).T, self._timeline.cells
        last = min(cells.frame[max(fault.masks)] + _LONGEST_SPLIT, len(cells.order))
        later = self._parent[sources.min() : cells.start[last]]
        for cell in (*sources, *fault.cut):
            later[later == cell] = -1
        self._parent[targets] = sources
        self._probability[targets] = 0.98 / (1 + np.exp(-fault.link_log_odds))


def _follow(step: Indices, cells: Indices, most: int) -> Indices:
    """(up to `most`, *cells.shape): the cells, and those that each `step` leads to, or -1."""
    trail = [cells]
    while len(trail) < most and trail[-1].max(initial=-1) >= 0:
        trail.append(step[trail[-1]])
    return np.array(trail)


def _like_pieces(apart: Floats, pieces: np.ndarray, daughters: np.ndarray) -> Floats:
    """The log odds of pieces against daughters, from how many known ones of each lie about as far `apart`."""
    edges, counts = np.arange(0, 3, _ALIKE / 2), []
    for known in pieces, daughters:
        near = np.exp(-0.5 * ((edges[:, None] - apart[known]) / _ALIKE) ** 2)
        counts.append(np.interp(apart, edges, near.sum(axis=1)))
    return np.log((2 * counts[0] + 1e-9) / (counts[1] + 0.5))
