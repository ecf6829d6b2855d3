import numpy as np

from cellweave.engine import Match
from cellweave.engine.propose.context import in_context


def links(sure, doubtful):
    rows = np.append(sure, doubtful)
    return Match(rows, rows, np.where(np.isin(rows, doubtful), 0.6, 0.999))


def test_a_cell_that_was_seen_before_ends_where_such_cells_do():
    pairs = {(0, 1): links(np.arange(199), [199]), (1, 2): links(np.arange(200, 380), [0, 399])}
    found = in_context([400] * 3, pairs)[1, 2]
    assert 0 not in found.source and found.probability[found.source == 399] > 0.9


def test_a_cell_that_was_seen_before_goes_on_where_such_cells_do():
    pairs = {(0, 1): links(np.arange(199), [199]), (1, 2): links(np.arange(1, 190), [0, 399])}
    found = in_context([400] * 3, pairs)[1, 2]
    assert found.probability[found.source == 0] > 0.9
    assert np.isclose(found.probability[found.source == 399], 0.6)


def test_two_sections_alone_are_left_as_they_are():
    given = links(np.arange(100), [150])
    np.testing.assert_allclose(
        in_context([200, 200], {(0, 1): given})[0, 1].probability, given.probability, 0.01
    )
