"""From an alignment to the graph of candidate links, with what the cues need to know of each."""

import numpy as np

from cellweave._runtime import kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.events.continuing import link_log_odds
from cellweave.engine.graph import Graph, Stack
from cellweave.engine.propose.alignment.model import HEIGHT, OFFSET, RATIO, ROOM, SLOTS, Offers, height
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.vectors import Axes


def candidate_graph(alignment: Alignment, cells: Stack, given: Indices | None) -> Graph:
    """The targets that the maps offer or, if there are any, the `given` links, (2, k).

    The measures are each target's `offset` from where its source is expected, the predicted `log_variance`
    of that, the `log_volume` that a cell has to itself there, and the search's own log odds as `score`.
    """
    pair, offers = alignment.pair, alignment.offers
    if alignment.anchors:
        alignment.review.update_offers(pair, alignment.maps, alignment.model, offers, alignment.threads)
    count, axes = np.count_nonzero(offers.target >= 0), pair.source.tree.axes
    links, offset = np.empty((2, count), np.int32), np.empty((count, len(axes)), np.float32)
    logs = np.empty((3, count), np.float32)
    _list_offers(offers, pair.source.spacing, axes, links, offset, logs)
    logs = np.log(logs)
    logs[2] += link_log_odds(alignment.model.continuing)
    if given is not None:
        links, offset, logs = _measure_given(given, alignment, links, offset, logs)
    measures = {"offset": offset, "log_variance": logs[0], "log_volume": logs[1], "score": logs[2]}
    return Graph(cells, links[0], links[1], measures)


@kernel
def _list_offers(
    offers: Offers, spacing: Floats, axes: Axes, links: Indices, offset: Floats, values: Floats
) -> None:
    """Flatten the offers into `links`, (2, k), and `offset`, (k, d).

    `values`, (3, k), gets the variance, the volume = height * (2 pi variance)^(d/2), and the ratio.
    """
    link = 0
    for cell in range(len(spacing)):
        for slot in range(SLOTS):
            if offers.target[cell, slot] < 0:
                break
            terms = offers.terms[cell, slot]
            links[0, link], links[1, link] = cell, len(spacing) + offers.target[cell, slot]
            for axis in range(len(axes)):
                offset[link, axis] = terms[OFFSET + axis]
            variance = spacing[cell] / terms[ROOM]
            values[0, link], values[1, link] = variance, terms[HEIGHT] / height(1 / variance, axes) + 1e-37
            values[2, link] = terms[RATIO] + 1e-37
            link += 1


def _measure_given(
    given: Indices, alignment: Alignment, links: Indices, offset: Floats, logs: Floats
) -> tuple[Indices, Floats, Floats]:
    """Hold each given link against its source's best offer. A source with no offer keeps no link."""
    given = np.ascontiguousarray(given[:, np.isin(given[0], links[0])])
    best, points = np.searchsorted(links[0], given[0]), alignment.pair.target.tree.points
    sources = len(alignment.pair.neighbours)
    offset = offset[best] + points[given[1] - sources] - points[links[1, best] - sources]
    logs = logs.take(best, axis=1)
    logs[2] -= 10 * (given[1] != links[1, best])  # The first beliefs follow the search.
    return given, offset.astype(np.float32), logs
