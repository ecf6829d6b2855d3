"""Gauss-Newton refinement of a warp by local correlation.

Around each place the frame is modelled as a multiple of the target plus noise. The multiple and the
noise are fitted there, so a place counts by its signal-to-noise ratio, r^2 / (1 - r^2) for a local
correlation r: stain, bleaching and parts that do not correspond need no special handling.
"""

from typing import NamedTuple

import numpy as np

from cellweave.registration.kernels import BLOCK, block_sums
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp, spline_on
from cellweave.transforms.filters import blur

# Lengths are in pixels of the level in hand, so the penalties mean the same at any resolution.
_WINDOW = 9 / BLOCK
_BENDING = 50.0
_STRETCHING = 1.5
_KNOT = 12
_MOST_SPANS = 32
_SETTLED = 0.05
# No place is believed to be freer of noise than this share of its variance.
_FLOOR = 0.05
# Detail that only one image has makes the curvature look larger than it is.
_OVERSHOOT = 1.3


class Evidence(NamedTuple):
    """What each block says of the remaining shift: a precision (yy, yx, xx), and that times the shift."""

    precision: np.ndarray
    pull: np.ndarray
    correlation: float  # the mean of the local ones; negative if contrast is inverted


def weigh(target: np.ndarray, pulled: np.ndarray) -> Evidence:
    sums = np.empty((11, *(-(-side // BLOCK) for side in target.shape)), np.float32)
    block_sums(target, pulled, sums)
    count, ff, mm, fm = (blur(plane, _WINDOW) for plane in sums[:4])
    # Flat areas must not look like perfect matches.
    ff += 1e-3 * ff.mean() + 1e-12
    mm += 1e-3 * mm.mean() + 1e-12
    scale = np.sqrt(ff * mm)
    local = fm / scale
    overall = float(np.average(local, weights=np.sqrt(scale)))
    sign = 1 if overall >= 0 else -1
    local = np.maximum(sign * local, 0)
    gain = sign * local * np.sqrt(mm / ff)
    weight = gain * count / (mm * (1 + _FLOOR - local**2))
    return Evidence(weight * gain * sums[8:], weight * (gain * sums[4:6] - sums[6:8]), overall)


def knot_spacing(shape: tuple[int, ...], level: int) -> float:
    side = float(np.sqrt(shape[0] * shape[1]))
    return max(_KNOT * 2**level, min(32, side / 8), side / _MOST_SPANS)


def refine(
    warp: Warp, targets: list[np.ndarray], moving: Pyramid, level: int, rounds: int, stiffness: float = 1
) -> Warp:
    """Bring the frame's detail at one level closer to all `targets`, without folding."""
    step = 2**level
    warp = warp.with_knots(knot_spacing(warp.shape, level)).balanced()
    bending = stiffness * _BENDING * (step / warp.knot) ** 2
    for _ in range(rounds):
        pulled = warp.pull(moving, level)
        evidence = [weigh(target, pulled) for target in targets]
        precision = np.sum([item.precision for item in evidence], axis=0, dtype=float)
        pull = np.sum([item.pull for item in evidence], axis=0, dtype=float)
        spline = spline_on(warp.shape, warp.knot, pull.shape[1:], step * BLOCK)
        change = _OVERSHOOT * spline.step(warp.coefficients / step, precision, pull, bending, _STRETCHING)
        moved = warp.moved(step * change)
        if moved is None:
            break
        warp, mass = moved, precision[0] + precision[2]
        if np.sum(mass * spline(change) ** 2) <= _SETTLED**2 * mass.sum():
            break
    return warp
