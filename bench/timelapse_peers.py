"""Other trackers, each as a function from a sequence and its settings to pairs of linked rows."""

import contextlib
import io
import tempfile
from collections.abc import Callable
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Sequence(NamedTuple):
    cells: pd.DataFrame  # frame, label, (z,) y, x and maybe area, in order of frame and label
    masks: np.ndarray | None
    gap: float  # the median distance to the nearest cell; radii below are in this unit

    @property
    def axes(self) -> list[str]:
        return [axis for axis in "zyx" if axis in self.cells]

    @property
    def points(self) -> list[np.ndarray]:
        return [table[self.axes].to_numpy() for _, table in self.cells.groupby("frame")]

    @property
    def start(self) -> np.ndarray:
        return np.searchsorted(self.cells["frame"], np.arange(self.cells["frame"].max() + 1))


def _edges(tracks: dict[int, list[int]], parents: dict[int, int]) -> np.ndarray:
    """Links within tracks, given as rows, and from each parent's last row to its child's first."""
    within = [pair for rows in tracks.values() for pair in pairwise(rows)]
    across = [
        (tracks[p][-1], tracks[c][0])
        for c, p in parents.items()
        if p != c and tracks.get(p) and tracks.get(c)
    ]
    return np.array(within + across, np.int64).reshape(-1, 2)


def _laptracker(gap: float, radius: float, split: float) -> Any:
    from laptrack import LapTrack

    return LapTrack(
        cutoff=(radius * gap) ** 2, splitting_cutoff=(split * gap) ** 2 or False, gap_closing_cutoff=False
    )


def laptrack_tables(sequence: Sequence, radius: float, split: float) -> tuple:
    """From a table to tables, as Cellweave works."""
    return _laptracker(sequence.gap, radius, split).predict_dataframe(sequence.cells, sequence.axes)


def laptrack(sequence: Sequence, radius: float, split: float) -> np.ndarray:
    tracker = _laptracker(sequence.gap, radius, split)
    edges, start = np.array(list(tracker.predict(sequence.points).edges)).reshape(-1, 2, 2), sequence.start
    return start[edges[..., 0]] + edges[..., 1]


def laptrack_overlap(sequence: Sequence, cutoff: float) -> np.ndarray:
    from laptrack import OverLapTrack

    tracker = OverLapTrack(cutoff=cutoff, splitting_cutoff=cutoff, gap_closing_cutoff=False)
    table, splits, _ = tracker.predict_overlap_dataframe(list(sequence.masks))
    rows = pd.MultiIndex.from_frame(sequence.cells[["frame", "label"]]).get_indexer(table.index)
    tracks = pd.Series(rows).groupby(table["track_id"].to_numpy()).agg(sorted).to_dict()
    return _edges(
        tracks, dict(splits[["child_track_id", "parent_track_id"]].to_numpy()) if len(splits) else {}
    )


def trackpy(sequence: Sequence, radius: float) -> np.ndarray:
    import trackpy

    trackpy.quiet()
    table = trackpy.link(
        sequence.cells, radius * sequence.gap, sequence.axes, adaptive_stop=0.1, adaptive_step=0.8
    )
    return _edges({track: sorted(rows) for track, rows in table.groupby("particle").groups.items()}, {})


def btrack(sequence: Sequence, radius: float, noise: float) -> np.ndarray:
    import btrack
    from btrack.models import HypothesisModel, MotionModel

    # Its priors are in pixels, so the cells are scaled to a gap of 30.
    table = sequence.cells[["y", "x"]] * (30 / sequence.gap)
    motion = MotionModel(
        measurements=3,
        states=6,
        A=np.eye(6) + np.eye(6, k=3),
        H=np.eye(3, 6),
        P=np.diag([15.0] * 3 + [150.0] * 3),
        G=noise * np.array([[0.5, 0.5, 0.5, 1, 1, 1]]),
        R=5 * np.eye(3),
        accuracy=7.5,
        max_lost=1,
        prob_not_assign=0.001,
    )
    hypotheses = HypothesisModel(
        hypotheses=["P_FP", "P_init", "P_term", "P_link", "P_branch", "P_dead"],
        **{"lambda_time": 5, "lambda_dist": 3, "lambda_link": 10, "lambda_branch": 50, "eta": 1e-10},
        **{"theta_dist": 20, "theta_time": 2, "dist_thresh": 30 * radius, "time_thresh": 1, "apop_thresh": 1},
        **{"segmentation_miss_rate": 0.001, "apoptosis_rate": 0.01, "relax": True},
    )
    with btrack.BayesianTracker(verbose=False) as tracker:
        tracker.configure(btrack.config.TrackerConfig(motion_model=motion, hypothesis_model=hypotheses))
        tracker.max_search_radius = 30 * radius
        tracker.append(
            btrack.io.objects_from_dict(
                {"t": sequence.cells["frame"].to_numpy(), **{k: table[k].to_numpy() for k in "yx"}}
            )
        )
        tracker.volume = ((0, table["x"].max()), (0, table["y"].max()))
        tracker.track()
        tracker.optimise(options={"tm_lim": 30_000, "msg_lev": "GLP_MSG_OFF"})
        found = tracker.tracks
        tracks = {track.ID: [row for row in track.refs if row >= 0] for track in found}
        return _edges(tracks, {track.ID: track.parent for track in found})


def byotrack(sequence: Sequence, radius: float, order: int) -> np.ndarray:
    import torch
    from byotrack import PointDetections, SegmentationDetections
    from byotrack.implementation.linker.frame_by_frame.kalman_linker import (
        KalmanLinker,
        KalmanLinkerParameters,
    )

    if sequence.masks is None:
        detections = [
            PointDetections(torch.tensor(points, dtype=torch.float32)) for points in sequence.points
        ]
    else:
        detections = [SegmentationDetections(torch.tensor(mask.astype(np.int32))) for mask in sequence.masks]
    settings = KalmanLinkerParameters(
        radius * sequence.gap,
        detection_std=0.05 * sequence.gap,
        process_std=0.2 * sequence.gap,
        kalman_order=order,
        n_valid=1,
        n_gap=0,
        cost="euclidean",
        split_factor=1.0,
    )
    found, start = KalmanLinker(settings).run(None, detections), sequence.start
    tracks = {
        track.identifier: [
            start[track.start + t] + i for t, i in enumerate(track.detection_ids.tolist()) if i >= 0
        ]
        for track in found
    }
    return _edges(tracks, {track.identifier: track.parent_id for track in found})


def ultrack(sequence: Sequence, radius: float) -> np.ndarray:
    """It redraws the cells, so each of its cells is taken to be the nearest of ours."""
    import ultrack
    from scipy.spatial import KDTree

    with tempfile.TemporaryDirectory() as folder:
        config = ultrack.MainConfig()
        config.data_config.working_dir = Path(folder)
        config.segmentation_config.min_area = int(sequence.cells["area"].quantile(0.02) / 2)
        config.segmentation_config.max_area = int(sequence.cells["area"].max())
        config.linking_config.max_distance = radius * sequence.gap
        config.tracking_config.solver_name, config.tracking_config.time_limit = "CBC", 60
        ultrack.track(config, labels=sequence.masks)
        table = ultrack.to_tracks_layer(config)[0]
    apart = np.array([1e6, 1, 1])
    row = KDTree(sequence.cells[["frame", "y", "x"]] * apart).query(table[["t", "y", "x"]] * apart)[1]
    parent = pd.Index(table["id"]).get_indexer(table["parent_id"])
    return np.column_stack([row[parent], row])[parent >= 0]


class Peer(NamedTuple):
    link: Callable[..., np.ndarray]
    grid: dict[str, tuple[Any, ...]]
    needs_masks: bool = False
    cases: tuple[str, ...] = ()  # the only ones, for a slow peer

    def settings(self) -> list[dict[str, Any]]:
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    def quietly(self, sequence: Sequence, settings: dict[str, Any]) -> np.ndarray:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return self.link(sequence, **settings)


PEERS = {
    "LapTrack": Peer(laptrack, {"radius": (0.5, 0.75, 1.0, 1.5, 2.5), "split": (0, 0.5, 0.75, 1.2, 2.0)}),
    "LapTrack, overlap": Peer(laptrack_overlap, {"cutoff": (0.7, 0.95)}, needs_masks=True),
    "trackpy": Peer(trackpy, {"radius": (0.5, 0.75, 1.0, 1.5)}),
    "btrack": Peer(btrack, {"radius": (0.8, 1.4), "noise": (5.0, 15.0)}),
    "ByoTrack, Kalman": Peer(byotrack, {"radius": (0.7, 1.2, 2.0), "order": (0, 1)}),
    "Ultrack": Peer(ultrack, {"radius": (1.2,)}, needs_masks=True, cases=("epidermis:1",)),
}
