"""Solve the frames around corrections again, and take only the changes that follow from them.

The new solve is fitted to fewer frames than the run was, and has neither its embedding nor its registration.
Taking all of it would undo what those had got right. Cells are rows of the result's table.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from cellweave.engine import Links, Match
from cellweave.engine.links import among
from cellweave.engine.propose.gaps import MOST_SKIPPED, Span, bridge_gaps
from cellweave.engine.solve.constraints import Constraints
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.evidence import Evidence

# A time-lapse's motion is fitted again from this many cells on either side, within these numbers of frames.
_CONTEXT_CELLS, _CONTEXT_FRAMES = 900, (2, 8)
_LEAST_BRIDGE = 0.7
# A correction shows that the model is wrong just there. Most new links below this are wrong too.
_LEAST_NEW_LINK = 0.8
# An old link is kept as a sister if it is this probable. It yields to any new link above the second value.
_LEAST_SISTER, _SUREST_SISTER = 0.7, 0.99
_NEIGHBOURS = 10


class Mended(NamedTuple):
    links: Links
    solved: list[list[int]]  # the first and last frame of each solve
    missing: list[str]  # what the run had, and the solves had not


class _Change(NamedTuple):
    earlier: Constraints
    now: Constraints
    upset: np.ndarray  # the links that the corrections themselves add or remove


def mend(
    tracks: Tracks, earlier: Constraints, now: Constraints, debris: np.ndarray, threads: int | None
) -> Mended:
    """The links under the corrections `now`, with none to or from the cells that are `debris`."""
    # The engine is not shown the debris, so in between cells are counted without it.
    rows = np.delete(np.arange(len(tracks.cells)), debris)
    place = np.full(len(tracks.cells), -1)
    place[rows] = np.arange(len(rows))
    earlier, now = (
        Constraints(*(own[(own >= 0).all(axis=1)] for own in map(place.take, pairs)))
        for pairs in (earlier, now)
    )
    links = Links(place[tracks.source], place[tracks.target], tracks.link_rows.probability)
    evidence = Evidence(tracks, threads, rows if len(debris) else None)
    links, spans = _mend(evidence, links, tracks.by_frame.frame(tracks.link_rows.pairs), earlier, now)
    probability = np.where(among(links.pairs, now.forced), 1.0, links.probability)
    solved = [[tracks.frames[index] for index in span] for span in spans]
    return Mended(
        Links(rows[links.source], rows[links.target], probability), solved, evidence.missing * bool(spans)
    )


def _mend(
    evidence: Evidence, given: Links, frames: np.ndarray, earlier: Constraints, now: Constraints
) -> tuple[Links, list[Span]]:
    """An end of a `given` link is -1 if it is debris. `frames` has those of both ends."""
    (forced, forbidden), stack, timelapse, pairs = now, evidence.stack, evidence.timelapse, given.pairs
    rival = np.isin(given.target, forced[:, 1]) | (not timelapse and np.isin(given.source, forced[:, 0]))
    whole = (pairs >= 0).all(axis=1)
    dropped = (rival & ~among(pairs, forced)) | among(pairs, forbidden) | ~whole
    added = forced[~among(forced, pairs)]
    now = Constraints(forced, np.concatenate([forbidden, pairs[dropped & whole]]))
    change, links = _Change(earlier, now, np.concatenate([pairs[dropped], added])), given.take(~dropped)

    # In sections, even a link that was there already can seed the region around it.
    seeds = added if timelapse else np.concatenate([added, forced[~among(forced, earlier.forced)]])
    spans = sorted({(a, b) for a, b in np.concatenate([frames[dropped], stack.frame(seeds)]).tolist()})
    if timelapse:
        spans = list(_windows(spans, stack.frame(forced), stack.counts))
    for span in sorted(spans, key=lambda span: span[1] - span[0]):
        near = (links.target >= stack.start[span[0]]) & (links.source < stack.start[span[1] + 1])
        mended = (_mend_window if timelapse else _mend_pair)(evidence, span, links.take(near), change)
        links = Links.join([links.take(~near), mended])
    if not timelapse and spans:
        bridges = _bridges(evidence, links, pairs, now.forbidden)
        links = Links.join([links, bridges])
        spans = sorted({*spans, *((a, b) for a, b in stack.frame(bridges.pairs).tolist())})
    return links, spans


def _mend_pair(evidence: Evidence, span: Span, links: Links, change: _Change) -> Links:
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
    links = _splice(links, own, after.take(~_touches(after, held)), np.concatenate([upset, moved]))

    revised = after.take(among(after.pairs, changed) & among(after.pairs, links.pairs))
    return Links.join([links.take(~among(links.pairs, revised.pairs)), revised])


def _bridges(evidence: Evidence, links: Links, before: np.ndarray, forbidden: np.ndarray) -> Links:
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


def _mend_window(evidence: Evidence, span: Span, links: Links, change: _Change) -> Links:
    stack = evidence.stack
    begin, end = stack.start[span[0]], stack.start[span[1] + 1]

    def inside(pairs: np.ndarray) -> np.ndarray:
        return (pairs[:, 0] >= begin) & (pairs[:, 1] < end)

    forced, forbidden = (pairs[inside(pairs)] for pairs in change.now)
    found = evidence.movie(span)(forced=forced - begin, forbidden=forbidden - begin).shifted(begin, begin)
    if len(np.unique(links.source)) < len(links.source):
        found = _with_sisters(found, links, forced, stack.frame)
    mended = _splice(links, inside(links.pairs), found, change.upset)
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


def _windows(spans: list[Span], forced: np.ndarray, counts: np.ndarray) -> Iterator[Span]:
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


def _splice(links: Links, own: np.ndarray, found: Links, upset: np.ndarray) -> Links:
    """Replace the `own` links by those `found`, along the chains of differences that reach an upset link.

    Links that differ at one end of a cell are in one chain, so the result stays a forest.
    """
    lost = np.flatnonzero(own & ~among(links.pairs, found.pairs))
    gained = found.take(~among(found.pairs, links.pairs))
    # A cell is two nodes: one for its link forward and one for its link back. Debris joins no chains.
    upset = np.where(upset < 0, -1 - np.arange(len(upset))[:, None], upset)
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
