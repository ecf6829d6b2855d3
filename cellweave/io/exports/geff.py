"""The Graph Exchange File Format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from geff.core_io import write_arrays
from geff_spec import Axis, GeffMetadata, PropMetadata

from cellweave.io.tables.names import identifiers


def write_geff(
    folder: Path,
    cells: pd.DataFrame,
    edges: np.ndarray,
    probability: np.ndarray,
    spacing: Sequence[float],
    unit: str | None,
    clock: tuple[float | None, str | None],
    in_pixels: bool,
) -> None:
    """Nodes are the rows of `cells`, and `edges` is (n, 2). `clock` is the frame interval and its unit."""
    axes = [
        Axis(name="t", type="time", unit="frame", scale=clock[0], scaled_unit=clock[1] if clock[0] else None)
    ]
    for name, size in zip("zyx"[-len(spacing) :], spacing, strict=True):
        own = "pixel" if in_pixels else unit if size == 1 else None
        axes.append(Axis(name=name, type="space", unit=own, scale=size, scaled_unit=unit))
    names = ["t" if name == "frame" else name for name in cells.columns]
    # A property's name is also a folder's, so the column's own name goes in the metadata.
    nodes, described = {}, {}
    for key, (name, column) in zip(identifiers(names), cells.items(), strict=True):
        if not column.isna().all() or column.empty:
            nodes[key] = _property(column)
            dtype = nodes[key]["values"].dtype
            described[key] = PropMetadata(
                identifier=key, dtype="str" if dtype.kind == "U" else dtype.name, name=name
            )
    metadata = GeffMetadata(
        directed=True,
        axes=axes,
        node_props_metadata=described,
        edge_props_metadata={},
        track_node_props={"tracklet": "track_id", "lineage": "lineage_id"},
    )
    links = {"probability": _property(pd.Series(probability))}
    # The library takes even an empty folder for an earlier graph.
    folder.rmdir()
    write_arrays(
        folder, np.arange(len(cells), dtype=np.uint64), nodes, edges.astype(np.uint64), links, metadata
    )


def _property(column: pd.Series) -> Any:
    missing = column.isna().to_numpy()
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan) if missing.any() else column.to_numpy()
    else:
        values = column.astype("string").fillna("").to_numpy(object).astype(str)
    return {"values": values, "missing": missing if missing.any() else None}
