"""The pose of one image on another, with no start: every rotation, mirrored or not, and every shift."""

import numpy as np
from scipy import fft

from cellweave.registration.pyramid import Pyramid
from cellweave.transforms.filters import blur
from cellweave.transforms.resampling import lattice, read_linear

_CANDIDATES = 4


def _even_contrast(detail: np.ndarray) -> np.ndarray:
    """Faint structure counts nearly as much as strong edges, so that an outline alone cannot decide."""
    known = np.nan_to_num(detail)
    energy = blur(known * known, 5)
    return known / np.sqrt(energy + 0.1 * energy.mean() + 1e-20)


def significance(target: np.ndarray, pulled: np.ndarray) -> float:
    """By how many standard deviations two details agree better as they lie than at any other shift."""
    unshared = 0 * target * pulled
    first, second = (fft.rfft2(_even_contrast(detail + unshared)) for detail in (target, pulled))
    agreement = fft.irfft2(first * second.conj(), target.shape)
    # Other shifts overlap only in part, so they understate the spread when little is shared.
    return float(agreement[0, 0] / (agreement.std() + 1e-20) * np.sqrt(np.isfinite(unshared).mean()))


def search(target: np.ndarray, level: int, moving: Pyramid, scale: float) -> np.ndarray:
    """The best few matrices from full-size reference pixels to the frame's, which are `scale` times finer.

    Shifts are scored all at once by FFT. The sign is ignored, since contrast may be inverted.
    """
    step = 2**level
    source = moving.level_for(step * scale)
    detail, zoom = _even_contrast(moving.detail(source)), step * scale / 2**source
    side = int(np.hypot(*detail.shape) / zoom) + 1
    padded = [fft.next_fast_len(length + side, real=True) for length in target.shape]
    spectrum = fft.rfft2(_even_contrast(target), padded).conj()
    canvas, centre = lattice((side, side), ((1 - side) / 2,) * 2), (np.array(detail.shape) - 1) / 2
    # A multiple of four, with steps that move the smaller image's rim by about five pixels.
    turns = 4 * int(np.clip(min(side, np.hypot(*target.shape)) / 7, 8, 30))
    scores, matrices = np.empty((2, turns)), np.empty((2, turns, 2, 3))
    for mirrored, turn in np.ndindex(2, turns):
        cos, sin = np.cos(2 * np.pi * turn / turns), np.sin(2 * np.pi * turn / turns)
        linear = zoom * np.array([[cos, -sin], [sin, cos]]) * [1, 1 - 2 * mirrored]
        turned = read_linear(detail, (canvas.reshape(-1, 2) @ linear.T + centre).reshape(canvas.shape), 0)
        agreement = np.abs(fft.irfft2(spectrum * fft.rfft2(turned, padded), padded))
        peak = np.array(np.unravel_index(agreement.argmax(), padded))
        shift = np.where(peak < side, peak, peak - padded) + canvas[0, 0]
        corner = (linear @ (shift + 0.5 / step - 0.5) + centre + 0.5) * 2**source - 0.5
        scores[mirrored, turn] = agreement.max() / (
            np.linalg.norm(agreement) / np.sqrt(agreement.size) + 1e-20
        )
        matrices[mirrored, turn] = np.column_stack([linear * 2**source / step, corner])
    peaks = (scores >= np.roll(scores, 1, axis=1)) & (scores >= np.roll(scores, -1, axis=1))
    best = np.argsort(-scores[peaks], kind="stable")[:_CANDIDATES]
    # Poses that score far below the best are not worth refining.
    return matrices[peaks][best][scores[peaks][best] >= 0.7 * scores.max()]
