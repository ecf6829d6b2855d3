"""One lazy sequence of frames, whether they come from a table, label images or ROI sets."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.measure import Regions, measure
from cellweave.features.stains import Stains, find_stains
from cellweave.io.images.masks import MaskPlane, Masks
from cellweave.io.images.sequence import Images, open_images
from cellweave.io.notes import file_notes, listed
from cellweave.io.outlines import OutlinePlane, check_crossings, measure_outlines, paint_outlines
from cellweave.io.paths import Ordered, describe_files, file_state
from cellweave.io.records import Held, Record, Rows, as_record, read
from cellweave.io.rois import RoiSets
from cellweave.io.tables.cells import CellTable
from cellweave.io.tables.files import Spellings
from cellweave.io.tables.names import RESERVED, unclashed
from cellweave.io.tables.sheet import Sheet
from cellweave.io.units import Calibration
from cellweave.pipeline.inputs.measuring import (
    Signal,
    cell_columns,
    check_shapes,
    intensity_columns,
    measure_plane,
    measure_section,
    ring_columns,
)
from cellweave.pipeline.inputs.scale import Scale
from cellweave.pipeline.inputs.sieve import SievedMasks
from cellweave.pipeline.work.runner import IN_THREADS, Runner

NO_SIZES = "--min-area needs the cells' sizes, and the table has none"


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
        self.ring: float | None = None
        self.stained = True  # whether colours may be the stains of histology
        self._stains: dict[int, Stains | None] = {}
        self._image_index: Sequence[int] = ()
        self._measured: dict[int, Record] = {}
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

    @abstractmethod
    def records(self, runner: Runner) -> list[Record]:
        """Every frame's table, measured in parallel if need be. With a store, they stay on disk."""

    def whole(self) -> tuple[pd.DataFrame, Spellings | None]:
        return self.table(), self.spellings

    def table(self) -> pd.DataFrame:
        """Every cell, with a frame column in front."""
        tables = [self.cells(index) for index in range(len(self))]
        cells = pd.concat(tables, ignore_index=True)
        cells.insert(0, "frame", np.repeat(self.numbers, [len(table) for table in tables]))
        return cells

    def describe(self, runner: Runner = IN_THREADS) -> dict[str, Any]:
        """What a run records of its input."""

        def hashed(paths: list[Path]) -> list[dict[str, Any]]:
            found = runner.run([partial(describe_files, [path.absolute()]) for path in paths])
            return [own[0] for own in found]

        record = {
            "input_kind": self.kind,
            "inputs": hashed(self.sources),
            "images": hashed(self.images.paths) if self.images else [],
            "frames": self.numbers,
            **self.facts,
            **self.scale.record(),
            "assumptions": self.assumptions(),
        }
        self.check_unchanged()
        channels = list(map(self._channel_names, range(len(self)))) if self.images else []
        known = {
            "sheet": self.sheet,
            "group": self.group,
            "ring": self.ring,
            "shapes": self._shapes(),
            "channels": any(map(any, channels)) and channels,
        }
        return record | {key: value for key, value in known.items() if value}

    def assumptions(self) -> list[str]:
        """What the input was taken to mean, and what was left unused, once the frames have been read."""
        images = self.images.notes("Images") if self.images else []
        if found := {" and ".join(own.names): None for own in self._stains.values() if own}:
            images.append(
                f"Images: brightfield, so intensities are the optical densities of {listed(found)}."
            )
            images += {
                line: None for own in self._stains.values() if own for line in (own.naming, *own.doubts)
            }
        return [*self._reading_notes(), *self.notes, *images, self.scale.note()]

    @abstractmethod
    def drop_smaller(self, min_area: float) -> None:
        """Leave out the cells whose `area` is less."""

    def keep(self, index: int, table: Record) -> None:
        """Take a frame's table from whatever measured it."""
        self._measured[index] = table

    def _shapes(self) -> list[tuple[int, ...]]:
        """Each frame's size in pixels, where masks or images tell it."""
        if self.masks:
            return list(map(self.masks.extent, range(len(self))))
        return list(map(self.images.extent, self._image_index)) if self.images else []

    def _signal(self, index: int) -> Signal | None:
        if self.images is None:
            return None
        plane = self.images.plane(own := self._image_index[index])
        if index not in self._stains:
            self._stains[index] = (
                find_stains(plane.samples()) if self.stained and self.images.is_rgb(own) else None
            )
        return Signal(plane, self._stains[index], self.ring, self.scale.spacing_of(index))

    def _channel_names(self, index: int) -> list[str]:
        if stains := self._stains.get(index):
            return stains.names
        return self.images.channel_names(self._image_index[index]) if self.images else []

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
        self._hold(cells)

    def _hold(self, cells: pd.DataFrame) -> None:
        self._table, self._columns = cells, cells.copy(deep=False)
        del self._columns["frame"]
        self._starts = [*np.searchsorted(cells["frame"], self.numbers).tolist(), len(cells)]

    def drop_smaller(self, min_area: float) -> None:
        if self._table["area"].isna().all():
            raise InputError(NO_SIZES)
        kept = np.flatnonzero(~(self._table["area"] < min_area))
        self.spellings = self.spellings and self.spellings.take(kept)
        self._hold(self._table.take(kept).reset_index(drop=True))

    def cells(self, index: int) -> pd.DataFrame:
        return self._columns.iloc[self._starts[index] : self._starts[index + 1]].reset_index(drop=True)

    def records(self, runner: Runner) -> list[Record]:
        whole = Held(as_record(self._columns))
        return [Rows(whole, range(*ends)) for ends in pairwise(self._starts)]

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
        if index not in self._measured:
            self._measured[index] = measure_section(*self.planes(index))
        return pd.DataFrame(read(self._measured[index]))

    def records(self, runner: Runner) -> list[Record]:
        left = [index for index in range(len(self)) if index not in self._measured]
        records = runner.map(measure_section, map(self.planes, left), len(left))
        for record, index in zip(runner.watch(records, len(left), "Measuring"), left, strict=True):
            self.keep(index, record)
        return [self._measured[index] for index in range(len(self))]

    def drop_smaller(self, min_area: float) -> None:
        self.masks = SievedMasks(self.masks, min_area)

    def planes(self, index: int) -> tuple[MaskPlane, Signal | None]:
        return self.masks.plane(index), self._signal(index)

    def _reading_notes(self) -> list[str]:
        return self.masks.notes()

    def _read(self, index: int) -> Frame:
        frame = read_frame(index, *self.planes(index), self.scale.spacing_of(index))
        self._measured.setdefault(index, as_record(frame.cells))
        return frame


def read_frame(number: int, labels: MaskPlane, signal: Signal | None, spacing: tuple[float, ...]) -> Frame:
    """Read a mask and its image whole, and measure them."""
    check_shapes(labels, signal.plane if signal else None)
    mask, image = labels.read(), signal.plane.read() if signal else None
    regions = measure(mask, None if signal is None or image is None else signal.levels(image))
    columns = cell_columns(regions, labels) | ring_columns(regions.label, labels, signal)
    return Frame(number, pd.DataFrame(columns), mask, image, regions, spacing)


class RoiFrames(Frames):
    """Outlines become masks only where an image gives them a size."""

    kind = "rois"

    def __init__(self, sources: list[Path]) -> None:
        self._sets = RoiSets(sources)
        super().__init__(range(len(self._sets)), 2, sources)
        self._min_area = 0.0

    def drop_smaller(self, min_area: float) -> None:
        self._min_area = min_area

    def records(self, runner: Runner) -> list[Record]:
        def measured(index: int) -> Record:
            self.keep(index, runner.hold(self._measured.get(index) or as_record(self._measure(index))))
            return self._measured[index]

        # Decoding outlines holds the GIL, so threads help only with the images.
        tables = thread_map(measured, range(len(self)), runner.threads if self.images else 1)
        return list(runner.watch(tables, len(self), "Measuring"))

    def _reading_notes(self) -> list[str]:
        return super()._reading_notes() + self._sets.notes()

    def mask(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        """The outlines, filled in an image of that shape."""
        return paint_outlines(self._sets.outlines(index), shape, self.cells(index)["label"].to_numpy())

    def cells(self, index: int) -> pd.DataFrame:
        if index not in self._measured:
            self._measured[index] = as_record(self._measure(index))
        return pd.DataFrame(read(self._measured[index]))

    def _measure(self, index: int) -> pd.DataFrame:
        outlines, where = self._sets.outlines(index), self._sets.where(index)
        cells = measure_outlines(outlines, where)
        check_crossings(outlines, where)
        cells = cells[~(cells["area"] < self._min_area)]
        if signal := self._signal(index):
            mask: Any = OutlinePlane(outlines, signal.plane, cells["label"].to_numpy())
            regions = measure_plane(mask, signal)
            means = intensity_columns(regions.intensity_mean) | ring_columns(regions.label, mask, signal)
            cells = cells.join(pd.DataFrame(means, index=regions.label), on="label")
        if any(outline.properties for outline in outlines):
            given = pd.DataFrame([outline.properties or {} for outline in outlines])
            cells = cells.join(given.set_axis(unclashed(list(given), [*RESERVED, *cells]), axis=1))
        return cells.reset_index(drop=True)

    def _read(self, index: int) -> Frame:
        image = self._image(index)
        mask = None if image is None else self.mask(index, image.shape[:-1])
        return Frame(index, self.cells(index), mask, image, None, self.scale.spacing_of(index))
