"""Buds: a cell that starts small on the side of its mother, whose own track goes on.

At its birth a bud touches several cells. What tells its mother is the frames after, in which it stays
on her and grows away from her, so mothers are weighed on the chosen links.
"""

from functools import cached_property

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length
from cellweave.engine.links import Links
from cellweave.engine.timeline import Timeline

_MOTHERS = 6
# A bud stays on its mother until it has this share of her size, and is watched for so many frames at most.
_GROWN, _WATCHED = 0.6, 12
# The standard deviation of the gap between the two, in her radii.
_GAP = 0.12
# A bud points at its mother. This weighs the share of its elongation that does not.
_POINTING = 10.0
# The cost of a mother who still carries a bud, or is one.
_BUSY = 5.0
# The cost above which a cell that starts is nobody's bud.
_MOST_COST = 20.0
# `auto` takes a sequence for budding if it has so many buds, and they are this share of the new cells.
_FEWEST, _LEAST_SHARE = 3, 0.5


class Buds:
    """Cells are places in the timeline."""

    def __init__(self, timeline: Timeline, links: Links) -> None:
        self._timeline, frame = timeline, timeline.cells.frame
        self._size = np.ones(len(frame)) if timeline.cells.size is None else timeline.cells.size + 1e-300
        # A track that has ended leads to -1, and so does that.
        self._next, has_past = np.full(len(frame) + 1, -1), np.zeros(len(frame) + 1, bool)
        steps = links.take(frame[links.target] == frame[links.source] + 1)
        self._next[steps.source], has_past[links.target] = steps.target, True
        self._divisions = np.count_nonzero(np.bincount(links.source) > 1)
        # A speck does not last.
        lasting = (self._next[:-1] >= 0) | (frame == frame[-1])
        self._starts = (~has_past[:-1] & (frame > 0) & lasting).nonzero()[0]
        bud, mother = self._starts.repeat(_MOTHERS), timeline.neighbours[self._starts, :_MOTHERS].ravel()
        possible = has_past[mother] & (self._size[bud] <= self._size[mother])
        self._offers = bud[possible], mother[possible]

    def are_common(self, share: float = _LEAST_SHARE) -> bool:
        """Whether this share of the new cells are buds which then grow, and not daughters or strangers."""
        lasting = np.count_nonzero(self._next[self._starts] >= 0)
        least = max(_FEWEST, share * (lasting + self._divisions))
        # The first count is quick, and settles most sequences.
        if self._growing(*self._offers) < least:
            return False
        return self._growing(*np.array(list(self.mothers.items()), int).reshape(-1, 2).T) >= least

    def _is_small(self, bud: Indices, mother: Indices) -> np.ndarray:
        return self._size[bud] < _GROWN * self._size[mother]

    def _growing(self, bud: Indices, mother: Indices) -> int:
        grows = (self._next[bud] >= 0) & (self._size[self._next[bud]] > self._size[bud])
        return len(np.unique(bud[self._is_small(bud, mother) & grows]))

    @cached_property
    def mothers(self) -> dict[int, int]:
        """For a bud's first cell, its mother in that frame. The cheapest pairs come first."""
        bud, mother = self._offers
        cost, carried = self._watch(bud, mother)
        mothers: dict[int, int] = {}
        busy: set[int] = set()
        # Each pair is offered at its cost if both are free, and a small bud again at a higher one if not.
        costs = np.append(cost, np.where(self._is_small(bud, mother), cost + _BUSY, np.inf))
        for offer in np.argsort(costs, kind="stable")[: np.count_nonzero(costs < _MOST_COST)]:
            anyway, k = divmod(offer, len(cost))
            cells = set(carried[:, :, k].ravel().tolist()) - {-1}
            if bud[k] not in mothers and (anyway or busy.isdisjoint(cells)):
                mothers[int(bud[k])] = int(mother[k])
                busy |= cells
        return mothers

    def _watch(self, bud: Indices, mother: Indices) -> tuple[Floats, Indices]:
        """Each pair's mean cost a frame, and its cells while they are joined: (frames, 2, pairs), or -1."""
        points = self._timeline.points
        carried, total = np.full((_WATCHED, 2, len(bud)), -1), np.zeros(len(bud))
        joined = np.ones(len(bud), bool)
        for cells in carried:
            cells[:, joined] = bud[joined], mother[joined]
            apart = points[bud] - points[mother]
            distance = np.sqrt(squared_length(apart)) + 1e-9
            way = apart / distance[:, None]
            (own, misaligned), (hers, _) = self._extent(bud, way), self._extent(mother, way)
            cost = (np.maximum(distance - own - hers, 0) / hers / _GAP) ** 2 / 2 + _POINTING * misaligned
            total += cost * joined
            bud, mother = self._next[bud], self._next[mother]
            joined &= (bud >= 0) & (mother >= 0) & self._is_small(bud, mother)
        return total / (carried[:, 0] >= 0).sum(axis=0), carried

    def _extent(self, cell: Indices, way: Floats) -> tuple[Floats, Floats | float]:
        """A cell's radius along a unit vector, and by what share its longest one exceeds that."""
        timeline, dimensions = self._timeline, self._timeline.dimensions
        if not timeline.cells.has("covariance"):
            # Sizes have no unit, so a usual cell is taken to touch its nearest.
            return 0.55 * (self._size[cell] / np.median(self._size)) ** (1 / dimensions), 0.0
        covariance = timeline.cells.feature("covariance")[cell] * (dimensions + 2) / timeline.unit**2
        radius = np.sqrt(np.einsum("ni,nij,nj->n", way, covariance, way).clip(1e-12))
        return radius, np.sqrt(np.linalg.eigvalsh(covariance)[:, -1].clip(1e-12)) / radius - 1
