"""How forced and forbidden links act on a sequence, whose cells are numbered through all frames."""

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.links import Constraints, Links, among
from cellweave.engine.motion.options import Forks, PossibleLinks

_DECISIVE = 60.0  # log odds


def bias(
    constraints: Constraints, links: PossibleLinks, forks: Forks, row: np.ndarray
) -> tuple[Floats, Floats]:
    """What to add to the scores of links and divisions. `row` gives their cells' numbers."""
    pairs = np.column_stack([row[links.source], row[links.target]])
    forced = among(pairs, constraints.forced)
    barred = ~forced & (np.isin(pairs[:, 1], constraints.forced[:, 1]) | among(pairs, constraints.forbidden))
    bound = np.sort(constraints.forced[:, 0])
    needed = np.searchsorted(bound, pairs[:, 0], "right") - np.searchsorted(bound, pairs[:, 0])
    held = forced[forks.first] * 1 + forced[forks.second]
    move = barred | (forced < needed)
    fork = barred[forks.first] | barred[forks.second] | (held < needed[forks.first])
    return _DECISIVE * (forced / 2 - 2 * move), _DECISIVE * ((held > 0) / 2 - 2 * fork)


def impose(constraints: Constraints, links: Links) -> Links:
    """Make sure of them, since a forced link need not have been a candidate."""
    forced, forbidden = constraints
    unmet = forced[~among(forced, links.pairs), 0]
    clash = np.isin(links.target, forced[:, 1]) | np.isin(links.source, unmet)
    kept = links.take(~clash & ~among(links.pairs, forbidden))
    return Links.join([kept, Links(forced[:, 0], forced[:, 1], np.ones(len(forced)))])
