"""Forced links as seeds."""

from collections.abc import Iterator

import numpy as np

from cellweave.engine.propose.alignment.model import LOOSE, Model
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds, carried_to, congruent
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.solve.constraints import Constraints

_MOST_SEEDS = 64


def in_tree_order(constraints: Constraints, pair: Pair) -> Constraints:
    source, target = pair.source.tree.row.argsort(), pair.target.tree.row.argsort()
    return Constraints(
        *(
            np.unique(np.column_stack([source[links[:, 0]], target[links[:, 1]]]), axis=0)
            for links in constraints
        )
    )


def forced_seeds(constraints: Constraints, pair: Pair) -> Iterator[tuple[Model, Seeds]]:
    """A forced link is a seed that lacks only its map."""
    for source, target in constraints.forced[:_MOST_SEEDS]:
        yield from ((LOOSE, seeds) for seeds in _seeds_at(pair, LOOSE, source, target))


def grow_from_forced(constraints: Constraints, alignment: Alignment) -> None:
    """Grow from the forced links that the anchors lack. Being trusted, they need little evidence."""
    maps = alignment.maps
    if min(len(maps.partner), len(maps.owner)) <= 3:
        return
    lacking = constraints.forced[maps.partner[constraints.forced[:, 0]] != constraints.forced[:, 1]]
    for source, target in lacking[:_MOST_SEEDS]:
        for cell in (source, maps.owner[target]):
            if cell >= 0 and maps.partner[cell] >= 0 and maps.partner[source] != target:
                maps.owner[maps.partner[cell]], maps.partner[cell] = -1, -1
        for seeds in _seeds_at(alignment.pair, alignment.model, source, target):
            alignment.grow(seeds, 1.0)
    # Three links that one map obeys leave a lattice no other.
    if len(constraints.forced) >= 3 and not len(lacking):
        alignment.confidence = 1.0


def _seeds_at(pair: Pair, model: Model, source: int, target: int) -> Iterator[Seeds]:
    """Unturned first, which decides on a lattice."""
    cell, partner = np.array([source]), np.array([target])
    yield carried_to(pair, model, cell, partner[:, None], np.eye(len(pair.shift))[None])
    yield congruent(
        pair, model, Constellations.of_source(pair, cell), Constellations.of(pair.target, partner)
    )
