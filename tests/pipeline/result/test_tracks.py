import hashlib
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellweave.errors import InputError
from cellweave.io.results import LINK_COLUMNS
from cellweave.pipeline.result.tracks import Tracks


def test_a_track_runs_through_gaps_and_ends_at_a_division(tracks):
    columns = ["track_id", "lineage_id", "parent_track_id", "first_frame", "last_frame", "cell_count"]
    assert tracks.tracks[columns].to_numpy().tolist() == [
        [1, 1, 0, 0, 1, 2],
        [2, 2, 0, 0, 4, 4],
        [3, 1, 1, 2, 4, 3],
        [4, 1, 1, 2, 4, 3],
        [5, 3, 0, 3, 3, 1],
    ]
    np.testing.assert_allclose(tracks.tracks["min_probability"], [0.5, 0.65, 0.55, 0.6, np.nan])
    assert tracks.tracks["mean_area"].tolist() == [48, 30, 24, 20, 12]


@given(st.randoms(use_true_random=True))
def test_ids_equal_the_graphs_components_in_any_row_order(random):
    nodes = [(frame, label) for frame in (-3, 0, 1, 5, 6, 9) for label in random.sample([0, 4, 9, 2**62], 3)]
    edges = [
        (random.choice(earlier), node)
        for node in nodes
        if (earlier := [other for other in nodes if other[0] < node[0]]) and random.random() < 0.7
    ]
    random.shuffle(nodes)
    cells = pd.DataFrame(nodes, columns=["frame", "label"]).assign(y=0.0, x=0.0)
    links = pd.DataFrame([(*a, *b, 1) for a, b in edges], columns=LINK_COLUMNS)
    result = Tracks.from_links(cells, links, {})
    graph = result.to_networkx()
    assert set(graph.edges) == set(edges) and list(graph) == sorted(nodes)
    undivided = nx.restricted_view(graph, [], [edge for edge in edges if graph.out_degree(edge[0]) > 1])
    for column, view in (("lineage_id", graph), ("track_id", undivided)):
        groups = [set(zip(g["frame"], g["label"], strict=True)) for _, g in result.cells.groupby(column)]
        assert groups == sorted(nx.weakly_connected_components(view), key=min)


def test_a_saved_result_loads_unchanged(tracks, tmp_path):
    tracks.run["pairs"] = [{"noise": np.float32("nan"), "count": np.int64(3)}]
    tracks.save(tmp_path / "out")
    loaded = Tracks.load(tmp_path / "out")
    for name in ("cells", "links", "tracks"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(tracks, name), check_exact=True)
    assert loaded.run["format_version"] == 1 and loaded.run["pairs"] == [{"noise": None, "count": 3}]
    assert (
        loaded.run["inputs"][0]["sha256"] == hashlib.sha256((tmp_path / "masks.tif").read_bytes()).hexdigest()
    )
    assert (tmp_path / "out/cells.csv").read_text().startswith("frame,label,y,x,area,track_id,lineage_id\n")


def test_a_result_with_no_cells_can_be_saved(masks, links, make_tracks, tmp_path):
    make_tracks(masks * 0, links[:0]).save(tmp_path / "out")
    assert Tracks.load(tmp_path / "out").frames == [0, 1, 2, 3, 4]


def test_format_1_stays_readable_and_a_later_one_is_refused(tmp_path):
    (tmp_path / "cells.csv").write_text(
        "frame,label,y,x,area,track_id,lineage_id\n0,1,2,3,,1,1\n4,7,2,3,,1,1\n"
    )
    (tmp_path / "links.csv").write_text(",".join(LINK_COLUMNS) + "\n0,1,4,7,0.5\n")
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1}))
    assert Tracks.load(tmp_path).tracks["last_frame"].tolist() == [4]
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="upgrade"):
        Tracks.load(tmp_path)


@pytest.mark.parametrize(
    ("link", "message"),
    [((0, 6, 1, 5), "label 6 in frame 0"), ((0, 9, 1, 5), "two predecessors"), ((4, 1, 3, 3), "not earlier")],
)
def test_impossible_links_are_refused(masks, links, make_tracks, link, message):
    links.loc[len(links)] = (*link, 1)
    with pytest.raises(InputError, match=message):
        make_tracks(masks, links)


def test_napari_tracks(tracks):
    data, options = tracks.to_napari()
    assert data[:3].tolist() == [[1, 0, 6.5, 7.5], [1, 1, 6.5, 8.5], [2, 0, 17, 20.5]]
    assert options["graph"] == {3: [1], 4: [1]} and options["scale"] == (1, 0.5, 0.5)
    assert options["features"]["probability"][:2].tolist() == [1, 0.5]
