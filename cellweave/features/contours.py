"""The outlines of a label image's cells, as polygons."""

from typing import Any

import contourpy
import numpy as np
import shapely


def trace(
    mask: np.ndarray, labels: np.ndarray, low: np.ndarray, high: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """A Shapely geometry for each label, whose box is `low` to `high`, in x, y from the image's corner.

    `origin` is the place of the mask's first pixel. Outlines run between pixels, and cut their corners.
    """
    shapes = np.empty(len(labels), object)
    for row, (label, start, stop) in enumerate(
        zip(labels.tolist(), low - origin, high - origin, strict=True)
    ):
        cell = np.zeros(stop - start + 2)
        cell[1:-1, 1:-1] = mask[start[0] : stop[0], start[1] : stop[1]] == label
        filled: Any = contourpy.contour_generator(z=cell, fill_type="OuterOffset").filled(0.5, 2)
        corner = (start + origin - 0.5)[::-1]
        rings = (np.split(piece + corner, starts[1:-1]) for piece, starts in zip(*filled, strict=True))
        polygons = [shapely.Polygon(outer, holes) for outer, *holes in rings]
        shapes[row] = polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)
    return shapely.simplify(shapes, 0, preserve_topology=False)
