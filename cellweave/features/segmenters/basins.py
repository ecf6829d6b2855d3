"""The compiled steps of the nucleus segmenter: a distance transform and a watershed, in 2D or 3D."""

from itertools import product

import numpy as np

from cellweave._runtime import helper, kernel


def depth(inside: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the background, for pixels that are `step` long. The image's edge is none."""
    squared = np.where(inside, np.float32(np.sum(np.square(step * inside.shape))), np.float32(0))
    for axis in reversed(range(inside.ndim)):
        before, squared = squared.ravel(), squared.copy()
        width = int(np.prod(inside.shape[axis + 1 :]))
        _nearest_along(before, inside.shape[axis], width, np.float32(step[axis]), squared.ravel())
    return np.sqrt(squared, out=squared)


@kernel
def _nearest_along(squared: np.ndarray, length: int, width: int, step: float, out: np.ndarray) -> None:
    """out[a, i, b] = min over j of squared[a, j, b] + (step (i - j))².

    Both are flat arrays of shape (any, length, width), and `out` starts as a copy.
    """
    for place in range(len(squared)):
        least = squared[place]
        if least > 0:
            i, apart = place // width % length, 1
            while (step * apart) ** 2 < least and apart < length:
                if i >= apart:
                    least = min(least, squared[place - apart * width] + (step * apart) ** 2)
                if i + apart < length:
                    least = min(least, squared[place + apart * width] + (step * apart) ** 2)
                apart += 1
            out[place] = least


def watershed(height: np.ndarray, inside: np.ndarray, neck: float) -> tuple[np.ndarray, np.ndarray]:
    """The flat index and the basin, from 0, of each pixel that is `inside`.

    Two basins are one where the pass between them is less than `neck` below the lower summit.
    """
    padded = np.pad(np.ascontiguousarray(inside), 1)
    places, index = np.flatnonzero(padded), np.flatnonzero(inside)
    rows = np.full(padded.size, -1, np.int32)
    rows[places] = np.arange(len(places), dtype=np.int32)
    offsets = np.array([own for own in product((-1, 0, 1), repeat=inside.ndim) if any(own)])
    heights, summit = height.ravel()[index], np.empty(len(places), np.int32)
    joined = np.arange(len(places), dtype=np.int32)
    _climb(rows, places, offsets @ padded.strides, heights, np.float32(neck), summit, joined)
    is_summit = summit == np.arange(len(summit))
    return index, (np.cumsum(is_summit) - 1)[summit]


@helper
def _root(parent: np.ndarray, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@kernel
def _climb(
    rows: np.ndarray,
    places: np.ndarray,
    steps: np.ndarray,
    height: np.ndarray,
    neck: float,
    summit: np.ndarray,
    joined: np.ndarray,
) -> None:
    """Fill `summit` with the highest pixel of the basin that each pixel climbs into.

    `places`, `height`, `summit` and the identity `joined` have one row a pixel. `rows` is the flat, padded
    image of those rows, with -1 outside, and `steps` lead to a pixel's neighbours in it.
    """
    for row in range(len(places)):
        best = row
        for step in steps:
            other = rows[places[row] + step]
            if other >= 0 and height[other] > height[best]:
                best = other
        summit[row] = best
    for row in range(len(places)):
        summit[row] = _root(summit, row)
    for row in range(len(places)):
        for step in steps[: len(steps) // 2]:
            other = rows[places[row] + step]
            if other >= 0 and summit[other] != summit[row]:
                lower = min(height[summit[row]], height[summit[other]])
                if lower - min(height[row], height[other]) < neck:
                    first, second = _root(joined, summit[row]), _root(joined, summit[other])
                    if height[first] < height[second]:
                        first, second = second, first
                    joined[second] = first
    for row in range(len(places)):
        summit[row] = _root(joined, summit[row])
