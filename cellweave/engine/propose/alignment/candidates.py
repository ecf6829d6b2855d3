"""From an alignment to the graph of candidate links, with what the cues need to know of each."""

import math

import numpy as np

from cellweave.engine.arrays import Indices
from cellweave.engine.events.continuing import link_log_odds
from cellweave.engine.graph import Graph, Stack
from cellweave.engine.propose.alignment.model import OFFSET, PEAK, RATIO, SLOTS, VARIANCE
from cellweave.engine.propose.alignment.state import Alignment

# No cue makes up for a ratio this much lower than that of the cell's best target.
_HOPELESS = 1e-5


def candidate_graph(alignment: Alignment, cells: Stack, given: Indices | None) -> Graph:
    """The shortlisted links or, if there are any, the `given` ones, (2, k).

    The measures are each target's `offset` from where its source is expected, the predicted `log_variance`
    of that, the `log_volume` that a cell has to itself there, and the search's own log odds as `score`.
    """
    lists, points = alignment.lists, alignment.pair.target.tree.points
    first_target, dimensions = len(lists.target), points.shape[1]
    if given is None:
        ratio = lists.terms[..., RATIO]
        slots = np.flatnonzero((lists.target >= 0) & (ratio >= _HOPELESS * ratio[:, :1]))
        source, target = slots // SLOTS, lists.target.take(slots)
    else:
        # Each is held against its source's best target. A source with none keeps no link.
        source, target = given[:, lists.target[given[0], 0] >= 0] - [[0], [first_target]]
        slots = source * SLOTS
    terms = lists.terms.reshape(-1, OFFSET + dimensions).take(slots, axis=0)
    logs, offset = np.log(terms.T[:OFFSET] + 1e-37, order="C"), terms[:, OFFSET:].copy()
    score = logs[RATIO] + link_log_odds(alignment.model.continuing)
    if given is not None:
        offset += points[target] - points[lists.target.take(slots)]
        score[target != lists.target.take(slots)] -= 10  # The first beliefs follow the search.
    volume = logs[PEAK] + dimensions / 2 * (logs[VARIANCE] + math.log(2 * math.pi))
    measures = {"offset": offset, "log_variance": logs[VARIANCE], "log_volume": volume, "score": score}
    return Graph(cells, source.astype(np.int32), (target + first_target).astype(np.int32), measures)
