"""Elliptic Fourier descriptors of 2D outlines (Kuhl and Giardina 1982)."""

import numpy as np

from cellweave._runtime import kernel, routine
from cellweave.features.pixels import Pixels

HARMONICS = 8


def fourier(pixels: Pixels) -> dict[str, np.ndarray]:
    """The two semi-axes of each harmonic's ellipse, over the first one's major axis.

    Unlike normalised coefficients, they do not jump when a nearly round cell turns, and ignore mirroring.
    """
    coefficients = np.zeros((pixels.count, 2, HARMONICS), np.complex128)
    corners = np.empty(4 * int(pixels.area.max()) + 1, np.complex128)
    seen = np.zeros(len(pixels.owner), bool)
    _describe_outlines(pixels.start, pixels.index, pixels.owner, pixels.shape[1], seen, corners, coefficients)
    forward, backward = np.abs(coefficients).transpose(1, 2, 0)
    major, minor = forward + backward, np.abs(forward - backward)
    columns = {}
    for harmonic in range(HARMONICS):
        if harmonic:
            columns[f"major_{harmonic + 1}"] = major[harmonic] / major[0]
        columns[f"minor_{harmonic + 1}"] = minor[harmonic] / major[0]
    return columns


@routine
def _trace(owner: np.ndarray, width: int, first: int, seen: np.ndarray, corners: np.ndarray) -> int:
    """Walk clockwise from the top edge of pixel `first`, through the midpoints of the pixels' outer edges."""
    pixel, dy, dx, count = first, 0, 1, 0
    while count == 0 or pixel != first or dx != 1:
        seen[pixel] |= dx == 1
        corners[count] = complex(pixel % width + dy / 2, pixel // width - dx / 2)
        count += 1
        ahead = pixel + dy * width + dx
        outward = ahead - dx * width + dy
        if owner[outward] == owner[first]:
            pixel, dy, dx = outward, -dx, dy
        elif owner[ahead] == owner[first]:
            pixel = ahead
        else:
            dy, dx = dx, -dy
    corners[count] = corners[0]
    return count


@routine
def _transform(corners: np.ndarray, count: int, coefficients: np.ndarray) -> None:
    """The polygon's Fourier coefficients by arc length: those that turn forward, then backward."""
    length = 0.0
    for k in range(count):
        length += abs(corners[k + 1] - corners[k])
    for harmonic in range(HARMONICS):
        coefficients[0, harmonic] = coefficients[1, harmonic] = 0
    travelled, side = 0.0, corners[0] - corners[count - 1]
    before = side * (1 / abs(side))
    for k in range(count):
        side = corners[k + 1] - corners[k]
        heading = side * (1 / abs(side))
        angle = 2 * np.pi * travelled / length
        turn, phase = complex(np.cos(angle), np.sin(angle)), 1 + 0j
        for harmonic in range(HARMONICS):
            phase *= turn
            bend = (heading - before) * (length / (harmonic + 1) ** 2)
            coefficients[0, harmonic] += bend * phase.conjugate()
            coefficients[1, harmonic] += bend * phase
        travelled, before = travelled + abs(side), heading


@kernel
def _describe_outlines(
    start: np.ndarray,
    index: np.ndarray,
    owner: np.ndarray,
    width: int,
    seen: np.ndarray,
    corners: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Fill each cell's row of `coefficients` with the elliptic Fourier series of its longest outline.

    `start`, (cells + 1,), `index` and `owner` are those of `Pixels`. `seen` and `corners` are scratch.
    """
    for cell in range(len(start) - 1):
        longest = 0
        for pixel in index[start[cell] : start[cell + 1]]:
            if owner[pixel - width] != cell and not seen[pixel]:
                count = _trace(owner, width, pixel, seen, corners)
                if count > longest:
                    longest = count
                    _transform(corners, count, coefficients[cell])
