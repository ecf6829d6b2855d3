"""A result's cells as shapes with their tracks and markers, for QuPath and ImageJ."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from cellweave.errors import InputError
from cellweave.io.atomic import output_file, output_folder
from cellweave.io.geojson import write_detections
from cellweave.io.rois_output import as_roi, write_rois
from cellweave.io.tables.names import RESERVED
from cellweave.pipeline.exports.colours import lineage_colours
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks, has_stored_masks
from cellweave.pipeline.volume.layout import lay_out
from cellweave.pipeline.volume.markers import marker_means
from cellweave.pipeline.work.progress import progress_bar


class _Shapes:
    """Each frame's geometries, in its own image's pixels, and a table of numbers about each cell."""

    def __init__(
        self, tracks: LinkedCells, masks: Any, sheet: Any = None, markers: Any = None, rounds: bool = False
    ) -> None:
        if len(tracks.axes) != 2:
            raise InputError("QuPath's and ImageJ's shapes are 2D, and these cells are 3D: export to zarr")
        self._tracks, self.timelapse = tracks, tracks.run.get("mode") == "timelapse"
        self._masks = ResultMasks(tracks, masks) if masks is not None or has_stored_masks(tracks) else None
        if not self._masks and not tracks.in_pixels:
            raise InputError(
                "shapes are in pixels, and the table was in micrometres: give the cells' masks with --masks"
            )
        self.inputs = [Path(file["path"]) for file in tracks.run.get("inputs", [])] + (
            self._masks.paths if self._masks else []
        )
        self.notes = [] if self._masks else ["The run had no outlines, so each cell is a point."]
        self.table = self._numbers(sheet, markers, rounds)

    def _numbers(self, sheet: Any, markers: Any, rounds: bool) -> pd.DataFrame:
        tracks, probability = self._tracks, np.full(len(self._tracks.cells), np.nan)
        # That of the link into a cell or, where its track starts, of the link out of it.
        probability[tracks.source] = probability[tracks.target] = tracks.links["probability"].to_numpy()
        table = tracks.cells[["label", "track_id", "lineage_id"]].assign(probability=probability)
        own = tracks.cells.select_dtypes(["number", "bool"]).drop(columns=list(RESERVED), errors="ignore")
        joined = {}
        if not self.timelapse or sheet is not None or markers is not None or rounds:
            layout, cell = (
                lay_out(tracks, sheet, None, None, markers, rounds=rounds),
                pd.factorize(tracks.forest.track)[0],
            )
            means, notes = marker_means(tracks, layout, cell, None, None, rounds)
            joined, self.notes = {name: mean[cell] for name, mean in means.items()}, self.notes + notes
        return pd.DataFrame({**table, **own, **joined} | dict(table))

    def frames(self, progress: bool) -> Iterator[tuple[int, np.ndarray, Iterator[dict[str, float]]]]:
        """Each frame's index, its geometries, and their finite numbers."""
        count = len(self._tracks.frames)
        for index in progress_bar(range(count), count, "Writing", progress):
            rows = self._tracks.by_frame.rows(index)
            points = self._tracks.cells[["x", "y"]].iloc[rows].to_numpy(np.float64) + 0.5
            shapes = self._masks.shapes(self._masks.index[index]) if self._masks else shapely.points(points)
            named = (
                zip(self.table, row, strict=True) for row in self.table.iloc[rows].itertuples(index=False)
            )
            yield (
                index,
                shapes,
                ({str(name): value + 0 for name, value in row if math.isfinite(value)} for row in named),
            )

    def file_name(self, index: int, suffix: str) -> str:
        files = self._tracks.run.get("images") or self._tracks.run.get("inputs", [])
        stem = (
            "_" + Path(files[index]["path"]).name.split(".")[0]
            if len(files) == len(self._tracks.frames)
            else ""
        )
        return f"{index:04}{stem}{suffix}"


def export_geojson(tracks: LinkedCells, path: Path, masks: Any, progress: bool, **options: Any) -> list[str]:
    """One file a frame in a folder or, if `path` ends in .geojson, one file whose planes are the frames."""
    source = _Shapes(tracks, masks, **options)
    colours = lineage_colours(tracks.forest.lineage)

    def detections(index: int, numbers: Iterator[dict[str, float]]) -> Iterator[dict[str, Any]]:
        for own, colour in zip(numbers, colours[tracks.by_frame.rows(index)].tolist(), strict=True):
            yield {"name": f"track {own['track_id']}", "color": colour, "measurements": own}

    frames, axis = source.frames(progress), "t" if source.timelapse else "z"
    if path.suffix.lower() in (".geojson", ".json"):
        with output_file(path, "FeatureCollection", source.inputs) as stage:
            write_detections(
                stage, ((shapes, detections(k, numbers), {axis: k}) for k, shapes, numbers in frames)
            )
    else:
        with output_folder(path, "GeoJSON", source.inputs) as stage:
            for k, shapes, numbers in frames:
                write_detections(
                    stage / source.file_name(k, ".geojson"), [(shapes, detections(k, numbers), {})]
                )
    return source.notes


def export_rois(tracks: LinkedCells, path: Path, masks: Any, progress: bool, **options: Any) -> list[str]:
    """One set a frame in a folder or, if `path` ends in .zip, one set whose slices are the frames."""
    source, stacked = _Shapes(tracks, masks, **options), path.suffix.lower() == ".zip"
    colours = lineage_colours(tracks.forest.lineage)

    def rois(
        index: int, shapes: np.ndarray, numbers: Iterator[dict[str, float]]
    ) -> Iterator[tuple[str, Any]]:
        for shape, own, colour in zip(shapes, numbers, colours[tracks.by_frame.rows(index)], strict=True):
            roi = as_roi(shape)
            roi.name = f"track_{own['track_id']}_frame_{tracks.frames[index]}_label_{own['label']}"
            roi.position, roi.stroke_color = (index + 1) * stacked, bytes([255, *colour])
            # ImageJ ends a property's key at white space.
            roi.props = "".join(f"{'_'.join(name.split())}: {value}\n" for name, value in own.items())
            yield f"{roi.name}.roi", roi

    if stacked:
        with output_file(path, "PK", source.inputs) as stage:
            write_rois(stage, (roi for frame in source.frames(progress) for roi in rois(*frame)))
    else:
        with output_folder(path, "ROI sets", source.inputs) as stage:
            for frame in source.frames(progress):
                write_rois(stage / source.file_name(frame[0], ".zip"), rois(*frame))
    return source.notes
