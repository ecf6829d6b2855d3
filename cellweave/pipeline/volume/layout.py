"""Where a result's sections lie in the tissue, and what each was stained for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.notes import listed
from cellweave.io.tables.sheet import Sheet, read_sheet, split_markers
from cellweave.pipeline.graph.linked import LinkedCells


@dataclass(frozen=True)
class Layout:
    """Arrays have one entry a section. Lengths are micrometres if `unit` says so, and otherwise pixels."""

    bounds: np.ndarray  # section k holds rows bounds[k]:bounds[k + 1] of the cells
    z: np.ndarray
    thickness: np.ndarray
    pixel: tuple[float, float]
    magnification: np.ndarray  # along y and x, against that of most sections, to which `pixel` belongs
    unit: str | None
    depth_unit: str | None
    sheet: Sheet
    notes: list[str]
    area_scale: float | None  # the µm² or µm³ in the unit of the run's sizes, if they are not in pixels
    area_is_volume: bool

    @property
    def section(self) -> np.ndarray:
        """Each cell's section."""
        return np.repeat(np.arange(len(self.z)), np.diff(self.bounds))

    def rows(self, section: int) -> slice:
        return slice(*self.bounds[section : section + 2])

    def assumptions(self) -> list[str]:
        plane, depth = ("µm" if unit else "(no unit)" for unit in (self.unit, self.depth_unit))
        step, thickness = min(self.pixel), listed(f"{size:.4g}" for size in np.unique(self.thickness))
        return [
            f"Units: y and x count steps of {step:.4g} {plane}; thickness {thickness} {depth}.",
            *self.notes,
        ]

    def areas(self, area: np.ndarray, section: np.ndarray | int) -> np.ndarray:
        """The run's sizes of some profiles, as areas in the pixels of most sections."""
        area = np.asarray(area, np.float64)
        if not self.area_scale:
            return area / self.magnification.prod(axis=1)[section]
        depth = self.thickness[section] if self.area_is_volume else 1
        return area * self.area_scale / depth / math.prod(self.pixel)


def lay_out(
    tracks: LinkedCells,
    sheet: Any,
    thickness: float | None,
    pixel_size: float | None,
    markers: Any = None,
    *,
    in_masks: bool = False,
    rounds: bool = False,
) -> Layout:
    """What is given here comes before the sheet, and that before what the run's files stated.

    `in_masks` says that positions will be in the masks' pixels, whatever the unit of the run's table.
    """
    if not rounds and (tracks.run.get("mode") == "timelapse" or len(tracks.axes) != 2):
        raise InputError("this needs 2D serial sections, as linked by `cellweave sections`, or else --rounds")
    if rounds and tracks.run.get("mode") == "timelapse":
        raise InputError("rounds are linked by `cellweave sections`, and this is a time-lapse")
    for name, size in (("thickness", thickness), ("pixel size", pixel_size)):
        if size is not None and not 0 < size < math.inf:
            raise InputError(f"the {name} must be a positive number of micrometres, got {size}")
    rows, notes = _rows(tracks, sheet)
    rows = rows if markers is None else _with_markers(rows, markers)
    if pixel_size and not (tracks.in_pixels or in_masks):
        notes.append("The pixel size is unused, as the table's positions are lengths already.")
        pixel_size = None
    pixel = (pixel_size,) * 2 if pixel_size else tracks.spacing[-2:]
    given = [thickness or row.get("thickness") for row in rows]
    unit = "micrometer" if pixel_size or (all(given) and pixel != (1, 1)) else tracks.run.get("unit")
    stated = tracks.run.get("thickness")
    own = tracks.run.get("thicknesses") or [stated] * len(rows)
    depths = np.array([size or step or min(pixel) for size, step in zip(given, own, strict=True)], float)
    numbers = np.array([row.get("section", number) for row, number in zip(rows, tracks.frames, strict=True)])
    # A number that is skipped is a lost section, as thick as the one before it.
    steps = np.diff(numbers) // (1 if "section" in rows[0] else max(np.gcd.reduce(np.diff(numbers)), 1))
    z = np.append(0, np.cumsum((steps - 0.5) * depths[:-1] + depths[1:] / 2))
    depth_unit = "micrometer" if all(given) else tracks.run.get("unit") if stated else None
    return Layout(
        tracks.bounds,
        z,
        depths,
        (pixel[0], pixel[1]),
        _magnifications(tracks)[:, None] * tracks.magnification[:, -2:],
        unit,
        depth_unit,
        rows,
        notes,
        tracks.run.get("area_scale"),
        bool(tracks.run.get("area_is_volume")),
    )


def _magnifications(tracks: LinkedCells) -> np.ndarray:
    steps = {pair["target_frame"]: pair.get("magnification", 1.0) for pair in tracks.run.get("pairs", [])}
    scales = np.cumprod([steps.get(number, 1.0) for number in tracks.frames])
    scales /= np.quantile(scales, 0.5, method="lower")
    # A step up and one back down do not cancel exactly.
    return np.where(np.abs(np.log(scales)) < 0.1, 1.0, scales)


def _rows(tracks: LinkedCells, sheet: Any) -> tuple[Sheet, list[str]]:
    count = len(tracks.frames)
    if sheet is None:
        return tracks.run.get("sheet") or [{}] * count, []
    rows, notes = read_sheet(sheet if isinstance(sheet, pd.DataFrame) else Path(sheet))
    if len(rows) != count:
        raise InputError(f"the sheet has {len(rows)} rows, but the result has {count} sections")
    linked = [Path(file["path"]).name for file in tracks.run.get("inputs", [])]
    for row, name in zip(rows, linked if len(linked) == count else [], strict=False):
        if Path(row.get("file", name)).name != name:
            raise InputError(
                f"the sheet has {Path(row['file']).name!r} where the run linked {name!r}: "
                "to change the order, link again with the sheet as the input"
            )
    return rows, notes


def _with_markers(rows: Sheet, markers: str | Sequence[str]) -> Sheet:
    given = [markers] if isinstance(markers, str) else list(markers)
    if len(given) not in (1, len(rows)):
        raise InputError(
            f"give one marker for all the sections, or one for each of {len(rows)}; got {len(given)}"
        )
    # A shell may pass bytes that are not UTF-8.
    names = [split_markers(str(text).encode(errors="replace").decode()) for text in given]
    if any(len(set(own) - {""}) < len(list(filter(None, own))) for own in names):
        raise InputError("give another marker for each channel of a section")
    pairs = zip(rows, names * (len(rows) // len(given)), strict=True)
    return [row | {"marker": own} if own else row for row, own in pairs]
