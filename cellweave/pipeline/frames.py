"""Any input as one lazy sequence of frames."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.features.measure import Regions, measure
from cellweave.io.cells import read_cells
from cellweave.io.images import Images, open_images
from cellweave.io.masks import NOT_A_MASK, Masks, open_masks
from cellweave.io.paths import as_paths, describe_files, kind_of, list_files
from cellweave.io.rois import RoiSets, measure_outlines, paint_outlines


@dataclass(frozen=True, eq=False)
class Frame:
    """One section or time point."""

    number: int
    cells: pd.DataFrame  # label, (z,) y, x, area and other columns, in order of label and in the input's unit
    mask: np.ndarray | None = None
    image: np.ndarray | None = None  # channels last
    regions: Regions | None = None  # of a label image, in the rows of `cells`
    spacing: tuple[float, ...] | None = None

    @cached_property
    def points(self) -> np.ndarray:
        """(n, 2) or (n, 3) positions, scaled by the spacing."""
        points = np.column_stack(
            [self.cells[axis].to_numpy(np.float64) for axis in "zyx" if axis in self.cells]
        )
        return points * self.spacing if self.spacing else points

    @cached_property
    def size(self) -> np.ndarray | None:
        """(n,) areas or volumes, if the input has them."""
        size = self.cells["area"].to_numpy(np.float64)
        return None if np.isnan(size).any() else size


class Frames(Sequence[Frame]):
    """Indexing reads a frame's pixels anew. Only tables are kept."""

    kind: str
    has_masks = False

    def __init__(self, numbers: Sequence[int], ndim: int, sources: list[Path]) -> None:
        self.numbers, self.ndim, self.sources = list(numbers), ndim, sources
        self.spacing: tuple[float, ...] = (1.0,) * ndim
        self.unit: str | None = None
        self.images: Images | None = None
        self._image_index: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> Frame:  # type: ignore[override]
        return self._read(range(len(self))[index])

    def __iter__(self) -> Iterator[Frame]:
        return map(self._read, range(len(self)))

    @abstractmethod
    def _read(self, index: int) -> Frame: ...

    @abstractmethod
    def cells(self, index: int) -> pd.DataFrame:
        """A frame's table, without its pixels."""

    def table(self) -> pd.DataFrame:
        """Every cell, with a frame column in front."""
        tables = [self.cells(index) for index in range(len(self))]
        cells = pd.concat(tables, ignore_index=True)
        cells.insert(0, "frame", np.repeat(self.numbers, [len(table) for table in tables]))
        return cells

    def describe(self) -> dict[str, Any]:
        """What a run records of its input."""
        return {
            "input_kind": self.kind,
            "inputs": describe_files(self.sources),
            "images": describe_files(self.images.paths) if self.images else [],
            "frames": self.numbers,
            "spacing": list(self.spacing),
            "unit": self.unit,
        }

    def _image(self, index: int) -> np.ndarray | None:
        return None if self.images is None else self.images[self._image_index[index]]

    def _attach(self, images: Any) -> None:
        self.images = images = open_images(images, ndim=self.ndim, count=len(self))
        if images.ndim != self.ndim:
            raise InputError(f"{images.where(0)} is {images.ndim}D, but the cells are {self.ndim}D")
        self._image_index = frame_positions(self.numbers, len(images), "images", exact=self.kind != "table")


def frame_positions(numbers: list[int], count: int, what: str, *, exact: bool) -> Sequence[int]:
    """Where each numbered frame is among `count` images. Unless `exact`, some frames may have no cells."""
    first, last = numbers[0], numbers[-1]
    if count == len(numbers):
        return range(count)
    if not exact and count == last - first + 1:
        return [number - first for number in numbers]
    # With room to spare, a table that starts at 1 may count from 0 or from 1.
    if not exact and count > last and first >= 0 and first != 1:
        return numbers
    raise InputError(f"there are {len(numbers)} frames of cells ({first} to {last}) but {count} {what}")


class _TableFrames(Frames):
    kind = "table"

    def __init__(self, cells: pd.DataFrame, numbers: list[int], sources: list[Path]) -> None:
        super().__init__(numbers, 2 + ("z" in cells), sources)
        self._table, self._columns = cells, cells.drop(columns="frame")
        self._starts = [*np.searchsorted(cells["frame"], numbers).tolist(), len(cells)]

    def cells(self, index: int) -> pd.DataFrame:
        return self._columns.iloc[self._starts[index] : self._starts[index + 1]].reset_index(drop=True)

    def table(self) -> pd.DataFrame:
        return self._table.copy(deep=False)

    def _read(self, index: int) -> Frame:
        return Frame(self.numbers[index], self.cells(index), None, self._image(index), None, self.spacing)


class _MaskFrames(Frames):
    kind = "masks"
    has_masks = True

    def __init__(self, masks: Masks) -> None:
        super().__init__(range(len(masks)), masks.ndim, masks.paths)
        self.masks, self.spacing, self.unit = masks, masks.spacing, masks.unit
        self._tables: dict[int, pd.DataFrame] = {}

    def cells(self, index: int) -> pd.DataFrame:
        return self._tables[index] if index in self._tables else self._read(index).cells

    def _attach(self, images: Any) -> None:
        super()._attach(images)
        if self.images and self.spacing == (1.0,) * self.ndim:
            self.spacing, self.unit = self.images.spacing, self.images.unit

    def _read(self, index: int) -> Frame:
        mask, image = self.masks[index], self._image(index)
        if self.images and image is not None and image.shape[:-1] != mask.shape:
            raise InputError(
                f"{self.images.where(index)} has shape {image.shape[:-1]}, "
                f"but its mask ({self.masks.where(index)}) has shape {mask.shape}"
            )
        regions = measure(mask, image)
        if _are_grey_levels(regions, mask.size):
            raise InputError(f"most values in {self.masks.where(index)} are strewn all over it, {NOT_A_MASK}")
        columns = {"label": regions.label, **dict(zip("zyx"[-self.ndim :], regions.centroid.T, strict=True))}
        columns |= {"area": regions.area, **_intensity_columns(regions.intensity_mean)}
        self._tables[index] = cells = pd.DataFrame(columns)
        return Frame(index, cells, mask, image, regions, self.spacing)


class _RoiFrames(Frames):
    """Outlines become masks only where an image gives them a size."""

    kind = "rois"

    def __init__(self, sources: list[Path]) -> None:
        self._sets = RoiSets(sources)
        super().__init__(range(len(self._sets)), 2, sources)
        self._tables: dict[int, pd.DataFrame] = {}

    def cells(self, index: int) -> pd.DataFrame:
        return self._tables[index] if index in self._tables else self._read(index).cells

    def _attach(self, images: Any) -> None:
        super()._attach(images)
        self.has_masks = True

    def _read(self, index: int) -> Frame:
        image, mask = self._image(index), None
        if image is not None or index not in self._tables:
            outlines = self._sets.outlines(index)
            cells = measure_outlines(outlines, self._sets.where(index))
            if image is not None:
                mask = paint_outlines(outlines, image.shape[:-1])
                regions = measure(mask, image)
                means = pd.DataFrame(_intensity_columns(regions.intensity_mean), index=regions.label)
                cells = cells.join(means, on="label")
            self._tables[index] = cells
        return Frame(index, self._tables[index], mask, image, None, self.spacing)


def _are_grey_levels(regions: Regions, pixels: int) -> bool:
    """Whether the typical region is a thin dust across the image, as no cell is."""
    boxes = np.prod(regions.high - regions.low, axis=1)
    strewn = (boxes > pixels / 4) & (regions.area < boxes / 30)
    return bool(len(boxes) > 30 and strewn.mean() > 0.5)


def _intensity_columns(means: np.ndarray) -> dict[str, np.ndarray]:
    if means.shape[1] == 1:
        return {"intensity": means[:, 0]}
    return {f"intensity_{channel}": column for channel, column in enumerate(means.T)}


def open_frames(inputs: Any, *, images: Any = None, spacing: Sequence[float] | None = None) -> Frames:
    """Open tables, label images or ROI sets: paths, a folder, DataFrames or arrays.

    `images` gives one intensity image a frame. `spacing` is a pixel's size along (z,) y, x.
    """
    frames = inputs if isinstance(inputs, Frames) else _open(inputs)
    if images is not None:
        frames._attach(images)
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
        return _TableFrames(*read_cells([inputs]), [])
    if (paths := as_paths(inputs)) is not None:
        files = list_files(paths)
        if kind_of(files[0]) == "tables":
            return _TableFrames(*read_cells(files), files)
        return _RoiFrames(files) if kind_of(files[0]) == "rois" else _MaskFrames(open_masks(files))
    if isinstance(inputs, list | tuple) and all(map(_is_table, inputs)):
        return _TableFrames(*read_cells(list(map(_as_table, inputs))), [])
    return _MaskFrames(open_masks(inputs))


def _is_table(item: Any) -> bool:
    """An array of floats with two or three columns holds points: no label image is that narrow."""
    if isinstance(item, np.ndarray):
        return item.ndim == 2 and item.shape[1] in (2, 3) and (item.dtype.kind == "f" or len(item) > 3)
    return isinstance(item, pd.DataFrame)


def _as_table(item: Any) -> pd.DataFrame:
    return (
        item if isinstance(item, pd.DataFrame) else pd.DataFrame(item, columns=list("zyx"[-item.shape[1] :]))
    )
