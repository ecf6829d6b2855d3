"""Read an image at arbitrary positions, loading only the part that they touch."""

from typing import Any

import numpy as np

from cellweave._runtime import run_chunks
from cellweave.transforms import kernels


def lattice(shape: tuple[int, ...], origin: Any = (0, 0), spacing: float = 1) -> np.ndarray:
    """The (*shape, axes) positions of a regular grid, along as many axes as `origin` has."""
    points = np.empty((*shape[: len(origin)], len(origin)))
    for axis, start in enumerate(origin):
        points[..., axis] = (start + spacing * np.arange(shape[axis])).reshape(
            -1, *[1] * (len(origin) - 1 - axis)
        )
    return points


def read_volume(volume: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Trilinear values of a (z, y, x, channels) array at (n, 3) points. It is constant beyond its edges."""
    values = np.empty((len(points), volume.shape[3]))
    kernels.sample_volume(
        np.ascontiguousarray(volume, np.float32), np.ascontiguousarray(points, float), values
    )
    return values


def read_between(
    image: np.ndarray, probes: np.ndarray, step: int, shape: tuple[int, ...], fill: float, nearest: bool
) -> np.ndarray:
    """A 2D or 3D image of `shape`. `probes` say where every `step`th pixel, and one more, is in `image`."""
    channels = image.shape[len(shape) :]
    kind = {"b": np.dtype(np.uint8), "f": np.promote_types(image.dtype, np.float32)}.get(
        image.dtype.kind, image.dtype
    )
    volume = np.require(image, kind, ["C", "W"]).reshape(*(1, *image.shape[: len(shape)])[-3:], -1)
    if len(shape) == 2:
        probes = np.pad([probes, probes], [(0, 0)] * 3 + [(1, 0)])
    out = np.full((*(1, *shape)[-3:], volume.shape[3]), fill, kind)
    kernels.warp(
        volume, np.ascontiguousarray(probes), step, nearest, kind.kind != "f", np.empty(probes.shape[2:]), out
    )
    return out.reshape(*shape, *channels).astype(image.dtype, copy=False)


def read_linear(image: np.ndarray, points: np.ndarray, fill: float, threads: int | None = 1) -> np.ndarray:
    """Bilinear values of a (rows, columns, ...) array at (..., 2) points, as floats."""
    planes = np.ascontiguousarray(image, np.promote_types(image.dtype, np.float32))
    planes = planes.reshape(*image.shape[:2], -1)
    flat = np.ascontiguousarray(points, float).reshape(-1, 2)
    values = np.empty((len(flat), planes.shape[2]), planes.dtype)
    run_chunks(kernels.sample, len(flat), planes, flat, float(fill), values, threads=threads, grain=32768)
    return values.reshape(*points.shape[:-1], *image.shape[2:])


def read_nearest(image: np.ndarray, points: np.ndarray, fill: float) -> np.ndarray:
    """The values of the pixels that hold the (..., 2) points."""
    y, x = np.floor(points[..., 0] + 0.5), np.floor(points[..., 1] + 0.5)
    inside = (y >= 0) & (y < image.shape[0]) & (x >= 0) & (x < image.shape[1])
    values = np.full((*points.shape[:-1], *image.shape[2:]), fill, image.dtype)
    values[inside] = image[y[inside].astype(np.intp), x[inside].astype(np.intp)]
    return values


def read_window(image: Any, points: np.ndarray, fill: float, nearest: bool) -> np.ndarray | float:
    """Values, in the image's own type, from anything that can be sliced: NumPy, Zarr or Dask."""
    low, high = [], []
    for axis in range(2):
        along = points[..., axis].ravel()
        first, last = np.fmin.reduce(along), np.fmax.reduce(along)
        if not (last >= -0.5 and first <= image.shape[axis] - 0.5):
            return fill
        low.append(int(max(first, 0)))
        high.append(int(min(last + 2, image.shape[axis])))
    part = np.asarray(image[low[0] : high[0], low[1] : high[1]])
    if nearest:
        return read_nearest(part, points - low, fill)
    values = read_linear(part, points - low, fill)
    return values if part.dtype.kind == "f" else np.rint(values, out=values)


def corner_weights(points: np.ndarray, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """For (n, 2) points inside a grid: the flat indices of the four nodes around each, and their weights."""
    corner, share = np.divmod(points, 1)
    u, v = share.T
    index = (corner @ [columns, 1]).astype(int)[:, None] + [0, 1, columns, columns + 1]
    return index, np.column_stack([(1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v])
