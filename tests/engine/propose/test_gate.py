from itertools import combinations

import numpy as np

from cellweave.engine import Cells, Overlaps, link
from cellweave.engine.propose import gate


def test_the_gate_keeps_the_divisions_and_the_links_that_might_matter():
    rng = np.random.default_rng(0)
    points, expected = rng.random((2, 40, 2)) * 6
    near = np.argsort(((expected[:, None] - points) ** 2).sum(axis=2))[:, :8].astype(np.int32)
    parent = np.full(40, -1, np.int32)
    parent[near[0, -1]] = 0
    parent[near[1, 2]] = 1
    doubt, may_start, free = rng.random(40), rng.random(40) / 9, rng.random(40) ** 3
    may_start[::7] = 0.9
    gates = gate.Gates(np.full(40, 0.01), doubt, may_start, free, parent, 0.05, np.full(40, 0.6), 0.2, 2000.0)
    links, pairs = np.empty((2, 2, 1200), np.int32)
    scratch = np.empty(8), np.empty(8, np.int32)
    counts = gate._gate(0, 40, points, (0, 1), expected, near, gates, links, pairs, *scratch)
    (source, target), pairs = links[:, : counts[0]], pairs[:, : counts[1]].T

    def cost(i, a, b):
        offset = (((points[a] + points[b]) / 2 - expected[i]) ** 2).sum() / 0.22
        ratio = ((points[a] - points[b]) ** 2).sum() / 0.6 + 0.05
        need = np.prod([1 if parent[cell] == i else free[cell] for cell in (a, b)])
        need *= 1 if i in parent[[a, b]] else min(doubt[i] + 0.1, 1)
        return ((1 + offset) * (1 + (ratio + 1 / ratio - 2) / 4.8)) ** 3 / need

    assert 40 < len(pairs) < 600
    for i, own in enumerate(near):
        best = {pair for pair in combinations(own, 2) if cost(i, *pair) < gates.worst}
        assert {tuple(target[pair]) for pair in pairs if source[pair[0]] == i} == best
        need = 0.1 + doubt[i] + may_start[own] * (1 + 100 * doubt[i])
        far = 1 + ((points[own] - expected[i]) ** 2).sum(axis=1) / 0.04
        matters = (need / far**2 > gate._WORTH_MOVING) | (doubt[i] * may_start[own] > gate._LEAPING)
        assert set(target[source == i]) == {own[0], *own[matters | (parent[own] == i)], *np.ravel(list(best))}


def test_a_mask_that_overlaps_is_a_candidate_however_far_its_centre():
    points = np.mgrid[:8, :8].reshape(2, -1).T + np.random.default_rng(0).normal(0, 0.05, (64, 2))
    cells, rows = Cells(points, np.ones(64)), np.arange(64)
    overlaps = Overlaps(np.append(rows, 0), np.append(rows, 63), np.full(65, 0.5))
    seen = []

    class Spy:
        def fit(self, graph, beliefs):
            pass

        def score(self, graph):
            seen.extend(zip(graph.cells.row[graph.source], graph.cells.row[graph.target], strict=True))
            return np.zeros(len(graph))

    link([cells, cells], overlaps=[overlaps], cues=[Spy()])
    assert (0, 64 + 63) in seen and (1, 64 + 63) not in seen
