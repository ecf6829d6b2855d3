"""A result in other programs' formats."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.io.atomic import output_file, output_folder
from cellweave.io.exports import ctc, trackmate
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
        write_geff(stage, *_graph(tracks))


def export_trackmate(tracks: LinkedCells, path: Path, masks: Any, progress: bool) -> None:
    # TrackMate shows its spots on one stack.
    files = tracks.run.get("images") or (
        tracks.run["inputs"] if tracks.run.get("input_kind") == "masks" else []
    )
    image = Path(files[0]["path"]) if len(files) == 1 else None
    with output_file(path, trackmate.SIGNATURE) as stage:
        trackmate.write_trackmate(stage, *_graph(tracks), image)


def export_zarr(tracks: LinkedCells, path: Path, masks: Any, progress: bool, **options: Any) -> None:
    from cellweave.pipeline.exports import volume as zarr_export

    zarr_export.export_zarr(tracks, path, masks, progress, **options)


def _graph(tracks: LinkedCells) -> tuple[Any, np.ndarray, np.ndarray, tuple[float, ...], str | None]:
    edges = np.column_stack([tracks.source, tracks.target])
    return tracks.cells, edges, tracks.links["probability"].to_numpy(), tracks.spacing, tracks.run.get("unit")


EXPORTS: dict[str, Callable[..., None]] = {
    "ctc": export_ctc,
    "geff": export_geff,
    "trackmate": export_trackmate,
    "zarr": export_zarr,
}
