"""Solve the frames around corrections again, and take only the changes that follow from them.

The new solve sees positions and sizes alone, where the run may have seen masks, images or a registration.
Taking all of it would undo what those had got right. Cells are rows of the result's table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cellweave.engine import Links, link, match
from cellweave.engine.links import among
from cellweave.engine.propose.gaps import Span
from cellweave.engine.solve.constraints import Constraints
from cellweave.pipeline.inputs.frame_cells import FrameCells
from cellweave.pipeline.result.tracks import Tracks

# Frames on either side, from which a time-lapse's motion is fitted again.
_CONTEXT = 8
_LEAST_BRIDGE = 0.7
_NEIGHBOURS = 10


class _Change(NamedTuple):
    earlier: Constraints
    now: Constraints
    upset: np.ndarray  # the links that the corrections themselves add or remove


def mend(
    tracks: Tracks, earlier: Constraints, now: Constraints, threads: int | None
) -> tuple[Links, list[list[int]]]:
    """The links under the corrections `now`, and the first and last frame of each solve."""
    forced, forbidden = now
    stack, timelapse = tracks.by_frame, tracks.run.get("mode") == "timelapse"
    links = tracks.link_rows
    rival = np.isin(links.target, forced[:, 1]) | (not timelapse and np.isin(links.source, forced[:, 0]))
    dropped = (rival & ~among(links.pairs, forced)) | among(links.pairs, forbidden)
    upset = np.concatenate([links.pairs[dropped], forced[~among(forced, links.pairs)]])
    forbidden, links = np.concatenate([forbidden, links.pairs[dropped]]), links.take(~dropped)

    # In sections, even a link that was there already can seed the region around it.
    affected = upset if timelapse else np.concatenate([upset, forced[~among(forced, earlier.forced)]])
    spans = sorted({(first, last) for first, last in stack.frame(affected).tolist()})
    if timelapse:
        spans = list(_windows(spans, stack.frame(forced), len(stack)))
    change = _Change(earlier, Constraints(forced, forbidden), upset)
    for span in sorted(spans, key=lambda span: span[1] - span[0]):
        near = (links.target >= stack.start[span[0]]) & (links.source < stack.start[span[1] + 1])
        mended = (_mend_window if timelapse else _mend_pair)(stack, span, links.take(near), change, threads)
        links = Links.join([links.take(~near), mended])
    probability = np.where(among(links.pairs, forced), 1.0, links.probability)
    solved = [[stack.numbers[index] for index in span] for span in spans]
    return Links(links.source, links.target, probability), solved


def _mend_pair(stack: FrameCells, span: Span, links: Links, change: _Change, threads: int | None) -> Links:
    def inside(pairs: np.ndarray) -> np.ndarray:
        return (stack.frame(pairs) == span).all(axis=1)

    earlier, now, upset = change
    cells, first = [stack.cells(index) for index in span], stack.start[list(span)]

    def solve(corrections: Constraints) -> Links:
        local = {name: pairs[inside(pairs)] - first for name, pairs in corrections._asdict().items()}
        return match(*cells, threads=threads, **local).shifted(*first)

    before, after = solve(earlier), solve(now)
    changed = np.concatenate([_differing(before, after), _differing(after, before)])
    corrected = np.concatenate([upset, now.forced[~among(now.forced, earlier.forced)]])
    changed = changed[
        _adjoining(cells[0].points, changed[:, 0] - first[0], corrected[inside(corrected), 0] - first[0])
    ]
    moved = changed[among(changed, before.pairs) != among(changed, after.pairs)]
    own, held = inside(links.pairs), now.forced[~inside(now.forced)]
    if span[1] - span[0] > 1:
        # A bridge joins only cells that nearer sections have left over.
        after, held = (
            after.take(after.probability > _LEAST_BRIDGE),
            np.concatenate([held, links.pairs[~own]]),
        )
    links = _splice(links, own, after.take(~_touches(after, held)), np.concatenate([upset, moved]))

    revised = after.take(among(after.pairs, changed) & among(after.pairs, links.pairs))
    return Links.join([links.take(~among(links.pairs, revised.pairs)), revised])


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


def _mend_window(stack: FrameCells, span: Span, links: Links, change: _Change, threads: int | None) -> Links:
    begin, end = stack.start[span[0]], stack.start[span[1] + 1]

    def inside(pairs: np.ndarray) -> np.ndarray:
        return (pairs[:, 0] >= begin) & (pairs[:, 1] < end)

    forced, forbidden = (pairs[inside(pairs)] - begin for pairs in change.now)
    frames, times = list(map(stack.cells, range(span[0], span[1] + 1))), stack.numbers[span[0] : span[1] + 1]
    found = link(frames, times=times, forced=forced, forbidden=forbidden, threads=threads)
    return _splice(links, inside(links.pairs), found.shifted(begin, begin), change.upset)


def _windows(spans: list[Span], forced: np.ndarray, count: int) -> Iterator[Span]:
    """The spans with their context, joined where they overlap. None cuts a `forced` bridge."""
    covered = np.zeros(count + 1, np.int8)
    for first, last in spans:
        covered[max(first - _CONTEXT, 0) : min(last + _CONTEXT + 1, count)] = 1
    bridges = [(first, last + 1) for first, last in forced.tolist() if last - first > 1]
    while cut := [(first, end) for first, end in bridges if np.ptp(covered[first:end])]:
        for first, end in cut:
            covered[first:end] = 1
    for first, end in np.flatnonzero(np.diff(covered, prepend=0)).reshape(-1, 2).tolist():
        yield first, end - 1


def _splice(links: Links, own: np.ndarray, found: Links, upset: np.ndarray) -> Links:
    """Replace the `own` links by those `found`, along the chains of differences that reach an upset link.

    Links that differ at one end of a cell are in one chain, so the result stays a forest.
    """
    lost = np.flatnonzero(own & ~among(links.pairs, found.pairs))
    gained = found.take(~among(found.pairs, links.pairs))
    # A cell is two nodes: one for its link forward and one for its link back.
    ends = np.concatenate([links.pairs[lost], gained.pairs, upset]) * 2 + [0, 1]
    nodes, ends = np.unique(ends, return_inverse=True)
    graph = coo_array((np.ones(len(ends), bool), tuple(ends.T)), (len(nodes), len(nodes)))
    chain, differences = connected_components(graph, directed=False)[1][ends[:, 0]], len(ends) - len(upset)
    taken = np.isin(chain[:differences], chain[differences:])
    gained = gained.take(taken[len(lost) :])
    gone = ~own & _touches(links, gained.pairs)
    gone[lost[taken[: len(lost)]]] = True
    return Links.join([links.take(~gone), gained])


def _touches(links: Links, pairs: np.ndarray) -> np.ndarray:
    return np.isin(links.source, pairs[:, 0]) | np.isin(links.target, pairs[:, 1])
