"""A result as a movie: the images, outlines coloured by lineage, tails, a scale bar and the time."""

import math
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage.segmentation import find_boundaries

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.runs import relabel
from cellweave.io.atomic import check_file, output_file
from cellweave.io.exports.video import FORMATS, write_video
from cellweave.pipeline.exports.colours import lineage_colours
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks, has_stored_masks, result_images
from cellweave.pipeline.inputs.overlay import as_rgb, display_range
from cellweave.pipeline.volume.reconstruction import reconstruct
from cellweave.pipeline.warps.slides import shrunk
from cellweave.pipeline.warps.windows import outline, scaling, shifting
from cellweave.pipeline.work.progress import progress_bar
from cellweave.transforms import Transform

_SIDES = (640, 1280)  # the least and the most that the longer side may be
_NARROWEST = 240  # leaves room for the text
_TAIL = 10  # links
_RATES = {"timelapse": 10, "sections": 3}


def export_movie(
    tracks: LinkedCells, path: Path, masks: Any, progress: bool, *, images: Any = None, **options: Any
) -> list[str]:
    """Sections step through the aligned stack; `options` are those of `reconstruct`."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"a movie's name must end in {' or '.join(FORMATS)}, got {path.name!r}")
    check_file(path, signature := FORMATS[path.suffix.lower()][0])
    film, count = _Film(tracks, masks, images, options), len(tracks.frames)
    with output_file(path, signature) as stage:
        frames = progress_bar(thread_map(film.frame, range(count)), count, "Drawing", progress)
        write_video(stage, frames, film.shape, _RATES.get(tracks.run.get("mode", ""), 10))
    return film.notes


class _Film:
    def __init__(self, tracks: LinkedCells, masks: Any, images: Any, options: dict[str, Any]) -> None:
        self._tracks, self._images, count = tracks, result_images(tracks, images), len(tracks.frames)
        self._masks = ResultMasks(tracks, masks) if masks is not None or has_stored_masks(tracks) else None
        self._places = tracks.positions_among(len(self._images), "images").tolist() if self._images else []
        self.notes = ["The run had no images, so the cells are drawn on black."] * (not self._images)
        self.notes += ["3D frames are seen from above."] * (len(tracks.axes) == 3)
        step, unit, self._depths = min(tracks.spacing[-2:]), tracks.run.get("unit"), None
        moves = [scaling(np.divide(tracks.spacing, own)[-2:] / step) for own in tracks.magnification]
        if tracks.run.get("mode") == "sections" and len(tracks.axes) == 2:
            found = reconstruct(tracks, images=self._images, **options)
            moves, step, unit = list(found.transforms), found.units["pixel_size"], found.units["unit"]
            self._depths = found.sections["z"] if found.units.get("depth_unit") else None
        elif options:
            raise InputError(f"the option {next(iter(options))!r} is for 2D serial sections")
        points = tracks.cells[["y", "x"]].to_numpy(np.float64)
        points = np.concatenate([move(points[tracks.by_frame.rows(k)]) for k, move in enumerate(moves)])
        moves = [self._to_cells(k).then(move) for k, move in enumerate(moves)]
        boxes = [outline(extent, moves[k]) for k in range(count) if (extent := self._extent(k))]
        corners = np.concatenate(boxes or [points, np.zeros((int(not len(points)), 2))])
        margin = 0.5 if boxes else 0.03 * np.ptp(corners, axis=0).max() or 1
        low, size = corners.min(axis=0) - margin, np.ptp(corners, axis=0) + 2 * margin
        self._zoom = float(np.clip(size.max(), *_SIDES) / size.max() if boxes else _SIDES[1] / size.max())
        view = shifting(-low - 0.5).then(scaling(np.full(2, self._zoom)))
        self.shape = tuple(
            (2 * np.ceil(np.maximum(size * self._zoom, _NARROWEST) / 2 - 1e-6)).astype(int).tolist()
        )
        self._moves, self._points = [move.then(view) for move in moves], view(points)[:, ::-1]
        self._pixel, self._unit = step / self._zoom if unit else 1 / self._zoom, "um" if unit else "px"
        self._colours = lineage_colours(tracks.forest.lineage)
        # One range for a whole time-lapse, so that it does not flicker.
        self._range = np.empty((2, 0))
        if self._images and tracks.run.get("mode") == "timelapse":
            middle = self._images.plane(self._places[count // 2])
            self._range = display_range(self._small(middle, 0, False)[0])

    def _extent(self, index: int) -> tuple[int, ...] | None:
        if self._images:
            return self._images.extent(self._places[index])[-2:]
        return self._masks.extent(self._masks.index[index])[-2:] if self._masks else None

    def _to_cells(self, index: int) -> Transform:
        """From a frame's pixels to the coordinates of its cells."""
        if self._tracks.in_pixels or not (self._images or self._masks):
            return shifting([0.5, 0.5]) if self._tracks.run.get("input_kind") == "rois" else Transform()
        size = (
            self._images.calibration(self._places[index]).pixel_size
            if self._images
            else self._masks and self._masks.pixel_size()
        )
        if not size:
            raise InputError("the cells are in micrometres, and the images state no pixel size")
        return scaling(np.divide(size, self._tracks.spacing[-2:]))  # type: ignore[arg-type]

    def _small(self, plane: Any, index: int, labels: bool) -> tuple[np.ndarray, Transform]:
        """A frame at about the movie's resolution, and its map into the movie."""
        factor = (
            max(int(1 / self._zoom), 1) if self._tracks.in_pixels else max(max(plane.extent) // _SIDES[1], 1)
        )
        if len(plane.extent) == 3:
            return plane.read().max(axis=0), self._moves[index]
        if factor == 1:
            return plane.read(), self._moves[index]
        pixels = shrunk(plane, factor := min(factor, *plane.extent), 1, labels)
        return pixels if labels else pixels.astype(plane.stack.dtype), scaling(np.full(2, factor)).then(
            self._moves[index]
        )

    def frame(self, index: int) -> np.ndarray:
        picture, rows = np.zeros((*self.shape, 3), np.uint8), self._tracks.by_frame.rows(index)
        if self._images:
            pixels, move = self._small(self._images.plane(self._places[index]), index, False)
            limits = self._range if self._range.shape[1] == pixels.shape[-1] else display_range(pixels)
            picture = move.apply_to_image(as_rgb(pixels, limits), self.shape)
        if self._masks:
            mask, move = self._small(self._masks.plane(self._masks.index[index]), index, True)
            labels = self._tracks.cells["label"].to_numpy()[rows]
            owner = move.apply_to_labels(relabel(mask, labels, np.arange(len(labels)) + 1), self.shape)
            edge = find_boundaries(owner, mode="inner") & (owner > 0)
            picture[edge] = self._colours[rows][owner[edge] - 1]
        canvas = Image.fromarray(picture)
        self._draw_tails(pen := ImageDraw.Draw(canvas), rows)
        self._draw_legend(pen, index)
        return np.asarray(canvas)

    def _draw_tails(self, pen: ImageDraw.ImageDraw, rows: slice) -> None:
        trail = [np.arange(rows.start, rows.stop)]
        for _ in range(_TAIL):
            before = self._tracks.forest.previous[trail[-1]]
            trail.append(np.where(before < 0, trail[-1], before))
        lines = self._points[np.transpose(trail)].reshape(-1, 2 * len(trail)).tolist()
        for line, colour in zip(lines, map(tuple, self._colours[rows].tolist()), strict=True):
            pen.line(line, colour)
            if not self._masks:
                pen.circle(line[:2], 3, outline=colour)

    def _draw_legend(self, pen: ImageDraw.ImageDraw, index: int) -> None:
        (height, width), times, when = self.shape, self._tracks.times, f"frame {self._tracks.frames[index]}"
        if self._depths is not None:
            when += f"   z = {self._depths[index]:.4g} um"
        elif times is not None:
            long = self._tracks.run.get("time_unit") and times[-1] - times[0] > 2 * len(times)
            unit = " s" if self._tracks.run.get("time_unit") else ""
            when += f"   {timedelta(seconds=round(times[index]))}" if long else f"   {times[index]:.5g}{unit}"
        style: dict[str, Any] = {
            "font": ImageFont.load_default(18),
            "fill": "white",
            "stroke_width": 2,
            "stroke_fill": "black",
        }
        pen.text((10, 8), when, **style)
        power = 10 ** math.floor(math.log10(longest := self._pixel * width / 4))
        length = max(power * digit for digit in (1, 2, 5) if power * digit <= longest * (1 + 1e-9))
        pen.rectangle(
            (width - 13 - length / self._pixel, height - 18, width - 12, height - 11), "white", "black"
        )
        pen.text((width - 12, height - 22), f"{length:g} {self._unit}", anchor="rd", **style)
