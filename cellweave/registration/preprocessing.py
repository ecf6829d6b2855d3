"""From an image as it was saved to what the methods compare."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

SMALLEST_SIDE = 16


class Picture(NamedTuple):
    """One frame: grey values scaled to 0..1, NaN where unknown, and its mask unless absent or empty."""

    grey: np.ndarray
    mask: np.ndarray | None

    @property
    def blank(self) -> bool:
        return not np.fmax.reduce(self.grey, axis=None) > 0


def normalise(image: np.ndarray) -> np.ndarray:
    """Float32 from 0 to 1. Hot pixels are clipped, and values that are not finite become NaN."""
    known = np.isfinite(image)
    values = image[known]
    if not values.size:
        return np.full(image.shape, np.nan, np.float32)
    low, high = np.quantile(values[:: 1 + values.size // 2**16].astype(float), [0.0002, 0.9998])
    if low == high:
        low, high = float(values.min()), float(values.max())
    scaled = np.clip((image - low) / (high - low or 1), 0, 1).astype(np.float32)
    scaled[~known] = np.nan
    return scaled


def prepare(image: np.ndarray, mask: np.ndarray | None = None) -> Picture:
    """`image` is (rows, columns) or (rows, columns, channels). Every channel counts the same."""
    grey = normalise(image if image.ndim == 2 else image[..., 0])
    if image.ndim == 3:
        for channel in range(1, image.shape[2]):
            grey += normalise(image[..., channel])
        grey = normalise(grey)
    return Picture(grey, mask != 0 if mask is not None and mask.any() else None)


def near_mask(picture: Picture) -> np.ndarray:
    """The grey values, NaN away from the mask.

    A margin is kept, because the edge in the image is a better guide than the edge of a mask.
    """
    if picture.mask is None:
        return picture.grey
    margin = 6 + int(0.05 * np.sqrt(np.count_nonzero(picture.mask)))
    return np.where(ndimage.maximum_filter(picture.mask, 2 * margin + 1), picture.grey, np.float32(np.nan))
