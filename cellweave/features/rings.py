"""A ring round each cell, in which to measure what is stained outside the nucleus."""

from collections.abc import Sequence

import numpy as np

from cellweave._runtime import kernel


def rings(mask: np.ndarray, width: float, spacing: Sequence[float]) -> np.ndarray:
    """Each background pixel within `width` pixels of a cell gets the nearest cell's label, and the rest 0."""
    step = np.array((np.inf, *spacing)[-3:]) / spacing[-1]
    reach = np.minimum(width / step, (1, *mask.shape)[-3:]).astype(np.int64)
    labels = np.ascontiguousarray(mask, f"u{mask.itemsize}").reshape((1, *mask.shape)[-3:])
    nearest, out = np.full(labels.shape, np.nextafter(np.float32(width**2), np.inf)), np.zeros_like(labels)
    _spread(labels, reach, np.nan_to_num(step, posinf=0), nearest, out)
    return out.reshape(mask.shape)


@kernel
def _spread(
    labels: np.ndarray, reach: np.ndarray, step: np.ndarray, nearest: np.ndarray, out: np.ndarray
) -> None:
    """out[q] = labels[p] for the labelled p that minimises |step (q - p)|², where q is background.

    Arrays are (z, y, x). `nearest` starts at the bound on that, and `reach` is the bound in pixels along each
    axis. Only a pixel beside the background can be the nearest.
    """
    depth, height, width = labels.shape
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                if not labels[z, y, x] or (
                    labels[z, y, max(x - 1, 0)]
                    and labels[z, y, min(x + 1, width - 1)]
                    and labels[z, max(y - 1, 0), x]
                    and labels[z, min(y + 1, height - 1), x]
                    and labels[max(z - 1, 0), y, x]
                    and labels[min(z + 1, depth - 1), y, x]
                ):
                    continue
                for k in range(max(z - reach[0], 0), min(z + reach[0] + 1, depth)):
                    for i in range(max(y - reach[1], 0), min(y + reach[1] + 1, height)):
                        across = (step[0] * (k - z)) ** 2 + (step[1] * (i - y)) ** 2
                        for j in range(max(x - reach[2], 0), min(x + reach[2] + 1, width)):
                            if across + (j - x) ** 2 < nearest[k, i, j] and not labels[k, i, j]:
                                nearest[k, i, j], out[k, i, j] = across + (j - x) ** 2, labels[z, y, x]
