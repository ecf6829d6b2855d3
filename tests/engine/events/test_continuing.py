import numpy as np
import pytest

from bench.section_sets import tumour
from cellweave.engine import Cells
from cellweave.engine.propose.alignment.pair import prepare


@pytest.mark.parametrize("dimensions", [2, 3])
def test_packing_runs_from_random_cells_to_a_lattice(dimensions):
    scattered = Cells(np.random.default_rng(0).random((4000, dimensions)))
    grid = Cells(np.indices((12,) * dimensions).reshape(dimensions, -1).T.astype(float))
    assert prepare(scattered, scattered).packing < 0.15
    assert prepare(grid, grid).packing > 0.9


def test_a_cell_that_takes_anothers_place_is_not_a_sure_link():
    case = tumour(6000)
    found = case.match()
    wrong = case.partner[found.source] != found.target
    assert found.parameters["continuing_share"] == pytest.approx(0.4, abs=0.05)
    assert np.count_nonzero(wrong & (found.probability >= 0.99)) <= 1
    assert np.count_nonzero(~wrong) > 0.75 * np.count_nonzero(case.partner >= 0)
