"""The descriptors by a plain loop over the libraries: the baseline, and the tests' oracle."""

import mahotas
import numpy as np
import pyefd
from skimage import feature, measure, morphology

from cellweave.features.descriptors.fourier import HARMONICS
from cellweave.features.descriptors.texture import LBP_POINTS, LBP_RADII
from cellweave.features.descriptors.zernike import DEGREE, DISC


def describe_with_libraries(mask: np.ndarray, image: np.ndarray, levels: int) -> list[dict[str, np.ndarray]]:
    """One dictionary a cell, with an array for each family."""
    padded = np.pad(image, 3, "edge")
    return [_describe(region, padded, levels) for region in measure.regionprops(mask, image)]


def _describe(region, padded: np.ndarray, levels: int) -> dict[str, np.ndarray]:
    inside, values = region.image, region.image_intensity[region.image].astype(float)
    grey = np.zeros(inside.shape, np.uint16)
    grey[inside] = np.minimum((values - values.min()) / (np.ptp(values) or 1) * levels, levels - 1) // 1 + 1
    found = {
        "haralick": mahotas.features.haralick(
            grey, ignore_zeros=True, return_mean=True, use_x_minus_y_variance=True
        ),
        "skeleton": morphology.skeletonize(inside).sum(),
        "axes": np.array([region.axis_major_length, region.axis_minor_length]),
        "area": region.area,
    }
    if inside.ndim == 3:
        return found
    radius = DISC * np.sqrt(sum(region.inertia_tensor_eigvals) + 1 / 6)
    outline = max(measure.find_contours(np.pad(inside, 1), 0.5, fully_connected="high"), key=len)
    harmonics = pyefd.elliptic_fourier_descriptors(outline, HARMONICS).reshape(-1, 2, 2)
    semi_axes = np.linalg.svd(harmonics, compute_uv=False).ravel()
    window = padded[tuple(slice(part.start, part.stop + 6) for part in region.slice)]
    codes = [
        feature.local_binary_pattern(window, LBP_POINTS, reach, "uniform")[3:-3, 3:-3][inside].astype(int)
        for reach in LBP_RADII
    ]
    return found | {
        "perimeter": region.perimeter_crofton,
        "zernike": mahotas.features.zernike_moments(inside, radius, DEGREE)[1:],
        "fourier": semi_axes[1:] / semi_axes[0],
        "lbp": np.concatenate([np.bincount(code, minlength=LBP_POINTS + 2) / len(code) for code in codes]),
    }
