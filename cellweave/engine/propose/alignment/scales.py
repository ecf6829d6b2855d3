"""The scale between two sections that do not match as they are given.

The ratio of their spacings is only a start: it is off by the root of how many more cells one image shows.
"""

import math
from collections.abc import Iterator

import numpy as np

from cellweave.engine.arrays import Floats, sample
from cellweave.engine.cells import Cells
from cellweave.engine.propose.alignment.model import SHARP
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair, prepare
from cellweave.engine.propose.alignment.search import align, in_the_middle, outwards
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.propose.alignment.triangles import congruent
from cellweave.engine.tree import Tree, build_tree, neighbours

# In log: seeds allow for the first, and a knife and a slide can shrink a section by the second.
_ALIKE, _SHRUNK = 0.12, 0.2
# Enough for four times as many cells in the plane, and eight times in space.
_ZOOM = 2.0
# From 1/4 to 4, likeliest first, in steps that seeds allow for.
_Z_STRETCHES = [2 ** (sign * step / 4) for step in range(1, 9) for sign in (1, -1)]
# The search is on the cells in the middle, so that it costs no more in a large section.
_MOST_CELLS = 2000


def likely_stretches(source: Cells, target: Cells, pair: Pair, threads: int | None) -> Iterator[Floats]:
    """Factors, (2, d), on the axes of the source and of the target that may bring them to one scale."""
    if min(len(source), len(target)) <= 2 * NEIGHBOURS:
        return
    middles = []
    for cells, tree in (source, pair.source.tree), (target, pair.target.tree):
        rows = tree.row[outwards(tree.points, _MOST_CELLS)]
        middles.append(Cells(cells.points[rows], None if cells.size is None else cells.size[rows]))

    def by_spacing(number: int, z: float) -> Floats:
        # Either section's z may be the wrong one, which matters if one is tilted.
        stretch, side = np.ones((2, source.points.shape[1])), number // 2 % 2
        stretch[side, 0] = 1 / z if side else z
        ours, theirs = (
            _spacing(build_tree(c.points * factors)) for c, factors in zip(middles, stretch, strict=True)
        )
        return stretch * [[theirs / ours if ours * theirs else 1.0], [1.0]]

    for number, z in enumerate([1.0, *_Z_STRETCHES] if len(pair.shift) == 3 else [1.0]):
        trial = prepare(middles[0], middles[1], None, threads, stretch := by_spacing(number, z))
        sizes = [(6, 80), (3, 400)] if number else [(16, 200), (24, 1200)]
        seeds = (congruent(trial, SHARP, *in_the_middle(trial, *size), _ZOOM) for size in sizes)
        if (found := align(trial, ((SHARP, some) for some in seeds), threads, whole=False)).anchors:
            yield np.array([stretch[0] * scale_of(found), stretch[1]])
    # Thick sections need the whole search.
    if abs(math.log((stretch := by_spacing(0, 1.0))[0, 0])) > _ALIKE:
        yield stretch


def scale_of(alignment: Alignment) -> Floats:
    """How much its maps typically enlarge each of the source's axes. Those of y and x are one."""
    anchors, dimensions = alignment.anchored(), len(alignment.pair.shift)
    if not len(anchors):
        return np.ones(dimensions)
    maps = alignment.maps.jacobian[anchors[sample(len(anchors), 32)]]
    lengths = np.sort(np.einsum("nij,nij->nj", maps, maps), axis=0)[len(maps) // 2] ** 0.5
    lengths[-2:] = math.sqrt(lengths[-2] * lengths[-1])
    return lengths


def describe_scale(scale: Floats) -> dict[str, float]:
    """What a run records of the factors from the source's axes to the target's."""
    scale = scale + 1e-9  # cells that all coincide have none
    found = {"magnification": scale[-1], "z_stretch": scale[0] / scale[-1]}
    return {name: float(factor) for name, factor in found.items() if abs(math.log(factor)) > _SHRUNK}


def _spacing(tree: Tree) -> float:
    cells = np.arange(len(tree.points))[sample(len(tree.points), 200)]
    return math.sqrt(np.median(neighbours(tree, 5, of=cells, threads=1).squared_distance[:, -1]))
