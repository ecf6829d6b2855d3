"""One lazy sequence of frames, whether they come from a table, label images or ROI sets."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.measure import Regions, measure
from cellweave.io.images.masks import MaskPlane, Masks
from cellweave.io.images.planes import Plane
from cellweave.io.images.sequence import Images, open_images
from cellweave.io.notes import file_notes
from cellweave.io.outlines import measure_outlines, paint_outlines
from cellweave.io.paths import Ordered, describe_files, file_state
from cellweave.io.rois import RoiSets
from cellweave.io.tables.cells import CellTable
from cellweave.io.tables.files import Spellings
from cellweave.io.tables.sheet import Sheet
from cellweave.io.units import Calibration
from cellweave.pipeline.inputs.measuring import cell_columns, check_shapes, intensity_columns, measure_section
from cellweave.pipeline.inputs.scale import Scale
from cellweave.pipeline.work.runner import Runner


@dataclass(frozen=True, eq=False)
class Frame:
    """One section or time point."""

    number: int
    cells: pd.DataFrame  # label, (z,) y, x, area and other columns, in order of label and in the input's unit
    mask: np.ndarray | None
    image: np.ndarray | None  # channels last
    regions: Regions | None  # of a label image, in the rows of `cells`
    spacing: tuple[float, ...]


class Frames(Sequence[Frame]):
    """Indexing reads a frame's pixels anew. Only tables are kept."""

    kind: str

    def __init__(self, numbers: Sequence[int], ndim: int, sources: list[Path]) -> None:
        self.numbers, self.ndim, self.sources = list(numbers), ndim, sources
        self.scale = Scale((1.0,) * ndim)
        self.group: str | None = None  # the stage position or well, if the input has several
        self.spellings: Spellings | None = None
        self.facts: dict[str, Any] = {}  # for the run's record
        self.notes: list[str] = []  # what was assumed in opening the input
        self.images: Images | None = None
        self.masks: Masks | None = None
        self.sheet: Sheet = []
        self._image_index: Sequence[int] = ()
        self._tables: dict[int, pd.DataFrame] = {}
        self._states = {path: file_state(path) for path in sources}

    @property
    def spacing(self) -> tuple[float, ...]:
        """A pixel's size in most frames."""
        return self.scale.spacing

    @property
    def unit(self) -> str | None:
        return self.scale.unit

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

    def measure(self, runner: Runner) -> None:
        """Make every frame's table now, in parallel."""

    def table(self) -> pd.DataFrame:
        """Every cell, with a frame column in front."""
        tables = [self.cells(index) for index in range(len(self))]
        cells = pd.concat(tables, ignore_index=True)
        cells.insert(0, "frame", np.repeat(self.numbers, [len(table) for table in tables]))
        return cells

    def describe(self) -> dict[str, Any]:
        """What a run records of its input."""
        record = {
            "input_kind": self.kind,
            "inputs": describe_files(self.sources),
            "images": describe_files(self.images.paths) if self.images else [],
            "frames": self.numbers,
            **self.facts,
            **self.scale.record(),
            "assumptions": self.assumptions(),
        }
        self.check_unchanged()
        channels = [self.images.channel_names(index) for index in self._image_index] if self.images else []
        known = {
            "sheet": self.sheet,
            "group": self.group,
            "channels": any(map(any, channels)) and channels,
        }
        return record | {key: value for key, value in known.items() if value}

    def assumptions(self) -> list[str]:
        """What the input was taken to mean, and what was left unused, once the frames have been read."""
        images = self.images.notes("Images") if self.images else []
        return [*self._reading_notes(), *self.notes, *images, self.scale.note()]

    def _reading_notes(self) -> list[str]:
        return file_notes("Order", self.sources) if isinstance(self.sources, Ordered) else []

    def check_unchanged(self) -> None:
        for path, state in self._states.items():
            if not path.exists() or file_state(path) != state:
                raise InputError(f"{path} changed while it was being read: run again")

    def _image(self, index: int) -> np.ndarray | None:
        return None if self.images is None else self.images[self._image_index[index]]

    def attach(self, images: Any) -> None:
        position = self.facts.get("position")
        if self.group is not None and position is None:
            raise InputError(
                "the table holds several positions or wells: link each alone with its own images"
            )
        self.images = images = open_images(images, ndim=self.ndim, count=len(self), position=position)
        self._states |= {path: file_state(path) for path in images.paths}
        if images.ndim != self.ndim:
            raise InputError(f"{images.where(0)} is {images.ndim}D, but the cells are {self.ndim}D")
        self._image_index = self.positions_among(len(images), "images")
        if self.kind != "table":
            own = self.masks.calibration if self.masks else lambda _: Calibration()
            calibrations = [own(k).completed(images.calibration(k)) for k in range(len(self))]
            self.scale = Scale.of_files(calibrations, self.ndim)

    def positions_among(self, count: int, what: str) -> Sequence[int]:
        """Where each frame is in a sequence of `count` images."""
        return frame_positions(self.numbers, count, what, self.kind, self.facts.get("first_frame"))

    def image_calibration(self, index: int) -> Calibration:
        return self.images.calibration(self._image_index[index]) if self.images else Calibration()


def frame_positions(
    numbers: list[int], count: int, what: str, kind: str | None, start: int | None
) -> Sequence[int]:
    """Where each numbered frame is among `count` images. A table has no rows for a frame with no cells.

    `start` is the number that the table's program gives to the first frame, if that is known.
    """
    first, last, exact = numbers[0], numbers[-1], kind != "table"
    if count == len(numbers):
        return range(count)
    if not exact and count == last - first + 1:
        return [number - first for number in numbers]
    # With room to spare, a table that starts at 1 may count from 0 or from 1.
    start = 0 if first == 0 or (start is None and first != 1) else start
    if not exact and start is not None and start <= first and last - start < count:
        return [number - start for number in numbers]
    raise InputError(f"there are {len(numbers)} frames of cells ({first} to {last}) but {count} {what}")


class TableFrames(Frames):
    kind = "table"

    @classmethod
    def of(cls, table: CellTable, sources: list[Path]) -> "TableFrames":
        frames = cls(table.cells, table.numbers, sources)
        frames.group, frames.spellings = table.group, table.spellings
        frames.facts, frames.notes = dict(table.facts), list(table.notes)
        frames.scale = Scale.of_table(table.scales, frames.ndim, table.facts)
        return frames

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


class MaskFrames(Frames):
    kind = "masks"
    masks: Masks

    def __init__(self, masks: Masks) -> None:
        super().__init__(range(len(masks)), masks.ndim, masks.paths)
        self.masks = masks
        self.scale = Scale.of_files(list(map(masks.calibration, range(len(masks)))), masks.ndim)

    def cells(self, index: int) -> pd.DataFrame:
        if index not in self._tables:
            self._tables[index] = pd.DataFrame(measure_section(*self.planes(index)))
        return self._tables[index]

    def measure(self, runner: Runner) -> None:
        left = [index for index in range(len(self)) if index not in self._tables]
        records = runner.map(measure_section, map(self.planes, left), len(left))
        for record, index in zip(runner.watch(records, len(left), "Measuring"), left, strict=True):
            self.keep(index, record)

    def keep(self, index: int, columns: dict[str, np.ndarray]) -> None:
        """Take a frame's table from whatever measured it."""
        self._tables[index] = pd.DataFrame(columns)

    def planes(self, index: int) -> tuple[MaskPlane, Plane | None]:
        return self.masks.plane(index), self.images.plane(self._image_index[index]) if self.images else None

    def _reading_notes(self) -> list[str]:
        return self.masks.notes()

    def _read(self, index: int) -> Frame:
        frame = read_frame(index, *self.planes(index), self.scale.spacing_of(index))
        self._tables[index] = frame.cells
        return frame


def read_frame(number: int, labels: MaskPlane, pixels: Plane | None, spacing: tuple[float, ...]) -> Frame:
    """Read a mask and its image whole, and measure them."""
    check_shapes(labels, pixels)
    mask, image = labels.read(), None if pixels is None else pixels.read()
    regions = measure(mask, image)
    return Frame(number, pd.DataFrame(cell_columns(regions, labels)), mask, image, regions, spacing)


class RoiFrames(Frames):
    """Outlines become masks only where an image gives them a size."""

    kind = "rois"

    def __init__(self, sources: list[Path]) -> None:
        self._sets = RoiSets(sources)
        super().__init__(range(len(self._sets)), 2, sources)

    def measure(self, runner: Runner) -> None:
        # Decoding outlines holds the GIL, so threads help only with the images.
        tables = thread_map(self.cells, range(len(self)), runner.threads if self.images else 1)
        list(runner.watch(tables, len(self), "Measuring"))

    def _reading_notes(self) -> list[str]:
        return super()._reading_notes() + self._sets.notes()

    def mask(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        """The outlines, filled in an image of that shape."""
        return paint_outlines(self._sets.outlines(index), shape)

    def cells(self, index: int) -> pd.DataFrame:
        return self._tables[index] if index in self._tables else self._read(index).cells

    def _read(self, index: int) -> Frame:
        image, mask = self._image(index), None
        if image is not None or index not in self._tables:
            outlines = self._sets.outlines(index)
            cells = measure_outlines(outlines, self._sets.where(index))
            if image is not None:
                mask = paint_outlines(outlines, image.shape[:-1])
                regions = measure(mask, image)
                means = pd.DataFrame(intensity_columns(regions.intensity_mean), index=regions.label)
                cells = cells.join(means, on="label")
            self._tables[index] = cells
        return Frame(index, self._tables[index], mask, image, None, self.scale.spacing_of(index))
