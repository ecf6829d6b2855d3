"""Keep profiles that branch or merge between sections as one object."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cellweave.features.packed.footprints import Footprints, landings, take_footprints
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks
from cellweave.transforms import Transform

_INSIDE = 0.5
# A trunk holds its branch and its own continuation, so it is the larger.
_TRUNK = 1.2


def join_branches(tracks: LinkedCells, masks: ResultMasks, transforms: Sequence[Transform]) -> np.ndarray:
    """Each profile's object, under the lowest of its tracks' ids.

    A track that starts or ends mostly inside a larger profile of the next section joins that profile's,
    if that profile is itself linked across the cut.
    """
    track, rows = tracks.forest.track, np.arange(1, len(tracks.cells) + 1)
    continues = np.zeros((2, len(track)), bool)
    continues[0, tracks.source] = continues[1, tracks.target] = True

    def read(section: int) -> tuple[int, Footprints]:
        return section, take_footprints(masks.painted(masks.index[section], rows))

    linked = np.isin(masks.index, masks.position[continues.any(axis=0)])
    joins = [np.empty((2, 0), int)]
    for pair in pairwise(map(read, np.flatnonzero(linked).tolist())):
        for side, ((ours, branch), (theirs, trunk)) in enumerate((pair, pair[::-1])):
            carry = transforms[ours].then(transforms[theirs].inverse())
            loose = np.flatnonzero(~continues[side, branch.label - 1])
            hits = landings(carry(branch.points[loose]), trunk).tocoo()
            small, large = loose[hits.row], hits.col
            joined = (hits.data > _INSIDE * branch.points.shape[1]) & continues[
                1 - side, trunk.label[large] - 1
            ]
            joined &= trunk.area[large] > _TRUNK * branch.area[small]
            joins.append(track[np.array([branch.label[small], trunk.label[large]])[:, joined] - 1])
    first, second = np.concatenate(joins, axis=1)
    size = track.max(initial=0) + 1
    group = connected_components(
        coo_array((np.ones(len(first)), (first, second)), (size, size)), directed=False
    )[1]
    return np.unique(group, return_index=True)[1][group][track]
