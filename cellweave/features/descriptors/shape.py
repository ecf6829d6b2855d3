"""Morphology and skeleton measures, in 2D and 3D."""

import numpy as np
from skimage.morphology import skeletonize

from cellweave.features.pixels import Pixels, directions


def morphology(pixels: Pixels) -> dict[str, np.ndarray]:
    """Size and proportions, in the unit of the spacing. In 3D, area is volume and perimeter is surface."""
    ndim = pixels.ndim
    area = pixels.area * pixels.spacing.prod()
    lengths = 2 * np.sqrt((ndim + 2) * np.linalg.eigvalsh(pixels.covariance))
    perimeter = _perimeter(pixels)
    ellipse = lengths.prod(1) * np.pi / (2 * ndim)
    ball_perimeter = np.sqrt(4 * np.pi * area) if ndim == 2 else np.cbrt(36 * np.pi * area**2)
    box = (pixels.regions.high - pixels.regions.low) * pixels.spacing
    reach = np.sqrt(np.maximum.reduceat((pixels.offset**2).sum(0), pixels.start[:-1]))
    columns = {
        "area": area,
        "perimeter": perimeter,
        "major_axis": lengths[:, -1],
        **({"middle_axis": lengths[:, 1]} if ndim == 3 else {}),
        "minor_axis": lengths[:, 0],
        "aspect_ratio": lengths[:, -1] / lengths[:, 0],
        "roundness": ball_perimeter / perimeter,
        "ellipse_fill": area / ellipse,
        "reach": reach / pixels.gyration,
        "extent": area / box.prod(1),
    }
    # The shape of the covariance says where the cell points, with no angle that wraps round.
    pointing = pixels.covariance / pixels.gyration[:, None, None] ** 2
    axes = "zyx"[-ndim:]
    for a, b in list(zip(*np.triu_indices(ndim), strict=True))[:-1]:
        columns[f"orientation_{axes[a]}{axes[b]}"] = pointing[:, a, b]
    return columns


def _perimeter(pixels: Pixels) -> np.ndarray:
    """Crofton's formula: count how often lines leave the cell, in four directions (2D) or three (3D)."""
    steps = directions(2) if pixels.ndim == 2 else np.eye(3, dtype=int)
    exits = np.array([pixels.total(~pixels.has_neighbour(step @ pixels.strides)) for step in steps])
    line_area = pixels.spacing.prod() / np.linalg.norm(steps * pixels.spacing, axis=1)
    return line_area @ exits / len(steps) * (np.pi if pixels.ndim == 2 else 4)


def skeleton(pixels: Pixels) -> dict[str, np.ndarray]:
    """Each cell's skeleton by scikit-image: its pixels, its end points, and its pixels at junctions."""
    position, extent = _pack(pixels)
    # Cells are stacked in one image and thinned together. Grouping by width keeps that image small.
    group = np.ceil(np.log2(extent[1:].max(0)))
    counts = np.zeros((3, pixels.count))
    for width in np.unique(group):
        members = group == width
        heights = np.where(members, extent[0] + 1, 0)
        chosen = pixels.spread(members)
        row, place = pixels.row[chosen], position[:, chosen] + 1
        place[0] += (np.cumsum(heights) - heights)[row]
        stack = np.zeros((heights.sum() + 1, *(extent[1:, members].max(1) + 2)), bool)
        index = np.ravel_multi_index(tuple(place), stack.shape)
        stack.ravel()[index] = True
        thin = skeletonize(stack).ravel()
        row, index = row[thin[index]], index[thin[index]]
        steps = directions(pixels.ndim) @ stack.strides
        neighbours = thin[index[:, None] + np.concatenate([steps, -steps])].sum(1)
        for count, kind in zip(counts, (neighbours >= 0, neighbours == 1, neighbours > 2), strict=True):
            count += np.bincount(row[kind], minlength=pixels.count)
    return dict(zip(("length", "ends", "junctions"), counts, strict=True))


def _pack(pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's place in its cell's box, and the boxes' sizes. Gaps between pieces shrink to a pixel."""
    position = pixels.position - pixels.spread(pixels.regions.low.T)
    extent = (pixels.regions.high - pixels.regions.low).T
    for cell in np.flatnonzero(extent.prod(0) > 8 * pixels.area):
        for axis, place in enumerate(position[:, pixels.start[cell] : pixels.start[cell + 1]]):
            used, rank = np.unique(place, return_inverse=True)
            place[:] = np.cumsum(np.minimum(np.diff(used, prepend=0), 2))[rank]
            extent[axis, cell] = place.max() + 1
    return position, extent
