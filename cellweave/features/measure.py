"""Measure every region of a label image in one compiled pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel

_CAPACITY = 1 << 15
# Columns of `sums`, after the pixel count: z, y, x, then zz, zy, zx, yy, yx, xx.
_PRODUCTS = np.array([[4, 5, 6], [5, 7, 8], [6, 8, 9]])
_GEOMETRY = 10


class Regions(NamedTuple):
    """Sums over each region, in order of label. Those of separate tiles add up: see `merge`."""

    label: np.ndarray
    sums: np.ndarray  # geometry, each channel's sum, then each channel's count of NaN pixels
    minima: np.ndarray  # z, y, x
    maxima: np.ndarray
    ndim: int

    @property
    def area(self) -> np.ndarray:
        """Pixels or voxels, (n,)."""
        return self.sums[:, 0]

    @property
    def centroid(self) -> np.ndarray:
        """(n, ndim), with the first pixel's centre at 0."""
        return self.sums[:, 4 - self.ndim : 4] / self.sums[:, :1]

    @property
    def covariance(self) -> np.ndarray:
        """Central second moments of the pixel centres, (n, ndim, ndim)."""
        products, centroid = self.sums[:, _PRODUCTS[-self.ndim :, -self.ndim :]], self.centroid
        return products / self.area[:, None, None] - centroid[:, :, None] * centroid[:, None, :]

    def solid_covariance(self, spacing: Sequence[float] | np.ndarray) -> np.ndarray:
        """The same in the unit of `spacing`, with a pixel as a box, so that no cell is infinitely thin."""
        return (self.covariance + np.eye(self.ndim) / 12) * np.outer(spacing, spacing)

    @property
    def low(self) -> np.ndarray:
        """The bounding box's first pixel, (n, ndim)."""
        return self.minima[:, -self.ndim :].astype(np.int64)

    @property
    def high(self) -> np.ndarray:
        """One past the bounding box's last pixel, (n, ndim)."""
        return self.maxima[:, -self.ndim :].astype(np.int64) + 1

    @property
    def intensity_mean(self) -> np.ndarray:
        """(n, channels), over the pixels that are not NaN."""
        middle = (_GEOMETRY + self.sums.shape[1]) // 2
        counts = self.sums[:, :1] - self.sums[:, middle:]
        return self.sums[:, _GEOMETRY:middle] / np.where(counts > 0, counts, np.nan)


def measure(mask: np.ndarray, image: np.ndarray | None = None, origin: Sequence[int] = ()) -> Regions:
    """Measure a 2D or 3D mask of non-negative integers, and `image` (channels last) under it.

    `origin` is the position of the mask's first pixel when it is a tile of a larger one.
    """
    shape = (1, *mask.shape)[-3:]
    # One signature for signed and unsigned, writable and read-only: each would be compiled anew.
    labels = _read_only(mask).view(f"u{mask.itemsize}").reshape(shape)
    if image is None:
        image = np.empty((*shape, 0), np.uint8)
    elif image.dtype.kind == "b" or image.dtype == np.float16:
        image = image.astype(np.float32)
    channels = image.shape[-1] if image.ndim > mask.ndim else 1
    pixels = _read_only(image).reshape(*shape, channels)
    corner = np.array((0, 0, 0, *origin)[-3:], np.float64)
    capacity = min(max(_CAPACITY, 2 * shape[2]), mask.size + shape[2])
    parts: list[Regions] = []
    row = 0
    while not parts or row < shape[0] * shape[1]:
        slots = np.zeros(1 << (2 * capacity).bit_length(), np.int32)
        label, sums = np.empty(capacity, np.int64), np.empty((capacity, _GEOMETRY + 2 * channels))
        minima, maxima = np.empty((2, capacity, 3))
        row, count = _scan(labels, pixels, corner, row, slots, label, sums, minima, maxima)
        parts.append(Regions(label[:count], sums[:count], minima[:count], maxima[:count], mask.ndim))
    return merge(parts)


def merge(parts: Sequence[Regions]) -> Regions:
    """Join the measurements of tiles. A region that crosses their borders is counted once."""
    label, sums, minima, maxima = (np.concatenate([part[field] for part in parts]) for field in range(4))  # type: ignore[misc]
    order = np.argsort(label, kind="stable")
    label, sums, minima, maxima = label[order], sums[order], minima[order], maxima[order]
    starts = np.flatnonzero(np.diff(label, prepend=0))
    if len(starts) < len(label):
        label, sums = label[starts], np.add.reduceat(sums, starts)
        minima, maxima = np.minimum.reduceat(minima, starts), np.maximum.reduceat(maxima, starts)
    return Regions(label, sums, minima, maxima, parts[0].ndim)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).view()
    view.flags.writeable = False
    return view


@helper
def _find_slot(slots: np.ndarray, label: np.ndarray, value: int) -> int:
    """Open addressing, so that memory follows the number of regions and not the largest label."""
    last = len(slots) - 1
    slot = np.int64((np.uint64(value) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)) & last
    while slots[slot] and label[slots[slot] - 1] != value:
        slot = (slot + 1) & last
    return slot  # type: ignore[return-value]


@helper
def _run_end(line: np.ndarray, begin: int) -> int:
    """Where the value at `begin` stops. Eight pixels are compared in one instruction."""
    end, value = begin, line[begin]
    while end + 8 <= len(line):
        same = True
        for step in range(8):
            same &= line[np.uint64(end + step)] == value
        if not same:
            break
        end += 8
    while end < len(line) and line[np.uint64(end)] == value:
        end += 1
    return end


@helper
def _add_run(sums: np.ndarray, z: float, y: float, x: float, length: int) -> None:
    """Add `length` pixels from x onward, in closed form."""
    sum_x = length * x + length * (length - 1) // 2
    sums[0] += length
    sums[1] += length * z
    sums[2] += length * y
    sums[3] += sum_x
    sums[4] += length * z * z
    sums[5] += length * z * y
    sums[6] += z * sum_x
    sums[7] += length * y * y
    sums[8] += y * sum_x
    sums[9] += length * x * (x + length - 1) + (length - 1) * length * (2 * length - 1) // 6


@kernel
def _scan(
    labels: np.ndarray,
    pixels: np.ndarray,
    corner: np.ndarray,
    first_row: int,
    slots: np.ndarray,
    label: np.ndarray,
    sums: np.ndarray,
    minima: np.ndarray,
    maxima: np.ndarray,
) -> tuple[int, int]:
    """Add runs of equal `labels`, (z, y, x), until the tables may fill. Returns the next row and the count.

    `sums`, `minima` and `maxima` have a row for each `label` found, through the hash table `slots`. The sums
    begin with those of 1, z, y, x and their products, over the region's pixels.
    """
    depth, height, width = labels.shape
    count = 0
    for row in range(first_row, depth * height):
        if count + width > len(label):
            return row, count
        line, values = labels[row // height, row % height], pixels[row // height, row % height]
        z, y = corner[0] + row // height, corner[1] + row % height
        end = 0
        while end < width:
            begin, value = end, line[end]
            end = _run_end(line, begin)
            if value == 0:
                continue
            slot = _find_slot(slots, label, np.int64(value))
            if not slots[slot]:
                label[count] = value
                for column in range(sums.shape[1]):
                    sums[count, column] = 0
                for column in range(minima.shape[1]):
                    minima[count, column], maxima[count, column] = np.inf, -np.inf
                count += 1
                slots[slot] = count
            region = slots[slot] - 1
            total, low, high = sums[region], minima[region], maxima[region]
            _add_run(total, z, y, corner[2] + begin, end - begin)
            low[0], low[1], low[2] = min(low[0], z), min(low[1], y), min(low[2], corner[2] + begin)
            high[0], high[1], high[2] = z, max(high[1], y), max(high[2], corner[2] + end - 1)
            for channel in range(values.shape[1]):
                level = 0.0
                for x in range(begin, end):
                    level += np.float64(values[np.uint64(x), channel])
                if np.isnan(level):
                    level = 0.0
                    for x in range(begin, end):
                        pixel = np.float64(values[np.uint64(x), channel])
                        if np.isnan(pixel):
                            total[_GEOMETRY + values.shape[1] + channel] += 1
                        else:
                            level += pixel  # type: ignore[assignment]
                total[_GEOMETRY + channel] += level
    return depth * height, count
