from itertools import combinations

import numpy as np

from cellweave.engine.propose import motion


def test_the_gate_keeps_the_best_divisions_and_the_links_that_might_matter():
    rng = np.random.default_rng(0)
    points, expected = rng.random((2, 40, 2)) * 6
    near = np.argsort(((expected[:, None] - points) ** 2).sum(axis=2))[:, :8].astype(np.int32)
    parent = np.full(40, -1, np.int32)
    parent[near[0, -1]] = 0
    gates = motion.Gates(
        np.full(40, 0.01), rng.random(40), rng.random(40) / 9, parent, 0.05, np.full(40, 0.6), 0.2, True
    )
    kept, pairs = np.zeros((40, 8), bool), np.full((40, motion._DIVISIONS, 2), -1, np.int32)
    motion._gate(0, 40, points, (0, 1), expected, near, gates, kept, pairs, np.empty(pairs.shape[:2]))

    def cost(i, a, b):
        offset = (((points[a] + points[b]) / 2 - expected[i]) ** 2).sum() / 0.22
        ratio = ((points[a] - points[b]) ** 2).sum() / 0.6 + 0.05
        need = min(0.1 * gates.doubt[i] + gates.may_start[a] + gates.may_start[b], 1)
        return (1 + offset) * (1 + (ratio + 1 / ratio - 2) / 4.8) / (0.15 + 10 * need)

    for i, own in enumerate(near):
        ranked = sorted((cost(i, *pair), pair) for pair in combinations(own, 2))
        best = [pair for price, pair in ranked[: motion._DIVISIONS] if price < motion._WORST_DIVISION]
        assert [tuple(near.take(pair)) for pair in pairs[i] if pair[0] >= 0] == best
        need = 0.02 + gates.doubt[i] + gates.may_start[own] * (1 + 100 * gates.doubt[i])
        matters = (
            need / (1 + ((points[own] - expected[i]) ** 2).sum(axis=1) / 0.04) ** 2 > motion._WORTH_WEIGHING
        )
        assert set(own[kept[i]]) == {own[0], *own[matters | (parent[own] == i)], *np.ravel(best)}
