"""Solve the frames around corrections again, and take only the changes that follow from them.

The new solve is fitted to fewer frames than the run was, and has neither its embedding nor its registration.
Taking all of it would undo what those had got right. Cells are rows of the result's table.
"""

from typing import NamedTuple

import numpy as np

from cellweave.engine import Links
from cellweave.engine.links import among
from cellweave.engine.propose.gaps import Span
from cellweave.engine.solve.constraints import Constraints
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.evidence import Evidence
from cellweave.pipeline.review.mend_sections import bridge_freed, mend_pair
from cellweave.pipeline.review.mend_timelapse import context_windows, mend_window
from cellweave.pipeline.review.splicing import Change


class Mended(NamedTuple):
    links: Links
    solved: list[list[int]]  # the first and last frame of each solve
    missing: list[str]  # what the run had, and the solves had not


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
    change, links = Change(earlier, now, np.concatenate([pairs[dropped], added])), given.take(~dropped)

    # In sections, even a link that was there already can seed the region around it.
    seeds = added if timelapse else np.concatenate([added, forced[~among(forced, earlier.forced)]])
    spans = sorted({(a, b) for a, b in np.concatenate([frames[dropped], stack.frame(seeds)]).tolist()})
    if timelapse:
        spans = list(context_windows(spans, stack.frame(forced), stack.counts))
    for span in sorted(spans, key=lambda span: span[1] - span[0]):
        near = (links.target >= stack.start[span[0]]) & (links.source < stack.start[span[1] + 1])
        mended = (mend_window if timelapse else mend_pair)(evidence, span, links.take(near), change)
        links = Links.join([links.take(~near), mended])
    if not timelapse and spans:
        bridges = bridge_freed(evidence, links, pairs, now.forbidden)
        links = Links.join([links, bridges])
        spans = sorted({*spans, *((a, b) for a, b in stack.frame(bridges.pairs).tolist())})
    return links, spans
