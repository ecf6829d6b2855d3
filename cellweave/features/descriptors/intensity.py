"""How bright a cell is, how the light is spread within it, and how sharp it is. 2D and 3D."""

import numpy as np

from cellweave._runtime import kernel
from cellweave.features.pixels import BACKGROUND, MARGIN, Pixels

_QUANTILES = {"min": 0.0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1.0}
_RINGS = 4


def standardise(pixels: Pixels, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's mean and standard deviation, and each pixel's contrast: its z-score within its cell."""
    mean = pixels.mean(values)
    deviation = values - pixels.spread(mean)
    std = np.sqrt(pixels.mean(deviation**2))
    return mean, std, deviation / pixels.spread(np.where(std > 0, std, 1))


def intensity(
    pixels: Pixels, flat: np.ndarray, mean: np.ndarray, std: np.ndarray, contrast: np.ndarray
) -> dict[str, np.ndarray]:
    """Columns whose names end in `_z` are in standard deviations from the cell's mean."""
    background = _background(pixels, flat)
    columns = {
        "mean": mean,
        "std": std,
        "signal": mean - background,
        "total_signal": (mean - background) * pixels.area * pixels.spacing.prod(),
        "skewness": pixels.mean(contrast**2 * contrast),
        "kurtosis": pixels.mean((contrast**2) ** 2),
        "mass_shift": np.linalg.norm(pixels.mean(pixels.offset * contrast), axis=0) / pixels.gyration,
    }
    return columns | _quantiles(pixels, contrast) | _rings(pixels, contrast) | _edges(pixels, flat, std)


def _background(pixels: Pixels, flat: np.ndarray) -> float:
    """The median of an even sample of the pixels outside every cell."""
    image = np.s_[MARGIN:-MARGIN,] * pixels.ndim
    sample = np.s_[..., ::3, ::3]
    values, owner = (array.reshape(pixels.shape)[image][sample] for array in (flat, pixels.owner))
    outside = values[owner == BACKGROUND]
    return float(np.median(outside)) if len(outside) else 0.0


def _quantiles(pixels: Pixels, contrast: np.ndarray) -> dict[str, np.ndarray]:
    # One sort serves all cells, once each is shifted clear of the others.
    shift = pixels.row * (2 * np.abs(contrast).max() + 1)
    ordered = np.sort(contrast + shift) - shift
    return {
        f"{name}_z": ordered[pixels.start[:-1] + np.round(share * (pixels.area - 1)).astype(int)].round(6)
        for name, share in _QUANTILES.items()
    }


def _rings(pixels: Pixels, contrast: np.ndarray) -> dict[str, np.ndarray]:
    """Mean contrast in nested ellipses that follow the cell's shape."""
    precision, square = np.linalg.inv(pixels.covariance), np.zeros(len(contrast))
    for a, b in zip(*np.triu_indices(pixels.ndim), strict=True):
        square += pixels.spread(precision[:, a, b] * (1 + (a != b))) * pixels.offset[a] * pixels.offset[b]
    ring = np.minimum(square * (_RINGS / (pixels.ndim + 2)), _RINGS - 1).astype(int) + _RINGS * pixels.row
    total, count = (np.bincount(ring, weights, _RINGS * pixels.count) for weights in (contrast, None))
    means = (total / np.maximum(count, 1)).reshape(-1, _RINGS)
    return {f"ring_{k + 1}_z": column for k, column in enumerate(means.T)}


def _edges(pixels: Pixels, flat: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
    """Sharpness inside the cell and the drop across its outline, in the image plane."""
    sums = np.zeros((pixels.count, 6))
    steps = np.concatenate([pixels.strides[-2:], -pixels.strides[-2:]])
    _sum_edges(pixels.start, pixels.index, pixels.owner, flat, steps, sums)
    inner, slope, curvature, outer, drop, drop_square = sums.T
    inner, scale, drop = np.maximum(inner, 1), np.where(std > 0, std, 1), drop / outer
    return {
        "gradient": slope / inner,
        "curvature": curvature / inner,
        "edge_drop": drop,
        "edge_drop_z": drop / scale,
        "edge_spread_z": np.sqrt(np.maximum(drop_square / outer - drop**2, 0)) / scale,
    }


@kernel
def _sum_edges(
    start: np.ndarray,
    index: np.ndarray,
    owner: np.ndarray,
    flat: np.ndarray,
    steps: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill `sums`, (cells, 6), from the `flat` image and the `start`, `index` and `owner` of `Pixels`.

    For inner pixels: their count, and the sums of mean |rise| and of |mean rise| to the neighbours. For
    edges: their count, and the sums of the drop across them and of its square.
    """
    for cell in range(len(sums)):
        for pixel in index[start[cell] : start[cell + 1]]:
            inside, slope, curvature, level = 0, 0.0, 0.0, np.float64(flat[pixel])
            for step in steps:
                if owner[pixel + step] == cell:
                    rise = flat[pixel + step] - level
                    inside, slope, curvature = inside + 1, slope + abs(rise), curvature + rise
                else:
                    drop = np.float64(flat[pixel - step]) - flat[pixel + 2 * step]
                    sums[cell, 3] += 1
                    sums[cell, 4] += drop
                    sums[cell, 5] += drop * drop
            if inside == len(steps):
                sums[cell, 0] += 1
                sums[cell, 1] += slope / inside
                sums[cell, 2] += abs(curvature) / inside
