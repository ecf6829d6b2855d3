import numpy as np
import pytest

from bench.section_sets import orderly, tumour
from cellweave.engine import Cells
from cellweave.engine.propose.alignment.pair import Pair, prepare


@pytest.mark.parametrize("dimensions", [2, 3])
def test_packing_runs_from_random_cells_to_a_lattice(dimensions):
    scattered = Cells(np.random.default_rng(0).random((4000, dimensions)))
    grid = Cells(np.indices((12,) * dimensions).reshape(dimensions, -1).T.astype(float))
    assert prepare(scattered, scattered).packing < 0.15
    assert prepare(grid, grid).packing > 0.9


@pytest.mark.parametrize(("continuing", "excess"), [(0.4, 0.03), (0.6, 0.05)])
def test_a_cell_that_takes_anothers_place_is_not_linked_too_surely(continuing, excess):
    case = tumour(6000, continuing=continuing)
    found = case.match()
    right, likely = case.partner[found.source] == found.target, found.probability >= 0.8
    assert found.parameters["continuing_share"] == pytest.approx(continuing, abs=0.06)
    assert right[likely].mean() > found.probability[likely].mean() - excess
    assert np.count_nonzero(right) > 0.75 * np.count_nonzero(case.partner >= 0)


def test_the_empty_place_of_a_missed_cell_costs_no_link_its_probability(monkeypatch):
    case = orderly("packed", seeds=1)[0]
    found = case.match()
    monkeypatch.setattr(Pair, "packing", 0.0)
    np.testing.assert_allclose(found.probability, case.match().probability, atol=0.01)
