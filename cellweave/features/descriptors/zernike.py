"""Zernike moments of 2D cells (Teague 1980), scaled as in mahotas."""

from functools import cache
from math import factorial

import numpy as np

from cellweave._runtime import kernel
from cellweave.features.pixels import Pixels

DEGREE = 8
DISC = 1.75  # in root mean square radii; a round cell ends at 1.41
ORDERS = [(n, m) for n in range(DEGREE + 1) for m in range(n % 2, n + 1, 2)]
_LAYOUT_DEGREE = 5


def zernike(pixels: Pixels) -> dict[str, np.ndarray]:
    """Magnitudes for the mask. They do not change when the cell turns."""
    return _magnitudes(moments(pixels, np.ones(len(pixels.index))))


def pattern_and_layout(pixels: Pixels, contrast: np.ndarray) -> tuple[dict[str, np.ndarray], ...]:
    """Magnitudes for the standardised intensity; and the low moments with their phase, which do turn."""
    values = moments(pixels, contrast)
    layout = {}
    for (n, m), value in zip(ORDERS, values, strict=True):
        if m and n <= _LAYOUT_DEGREE:
            layout[f"cos_{n}_{m}"], layout[f"sin_{n}_{m}"] = value.real, value.imag
    # With no angular part a moment is real, and its sign tells a bright rim from a bright centre.
    signed = {f"{n}_0": value.real for (n, m), value in zip(ORDERS, values, strict=True) if n and not m}
    return _magnitudes(values) | signed, layout


def _magnitudes(values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{n}_{m}": np.abs(value) for (n, m), value in zip(ORDERS, values, strict=True) if n}


def moments(pixels: Pixels, weight: np.ndarray) -> np.ndarray:
    """(orders, cells) complex moments of a weight given a pixel, over the number of pixels in the disc."""
    powers = np.zeros((pixels.count, DEGREE + 1, DEGREE // 2 + 1), np.complex128)
    _sum_powers(pixels.start, pixels.offset, DISC * pixels.gyration, weight, powers)
    return _polynomials() @ powers.reshape(pixels.count, -1).T


@cache
def _polynomials() -> np.ndarray:
    """Each Zernike polynomial in terms of z^m |z|^2k."""
    table = np.zeros((len(ORDERS), DEGREE + 1, DEGREE // 2 + 1))
    for row, (n, m) in enumerate(ORDERS):
        half = (n - m) // 2
        for k in range(half + 1):
            size = factorial(n - half + k) / (factorial(half - k) * factorial(m + k) * factorial(k))
            table[row, m, k] = (-1) ** (half - k) * size * (n + 1) / np.pi
    return table.reshape(len(ORDERS), -1)


@kernel
def _sum_powers(
    start: np.ndarray, offset: np.ndarray, radius: np.ndarray, weight: np.ndarray, powers: np.ndarray
) -> None:
    """powers[cell, m, k] = the mean of weight * (x + iy)^m * (x² + y²)^k over the pixels in the unit disc.

    x and y are `offset`, (2, pixels), over `radius`, (cells,). `start` groups the pixels by cell.
    """
    for cell in range(len(radius)):
        inside, sums = 0, powers[cell]
        for pixel in range(start[cell], start[cell + 1]):
            x, y = offset[1, pixel] / radius[cell], offset[0, pixel] / radius[cell]
            square = x * x + y * y
            if square > 1:
                continue
            inside += 1
            angular = complex(weight[pixel], 0)
            for m in range(DEGREE + 1):
                radial = 1.0
                for k in range((DEGREE - m) // 2 + 1):
                    sums[m, k] += complex(angular.real * radial, angular.imag * radial)
                    radial *= square
                angular *= complex(x, y)
        for m in range(DEGREE + 1):
            for k in range(DEGREE // 2 + 1):
                sums[m, k] *= 1 / max(inside, 1)
