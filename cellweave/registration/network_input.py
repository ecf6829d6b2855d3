"""The paper's preprocessing: histogram matching, padding and resizing, a bilateral filter and the mask."""

import numpy as np
from skimage.exposure import match_histograms
from skimage.restoration import denoise_bilateral

from cellweave.registration.preprocessing import Picture
from cellweave.transforms import Transform
from cellweave.transforms.filters import blur

_BILATERAL_SHARE = 4.4 / 256


def onto_square(shape: tuple[int, ...], side: int) -> Transform:
    """Centres an image in a square, and scales that square to `side` pixels."""
    scale = side / max(shape)
    offset = (side - 1) / 2 - scale * (np.array(shape) - 1) / 2
    return Transform.from_matrix(np.column_stack([scale * np.eye(2), offset]))


def _shown(picture: Picture) -> np.ndarray:
    known = np.isfinite(picture.grey)
    return known if picture.mask is None or not picture.mask[known].any() else known & picture.mask


def network_input(picture: Picture, reference: Picture, placement: Transform, side: int) -> np.ndarray:
    """The picture as the network sees it, on the square that `placement` leads to."""
    shown = _shown(picture)
    grey = np.zeros_like(picture.grey)
    grey[shown] = match_histograms(picture.grey[shown], reference.grey[_shown(reference)])
    smooth = blur(grey, max(0.4 * max(reference.grey.shape) / side, 0.2))
    small = placement.apply_to_image(smooth, (side, side))
    inside = placement.apply_to_labels(shown, (side, side))
    steps = np.abs(np.diff(small))[inside[:, 1:]]
    # The paper's colour sigma of 3.9 would be a plain blur here, so it follows the noise.
    noise, reach = (float(np.median(steps)) if steps.size else 0) + 1e-3, _BILATERAL_SHARE * side
    filtered = denoise_bilateral(small, 2 * int(1.5 * reach) + 1, 2 * noise, reach, mode="edge")
    return np.asarray(filtered, np.float32)
