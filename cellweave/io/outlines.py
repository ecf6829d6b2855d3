"""Outlines of cells: their centroids and areas, and the pixels that they cover."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.images.planes import Plane, Window

# A loop that holds less of an outline's area than this is a slip of the hand.
_HARMLESS_LOOP = 0.05
_LONGEST_SIDE = 32  # in pixels, of a shape that is moved


class Outline(NamedTuple):
    rings: list[np.ndarray]  # of (x, y) vertices; several if the ROI has pieces or holes
    slice: int  # as ImageJ noted it, from 1; 0 if it did not
    time: int  # likewise, in a hyperstack
    properties: Mapping[str, Any] | None = None  # measurements that came with it


def measure_outlines(outlines: list[Outline], where: object) -> pd.DataFrame:
    """Label, centroid and area of each outline, in ImageJ's coordinates (pixel centres at halves)."""
    rings = [ring for outline in outlines for ring in outline.rings]
    if not rings:
        return pd.DataFrame({"label": np.empty(0, np.int64), "y": [], "x": [], "area": []})
    lengths = np.array([len(ring) for ring in rings])
    starts = np.cumsum(lengths) - lengths
    owner = np.repeat(np.arange(len(outlines)), [len(outline.rings) for outline in outlines])
    vertices = np.concatenate(rings, dtype=np.float64)
    finite = np.logical_and.reduceat(np.isfinite(vertices).all(axis=1), starts)
    if not finite.all():
        raise InputError(f"{where}, ROI {owner[finite.argmin()] + 1}: a coordinate is NaN or infinite")
    following = np.arange(1, len(vertices) + 1)
    following[starts + lengths - 1] = starts
    after = vertices[following]
    cross = vertices[:, 0] * after[:, 1] - after[:, 0] * vertices[:, 1]
    ring_area = np.add.reduceat(cross, starts) / 2
    sign = np.sign(ring_area) * (np.concatenate([_fill_signs(outline) for outline in outlines]))
    moments = np.add.reduceat((vertices + after) * cross[:, None], starts) / 6 * sign[:, None]
    area = np.bincount(owner, ring_area * sign)
    middle = np.add.reduceat(vertices, starts)
    columns = {"label": np.arange(1, len(outlines) + 1)}
    for name, axis in (("y", 1), ("x", 0)):
        mean = np.bincount(owner, middle[:, axis]) / np.bincount(owner, lengths)
        columns[name] = np.divide(np.bincount(owner, moments[:, axis]), area, out=mean, where=area > 1e-6)
    # Points have no size. Among real outlines, a degenerate one counts as a pixel.
    columns["area"] = np.where(area > 1e-6, area, 1.0 if (area > 1e-6).any() else np.nan)
    return pd.DataFrame(columns)


def _fill_signs(outline: Outline) -> list[int]:
    """-1 for each ring that is a hole, which is one inside an odd number of others, else 1."""
    if len(outline.rings) == 1:
        return [1]
    from skimage.measure import points_in_poly

    probes = np.array([ring[:2].mean(axis=0) for ring in outline.rings])
    depth = np.zeros(len(probes), int)
    for index, ring in enumerate(outline.rings):
        depth += points_in_poly(probes, ring) & (np.arange(len(probes)) != index)
    return (1 - 2 * (depth % 2)).tolist()


def as_geometries(outlines: list[Outline]) -> np.ndarray:
    """One valid Shapely geometry an outline. A place is inside if an odd number of rings enclose it."""
    import shapely

    firsts = [outline.rings[0] for outline in outlines]
    shapes = shapely.points(np.reshape([ring[0] for ring in firsts], (-1, 2)))
    if len(rows := np.flatnonzero([len(ring) > 2 for ring in firsts])):
        owner = np.repeat(np.arange(len(rows)), [len(firsts[row]) for row in rows])
        rings = shapely.linearrings(np.concatenate([firsts[row] for row in rows]), indices=owner)
        shapes[rows] = shapely.make_valid(shapely.polygons(rings), method="structure", keep_collapsed=True)
    for row, outline in enumerate(outlines):
        for ring in (ring for ring in outline.rings[1:] if len(ring) > 2):
            shapes[row] ^= shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)
    return shapes


def moved_geometries(geometries: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Long sides get more vertices, so that they bend with the map. Valid shapes stay valid."""
    import shapely

    sides = np.maximum(shapely.length(geometries) / 4096, _LONGEST_SIDE)
    return shapely.make_valid(
        shapely.transform(shapely.segmentize(geometries, sides), move), method="structure"
    )


def check_crossings(outlines: list[Outline], where: object) -> None:
    """Refuse an outline that crosses itself, as its loops cancel out in its area and its centroid."""
    import shapely

    stated = measure_outlines(outlines, where)["area"].to_numpy()
    enclosed = shapely.area(as_geometries(outlines))
    if (crossed := enclosed - np.nan_to_num(stated) > _HARMLESS_LOOP * enclosed + 1).any():
        x, y = outlines[crossed.argmax()].rings[0][0]
        raise InputError(
            f"{where}, outline {crossed.argmax() + 1} at x = {x:.0f}, y = {y:.0f} crosses itself: "
            "draw it again or delete it"
        )


class OutlinePlane:
    """The outlines with these `labels`, as a lazy label image of the size of `image`."""

    def __init__(self, outlines: list[Outline], image: Plane, labels: np.ndarray) -> None:
        self.extent, self.chunks, self.tiled, self.where = (
            image.extent,
            image.chunks,
            image.tiled,
            image.where,
        )
        self._outlines, self._labels = outlines, labels
        vertices = [np.concatenate(outlines[label - 1].rings) for label in labels]
        self._boxes = np.reshape([(own.min(axis=0), own.max(axis=0)) for own in vertices], (-1, 2, 2))[
            ..., ::-1
        ]

    def __getitem__(self, window: Window) -> np.ndarray:
        low, high = np.array([(side.start, side.stop) for side in window]).T
        near = ((self._boxes[:, 1] >= low) & (self._boxes[:, 0] <= high)).all(axis=1)
        return paint_outlines(self._outlines, tuple(high - low), self._labels[near], low)


def paint_outlines(
    outlines: list[Outline], shape: tuple[int, ...], labels: np.ndarray | None = None, origin: Any = (0, 0)
) -> np.ndarray:
    """A label image in which outline k has label k + 1. Where outlines overlap, the later one shows.

    `labels` chooses among them, and `origin` is the image's first pixel.
    """
    from skimage.measure import grid_points_in_poly

    mask = np.zeros(shape, np.uint32)
    for label in range(1, len(outlines) + 1) if labels is None else labels.tolist():
        rings = [ring[:, ::-1] - 0.5 - origin for ring in outlines[label - 1].rings]
        vertices = np.concatenate(rings)
        low = np.clip(np.floor(vertices.min(axis=0)), 0, shape).astype(int)
        high = np.clip(np.ceil(vertices.max(axis=0)) + 1, 0, shape).astype(int)
        window = mask[low[0] : high[0], low[1] : high[1]]
        inside = np.zeros(window.shape, bool)
        for ring in rings:
            inside ^= grid_points_in_poly(window.shape, ring - low)
        window[inside] = label
    return mask
