"""Put into a result those links of a new solve that follow from the corrections."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cellweave.engine import Links
from cellweave.engine.links import among
from cellweave.engine.solve.constraints import Constraints


class Change(NamedTuple):
    earlier: Constraints
    now: Constraints
    upset: np.ndarray  # the links that the corrections themselves add or remove


def splice(links: Links, own: np.ndarray, found: Links, upset: np.ndarray) -> Links:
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
    gone = ~own & touches(links, gained.pairs)
    gone[lost[taken[: len(lost)]]] = True
    return Links.join([links.take(~gone), gained])


def touches(links: Links, pairs: np.ndarray) -> np.ndarray:
    return np.isin(links.source, pairs[:, 0]) | np.isin(links.target, pairs[:, 1])
