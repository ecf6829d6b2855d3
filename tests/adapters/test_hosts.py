"""Each adapter, with the real library."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cellweave import InputError
from cellweave.adapters.laptrack import align
from cellweave.adapters.motile import candidate_graph
from cellweave.adapters.trackpy import link
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.tissue import simulate_tissue

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def turned():
    """As a host might hold it: shuffled, with names of its own and an index that repeats."""
    tissue = simulate_tissue(200, 3, turn=True, warp=1, seed=2)
    table = tissue.cells.assign(body=tissue.identity).sample(frac=1, random_state=0)
    return table.rename(columns={"frame": "cut", "y": "row", "x": "column"}).set_axis(table.index % 7)


def agreement(table, track):
    """The share of all cells' steps that a track takes rightly."""
    together = table.groupby([track, "body"]).size()
    return (together - 1).sum() / max(len(table) - min(table["body"].nunique(), table[track].nunique()), 1)


def test_trackpy_features_go_in_and_its_analysis_takes_what_comes_out():
    trackpy = pytest.importorskip("trackpy")
    spots = np.mgrid[20:200:24, 20:200:24].reshape(2, -1).T + np.random.default_rng(0).uniform(-5, 5, (64, 2))
    shifts = np.array([[0, 0], [1, 2], [31, 19], [32, 20]])
    images = [trackpy.artificial.draw_spots((260, 260), spots + shift, 2) for shift in shifts]
    features = pd.concat(trackpy.locate(image, 9).assign(frame=t) for t, image in enumerate(images))
    given, linked = features.copy(), link(features, size_column="mass")
    pd.testing.assert_frame_equal(features, given)
    assert linked.dtypes.to_dict() == trackpy.link(features, 5).dtypes.to_dict()
    assert len(trackpy.filter_stubs(linked, 4)) == len(features) == 256
    assert np.allclose(trackpy.compute_drift(linked)[["y", "x"]], shifts[1:], atol=0.2)


def test_trackpy_rows_keep_their_own_values(turned):
    linked = link(turned, pos_columns=["row", "column"], t_column="cut", mode="sections")
    pd.testing.assert_frame_equal(linked.drop(columns="particle"), turned.sort_values("cut", kind="stable"))
    assert agreement(linked, "particle") > 0.97


def test_trackpy_depth_is_used_and_no_features_give_no_particles():
    culture = simulate_timelapse(300, 3, dimensions=3, seed=1)
    assert agreement(link(culture.cells.assign(body=culture.identity)), "particle") > 0.97
    assert link(culture.cells[:0])["particle"].tolist() == []


def test_laptrack_links_turned_sections_only_once_they_are_aligned(turned):
    laptrack = pytest.importorskip("laptrack")
    table, columns, cutoff = align(turned, ["row", "column"], frame_col="cut", mode="sections")
    tracker = laptrack.LapTrack(cutoff=cutoff, gap_closing_cutoff=False)
    plain, aligned = (
        tracker.predict_dataframe(table.reset_index(drop=True), names, "cut", only_coordinate_cols=False)[0]
        for names in (["row", "column"], columns)
    )
    assert agreement(plain, "track_id") < 0.1 and agreement(aligned, "track_id") > 0.93
    pd.testing.assert_frame_equal(table.drop(columns=columns), turned)


def test_motile_solves_the_candidates_under_a_constraint_of_its_own(turned):
    motile = pytest.importorskip("motile")
    from motile import constraints, costs

    graph = candidate_graph(turned, ["row", "column"], frame="cut", mode="sections")
    barred = max(graph.edges, key=lambda edge: graph.edges[edge]["probability"])
    graph.edges[barred]["pinned"] = False
    solver = motile.Solver(motile.TrackGraph(graph))
    solver.add_cost(costs.EdgeSelectedCost(attribute="cost"))
    for constraint in (
        constraints.MaxParents(1),
        constraints.MaxChildren(1),
        constraints.Pin("pinned"),
    ):
        solver.add_constraint(constraint)
    solver.solve()
    edges = list(solver.get_selected_subgraph().edges)
    source, target = turned["body"].to_numpy()[np.array(edges).T]
    assert barred not in edges and len(graph.edges) > len(edges) + 1
    assert (source == target).sum() > 0.97 * max(len(turned) - turned["body"].nunique(), len(edges))


@pytest.mark.parametrize("adapter", [link, align, candidate_graph])
def test_faults_are_named(adapter):
    table = pd.DataFrame({"frame": [0, 1], "y": [0.0, 1.0], "x": [0.0, np.nan]})
    with pytest.raises(InputError, match="row 1, column 'x'"):
        adapter(table)
    with pytest.raises(InputError, match="no column 'frame'"):
        adapter(table.drop(columns="frame"))
    with pytest.raises(InputError, match="mode must be"):
        adapter(table.fillna(0), mode="section")


@pytest.mark.parametrize(
    ("host", "holds"),
    [
        ("trackpy", lambda names: names["lasting"]["particle"].nunique() > 100),
        ("laptrack", lambda names: names["tracked"]["track_id"].nunique() < 0.35 * len(names["cells"])),
        ("motile", lambda names: len(names["chosen"].edges) > 0.65 * len(names["cells"])),
    ],
)
def test_the_example_runs(host, holds):
    pytest.importorskip(host)
    assert holds(runpy.run_path(str(EXAMPLES / f"with_{host}.py")))
