"""Between napari's layers and ours: the cells of a layer, and the layers of a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels, Points

from cellweave.errors import InputError
from cellweave.pipeline.graph.forest import CellIndex
from cellweave.pipeline.result.tracks import Tracks

# A result's layers keep it in their metadata, under this key.
RESULT = "cellweave"


def layer_cells(layer: Labels | Points) -> Any:
    """What `link_sections` and `link_timelapse` take. A point's label is its row, counted from 1."""
    if layer.ndim not in (3, 4):
        raise InputError(f"{layer.name} has {layer.ndim} axes; linking needs frame, (z,) y and x")
    if isinstance(layer, Labels):
        return layer.data[0] if layer.multiscale else layer.data
    table = pd.DataFrame(layer.data, columns=["frame", *"zyx"[1 - layer.ndim :]], copy=True)
    table["label"] = np.arange(1, len(table) + 1)
    return table.join(layer.features.filter(["area"]).reset_index(drop=True))


def placement(layer: Any) -> dict[str, Any]:
    """The options that lay a new layer over this one."""
    return {name: getattr(layer, name) for name in ("scale", "translate", "rotate", "shear", "affine")}


def positions(tracks: Tracks, rows: Sequence[int] | None = None) -> np.ndarray:
    cells = tracks.cells if rows is None else tracks.cells.take(rows)
    return cells[["frame", *tracks.axes]].to_numpy(np.float64)


def selected_cells(layer: Points) -> list[int]:
    """The selected points' rows in the result, or -1. Points may have been added or deleted since."""
    tracks, points = (
        layer.metadata[RESULT],
        sorted(point for point in layer.selected_data if point < len(layer.data)),
    )
    frames, labels = layer.data[points, 0].astype(np.int64), layer.features["label"].to_numpy()[points]
    rows = CellIndex(tracks.cells).find(frames, labels)
    return np.where(
        np.isclose(positions(tracks, rows.tolist()), layer.data[points]).all(axis=1), rows, -1
    ).tolist()


def dot_size(tracks: Tracks) -> float:
    """A fifth of the usual distance between cells, in the plane."""
    extent = np.ptp(tracks.cells[["y", "x"]].to_numpy(), axis=0).max()
    return float(extent * np.sqrt(len(tracks.frames) / len(tracks.cells)) / 5) or 1.0


def result_layers(tracks: Tracks, name: str, placed: dict[str, Any] | None = None) -> list[Any]:
    """A tracks layer, and a layer of cells in the colours of their lineages, as napari's layer data."""
    if tracks.cells.empty:
        raise InputError("there are no cells to show")
    data, options = tracks.to_napari()
    shared = {"scale": options["scale"], "metadata": {RESULT: tracks}} | (placed or {})
    # Between sections that are not aligned, tails would only cross the picture.
    options |= {"name": f"{name} tracks", "visible": tracks.run.get("mode") == "timelapse", "tail_length": 10}
    hue = tracks.forest.lineage[:, None] * 0.618034 + [0, 1 / 3, 2 / 3]
    cells = {
        "name": f"{name} cells",
        "features": tracks.cells[["label", "track_id", "lineage_id"]],
        "face_color": 0.6 + 0.4 * np.cos(2 * np.pi * hue),
        "size": dot_size(tracks),
        "border_width": 0,
    }
    return [(data, options | shared, "tracks"), (positions(tracks), cells | shared, "points")]
