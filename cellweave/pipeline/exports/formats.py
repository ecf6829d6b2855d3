"""A result in other programs' formats."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.io.atomic import output_file, output_folder
from cellweave.io.exports import ctc, trackmate
from cellweave.io.tables.dialects import TIMES
from cellweave.io.tables.names import plain_name
from cellweave.io.tables.times import number_times
from cellweave.pipeline.graph.forest import unbroken_tracks
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks
from cellweave.pipeline.work.progress import progress_bar


def export_ctc(tracks: LinkedCells, path: Path, masks: Any, progress: bool) -> None:
    if tracks.cells.empty:
        raise InputError("the Cell Tracking Challenge's format cannot hold a result with no cells")
    stored = ResultMasks(tracks, masks)
    ids, table = unbroken_tracks(stored.position, tracks.source, tracks.target)
    ids = ids.astype(np.uint16 if len(table) < 2**16 else np.uint32)
    with output_folder(path, "Cell Tracking Challenge", stored.paths) as stage:

        def write(index: int) -> None:
            ctc.write_mask(stage, index, len(stored), stored.painted(index, ids))

        list(progress_bar(thread_map(write, range(len(stored))), len(stored), "Writing masks", progress))
        ctc.write_track_table(stage, table)


def export_geff(tracks: LinkedCells, path: Path, masks: Any, progress: bool) -> None:
    from cellweave.io.exports.geff import write_geff

    with output_folder(path, "GEFF") as stage:
        # GEFF has one scale an axis.
        clock = tracks.interval(tracks.frames), tracks.run.get("time_unit")
        write_geff(stage, tracks.common_cells, *_graph(tracks), clock, tracks.in_pixels)


def export_trackmate(tracks: LinkedCells, path: Path, masks: Any, progress: bool) -> None:
    # TrackMate shows its spots on one stack.
    files = tracks.run.get("images") or (
        tracks.run["inputs"] if tracks.run.get("input_kind") == "masks" else []
    )
    image = Path(files[0]["path"]) if len(files) == 1 else None
    cells, indices = tracks.common_cells, _frame_indices(tracks)
    frame = np.searchsorted(tracks.frames, cells["frame"])
    # TrackMate has a pixel's centre at a whole number, and ImageJ's outlines have it at a half.
    shift = 0.5 * (tracks.run.get("input_kind") == "rois")
    cells = cells.assign(frame=indices[frame], y=cells["y"] - shift, x=cells["x"] - shift, area=tracks.sizes)
    unit = "frame" if tracks.times is None else "sec" if tracks.run.get("time_unit") else "a.u."
    times = indices if tracks.times is None else tracks.times
    clock = trackmate.Clock(times[frame], tracks.interval(indices) or 1.0, unit)
    with output_file(path, trackmate.SIGNATURE) as stage:
        trackmate.write_trackmate(stage, cells, *_graph(tracks), clock, image)


def _frame_indices(tracks: LinkedCells) -> np.ndarray:
    """Each frame's place in the movie, from 0."""
    numbers, column = np.array(tracks.frames), tracks.run.get("columns", {}).get("frame", "")
    if tracks.times is not None and plain_name(column) in TIMES.split():
        return number_times(tracks.times)
    start = tracks.run.get("first_frame", int(numbers[0] == 1))
    return numbers - (start if numbers[0] > 0 else 0)


def export_zarr(tracks: LinkedCells, path: Path, masks: Any, progress: bool, **options: Any) -> list[str]:
    from cellweave.pipeline.exports import volume as zarr_export

    return zarr_export.export_zarr(tracks, path, masks, progress, **options)


def _graph(tracks: LinkedCells) -> tuple[np.ndarray, np.ndarray, tuple[float, ...], str | None]:
    edges = np.column_stack([tracks.source, tracks.target])
    return edges, tracks.links["probability"].to_numpy(), tracks.spacing, tracks.run.get("unit")


EXPORTS: dict[str, Callable[..., list[str] | None]] = {
    "ctc": export_ctc,
    "geff": export_geff,
    "trackmate": export_trackmate,
    "zarr": export_zarr,
}
