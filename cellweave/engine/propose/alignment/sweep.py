"""Seeds in the plane, from trying a cell's neighbours on a target's at every turn, mirrored or not.

Where positions are noisy and sizes say little, most triplets look alike, and looking them up is slow.
Here a target's neighbours are drawn once on a table of rings by angles. A turn is then a shift along
the rows, so one sum of a dozen rows of bytes scores every turn at once.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.propose.alignment.model import Model, peak_ratio, variance_at
from cellweave.engine.propose.alignment.pair import NEIGHBOURS, Pair
from cellweave.engine.propose.alignment.seeds import STRETCH, Constellations, Seeds, carried
from cellweave.engine.vectors import unsigned

TURNS, RINGS = 64, 20
STEP = 2 * math.pi / TURNS  # between angles in radians, and between rings in log distance
# An entry is log(1 + likelihood ratio) in these units. A dozen of the highest still fit in a byte.
_UNIT, _HIGHEST = 0.125, 255 // NEIGHBOURS
# The entry for a place outside the rings, of which nothing is known.
_NEUTRAL = 5


class Polar(NamedTuple):
    """Where the nearest cells lie around each of some cells, in steps. An absent one is infinitely near."""

    ring: Floats
    angle: Floats

    @classmethod
    def of(cls, points: Floats, cells: Constellations) -> "Polar":
        around = np.full((len(cells.cell), NEIGHBOURS), -1)
        around[:, : cells.around.shape[1]] = cells.around[:, :NEIGHBOURS]
        y, x = ((axis[around] - axis[cells.cell, None]) * (around >= 0) for axis in points.T)
        return cls(np.log(y * y + x * x + 1e-300) / (2 * STEP), np.arctan2(x, y) / STEP)


class Best(NamedTuple):
    """One row a group of targets, one column a source cell."""

    score: Indices
    target: Indices
    turn: Indices  # TURNS more if mirrored


def swept(pair: Pair, model: Model, ours: Constellations, theirs: Constellations, each: int = 2) -> Seeds:
    """`each` seeds for each of our cells: its best match in each of that many groups of theirs."""
    each, points = min(each, len(theirs.cell)), (pair.source.tree.points, pair.target.tree.points)
    best = best_turns(Polar.of(points[0], ours), Polar.of(points[1], theirs), model, each)
    turn, cells = best.turn.ravel(), ours.take(np.tile(np.arange(len(ours.cell)), each))
    cos, sin, side = np.cos(turn * STEP), np.sin(turn * STEP), np.where(turn < TURNS, 1, -1)
    jacobian = np.column_stack([cos, -sin * side, sin, cos * side]).reshape(-1, 2, 2)
    seeds = carried(pair, model, cells, theirs, best.target.reshape(-1, 1), jacobian)
    seeds.tried[:] += 2 * TURNS * len(theirs.cell) / each
    return seeds


def best_turns(ours: Polar, theirs: Polar, model: Model, groups: int) -> Best:
    best = Best(*np.zeros((3, groups, len(ours.ring)), np.int32))
    angles = np.rint(np.stack([ours.angle, -ours.angle], axis=1)).astype(np.int32) % TURNS
    table, starts = np.full((RINGS + 1) * 2 * TURNS, _NEUTRAL, np.uint8), np.empty(NEIGHBOURS, np.int32)
    _sweep(np.rint(ours.ring).astype(np.int32), angles, theirs, model, table, starts, best)
    return best


@kernel
def draw(theirs: Polar, target: int, model: Model, table: np.ndarray) -> int:
    """Fill the rings, outermost first and each twice over so that no shift wraps. Returns the outermost.

    `table` is (RINGS, 2 * TURNS), flat. An entry is the largest log(1 + density / chance), in units of _UNIT,
    that a neighbour of `target` gives that place.
    """
    farthest, count = -np.inf, 0
    for ring in theirs.ring[target]:
        farthest, count = max(farthest, ring), count + (ring > -1000)
    outermost, spacing = round(farthest) + 1, math.pi * math.exp(2 * STEP * farthest) / max(count, 1)
    for entry in range(RINGS * 2 * TURNS):
        table[entry] = 0
    for k in range(NEIGHBOURS):
        ring, angle = outermost - theirs.ring[target, k], theirs.angle[target, k] + 2 * TURNS
        if ring > RINGS:
            continue
        squared = math.exp(2 * STEP * theirs.ring[target, k])
        variance = 2 * variance_at(model, spacing) + (STRETCH + STEP**2 / 6) * squared
        peak = math.log1p(peak_ratio(spacing / variance, (0, 1)))
        # A parabola stands in for the logarithm of the density.
        reach = min(math.sqrt((2 * peak + 1.5) * variance / squared) / STEP, TURNS / 4)
        top = min(peak / _UNIT, _HIGHEST)
        fall = top / reach**2
        for row in range(max(math.ceil(ring - reach), 0), min(int(ring + reach) + 1, RINGS)):
            level = top + 0.5 - fall * (row - ring) ** 2
            for column in range(math.ceil(angle - reach), int(angle + reach) + 1):
                at = unsigned(row * 2 * TURNS + (column & TURNS - 1))
                value = max(table[at], int(level - fall * (column - angle) ** 2))
                table[at] = table[at + unsigned(TURNS)] = value
    return outermost


@helper
def _score(table: np.ndarray, starts: Indices, turn: int) -> np.uint8:
    total = np.uint8(0)
    for k in range(NEIGHBOURS):
        total = np.uint8(total + table[unsigned(starts[k]) + unsigned(turn)])
    return total


@kernel
def _sweep(
    rings: Indices,
    angles: Indices,
    theirs: Polar,
    model: Model,
    table: np.ndarray,
    starts: Indices,
    best: Best,
) -> None:
    """Keep in `best` the target, turn and mirroring with the highest score, for each source cell.

    `rings` is (m, NEIGHBOURS), `angles` (m, 2, NEIGHBOURS), and `starts` (NEIGHBOURS,) is scratch. A score is
    the sum over the neighbours of table[ring, angle + turn].
    """
    for target in range(len(theirs.ring)):
        outermost, group = draw(theirs, target, model, table), target % len(best.score)
        for cell in range(len(rings)):
            for mirrored in range(2):
                for k in range(NEIGHBOURS):
                    row = min(unsigned(outermost - rings[cell, k]), unsigned(RINGS))
                    starts[k] = np.int32(row) * 2 * TURNS + angles[cell, mirrored, k]
                highest = np.uint8(0)
                for turn in range(TURNS):
                    highest = max(highest, _score(table, starts, turn))
                if highest > best.score[group, cell]:
                    turn = 0
                    while _score(table, starts, turn) != highest:
                        turn += 1
                    best.score[group, cell], best.target[group, cell] = highest, target
                    best.turn[group, cell] = turn + TURNS * mirrored
