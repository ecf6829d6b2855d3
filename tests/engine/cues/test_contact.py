import numpy as np

from cellweave.engine import Cells, Overlaps
from cellweave.engine.cues.contact import WEIGHT, Contact
from cellweave.engine.graph import Beliefs, Graph, Stack


def test_agreement_is_a_product_of_three_matrices():
    rng = np.random.default_rng(0)
    shared, probability = rng.random((2, 6, 6)) + 0.1, rng.random((6, 6))
    rows, columns = np.indices((6, 6), np.int32).reshape(2, -1)
    cells = Stack([Cells(rng.random((6, 2)))] * 2, [np.arange(6)] * 2)
    graph = Graph(cells, rows, columns + np.int32(6))
    cue = Contact(cells, tuple(Overlaps(rows, columns, side.ravel()) for side in shared))
    cue.fit(graph, Beliefs(graph, probability.ravel(), probability.ravel(), np.empty(0)))
    ours, theirs = np.sqrt(shared / shared.sum(axis=2, keepdims=True))
    np.testing.assert_allclose(
        cue.score(graph), WEIGHT * ((ours @ probability @ theirs.T).ravel() - 0.5), 1e-5
    )
