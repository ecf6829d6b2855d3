"""The sweep over every turn, against a plain loop over its table."""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cellweave.engine import Cells
from cellweave.engine.propose.alignment.model import LOOSE
from cellweave.engine.propose.alignment.pair import prepare
from cellweave.engine.propose.alignment.seeds import STRETCH, Constellations
from cellweave.engine.propose.alignment.sweep import RINGS, STEP, TURNS, Polar, best_turns, draw, swept


def constellations(source, target):
    pair = prepare(Cells(source), Cells(target))
    return pair, *(Constellations.of(side, np.arange(len(side.radius))) for side in pair[:2])


def drawn(polar, target):
    table = np.full((RINGS + 1, 2 * TURNS), 5, np.uint8)
    return draw(polar, target, LOOSE, table.ravel()), table


@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(4, 16))
def test_the_best_turn_is_that_of_a_plain_loop(seed, count):
    pair, *sides = constellations(*np.random.default_rng(seed).random((2, count, 2)))
    ours, theirs = (
        Polar.of(section.tree.points, side) for section, side in zip(pair[:2], sides, strict=True)
    )
    scores = np.zeros((count, count, 2, TURNS), int)
    for cell, target, side in product(range(count), range(count), range(2)):
        outermost, table = drawn(theirs, target)
        for ring, angle in zip(ours.ring[cell], ours.angle[cell], strict=True):
            row = outermost - round(ring)
            columns = (round(angle) * (1 - 2 * side) + np.arange(TURNS)) % TURNS
            scores[cell, target, side] += table[row if 0 <= row < RINGS else RINGS, columns]
    best = best_turns(ours, theirs, LOOSE, 1)
    np.testing.assert_array_equal(
        best.target[0] * 2 * TURNS + best.turn[0], scores.reshape(count, -1).argmax(1)
    )


def test_the_table_is_the_highest_of_its_neighbours_parabolas():
    pair, _, side = constellations(*np.random.default_rng(0).random((2, 50, 2)))
    polar = Polar.of(pair.target.tree.points, side)
    outermost, table = drawn(polar, 25)
    squared = np.exp(2 * STEP * polar.ring[25])
    spacing, expected = np.pi * squared.max() / 12, np.zeros((RINGS, TURNS))
    rows, columns = np.indices(expected.shape)
    for ring, angle, distance in zip(polar.ring[25], polar.angle[25], squared, strict=True):
        variance = 2 * LOOSE.relative_noise * spacing + (STRETCH + STEP**2 / 6) * distance
        peak = np.log1p(spacing / variance / (2 * np.pi))
        reach = min(np.sqrt((2 * peak + 1.5) * variance / distance) / STEP, TURNS / 4)
        apart = (rows - outermost + ring) ** 2 + ((columns - angle + TURNS / 2) % TURNS - TURNS / 2) ** 2
        expected = np.maximum(expected, np.floor(min(8 * peak, 21) * (1 - apart / reach**2) + 0.5))
    np.testing.assert_array_equal(table[:RINGS], np.tile(expected, 2))


def test_a_turned_mirror_image_gives_true_seeds():
    points, turn = np.random.default_rng(0).random((300, 2)), np.array([[0.6, 0.8], [0.8, -0.6]])
    pair, ours, theirs = constellations(points, points @ turn.T)
    seeds = swept(pair, LOOSE, ours, theirs, 1)
    right = pair.source.tree.row[seeds.source[:, 0]] == pair.target.tree.row[seeds.target[:, 0]]
    assert right.mean() > 0.95 and np.abs(seeds.jacobian[right] - turn).max() < 0.15
