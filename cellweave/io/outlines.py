"""Outlines of cells: their centroids and areas, and the pixels that they cover."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cellweave.errors import InputError


class Outline(NamedTuple):
    rings: list[np.ndarray]  # of (x, y) vertices; several if the ROI has pieces or holes
    slice: int  # as ImageJ noted it, from 1; 0 if it did not
    time: int  # likewise, in a hyperstack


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


def paint_outlines(outlines: list[Outline], shape: tuple[int, ...]) -> np.ndarray:
    """A label image in which outline k has label k + 1. Where outlines overlap, the later one shows."""
    from skimage.measure import grid_points_in_poly

    mask = np.zeros(shape, np.uint32)
    for label, outline in enumerate(outlines, 1):
        rings = [ring[:, ::-1] - 0.5 for ring in outline.rings]
        vertices = np.concatenate(rings)
        low = np.clip(np.floor(vertices.min(axis=0)), 0, shape).astype(int)
        high = np.clip(np.ceil(vertices.max(axis=0)) + 1, 0, shape).astype(int)
        window = mask[low[0] : high[0], low[1] : high[1]]
        inside = np.zeros(window.shape, bool)
        for ring in rings:
            inside ^= grid_points_in_poly(window.shape, ring - low)
        window[inside] = label
    return mask
