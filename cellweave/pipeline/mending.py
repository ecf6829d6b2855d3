"""Solve the frames around corrections again, and take only the changes that follow from them.

The new solve sees positions and sizes alone, where the run may have seen masks, images or a registration.
Taking all of it would undo what those had got right. Cells are rows of the result's table.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cellweave.engine import Links, match
from cellweave.pipeline.bridges import Span
from cellweave.pipeline.frame_cells import FrameCells
from cellweave.pipeline.tracks import Tracks

# Frames on either side, from which a time-lapse's motion is fitted again.
_CONTEXT = 8
_LEAST_BRIDGE = 0.7


def mend(
    tracks: Tracks, forced: np.ndarray, forbidden: np.ndarray, new: np.ndarray, threads: int | None
) -> tuple[Links, list[list[int]]]:
    """The corrected links, and the first and last frame of each solve. `new` is part of the other two."""
    stack, timelapse = FrameCells.of(tracks), tracks.run.get("mode") == "timelapse"
    links = Links(tracks.source, tracks.target, tracks.links["probability"].to_numpy())
    rival = np.isin(links.target, forced[:, 1]) | (not timelapse and np.isin(links.source, forced[:, 0]))
    dropped = (rival & ~_among(_pairs(links), forced)) | _among(_pairs(links), forbidden)
    upset = np.concatenate([_pairs(links)[dropped], forced[~_among(forced, _pairs(links))]])
    forbidden, links = np.concatenate([forbidden, _pairs(links)[dropped]]), _take(links, ~dropped)

    # In sections, even a link that was there already can seed the region around it.
    affected = upset if timelapse else np.concatenate([upset, new[_among(new, forced)]])
    spans = sorted({(first, last) for first, last in stack.frame(affected).tolist()})
    if timelapse:
        spans = list(_windows(spans, stack.frame(forced), len(stack)))
    for span in sorted(spans, key=lambda span: span[1] - span[0]):
        links = (_mend_window if timelapse else _mend_pair)(
            stack, span, links, forced, forbidden, upset, threads
        )
    probability = np.where(_among(_pairs(links), forced), 1.0, links.probability)
    solved = [[stack.numbers[index] for index in span] for span in spans]
    return Links(links.source, links.target, probability), solved


def _mend_pair(
    stack: FrameCells,
    span: Span,
    links: Links,
    forced: np.ndarray,
    forbidden: np.ndarray,
    upset: np.ndarray,
    threads: int | None,
) -> Links:
    def inside(pairs: np.ndarray) -> np.ndarray:
        return (stack.frame(pairs) == span).all(axis=1)

    cells, first = [stack.cells(index) for index in span], stack.start[list(span)]

    def solve(**constraints: np.ndarray) -> Links:
        local = {name: pairs[inside(pairs)] - first for name, pairs in constraints.items()}
        found = match(*cells, threads=threads, **local)  # type: ignore[arg-type]
        return Links(found.source + first[0], found.target + first[1], found.probability)

    free, bound = solve(), solve(forced=forced, forbidden=forbidden)
    # What the corrections did to the solve, which may be a whole region that had found no seed.
    moved = [_pairs(a)[~_among(_pairs(a), _pairs(b))] for a, b in ((free, bound), (bound, free))]
    own, held = inside(_pairs(links)), forced[~inside(forced)]
    if span[1] - span[0] > 1:
        # A bridge joins only cells that nearer sections have left over.
        bound, held = (
            _take(bound, bound.probability > _LEAST_BRIDGE),
            np.concatenate([held, _pairs(links)[~own]]),
        )
    links = _splice(links, own, _take(bound, ~_touches(bound, held)), np.concatenate([upset, *moved]))

    return _revise(links, free, bound)


def _revise(links: Links, free: Links, bound: Links) -> Links:
    """Take the new probability of each link that the corrections made more or less certain."""
    same = _among(_pairs(bound), _pairs(free))
    shifted = np.abs(bound.probability[same] - free.probability[_among(_pairs(free), _pairs(bound))]) > 0.01
    revised = _take(_take(bound, same), shifted)
    revised = _take(revised, _among(_pairs(revised), _pairs(links)))
    return _join(_take(links, ~_among(_pairs(links), _pairs(revised))), revised)


def _mend_window(
    stack: FrameCells,
    span: Span,
    links: Links,
    forced: np.ndarray,
    forbidden: np.ndarray,
    upset: np.ndarray,
    threads: int | None,
) -> Links:
    from cellweave.engine.motion.lineage import track

    begin, end = stack.start[span[0]], stack.start[span[1] + 1]

    def inside(pairs: np.ndarray) -> np.ndarray:
        return (pairs[:, 0] >= begin) & (pairs[:, 1] < end)

    lineage = track(
        stack.snapshots(range(span[0], span[1] + 1)),
        forced=forced[inside(forced)] - begin,
        forbidden=forbidden[inside(forbidden)] - begin,
        threads=threads,
    )
    found = Links(lineage.source + begin, lineage.target + begin, lineage.probability)
    return _splice(links, inside(_pairs(links)), found, upset)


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
    lost = np.flatnonzero(own & ~_among(_pairs(links), _pairs(found)))
    gained = _take(found, ~_among(_pairs(found), _pairs(links)))
    # A cell is two nodes: one for its link forward and one for its link back.
    ends = np.concatenate([_pairs(links)[lost], _pairs(gained), upset]) * 2 + [0, 1]
    nodes, ends = np.unique(ends, return_inverse=True)
    graph = coo_array((np.ones(len(ends), bool), tuple(ends.T)), (len(nodes), len(nodes)))
    chain, differences = connected_components(graph, directed=False)[1][ends[:, 0]], len(ends) - len(upset)
    taken = np.isin(chain[:differences], chain[differences:])
    gained = _take(gained, taken[len(lost) :])
    gone = ~own & _touches(links, _pairs(gained))
    gone[lost[taken[: len(lost)]]] = True
    return _join(_take(links, ~gone), gained)


def _pairs(links: Links) -> np.ndarray:
    return np.column_stack([links.source, links.target])


def _among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isin(pairs[:, 0] << 32 | pairs[:, 1], others[:, 0] << 32 | others[:, 1])


def _touches(links: Links, pairs: np.ndarray) -> np.ndarray:
    return np.isin(links.source, pairs[:, 0]) | np.isin(links.target, pairs[:, 1])


def _take(links: Links, which: np.ndarray) -> Links:
    return Links(links.source[which], links.target[which], links.probability[which])


def _join(first: Links, second: Links) -> Links:
    return Links(*map(np.append, vars(first).values(), vars(second).values()))
