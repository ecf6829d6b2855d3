"""Links that the caller forces or forbids."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cellweave.engine.graph import Candidates, Indices
from cellweave.engine.sections.alignment import Alignment
from cellweave.engine.sections.model import LOOSE, Model
from cellweave.engine.sections.pair import Pair
from cellweave.engine.sections.seeds import Constellations, Seeds, carried_to, congruent

_FORCED_SCORE = 24.0
_MOST_SEEDS = 64


class Constraints(NamedTuple):
    """Each is (k, 2): a source cell and a target cell a row."""

    forced: Indices
    forbidden: Indices

    @classmethod
    def checked(
        cls,
        forced: ArrayLike | None,
        forbidden: ArrayLike | None,
        counts: tuple[int, int],
        most_targets: int,
    ) -> "Constraints":
        links = cls(_links("forced", forced, counts), _links("forbidden", forbidden, counts))
        for column, (end, most) in enumerate((("source", most_targets), ("target", 1))):
            cells, uses = np.unique(links.forced[:, column], return_counts=True)
            if (uses > most).any():
                raise ValueError(f"{end} cell {cells[uses.argmax()]} is in {uses.max()} forced links")
        if len(both := links.forced[np.isin(_keys(*links.forced.T), _keys(*links.forbidden.T))]):
            raise ValueError(f"the link from {both[0, 0]} to {both[0, 1]} is both forced and forbidden")
        return links

    def in_tree_order(self, pair: Pair) -> "Constraints":
        source, target = pair.source.tree.row.argsort(), pair.target.tree.row.argsort()
        return Constraints(
            *(
                np.unique(np.column_stack([source[links[:, 0]], target[links[:, 1]]]), axis=0)
                for links in self
            )
        )

    def seeds(self, pair: Pair) -> Iterator[tuple[Model, Seeds]]:
        """A forced link is a seed that lacks only its map."""
        for source, target in self.forced[:_MOST_SEEDS]:
            yield from ((LOOSE, seeds) for seeds in _seeds_at(pair, LOOSE, source, target))

    def mend(self, alignment: Alignment) -> None:
        """Grow from the forced links that the anchors lack. Being trusted, they need little evidence."""
        maps = alignment.maps
        if min(len(maps.partner), len(maps.owner)) <= 3:
            return
        lacking = self.forced[maps.partner[self.forced[:, 0]] != self.forced[:, 1]]
        for source, target in lacking[:_MOST_SEEDS]:
            for cell in (source, maps.owner[target]):
                if cell >= 0 and maps.partner[cell] >= 0 and maps.partner[source] != target:
                    maps.owner[maps.partner[cell]], maps.partner[cell] = -1, -1
            for seeds in _seeds_at(alignment.pair, alignment.model, source, target):
                alignment.grow(seeds, 1.0)
        # Three links that one map obeys leave a lattice no other.
        if len(self.forced) >= 3 and not len(lacking):
            alignment.confidence = 1.0

    def apply(self, candidates: Candidates) -> Candidates:
        """Drop the forbidden links and the rivals of the forced ones, and add those."""
        source, target, (ours, theirs) = candidates.source, candidates.target, self.forced.T
        kept = ~(np.isin(source, ours) | np.isin(target, theirs))
        kept &= ~np.isin(_keys(source, target), _keys(*self.forbidden.T))
        source, target = np.append(source[kept], ours), np.append(target[kept], theirs)
        score, order = (
            np.append(candidates.score[kept], np.full(len(ours), _FORCED_SCORE)),
            source.argsort(kind="stable"),
        )
        start = np.searchsorted(source[order], np.arange(len(candidates.start))).astype(np.int32)
        return Candidates(start, target[order].astype(np.int32), score[order], candidates.target_count)


def _seeds_at(pair: Pair, model: Model, source: int, target: int) -> Iterator[Seeds]:
    """Unturned first, which decides on a lattice."""
    cell, partner = np.array([source]), np.array([target])
    yield carried_to(pair, model, cell, partner[:, None], np.eye(len(pair.shift))[None])
    yield congruent(
        pair, model, Constellations.of_source(pair, cell), Constellations.of(pair.target, partner)
    )


def _keys(source: Indices, target: Indices) -> np.ndarray:
    return source.astype(np.int64) << 32 | target


def _links(name: str, given: ArrayLike | None, counts: tuple[int, int]) -> Indices:
    links = np.asarray([] if given is None else given)
    if not links.size:
        return np.empty((0, 2), np.int32)
    if links.ndim != 2 or links.shape[1] != 2 or links.dtype.kind not in "iu":
        raise ValueError(f"{name} must be (k, 2) whole row numbers, got shape {links.shape} of {links.dtype}")
    if (outside := ((links < 0) | (links >= counts)).any(axis=1)).any():
        raise ValueError(f"{name} link {links[outside][0].tolist()} is outside the {counts} cells")
    return np.unique(links.astype(np.int32), axis=0)
