"""Where a result's sections lie in the tissue, and what each was stained for."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave._blas import one_blas_thread
from cellweave.errors import InputError
from cellweave.io.tables.sheet import Sheet, read_sheet
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.volume.alignment import StackAlignment, align_stack
from cellweave.transforms import Transform

_COUNTER = re.compile(
    r"(s|z|t|sec|sect|section|slice|frame|img|image|mask|results?|roiset|rois?|cells)?\d+", re.I
)
_SERIES = 5


@dataclass(frozen=True)
class Layout:
    """Arrays have one entry a section. Lengths are micrometres if `unit` says so, and otherwise pixels."""

    bounds: np.ndarray  # section k holds rows bounds[k]:bounds[k + 1] of the cells
    z: np.ndarray
    thickness: np.ndarray
    pixel: tuple[float, float]
    magnification: np.ndarray  # against that of most sections, to which `pixel` belongs
    unit: str | None
    depth_unit: str | None
    sheet: Sheet

    @property
    def section(self) -> np.ndarray:
        """Each cell's section."""
        return np.repeat(np.arange(len(self.z)), np.diff(self.bounds))

    def rows(self, section: int) -> slice:
        return slice(*self.bounds[section : section + 2])

    def areas(self, tracks: LinkedCells) -> np.ndarray:
        """Each profile's, in the pixels of most sections."""
        return tracks.cells["area"].to_numpy(np.float64) / self.magnification[self.section] ** 2

    def align(self, points: np.ndarray, track: np.ndarray, move: bool) -> StackAlignment:
        """Transforms from each section's pixels to the volume's, which are square. `move` aligns them."""
        stretch = np.array(self.pixel) / min(self.pixel) / self.magnification[:, None]
        with one_blas_thread():
            found = align_stack(points * stretch[self.section], self.bounds, track)
        scalings = (
            Transform() if (own == 1).all() else Transform.from_matrix(np.eye(2, 3) * own[:, None])
            for own in stretch
        )
        steps = zip(scalings, found.transforms, strict=True)
        return found._replace(transforms=[first.then(step) if move else first for first, step in steps])


def lay_out(tracks: LinkedCells, sheet: Any, thickness: float | None, pixel_size: float | None) -> Layout:
    """What is given here comes before the sheet, and that before what the run's files stated."""
    if tracks.run.get("mode") == "timelapse" or len(tracks.axes) != 2:
        raise InputError("this needs 2D serial sections, as linked by `cellweave sections`")
    for name, size in (("thickness", thickness), ("pixel size", pixel_size)):
        if size is not None and not 0 < size < math.inf:
            raise InputError(f"the {name} must be a positive number of micrometres, got {size}")
    rows, pixel = _rows(tracks, sheet), (pixel_size,) * 2 if pixel_size else tracks.spacing
    given = [thickness or row.get("thickness") for row in rows]
    unit = "micrometer" if pixel_size or (all(given) and pixel != (1, 1)) else tracks.run.get("unit")
    stated = tracks.run.get("thickness")
    depths = np.array([size or stated or min(pixel) for size in given], float)
    numbers = np.array([row.get("section", number) for row, number in zip(rows, tracks.frames, strict=True)])
    # A number that is skipped is a lost section, as thick as the one before it.
    steps = np.diff(numbers) // (1 if "section" in rows[0] else max(np.gcd.reduce(np.diff(numbers)), 1))
    z = np.append(0, np.cumsum((steps - 0.5) * depths[:-1] + depths[1:] / 2))
    depth_unit = "micrometer" if all(given) else tracks.run.get("unit") if stated else None
    return Layout(
        tracks.by_frame.start,
        z,
        depths,
        (pixel[0], pixel[1]),
        _magnifications(tracks),
        unit,
        depth_unit,
        rows,
    )


def _magnifications(tracks: LinkedCells) -> np.ndarray:
    steps = {pair["target_frame"]: pair.get("magnification", 1.0) for pair in tracks.run.get("pairs", [])}
    scales = np.cumprod([steps.get(number, 1.0) for number in tracks.frames])
    scales /= np.quantile(scales, 0.5, method="lower")
    # A step up and one back down do not cancel exactly.
    return np.where(np.abs(np.log(scales)) < 0.1, 1.0, scales)


def _rows(tracks: LinkedCells, sheet: Any) -> Sheet:
    count = len(tracks.frames)
    if sheet is None:
        return tracks.run.get("sheet") or [{}] * count
    rows = read_sheet(sheet if isinstance(sheet, pd.DataFrame) else Path(sheet))
    if len(rows) != count:
        raise InputError(f"the sheet has {len(rows)} rows, but the result has {count} sections")
    linked = [Path(file["path"]).name for file in tracks.run.get("inputs", [])]
    for row, name in zip(rows, linked if len(linked) == count else [], strict=False):
        if Path(row.get("file", name)).name != name:
            raise InputError(
                f"the sheet has {Path(row['file']).name!r} where the run linked {name!r}: "
                "to change the order, link again with the sheet as the input"
            )
    return rows


def marker_names(
    tracks: LinkedCells,
    sheet: Sheet,
    channels: list[int],
    files: list[str],
    stated: list[list[str]] | None = None,
) -> list[list[str]]:
    """A name for each channel of each section: the sheet's, or the image's own, or else the file's.

    `files` and their `stated` channels, one entry a section, come before the run's own.
    """
    series = [files, *([file["path"] for file in tracks.run.get(key, [])] for key in ("images", "inputs"))]
    named = (
        _names_in([Path(path).name for path in paths]) for paths in series if len(paths) == len(channels)
    )
    by_file = next((names for names in named if all(names)), ["intensity"] * len(channels))
    stated, result = stated or tracks.run.get("channels") or [[]] * len(channels), []
    for section, (row, count) in enumerate(zip(sheet, channels, strict=True)):
        if count and len(row.get("marker", [""] * count)) != count:
            raise InputError(
                f"the sheet names {len(row['marker'])} markers for frame {tracks.frames[section]}, "
                f"which has {count} measured channels"
            )
        own = stated[section] if len(stated[section]) == len(set(stated[section]) - {""}) == count else None
        numbered = [by_file[section] + (f"_{channel}" if count > 1 else "") for channel in range(count)]
        result.append((row.get("marker") or own or numbered)[:count])
    return result


def _names_in(files: list[str]) -> list[str]:
    """The words of each file's name, less those that all have and those that count the sections."""
    words = [re.split(r"[_\s]+", re.sub(r"(\.ome)?\.\w+$", "", file)) for file in files]
    common = set.intersection(*map(set, words))
    counters = {word for own in words for word in own if _COUNTER.fullmatch(word)}
    for column in () if counters - common else zip(*words, strict=False):
        # CD3, CD4 and CD8 are markers, but a long and nearly unbroken series is not.
        numbers = [int(found[-1]) for word in column if (found := re.findall(r"\d{1,9}", word))]
        alike = len({re.sub(r"\d+", "0", word) for word in column}) == 1
        if alike and len(set(numbers)) == len(column) >= _SERIES and np.ptp(numbers) < 2 * len(column):
            counters.update(column)
    return ["_".join(word for word in own if word not in common | counters) for own in words]
