"""A result as OME-Zarr: aligned sections as one 3D volume, or a time-lapse as it was imaged."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cellweave.errors import InputError
from cellweave.features.runs import relabel
from cellweave.io import limits
from cellweave.io.atomic import check_folder, output_folder
from cellweave.io.images import ome_zarr
from cellweave.io.images.planes import Window
from cellweave.io.images.sequence import Images
from cellweave.io.notes import listed
from cellweave.pipeline.exports.canvas import draw
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks, result_images
from cellweave.pipeline.volume.branches import join_branches
from cellweave.pipeline.volume.distant import without_chance_links
from cellweave.pipeline.volume.layout import lay_out
from cellweave.pipeline.volume.markers import marker_names
from cellweave.pipeline.volume.stack import align_sections
from cellweave.pipeline.warps.windows import in_squares, outline, shifting, warp_window
from cellweave.pipeline.work.progress import progress_bar
from cellweave.transforms import Transform

_KIND = "OME-Zarr"


class _Plan(NamedTuple):
    space: ome_zarr.Space
    slots: list[range]  # each frame's places along the first axis
    transforms: list[Transform]  # into the array's pixels
    ids: np.ndarray  # one a cell
    sheet: list[dict[str, Any]]
    assumptions: Sequence[str] = ()


def export_zarr(
    tracks: LinkedCells, path: Path, masks: Any, progress: bool, *, images: Any = None, **options: Any
) -> list[str]:
    """`images` stands in for the run's own. The other options are those of `_plan_volume`.

    Returns what was assumed.
    """
    stored, pictures = ResultMasks(tracks, masks), result_images(tracks, images)
    if not tracks.in_pixels:
        options["pixel_size"] = options.get("pixel_size") or stored.pixel_size()
        if not options["pixel_size"]:
            raise InputError("the table was in micrometres, and the masks state no pixel size: give it")
    inputs = stored.paths + (pictures.paths if pictures else [])
    check_folder(path, _KIND, inputs)
    timelapse = tracks.run.get("mode") == "timelapse"
    plan = (
        _plan_timelapse(tracks, stored, **options)
        if timelapse
        else _plan_volume(tracks, stored, pictures, **options)
    )
    with output_folder(path, _KIND, inputs) as stage:
        writer = _Writer(stage, tracks, plan, stored, pictures)
        for frame in progress_bar(range(len(plan.slots)), len(plan.slots), "Writing", progress):
            writer.write(frame)
        writer.finish()
    return [
        *plan.assumptions,
        *(pictures.notes("Images") if pictures else ()),
        f"Channels: {listed(writer.channels)}.",
    ]


def _plan_volume(
    tracks: LinkedCells,
    masks: ResultMasks,
    images: Images | None,
    *,
    sheet: Any = None,
    markers: Any = None,
    thickness: float | None = None,
    pixel_size: float | None = None,
    align: bool = True,
    branches: bool = False,
) -> _Plan:
    layout = lay_out(tracks, sheet, thickness, pixel_size, markers, in_masks=True)
    joined = without_chance_links(tracks)
    transforms, _, _, notes = align_sections(joined, layout, align, images, centroids=masks.centroids())
    ids = join_branches(joined, masks, transforms) if branches else joined.forest.track
    boxes = np.array([outline(masks.extents[i], t) for i, t in zip(masks.index, transforms, strict=True)])
    low, high = boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0) + 1
    shift = shifting(-low) if low.any() else Transform()
    # The z axis has one step, so a thicker section fills several planes and a lost one leaves its own empty.
    step, pixel = float(layout.thickness.min()), min(layout.pixel)
    faces = (layout.z[:, None] + layout.thickness[:, None] * [-0.5, 0.5] + layout.thickness[0] / 2) / step
    slots = [range(*ends) for ends in np.floor(faces + 0.501).astype(int).tolist()]
    limits.check_limit("the sections' thickness", "planes", sum(map(len, slots)), limits.FRAMES)
    origin = ((step - float(layout.thickness[0])) / 2, *(low * pixel).tolist())
    units = (layout.depth_unit, layout.unit, layout.unit)
    space = ome_zarr.Space(
        "zyx", (slots[-1].stop, *(high - low).tolist()), (step, pixel, pixel), origin, units
    )
    return _Plan(
        space,
        slots,
        [transform.then(shift) for transform in transforms],
        ids,
        layout.sheet,
        layout.assumptions() + notes,
    )


def _plan_timelapse(
    tracks: LinkedCells, masks: ResultMasks, pixel_size: float | None = None, **options: Any
) -> _Plan:
    if any(options.get(name) for name in ("sheet", "markers", "thickness", "branches")):
        raise InputError(
            "a sheet, markers, a thickness and branches belong to serial sections, and this is a time-lapse"
        )
    if np.abs(tracks.magnification - 1).max() > 1e-3:
        raise InputError("the frames differ in pixel size, and one OME-Zarr image has only one")
    masks.centroids()
    spacing = (*tracks.spacing[:-2], pixel_size, pixel_size) if pixel_size else tracks.spacing
    unit = "micrometer" if pixel_size else tracks.run.get("unit")
    shape, count = (len(masks), *np.max(list(masks.extents.values()), axis=0).tolist()), len(masks.index)
    axes = "t" + "".join(tracks.axes)
    interval = tracks.interval(masks.index)
    units = (tracks.run.get("time_unit") if interval else None, *[unit] * len(spacing))
    space = ome_zarr.Space(axes, shape, (interval or 1.0, *spacing), (0.0,) * len(axes), units)
    slots = [range(index, index + 1) for index in masks.index]
    return _Plan(space, slots, [Transform()] * count, tracks.forest.track, [{}] * count)


class _Writer:
    """Each marker is a channel. Labels need an image, so the cells' silhouettes stand in for none."""

    def __init__(
        self, stage: Path, tracks: LinkedCells, plan: _Plan, masks: ResultMasks, images: Images | None
    ) -> None:
        self._stage, self._plan, self._masks, self._images = stage, plan, masks, images
        self._labels = tracks.cells["label"].to_numpy()
        self._ids = plan.ids.astype(np.uint32 if plan.ids.max(initial=0) < 2**32 else np.uint64)
        self._names, dtype = [["cells"]], np.dtype(np.uint8)
        if images:
            self._index = tracks.positions_among(len(images), "images").tolist()
            kinds = [(plane.channels, plane.stack.dtype) for plane in map(images.plane, self._index)]
            sections = zip(
                plan.sheet, map(images.channel_names, self._index), kinds, tracks.frames, strict=True
            )
            # Sections lie in planes of their own, so those with no names may share a channel.
            self._names = [
                marker_names(row, stated, count, frame)
                or ["intensity" + f"_{c}" * (count > 1) for c in range(count)]
                for row, stated, (count, _), frame in sections
            ]
            dtype = np.result_type(np.uint8, *{kind for _, kind in kinds})
        self._ranges = {name: [np.inf, -np.inf] for names in self._names for name in names if name}
        self._root, labels = ome_zarr.create_groups(stage, "cells")
        self._axis = int(plan.space.axes[0] == "t")
        space = (
            plan.space.with_channels(self._axis, len(self._ranges)) if len(self._ranges) > 1 else plan.space
        )
        self._image_levels = ome_zarr.create_levels(self._root, space, dtype, smooth=bool(images))
        self._label_levels = ome_zarr.create_levels(labels, plan.space, self._ids.dtype, smooth=False)

    @property
    def channels(self) -> list[str]:
        return list(self._ranges)

    def write(self, frame: int) -> None:
        index, places = self._masks.index[frame], [(None, (slot,)) for slot in self._plan.slots[frame]]
        rows, mask = self._masks.rows(index), self._masks.plane(index)
        with in_squares(mask, self._stage / "scratch") as source:

            def paint(window: Window) -> np.ndarray | None:
                found = self._moved(source, frame, window, True)
                return None if found is None else relabel(found, self._labels[rows], self._ids[rows])

            draw(self._label_levels, places, paint, smooth=False)
        if self._images:
            self._write_image(frame, self._images.plane(self._index[frame]), mask.extent)
        else:
            drawn = self._label_levels[0]
            draw(
                self._image_levels,
                places,
                lambda w: (drawn[places[0][1][0], ..., *w] > 0).view(np.uint8),
                False,
            )

    def _write_image(self, frame: int, image: Any, extent: tuple[int, ...]) -> None:
        # Outlines have no size of their own.
        if image.extent != extent and not self._masks.outlined:
            raise InputError(f"{image.where} has shape {image.extent}, but its mask has shape {extent}")
        named, places = [(c, name) for c, name in enumerate(self._names[frame]) if name], []
        for (channel, name), slot in product(named, self._plan.slots[frame]):
            place = [slot]
            if len(self._ranges) > 1:
                place.insert(self._axis, list(self._ranges).index(name))
            places.append((channel, tuple(place)))
        with in_squares(image, self._stage / "scratch") as source:
            draw(
                self._image_levels,
                places,
                lambda window: self._moved(source, frame, window, False),
                smooth=True,
            )
        for channel, index in places:
            coarse, shown = self._image_levels[-1][index], self._ranges[self._names[frame][channel]]
            if len(lit := coarse[np.isfinite(coarse) & (coarse != 0)]):
                low, high = np.percentile(lit, [0.1, 99.9]).tolist()
                shown[:] = min(shown[0], low), max(shown[1], high)

    def _moved(self, source: Any, frame: int, window: Window, nearest: bool) -> np.ndarray | None:
        transform = self._plan.transforms[frame]
        if transform.steps:
            return warp_window(source, transform, window, nearest)
        return (
            source[window]
            if all(side.start < n for side, n in zip(window, source.extent[-2:], strict=True))
            else None
        )

    def finish(self) -> None:
        ranges = {name: (a, b) if a < b else (0, max(b, 1)) for name, (a, b) in self._ranges.items()}
        ome_zarr.describe_channels(self._root, ranges)
