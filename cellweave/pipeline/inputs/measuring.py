"""Measure one frame's cells, whole or in tiles."""

import math

import numpy as np

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.measure import Regions, measure, merge
from cellweave.io.images.masks import NOT_A_MASK, MaskPlane, count_patches
from cellweave.io.images.planes import Plane, Window, tiles
from cellweave.io.store import Record


def measure_section(mask: MaskPlane, image: Plane | None, *, threads: int | None = None) -> Record:
    """The columns of a frame's table."""
    return cell_columns(measure_plane(mask, image, threads), mask)


def measure_plane(mask: MaskPlane, image: Plane | None = None, threads: int | None = None) -> Regions:
    """A large frame is read a few tiles at a time. The tiles do not depend on the threads."""
    check_shapes(mask, image)
    if not mask.tiled:
        return measure(mask.read(), None if image is None else image.read())

    def measure_tile(window: Window) -> Regions:
        return measure(
            mask[window], None if image is None else image[window], (window[0].start, window[1].start)
        )

    windows = tiles(mask.extent, mask.chunks, (image or mask).chunks)
    return merge(list(thread_map(measure_tile, windows, threads)))


def check_shapes(mask: MaskPlane, image: Plane | None) -> None:
    if image is not None and image.extent != mask.extent:
        raise InputError(
            f"{image.where} has shape {image.extent}, but its mask ({mask.where}) has shape {mask.extent}"
        )


def cell_columns(regions: Regions, mask: MaskPlane) -> Record:
    if _are_grey_levels(regions, math.prod(mask.extent)):
        raise InputError(f"most values in {mask.where} are strewn all over it, {NOT_A_MASK}")
    if (patches := _class_patches(regions, mask)) > 10 * len(regions.label):
        raise InputError(
            f"{mask.where} has {len(regions.label)} values in {patches:,} patches, so they look like classes "
            "of pixels and not cells: save the cells' class alone, or one label a cell"
        )
    columns = {"label": regions.label, **dict(zip("zyx"[-regions.ndim :], regions.centroid.T, strict=True))}
    return columns | {"area": regions.area.copy(), **intensity_columns(regions.intensity_mean)}


def intensity_columns(means: np.ndarray) -> Record:
    if means.shape[1] == 1:
        return {"intensity": means[:, 0]}
    return {f"intensity_{channel}": column for channel, column in enumerate(means.T)}


def _class_patches(regions: Regions, mask: MaskPlane) -> int:
    """The number of patches, if there are a few values that each span the image. Otherwise 0."""
    if not 2 <= len(regions.label) <= 8 or mask.tiled:
        return 0
    if np.prod(regions.high - regions.low, axis=1).min() < math.prod(mask.extent) / 4:
        return 0
    labels = mask.read()
    return sum(count_patches(labels == label) for label in regions.label)


def _are_grey_levels(regions: Regions, pixels: int) -> bool:
    """Whether the typical region is a thin dust across the image, as no cell is."""
    boxes = np.prod(regions.maxima - regions.minima + 1, axis=1)
    strewn = (boxes > pixels / 4) & (regions.area < boxes / 30)
    return bool(len(boxes) > 30 and strewn.mean() > 0.5)
