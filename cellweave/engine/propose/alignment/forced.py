"""Forced links as seeds. They are (k, 2) places in the two trees."""

import numpy as np

from cellweave.engine.arrays import Indices, sample
from cellweave.engine.propose.alignment.chance import PILOT, contest
from cellweave.engine.propose.alignment.model import LOOSE
from cellweave.engine.propose.alignment.orphans import spread
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.propose.alignment.search import MARGIN
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds, carried_to
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.propose.alignment.triangles import congruent
from cellweave.engine.tree import build_tree, neighbours

# So many links fix the maps by themselves.
MANY_LINKS = 12
_MOST_SEEDS = 64
# Being trusted, a link needs little evidence to grow from.
_TRUSTED = 1.0
# The chance that a map is right when others obey the same link and fit as well, as on a lattice.
_AMBIGUOUS = 0.2


def in_tree_order(links: Indices, pair: Pair) -> Indices:
    source, target = pair.source.tree.row.argsort()[links[:, 0]], pair.target.tree.row.argsort()[links[:, 1]]
    return np.column_stack([source, target])[source.argsort()]


def align_by_links(pair: Pair, links: Indices, threads: int | None) -> Alignment | None:
    """Grow from many links, each with the map that those nearest to it imply. None if that leads nowhere."""
    if len(links) < max(MANY_LINKS, len(pair.neighbours) // 50):
        return None
    tree = build_tree(pair.source.tree.points[links[:, 0]])
    links, rows = (
        links[tree.row],
        np.arange(len(links))[sample(len(links), max(_MOST_SEEDS, len(links) // 8))],
    )
    around = neighbours(tree, 8, of=rows, threads=threads).cell
    before, after = (p[around] - p[rows, None] for p in (tree.points, pair.target.tree.points[links[:, 1]]))
    moments = before.transpose(0, 2, 1) @ before
    ridge = (1e-6 * np.einsum("nii->n", moments) + 1e-30)[:, None, None] * np.eye(len(pair.shift))
    seeds = Seeds.empty(len(rows), len(pair.shift))
    seeds.jacobian[:] = np.linalg.solve(moments + ridge, before.transpose(0, 2, 1) @ after).transpose(0, 2, 1)
    seeds.source[:, 0], seeds.target[:, 0], seeds.score[:] = *links[rows].T, np.inf
    alignment = Alignment(pair, LOOSE, threads)
    if not alignment.grow(seeds, MARGIN, PILOT):
        return None
    spread(alignment, contest(alignment, 1, PILOT).chance, seeds)
    return alignment


def grow_from_forced(links: Indices, alignment: Alignment) -> None:
    """Grow from the links that the anchors lack, so that one does not disturb links far away."""
    pair, maps, failed = alignment.pair, alignment.maps, not alignment.anchors
    lacking = links[maps.partner[links[:, 0]] != links[:, 1]]
    if not len(lacking) or min(len(maps.partner), len(maps.owner)) <= 3:
        return
    for source, target in lacking[:_MOST_SEEDS, :, None]:
        if maps.partner[source] == target:
            continue
        alignment.release(np.append(source, maps.owner[target][maps.owner[target] >= 0]))
        # Unturned first, which decides on a lattice.
        model, unturned = alignment.model, np.eye(len(pair.shift))[None]
        alignment.grow(carried_to(pair, model, source, target[:, None], unturned), _TRUSTED)
        ends = Constellations.of_source(pair, source), Constellations.of(pair.target, target)
        alignment.grow(congruent(pair, model, *ends), _TRUSTED)
    if failed and alignment.anchors:
        spread(alignment, 1.0)
        # Three links that one map obeys leave a lattice no other.
        settled = len(links) >= 3 and (maps.partner[links[:, 0]] == links[:, 1]).all()
        alignment.confidence = 1.0 if settled or contest(alignment, 4, 4 * PILOT).is_won else _AMBIGUOUS
    alignment.review()
