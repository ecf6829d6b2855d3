"""Links that the caller forces or forbids. Cells are numbered through all frames, as the caller does."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.links import Links, among

# Log odds that no evidence outweighs.
_DECISIVE = 60.0


class Constraints(NamedTuple):
    """Each is (k, 2): a source cell and a target cell a row. They enter the messages as a cue."""

    forced: np.ndarray
    forbidden: np.ndarray

    @classmethod
    def checked(cls, forced: np.ndarray, forbidden: np.ndarray, most_targets: int) -> "Constraints":
        for column, (end, most) in enumerate((("source", most_targets), ("target", 1))):
            cells, uses = np.unique(forced[:, column], return_counts=True)
            if (uses > most).any():
                raise ValueError(f"{end} cell {cells[uses.argmax()]} is in {uses.max()} forced links")
        if len(both := forced[among(forced, forbidden)]):
            raise ValueError(f"the link from {both[0, 0]} to {both[0, 1]} is both forced and forbidden")
        return cls(forced, forbidden)

    def shifted(self, source: int, target: int) -> "Constraints":
        return Constraints(*(pairs + np.array([source, target]) for pairs in self))

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        """They are given, not learnt."""

    def score(self, graph: Graph) -> Scores:
        """Bar each event that breaks a constraint, and favour those that hold a forced link."""
        pairs = np.column_stack([graph.cells.row[graph.source], graph.cells.row[graph.target]])
        forced = among(pairs, self.forced)
        barred = ~forced & (np.isin(pairs[:, 1], self.forced[:, 1]) | among(pairs, self.forbidden))
        bound = np.sort(self.forced[:, 0])
        needed = np.searchsorted(bound, pairs[:, 0], "right") - np.searchsorted(bound, pairs[:, 0])
        held = forced[graph.first] * 1 + forced[graph.second]
        move = barred | (forced < needed)
        division = barred[graph.first] | barred[graph.second] | (held < needed[graph.first])
        return Scores(
            move=_DECISIVE * (forced / 2 - 2 * move), division=_DECISIVE * ((held > 0) / 2 - 2 * division)
        )

    def impose(self, links: Links) -> Links:
        """Make sure of them, since a forced link need not have been a candidate."""
        unmet = self.forced[~among(self.forced, links.pairs), 0]
        clash = np.isin(links.target, self.forced[:, 1]) | np.isin(links.source, unmet)
        kept = links.take(~clash & ~among(links.pairs, self.forbidden))
        return Links.join([kept, Links(self.forced[:, 0], self.forced[:, 1], np.ones(len(self.forced)))])


def checked_pairs(name: str, given: ArrayLike | None, counts: tuple[int, int]) -> np.ndarray:
    """(k, 2) rows of a source and a target, in order and each once."""
    links = np.asarray([] if given is None else given)
    if not links.size:
        return np.empty((0, 2), np.intp)
    if links.ndim != 2 or links.shape[1] != 2 or links.dtype.kind not in "iu":
        raise ValueError(f"{name} must be (k, 2) whole row numbers, got shape {links.shape} of {links.dtype}")
    if (outside := ((links < 0) | (links >= counts)).any(axis=1)).any():
        raise ValueError(f"{name} link {links[outside][0].tolist()} is outside the {counts} cells")
    return np.unique(links.astype(np.intp), axis=0)
