"""The masks and images that a run had, as far as they are still there."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cellweave.errors import InputError
from cellweave.io.images.masks import MaskPlane, Masks, open_masks
from cellweave.io.images.planes import Plane, Window
from cellweave.io.images.sequence import Images, open_images
from cellweave.io.outlines import Outline, paint_outlines
from cellweave.io.rois import RoiSets
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import has_stored_masks, unchanged_files

# A run's masks and images, of which those that were arrays cannot be found again from its record.
Opened = tuple[Masks | None, Images | None]


class RunPixels:
    """Frames are counted from 0. `notes` say what the run had and is now missing, and name no folder."""

    def __init__(self, tracks: LinkedCells, opened: Opened = (None, None), *, images: bool = True) -> None:
        run, self._tracks = tracks.run, tracks
        self.notes: list[str] = []
        self.masks, self.images = opened[0], opened[1] if images else None
        self.outlines: RoiSets | None = None
        position, kind = run.get("position"), run.get("input_kind")
        if has_stored_masks(tracks) and kind == "rois":
            self.outlines = self._open("inputs", "outlines", RoiSets)
        elif has_stored_masks(tracks):
            self.masks = self._open("inputs", "masks", lambda files: open_masks(files, position))
        elif kind == "masks" and self.masks is None:
            self.notes.append("The run's masks were arrays, which its result does not keep.")
        if images and run.get("images"):
            options = {"ndim": len(tracks.axes), "count": len(tracks.frames), "position": position}
            self.images = self._open("images", "images", lambda files: open_images(files, **options))
        self.pixel = np.ones(len(tracks.axes))  # in the unit of the cells' positions
        if self.images and (measured := [axis in run.get("measured_axes", "") for axis in tracks.axes])[-1]:
            if (calibration := self.images.calibration(0)).unit:
                sizes = np.divide(calibration.spacing(len(measured)), tracks.spacing)
                self.pixel = np.where(measured, sizes, 1)
            else:
                self.notes.append("The cells' positions are lengths, and the images state no pixel size.")
                self.images = None
        if self.images:
            self._image_index = tracks.positions_among(len(self.images), "images").tolist()
        self._columns = [tracks.cells[name].to_numpy(np.float64) for name in (*tracks.axes, "area")]
        self._costs: dict[int, tuple[int, int]] = {}

    @property
    def present(self) -> bool:
        return bool(self.masks or self.outlines or self.images)

    def planes(self, index: int) -> tuple["MaskPlane | _OutlinePlane | None", Plane | None]:
        if self.outlines:
            return _OutlinePlane(self.outlines.outlines(index)), self.image(index)
        return self.masks.plane(index) if self.masks else None, self.image(index)

    def image(self, index: int) -> Plane | None:
        return self.images.plane(self._image_index[index]) if self.images else None

    def cost(self, index: int) -> tuple[int, int]:
        """The pixels that are read to open a frame, and for each window of it."""
        if index not in self._costs:
            planes = filter(None, [self.masks.plane(index) if self.masks else None, self.image(index)])
            whole = window = 0
            for plane in planes:
                if plane.tiled:
                    window += math.prod((*plane.extent[:-2], *plane.chunks))
                else:
                    whole += math.prod(plane.extent)
            self._costs[index] = whole, window
        return self._costs[index]

    def located(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells' (z,) y and x, and their widths, in pixels."""
        *axes, area = (column[rows] for column in self._columns)
        spacing = self._tracks.spacing * self.pixel
        size = area * (self._tracks.run.get("area_scale") or math.prod(self._tracks.spacing))
        return np.column_stack(axes) / self.pixel, np.abs(size) ** (1 / len(axes)) / spacing[-1]

    def _open(self, key: str, what: str, opener: Callable[[list[Path]], Any]) -> Any:
        try:
            return opener(unchanged_files(self._tracks, key))
        except (InputError, OSError):
            self.notes.append(f"The run's {what} have been moved or changed.")
            return None


class _OutlinePlane:
    """Paints only the window that is asked for."""

    extent = (1 << 40, 1 << 40)

    def __init__(self, outlines: list[Outline]) -> None:
        self._outlines = outlines
        vertices = [np.concatenate(outline.rings) for outline in outlines]
        self._boxes = np.reshape([(own.min(axis=0), own.max(axis=0)) for own in vertices], (-1, 2, 2))

    def __getitem__(self, window: Window) -> np.ndarray:
        low, high = np.array([(side.start, side.stop) for side in window[::-1]]).T
        near = np.flatnonzero(((self._boxes[:, 1] >= low) & (self._boxes[:, 0] <= high)).all(axis=1))
        moved = [Outline([ring - low for ring in self._outlines[k].rings], 0, 0) for k in near]
        return np.append(0, near + 1)[paint_outlines(moved, tuple(high - low)[::-1])]
