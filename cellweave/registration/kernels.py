"""Compiled loops of the intensity method. NaN marks a pixel that takes no part."""

import numpy as np

from cellweave._runtime import kernel
from cellweave.transforms.kernels import bilinear

BLOCK = 4


@kernel
def read_along_spline(
    image: np.ndarray, controls: np.ndarray, across: np.ndarray, first: np.ndarray, out: np.ndarray
) -> None:
    """Read an image where a spline leads. `controls` is (2, rows, knots): the spline, already evaluated down.

    `across` is the basis at each column, which is zero but for the four knots from `first`.
    """
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            y = x = 0.0
            for offset in range(4):
                knot = np.uint64(first[column] + offset)
                y += across[column, knot] * controls[0, row, knot]
                x += across[column, knot] * controls[1, row, knot]
            out[row, column] = bilinear(image, y, x, 0, np.nan)


@kernel
def block_sums(fixed: np.ndarray, moving: np.ndarray, sums: np.ndarray) -> None:
    """For each block of pixels, with f fixed, m moving and (y, x) the gradient of f, the sums of

    1, ff, mm, fm, yf, xf, ym, xm, yy, yx, xx.
    """
    rows, columns = fixed.shape
    for i in range(sums.shape[1]):
        for j in range(sums.shape[2]):
            n = ff = mm = fm = yf = xf = ym = xm = yy = yx = xx = np.float32(0)
            for row in range(max(i * BLOCK, 1), min((i + 1) * BLOCK, rows - 1)):
                for column in range(max(j * BLOCK, 1), min((j + 1) * BLOCK, columns - 1)):
                    f, m = fixed[row, column], moving[row, column]
                    y = (fixed[row + 1, column] - fixed[row - 1, column]) * np.float32(0.5)
                    x = (fixed[row, column + 1] - fixed[row, column - 1]) * np.float32(0.5)
                    if not np.isnan(f + m + y + x):
                        n, ff, mm, fm = n + np.float32(1), ff + f * f, mm + m * m, fm + f * m
                        yf, xf, ym, xm = yf + y * f, xf + x * f, ym + y * m, xm + x * m
                        yy, yx, xx = yy + y * y, yx + y * x, xx + x * x
            for index, value in enumerate((n, ff, mm, fm, yf, xf, ym, xm, yy, yx, xx)):
                sums[index, i, j] = value
