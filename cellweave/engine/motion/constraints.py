"""Links that the user has forced or forbidden."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.motion.options import Chosen, Forks, Links, select

_DECISIVE = 60.0  # log odds


class Constraints(NamedTuple):
    """Each is (k, 2): a source and a target. Cells are numbered as in the input, through all frames."""

    forced: np.ndarray
    forbidden: np.ndarray

    def bias(self, links: Links, forks: Forks, row: np.ndarray) -> tuple[Floats, Floats]:
        """What to add to the scores of links and divisions. `row` gives their cells' numbers."""
        source, target = row[links.source], row[links.target]
        forced = _among(source, target, self.forced)
        barred = ~forced & (np.isin(target, self.forced[:, 1]) | _among(source, target, self.forbidden))
        bound = np.sort(self.forced[:, 0])
        needed = np.searchsorted(bound, source, "right") - np.searchsorted(bound, source)
        held = forced[forks.first] * 1 + forced[forks.second]
        move = barred | (forced < needed)
        fork = barred[forks.first] | barred[forks.second] | (held < needed[forks.first])
        return _DECISIVE * (forced / 2 - 2 * move), _DECISIVE * ((held > 0) / 2 - 2 * fork)

    def impose(self, links: Chosen) -> Chosen:
        """Make sure of them, since a forced link need not have been a candidate."""
        source, target, _ = links
        found = _among(source, target, self.forced)
        met = np.column_stack([source[found], target[found]])
        unmet = self.forced[~_among(self.forced[:, 0], self.forced[:, 1], met), 0]
        clash = np.isin(target, self.forced[:, 1]) | np.isin(source, unmet)
        kept = select(links, (~clash & ~_among(source, target, self.forbidden)).nonzero()[0])
        return Chosen(*map(np.append, kept, (*self.forced.T, np.ones(len(self.forced)))))


def _among(source: np.ndarray, target: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.isin(source << 32 | target, pairs[:, 0] << 32 | pairs[:, 1])
