"""Candidates in a time-lapse: the cells nearest to where each is expected, next or after a gap."""

import math
from dataclasses import dataclass

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length, starts, sum_by
from cellweave.engine.cues.daughters import Daughters
from cellweave.engine.cues.motion import Motion
from cellweave.engine.graph import Beliefs, Graph
from cellweave.engine.links import among
from cellweave.engine.propose.gate import Gates, gated
from cellweave.engine.propose.overlap import SharedPixels

# A link may bridge so many frames.
MOST_SKIPPED = 5
# Of the masks that a cell overlaps, so many are offered however far their centres.
_COVERED = 3
# A division is weighed if its rough chance to change the beliefs is above this.
_WORTH_DIVIDING = 4e-3
# With fewer cells than this, time goes on other things, and so longer shots are weighed too.
_FEW_CELLS = 2000
# A cell with more than this chance to end or to start may be one side of a gap.
_LOOSE = 0.1
# And two may be the daughters of a missed mother if the product of both chances is above this.
_ORPHANED = 0.2
# In gaps between neighbours. A forecast that has moved less still has the same cells around it.
_SAME_PLACE = 0.4


@dataclass
class MotionProposer:
    """The graph's measures are `log_time`, `offset` (a velocity, less stage jumps) and perhaps `overlap`."""

    motion: Motion
    daughters: Daughters
    dividing: bool
    shared: SharedPixels | None
    given: Indices | None  # (2, k): if there are any, only these links are weighed
    threads: int | None

    def __post_init__(self) -> None:
        self.jumps = self.motion.jumps
        self._near, self._searched_at = self.jumps.near.cell.copy(), self.jumps.carried.copy()
        self._covered = self.shared.covered(len(self._near), _COVERED) if self.shared else None

    def __call__(self, beliefs: Beliefs | None) -> Graph:
        timeline = self.motion.timeline
        expected = self.motion.expected
        self._search(expected)
        may_end, may_start, gates = self._gates(beliefs)
        graph = self._into_next_frame(expected, gates)
        if self.given is None:
            graph = _with_links(graph, *self._over_gaps(expected, may_end, may_start))
        else:
            pairs = np.column_stack([graph.source, graph.target])
            kept = among(pairs, self.given.T)
            graph = graph.take(kept.nonzero()[0], (kept[graph.first] & kept[graph.second]).nonzero()[0])
            source, target = self.given[:, ~among(self.given.T, pairs)]
            graph = _with_links(graph, source, target, np.empty((2, 0), np.int32))

        source, target, frame = graph.source, graph.target, timeline.cells.frame
        step = timeline.points.take(target, axis=0) - self.jumps.carried.take(source, axis=0)
        if self.jumps.jumped.any():
            step -= self.jumps.stage[frame[target]] - self.jumps.stage[frame[source] + 1]
        elapsed = timeline.elapsed(source, target)
        graph.measures |= {"log_time": np.log(elapsed), "offset": step.astype(np.float32) / elapsed[:, None]}
        if self.shared:
            graph.measures["overlap"] = self.shared.of(graph)
        return graph

    def _gates(self, beliefs: Beliefs | None) -> tuple[Floats, Floats, Gates]:
        """Also gives each cell's chance to end and to start. Cells at a gap count as doing so."""
        timeline, daughters = self.motion.timeline, self.daughters
        count = len(timeline)
        parent = np.full(count, -1, np.int32)
        if beliefs:
            graph, likely = beliefs.graph, (beliefs.link > 0.5).nonzero()[0]
            direct = graph.measures["skipped"] == 0
            plain = beliefs.move * direct
            may_end = 1 - sum_by(graph.source, plain, count)
            may_end -= sum_by(graph.mother, beliefs.division * direct.take(graph.first), count)
            may_start = 1 - sum_by(graph.target, plain, count)
            doubt, unsettled = (1 - sum_by(end, plain**2, count) for end in (graph.source, graph.target))
            parent[graph.target[likely]] = graph.source[likely]
        else:
            may_end = may_start = np.zeros(count)
            doubt = unsettled = np.full(count, 0.1)
            parent[self._near[:, 0]] = np.arange(len(self._near))
        # A cell that is nobody's nearest may well be a daughter.
        wanted = np.maximum(may_start, 0.3 * (np.bincount(self._near[:, 0], minlength=count) == 0))
        free = np.minimum(wanted + 0.2 * unsettled + 0.003, 1)
        variance = self.motion.variance * timeline.interval**2 / self.motion.student.axis_precision.min()
        midpoint, separation = math.exp(daughters.midpoint.log_variance["one"]), daughters.usual_separation**2
        width = max(math.exp(daughters.separation.log_variance["one"]), 0.1)
        worst = self.dividing * max(_FEW_CELLS / count, 1) ** 2 / _WORTH_DIVIDING
        return (
            may_end,
            may_start,
            Gates(variance, doubt, wanted, free, parent, midpoint, separation, width, worst),
        )

    def _search(self, expected: Floats) -> None:
        """Find the cells around each forecast, unless it has hardly moved."""
        timeline, sources = self.motion.timeline, len(self._near)
        stale = (squared_length((expected - self._searched_at)[:sources]) > _SAME_PLACE**2).nonzero()[0]
        self._searched_at[stale] = places = expected.take(stale, axis=0)
        found = timeline.trees.nearest(
            timeline.cells.frame[stale] + 1, places, self._near.shape[1], self.threads
        )
        self._near[stale] = found.cell

    def _into_next_frame(self, expected: Floats, gates: Gates) -> Graph:
        timeline, near = self.motion.timeline, self._near
        if self._covered is not None:
            # The centre of a long cell may be far from that of a mask that it overlaps.
            listed = (self._covered[:, :, None] == near[:, None]).any(axis=2)
            near = np.hstack([near, np.where(listed, -1, self._covered)])
        return gated(timeline, expected, near, gates, self.threads)

    def _over_gaps(
        self, expected: Floats, may_end: Floats, may_start: Floats
    ) -> tuple[Indices, Indices, Indices]:
        """From each cell that may end, to those of its three nearest in later frames that may start.

        Also gives the (2, k) pairs of these links that could be the daughters of a mother who was missed.
        """
        timeline, frame = self.motion.timeline, self.motion.timeline.cells.frame
        source = (may_end > _LOOSE).nonzero()[0].astype(np.int32).repeat(MOST_SKIPPED)
        later = frame[source] + 2 + np.arange(len(source)) % MOST_SKIPPED
        source, later = source[later <= frame[-1]], later[later <= frame[-1]]
        ahead = timeline.time[later] - timeline.time[frame[source] + 1]
        place = expected[source] + self.motion.velocity[source] * ahead[:, None]
        place += self.jumps.stage[later] - self.jumps.stage[frame[source] + 1]
        near = timeline.trees.nearest(later, place, 3, self.threads).cell
        kept = (near >= 0) & (may_start[near] > _LOOSE)
        places, (row, rank) = kept.cumsum(dtype=np.int32).reshape(kept.shape) - 1, kept.nonzero()
        orphan = kept & (may_end[source, None] * may_start[near] > _ORPHANED) & self.dividing
        both = orphan[:, [0, 0, 1]] & orphan[:, [1, 2, 2]]
        return (
            source[row],
            near[row, rank],
            np.array([places[:, [0, 0, 1]][both], places[:, [1, 2, 2]][both]]),
        )


def _with_links(graph: Graph, source: Indices, target: Indices, pairs: Indices) -> Graph:
    """Of a graph with no measures yet. The new links are in order of source, and `pairs` of them divide."""
    if not len(source):
        return graph
    at = np.searchsorted(graph.source, source, "right")
    shift = starts(source, len(graph.cells)).take(graph.mother)
    links = np.insert(graph.source, at, source), np.insert(graph.target, at, target)
    pairs = at[pairs] + pairs
    later = np.searchsorted(graph.mother, links[0][pairs[0]], "right")
    halves = (
        np.insert(old + shift, later, new)
        for old, new in zip((graph.first, graph.second), pairs, strict=True)
    )
    return Graph(graph.cells, *links, {}, *halves)
