"""Tell what kind of input was given, and open it as frames."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.images.masks import open_masks
from cellweave.io.paths import Ordered, as_paths, kind_of, list_files
from cellweave.io.tables.cells import read_cells
from cellweave.io.tables.sheet import is_sheet, read_sheet
from cellweave.pipeline.inputs.frames import Frames, MaskFrames, RoiFrames, TableFrames


def open_frames(inputs: Any, *, images: Any = None, spacing: Sequence[float] | None = None) -> Frames:
    """Open tables, label images or ROI sets: paths, a folder, DataFrames or arrays.

    `images` gives one intensity image a frame. `spacing` is a pixel's size along (z,) y, x.
    """
    frames = inputs if isinstance(inputs, Frames) else _open(inputs)
    if images is not None:
        frames.attach(images)
    if spacing is not None:
        sizes = tuple(float(size) for size in np.ravel(spacing))
        if len(sizes) != frames.ndim or not all(0 < size < np.inf for size in sizes):
            axes = ", ".join("zyx"[-frames.ndim :])
            raise InputError(f"spacing must be {frames.ndim} positive numbers ({axes}), got {list(sizes)}")
        frames.spacing, frames.unit = sizes, None
    return frames


def _open(inputs: Any) -> Frames:
    if isinstance(inputs, Iterator):
        first = next(inputs, None)
        inputs = [] if first is None else chain([first], inputs)
        if isinstance(first, pd.DataFrame) or as_paths(first):
            inputs = list(inputs)
    if isinstance(inputs, pd.DataFrame):
        return TableFrames(*read_cells([inputs]), [])
    if (paths := as_paths(inputs)) is not None:
        return (
            _open_sheet(paths[0])
            if len(paths) == 1 and is_sheet(paths[0])
            else _open_files(list_files(paths))
        )
    if isinstance(inputs, list | tuple) and all(map(_is_table, inputs)):
        return TableFrames(*read_cells(list(map(_as_table, inputs))), [])
    return MaskFrames(open_masks(inputs))


def _open_files(files: list[Path]) -> Frames:
    if kind_of(files[0]) == "tables":
        return TableFrames(*read_cells(files, in_order=isinstance(files, Ordered)), files)
    return RoiFrames(files) if kind_of(files[0]) == "rois" else MaskFrames(open_masks(Ordered(files)))


def _open_sheet(path: Path) -> Frames:
    sheet = read_sheet(path)
    frames = _open_files(Ordered(list_files(Ordered(Path(row["file"]) for row in sheet))))
    if len(frames) != len(sheet):
        raise InputError(f"{path} has {len(sheet)} rows, but its files hold {len(frames)} sections")
    frames.sheet = sheet
    if images := Ordered(Path(row["image"]) for row in sheet if "image" in row):
        if len(images) != len(sheet):
            raise InputError(
                f"{path} names an image for {len(images)} of its {len(sheet)} sections: name all"
            )
        frames.attach(images)
    return frames


def _is_table(item: Any) -> bool:
    """An array of floats with two or three columns holds points: no label image is that narrow."""
    if isinstance(item, np.ndarray):
        return item.ndim == 2 and item.shape[1] in (2, 3) and (item.dtype.kind == "f" or len(item) > 3)
    return isinstance(item, pd.DataFrame)


def _as_table(item: Any) -> pd.DataFrame:
    return (
        item if isinstance(item, pd.DataFrame) else pd.DataFrame(item, columns=list("zyx"[-item.shape[1] :]))
    )
