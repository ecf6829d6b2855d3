"""Write a cell-by-marker table in AnnData's HDF5 format, which scanpy and squidpy read."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def write_anndata(path: Path, table: pd.DataFrame, markers: list[str]) -> None:
    """`markers` are the columns of X, in which NaN stays NaN. The others go to obs, named by `cell_id`."""
    import h5py

    def mark(node: Any, kind: str, version: str = "0.2.0") -> Any:
        node.attrs.update({"encoding-type": kind, "encoding-version": version})
        return node

    def add_frame(name: str, index: Any, columns: pd.DataFrame) -> None:
        group = mark(file.create_group(name), "dataframe")
        group.attrs.update(
            {"_index": "_index", "column-order": np.array(columns.columns, h5py.string_dtype())}
        )
        add_column(group, "_index", pd.Series(index, dtype="string"))
        for key, column in columns.items():
            add_column(group, str(key), column)

    def add_column(group: Any, key: str, column: pd.Series) -> None:
        if column.dtype.kind in "biuf":
            mark(group.create_dataset(key, data=column.to_numpy()), "array")
        else:
            mark(
                group.create_dataset(key, data=column.to_numpy(object), dtype=h5py.string_dtype()),
                "string-array",
            )

    # In memory first, because HDF5 cannot close a file cleanly once a write to a full disk has failed.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        mark(file, "anndata", "0.1.0")
        mark(file.create_dataset("X", data=table[markers].to_numpy(np.float64)), "array")
        add_frame("obs", table["cell_id"].astype(str), table.drop(columns=markers))
        add_frame("var", [name.replace("\0", "") for name in markers], pd.DataFrame())
        positions = mark(file.create_group("obsm"), "dict", "0.1.0")
        mark(
            positions.create_dataset(
                "spatial", data=table.drop(columns=markers).filter(["x", "y", "z"]).to_numpy()
            ),
            "array",
        )
    path.write_bytes(buffer.getbuffer())
