"""What trackpy, LapTrack and motile gain from the adapters, in one-to-one links from positions alone."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import motile
import networkx
import numpy as np
import pandas as pd
import trackpy
from laptrack import LapTrack
from motile.constraints import MaxChildren, MaxParents
from motile.costs import EdgeSelectedCost
from scipy.spatial import KDTree

from bench.data import if_present
from bench.harness import Rows
from bench.lineage_cases import real_timelapse
from bench.scores import as_table, score
from bench.section_cases import ultraplex_case
from cellweave.adapters.laptrack import align
from cellweave.adapters.motile import candidate_graph
from cellweave.adapters.trackpy import link
from cellweave.evaluation.culture import simulate_timelapse

# In typical distances to the nearest cell.
RADII = (0.5, 1.0, 1.5, 2.5)
Run = Callable[[], np.ndarray]  # gives (k, 2) rows of the table


def cases() -> Iterator[tuple[str, Any, pd.DataFrame, pd.DataFrame]]:
    with if_present():
        cells, truth, _ = ultraplex_case("posed", 1)
        name = "Ultraplex sections, warped and turned"
        yield name, "sections", cells[cells["frame"] < 3], truth[truth["target_frame"] < 3]
    culture = simulate_timelapse(300, 8, speed=0.15, flow=1.0, cycle=1e9, seed=7)
    yield "Simulated, flowing fast", "timelapse", culture.cells, culture.truth
    cells, _, truth = real_timelapse("migration:4")
    yield "Migrating nuclei, every 4th frame", "timelapse", cells, truth


def chained(table: pd.DataFrame, track: str) -> np.ndarray:
    table = table.sort_values([track, "row"])
    rows, same = table["row"].to_numpy(), np.diff(table[track]) == 0
    return np.column_stack([rows[:-1][same], rows[1:][same]])


def run_trackpy(cells: pd.DataFrame, radius: float, predict: bool) -> np.ndarray:
    linker = trackpy.predict.NearestVelocityPredict().link_df if predict else trackpy.link
    return chained(
        linker(cells, radius, pos_columns=["y", "x"], adaptive_stop=radius / 10, adaptive_step=0.9),
        "particle",
    )


def run_laptrack(cells: pd.DataFrame, columns: list[str], cutoff: float) -> np.ndarray:
    tracker = LapTrack(cutoff=cutoff, gap_closing_cutoff=False)
    return chained(tracker.predict_dataframe(cells, columns, only_coordinate_cols=False)[0], "track_id")


def run_motile(graph: networkx.DiGraph) -> np.ndarray:
    solver = motile.Solver(motile.TrackGraph(graph))
    solver.add_cost(EdgeSelectedCost(attribute="cost"))
    solver.add_constraint(MaxParents(1))
    solver.add_constraint(MaxChildren(1))
    solver.solve()
    return np.array(list(solver.get_selected_subgraph().edges), int).reshape(-1, 2)


def motile_by_distance(cells: pd.DataFrame, radius: float) -> np.ndarray:
    graph = networkx.DiGraph()
    graph.add_nodes_from((row, {"t": frame}) for row, frame in enumerate(cells["frame"]))
    parts = [(part["row"].to_numpy(), KDTree(part[["y", "x"]])) for _, part in cells.groupby("frame")]
    for (ours, earlier), (theirs, later) in pairwise(parts):
        for i, j, distance in earlier.sparse_distance_matrix(later, radius, output_type="ndarray"):
            graph.add_edge(int(ours[i]), int(theirs[j]), cost=(distance / radius) ** 2 - 1)
    return run_motile(graph)


def contests(cells: pd.DataFrame, mode: Any) -> dict[str, tuple[list[Run], Run]]:
    """For each host, its runs alone and its run with the adapter."""
    first = cells.loc[cells["frame"] == 0, ["y", "x"]]
    radii = np.median(KDTree(first).query(first, 2)[0][:, 1]) * np.array(RADII)
    return {
        "trackpy": (
            [partial(run_trackpy, cells, radius, predict) for radius in radii for predict in (False, True)],
            lambda: chained(link(cells, mode=mode), "particle"),
        ),
        "LapTrack": (
            [partial(run_laptrack, cells, ["y", "x"], radius**2) for radius in radii],
            lambda: run_laptrack(*align(cells, mode=mode)),
        ),
        "motile": (
            [partial(motile_by_distance, cells, radius) for radius in radii],
            lambda: run_motile(candidate_graph(cells, mode=mode)),
        ),
    }


def link_f1(run: Run, cells: pd.DataFrame, truth: pd.DataFrame) -> float:
    ends = cells[["frame", "label"]].to_numpy()[run()].reshape(-1, 4)
    return score(truth, as_table(*ends.T))["link_f1"]


def gains() -> Rows:
    trackpy.quiet()
    for name, mode, cells, truth in cases():
        cells = cells[["frame", "label", "y", "x"]].assign(row=np.arange(len(cells)))
        row = {"Data": name}
        for host, (alone, helped) in contests(cells, mode).items():
            scores = []
            for run in alone:
                with contextlib.suppress(trackpy.SubnetOversizeException):
                    scores.append(link_f1(run, cells, truth))
            row[host] = f"{max(scores):.3f} to {link_f1(helped, cells, truth):.3f}"
        yield row
