"""Haralick's co-occurrence features and local binary patterns."""

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.features.pixels import Pixels, directions

LEVELS = 16
LBP_POINTS, LBP_RADII = 8, (1, 2)
_HARALICK = (
    "energy",
    "contrast",
    "correlation",
    "variance",
    "homogeneity",
    "sum_average",
    "sum_variance",
    "sum_entropy",
    "entropy",
    "difference_variance",
    "difference_entropy",
    "information_1",
    "information_2",
)


def grey_levels(pixels: Pixels, values: np.ndarray) -> np.ndarray:
    """Each cell's own range in LEVELS steps, from 1, so that a stain's gain and offset do not matter."""
    low, high = (bound.reduceat(values, pixels.start[:-1]) for bound in (np.minimum, np.maximum))
    share = (values - pixels.spread(low)) / pixels.spread(np.where(high > low, high - low, 1))
    return np.minimum(share * LEVELS, LEVELS - 1).astype(np.uint8) + 1


def haralick(pixels: Pixels, values: np.ndarray) -> dict[str, np.ndarray]:
    """Thirteen features, averaged over the directions in which the cell has neighbouring pixels."""
    grey = np.zeros(len(pixels.owner), np.uint8)
    grey[pixels.index] = grey_levels(pixels, values)
    steps = directions(pixels.ndim) @ pixels.strides
    features = np.zeros((pixels.count, len(_HARALICK)))
    matrix, tallies = np.empty((LEVELS + 1, LEVELS + 1), np.int64), np.empty((3, 2 * LEVELS + 1), np.int64)
    _haralick(pixels.start, pixels.index, pixels.owner, grey, steps, matrix, tallies, features)
    return dict(zip(_HARALICK, features.T, strict=True))


@helper
def _summarise(counts: np.ndarray, total: int) -> tuple[float, float, float]:
    """The mean, variance and entropy of a histogram."""
    mean = square = entropy = 0.0
    for value in range(len(counts)):
        if counts[value]:
            share = counts[value] / total
            mean, square = mean + share * value, square + share * value * value
            entropy -= share * np.log2(share)
    return mean, max(square - mean * mean, 0.0), entropy


@helper
def _add_features(matrix: np.ndarray, total: int, tallies: np.ndarray, features: np.ndarray) -> None:
    levels, sums, differences = tallies[0], tallies[1], tallies[2]
    for k in range(len(levels)):
        levels[k] = sums[k] = differences[k] = 0
    energy = homogeneity = entropy = 0.0
    for i in range(1, LEVELS + 1):
        for j in range(1, LEVELS + 1):
            count = matrix[i, j] + matrix[j, i]
            if count:
                share = count / total
                levels[i] += count
                sums[i + j] += count
                differences[abs(i - j)] += count
                energy += share * share
                homogeneity += share / (1 + (i - j) ** 2)
                entropy -= share * np.log2(share)
    _, variance, level_entropy = _summarise(levels, total)
    sum_average, sum_variance, sum_entropy = _summarise(sums, total)
    difference, difference_variance, difference_entropy = _summarise(differences, total)
    contrast = difference_variance + difference**2
    information = max(2 * level_entropy - entropy, 0.0)
    features[0] += energy
    features[1] += contrast
    features[2] += 1 - contrast / (2 * variance) if variance > 0 else 1.0
    features[3] += variance
    features[4] += homogeneity
    features[5] += sum_average
    features[6] += sum_variance
    features[7] += sum_entropy
    features[8] += entropy
    features[9] += difference_variance
    features[10] += difference_entropy
    features[11] -= information / level_entropy if level_entropy > 0 else 0.0
    features[12] += np.sqrt(1 - np.exp(-2 * information))


@kernel
def _haralick(
    start: np.ndarray,
    index: np.ndarray,
    owner: np.ndarray,
    grey: np.ndarray,
    steps: np.ndarray,
    matrix: np.ndarray,
    tallies: np.ndarray,
    features: np.ndarray,
) -> None:
    """Fill `features`, (cells, k), with Haralick's statistics, averaged over the directions `steps`.

    `start`, `index` and `owner` are those of `Pixels`. For each direction, matrix[i, j] counts the cell's
    pixels of `grey` level i whose neighbour in the cell has level j.
    """
    for cell in range(len(features)):
        used = 0
        for step in steps:
            for i in range(LEVELS + 1):
                for j in range(LEVELS + 1):
                    matrix[i, j] = 0
            pairs = 0
            for pixel in index[start[cell] : start[cell + 1]]:
                if owner[pixel + step] == cell:
                    matrix[grey[pixel], grey[pixel + step]] += 1
                    pairs += 1
            if pairs:
                _add_features(matrix, 2 * pairs, tallies, features[cell])
                used += 1
        for k in range(features.shape[1]):
            features[cell, k] /= max(used, 1)


def local_binary_patterns(pixels: Pixels, flat: np.ndarray) -> dict[str, np.ndarray]:
    """The share of a 2D cell's pixels with each rotation-invariant uniform pattern, at each radius."""
    angle = 2 * np.pi * np.arange(LBP_POINTS) / LBP_POINTS
    columns: dict[str, np.ndarray] = {}
    for radius in LBP_RADII:
        fraction, whole = np.modf(np.round(radius * np.array([-np.sin(angle), np.cos(angle)]), 5) + radius)
        steps = pixels.strides @ (whole.astype(np.int64) - radius)
        counts = np.zeros((pixels.count, LBP_POINTS + 2))
        _count_patterns(pixels.start, pixels.index, flat, pixels.shape[1], steps, fraction, counts)
        columns |= {f"r{radius}_{code}": count / pixels.area for code, count in enumerate(counts.T)}
    return columns


@helper
def _between(low: float, high: float, fraction: float) -> float:
    return low + fraction * (high - low)


@kernel
def _count_patterns(
    start: np.ndarray,
    index: np.ndarray,
    flat: np.ndarray,
    width: int,
    steps: np.ndarray,
    fraction: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Fill `counts`, (cells, LBP_POINTS + 2), with each cell's uniform local binary patterns.

    A pixel's bin is the number of points on its circle that are as bright, or the last if that changes more
    than twice around it. A point lies `steps` and `fraction`, (2, points), away in the `flat` image.
    """
    for cell in range(len(counts)):
        for pixel in index[start[cell] : start[cell + 1]]:
            ones, changes, before = 0, 0, False
            for k in range(LBP_POINTS):
                above, below = np.uint64(pixel + steps[k]), np.uint64(pixel + steps[k] + width)
                top = _between(flat[above], flat[above + np.uint64(1)], fraction[1, k])
                bottom = _between(flat[below], flat[below + np.uint64(1)], fraction[1, k])
                bright = _between(top, bottom, fraction[0, k]) >= flat[np.uint64(pixel)]
                ones, changes, before = ones + bright, changes + ((k > 0) & (bright != before)), bright
            counts[cell, ones if changes <= 2 else LBP_POINTS + 1] += 1
