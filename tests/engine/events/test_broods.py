"""Colonies that are filmed less often than their cells divide."""

import pytest

from bench.scores import LINK
from bench.timelapse_cases import growing_colonies
from cellweave import correct, link_timelapse


def families(links):
    return set(links.groupby(LINK[:2])[LINK[3]].agg(frozenset).items())


def broods(links):
    return {family for family in families(links) if len(family[1]) > 2}


@pytest.mark.parametrize("columns", [["y", "x", "area"], ["y", "x"]])
def test_a_cell_gets_three_or_four_descendants(columns):
    cells, truth = growing_colonies()
    found = broods(link_timelapse(cells[["frame", "label", *columns]]).links)
    assert len(found & broods(truth)) > 0.4 * len(broods(truth)) > 10
    assert {len(children) for _, children in found & broods(truth)} >= {3, 4}


def test_a_stranger_beside_two_daughters_is_no_third_where_divisions_are_rare():
    cells, truth = growing_colonies(0.2, frames=6)
    (frame, _), children = max(family for family in families(truth) if len(family[1]) == 2)
    stranger = cells[(cells.frame == frame + 1) & (cells.label == min(children))]
    cells.loc[len(cells)] = stranger.assign(label=999, x=stranger.x + 16).iloc[0]
    assert not broods(link_timelapse(cells).links)


def test_a_brood_is_saved_and_can_be_corrected(tmp_path):
    cells, truth = growing_colonies()
    tracks = link_timelapse(cells)
    tracks.save(tmp_path / "result")
    assert (tracks.tracks.query("parent_track_id > 0").parent_track_id.value_counts() == 4).any()
    (frame, mother), children = min(broods(truth) - families(tracks.links), key=lambda family: family[0])
    forced = [(frame, mother, frame + 1, child) for child in children]
    links = correct(tmp_path / "result", forced=forced).links
    assert set(forced) <= set(links[LINK].itertuples(index=False, name=None))
    assert len(broods(links) & broods(tracks.links)) >= len(broods(tracks.links)) - 3
