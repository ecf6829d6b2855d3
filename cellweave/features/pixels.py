"""A label image as one list of pixels a cell, which every descriptor reads.

Work then follows the number of pixels, even for a cell whose pieces lie far apart.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from cellweave.features.measure import measure

BACKGROUND = -1
MARGIN = 3  # the farthest that any descriptor looks beyond a cell


class Pixels:
    """The pixels of the cell in row i are `start[i]:start[i + 1]`, in raster order.

    `index` and `owner` refer to the flattened image with a margin, so a neighbour is a fixed step away.
    """

    def __init__(self, mask: np.ndarray, spacing: tuple[float, ...] | None = None) -> None:
        self.regions = measure(mask)
        self.ndim, self.count = mask.ndim, len(self.regions.label)
        self.spacing = np.array(spacing or (1.0,) * mask.ndim, float)
        padded = np.pad(mask, MARGIN)
        self.shape, self.strides = padded.shape, np.cumprod([1, *padded.shape[:0:-1]])[::-1]
        index = np.flatnonzero(padded != 0)
        row = np.searchsorted(self.regions.label, padded.ravel()[index].astype(np.int64))
        self.owner = np.full(padded.size, BACKGROUND, np.int32)
        self.owner[index] = row
        # NumPy sorts 16-bit keys by radix.
        order = np.argsort(row.astype(np.min_scalar_type(self.count)), kind="stable")
        self.index, self.row = index[order], row[order]
        self.area = self.regions.area
        self.start = np.concatenate([[0], np.cumsum(self.area, dtype=np.int64)])
        self.position = np.stack(np.unravel_index(self.index, self.shape)) - MARGIN
        """(d, pixels) coordinates."""
        self.offset = (self.position - self.spread(self.regions.centroid.T)) * self.spacing[:, None]
        """(d, pixels) from the cell's centroid, scaled by the spacing."""
        self.covariance = self.regions.solid_covariance(self.spacing)
        self.gyration = np.sqrt(np.trace(self.covariance, axis1=1, axis2=2))
        """Each cell's root mean square radius."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum values given a pixel, along the last axis, over each cell."""
        return np.add.reduceat(values, self.start[:-1], axis=-1, dtype=np.float64)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / self.area

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Repeat values given a cell, along the last axis, for each of its pixels."""
        return np.repeat(values, np.diff(self.start), axis=-1)

    def has_neighbour(self, step: int) -> np.ndarray:
        """Whether the pixel `step` further on is part of the same cell."""
        return self.owner[self.index + step] == self.row

    def flatten(self, channel: np.ndarray) -> np.ndarray:
        """One channel of the image, laid out like `owner`."""
        return np.pad(finite(channel), MARGIN, "edge").ravel()


def directions(ndim: int) -> np.ndarray:
    """One of each opposite pair of a pixel's neighbours: 4 in 2D, 13 in 3D."""
    return np.array([step for step in product((-1, 0, 1), repeat=ndim) if step > (0,) * ndim])


def finite(channel: np.ndarray) -> np.ndarray:
    """A channel as float32, with each NaN or infinity replaced by the nearest real value."""
    channel = channel.astype(np.float32, copy=False)
    missing = ~np.isfinite(channel)
    if missing.all():
        return np.zeros_like(channel)
    if missing.any():
        nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
        return channel[tuple(nearest)]
    return channel
