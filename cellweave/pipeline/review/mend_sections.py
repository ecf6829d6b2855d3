"""Corrections in serial sections: match a pair again, and bridge the cells that are left over."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cellweave.engine import Links, Match
from cellweave.engine.links import among
from cellweave.engine.propose.gaps import MOST_SKIPPED, Span, bridge_gaps
from cellweave.engine.solve.constraints import Constraints
from cellweave.pipeline.review.evidence import Evidence
from cellweave.pipeline.review.splicing import Change, splice, touches

_LEAST_BRIDGE = 0.7
_NEIGHBOURS = 10


def mend_pair(evidence: Evidence, span: Span, links: Links, change: Change) -> Links:
    def inside(pairs: np.ndarray) -> np.ndarray:
        return (stack.frame(pairs) == span).all(axis=1)

    (earlier, now, upset), stack = change, evidence.stack
    first = stack.start[list(span)]

    def solve(corrections: Constraints) -> Links:
        local = Constraints(*(pairs[inside(pairs)] - first for pairs in corrections))
        return evidence.pair(span, None, local).shifted(*first)

    before, after = solve(earlier), solve(now)
    changed = np.concatenate([_differing(before, after), _differing(after, before)])
    corrected = np.concatenate([upset, now.forced[~among(now.forced, earlier.forced)]])
    points = stack.cells(span[0]).points
    if len(changed):
        changed = changed[
            _adjoining(points, changed[:, 0] - first[0], corrected[inside(corrected), 0] - first[0])
        ]
    moved = changed[among(changed, before.pairs) != among(changed, after.pairs)]
    own, held = inside(links.pairs), now.forced[~inside(now.forced)]
    if span[1] - span[0] > 1:
        # A bridge joins only cells that nearer sections have left over.
        after, held = (
            after.take(after.probability > _LEAST_BRIDGE),
            np.concatenate([held, links.pairs[~own]]),
        )
    links = splice(links, own, after.take(~touches(after, held)), np.concatenate([upset, moved]))

    revised = after.take(among(after.pairs, changed) & among(after.pairs, links.pairs))
    return Links.join([links.take(~among(links.pairs, revised.pairs)), revised])


def bridge_freed(evidence: Evidence, links: Links, before: np.ndarray, forbidden: np.ndarray) -> Links:
    """Links across sections for cells that had a partner `before` and have none now, found as in a run."""
    stack = evidence.stack
    loose, freed = np.ones((2, stack.start[-1] + 1), bool), np.zeros((2, stack.start[-1] + 1), bool)
    loose[0, links.source] = loose[1, links.target] = False
    freed[0, before[:, 0]] = freed[1, before[:, 1]] = True
    freed = (freed & loose)[:, :-1]
    ends = [set(stack.frame(np.flatnonzero(side)).tolist()) for side in freed]
    if not any(ends):
        return Links.join([])
    filled = np.flatnonzero(stack.counts)
    low, high = np.searchsorted(filled, [min(ends[0] | ends[1]), max(ends[0] | ends[1])])
    low, high = filled[
        np.clip([low - MOST_SKIPPED - 1, high + MOST_SKIPPED + 1], 0, len(filled) - 1)
    ].tolist()
    spans, pairs = stack.frame(links.pairs), {}
    for index in range(low, high):
        own = links.take((spans[:, 0] == index) & (spans[:, 1] == index + 1))
        pairs[index, index + 1] = Match(**vars(own.shifted(*-stack.start[index : index + 2])))

    def link(wanted: Mapping[Span, np.ndarray | None]) -> Iterator[Match]:
        for span, known in wanted.items():
            needed = span[0] in ends[0] or span[1] in ends[1]
            yield (
                evidence.pair(span, known)
                if needed
                else Match(**vars(Links.join([])), parameters={"confidence": 1})
            )

    counts = [count if low <= index <= high else 0 for index, count in enumerate(stack.counts.tolist())]
    found = Links.join(
        own.shifted(*stack.start[list(span)]) for span, own in bridge_gaps(counts, pairs, link).items()
    )
    free = loose[0, found.source] & loose[1, found.target] & ~among(found.pairs, forbidden)
    return found.take(free & (freed[0, found.source] | freed[1, found.target]))


def _differing(ours: Links, theirs: Links) -> np.ndarray:
    """Our links that they lack, or give another probability. Both are in order of source."""
    differs = ~among(ours.pairs, theirs.pairs)
    their_probability = theirs.probability[among(theirs.pairs, ours.pairs)]
    differs[~differs] = np.abs(ours.probability[~differs] - their_probability) > 0.01
    return ours.pairs[differs]


def _adjoining(points: np.ndarray, changed: np.ndarray, corrected: np.ndarray) -> np.ndarray:
    """Which changed cells reach a corrected one from neighbour to neighbour, as a newly seeded region does.

    A new seed also alters the order of the search, and with it close calls far away. Those are left out.
    """
    cells = np.unique(np.concatenate([changed, corrected]))
    near = KDTree(points).query(points[cells], _NEIGHBOURS + 1)[1]
    row, column = np.isin(near, cells).nonzero()
    edges = row, cells.searchsorted(near[row, column])
    graph = coo_array((np.ones(len(row), bool), edges), (len(cells), len(cells)))
    region = connected_components(graph, directed=False)[1]
    return np.isin(region[cells.searchsorted(changed)], region[cells.searchsorted(corrected)])
