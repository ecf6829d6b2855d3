"""Part nuclei that touch with no neck between them: two ellipses fit their mask, and one does not.

Of all shapes with the covariance C, the ellipse has the most area, 4π √det C. What a mask lacks of that is
its misfit. Halving an ellipse adds a misfit of 6% of its area, so a mask that is only a little bent stays.
"""

import numpy as np

_TURNS, _STEPS = 12, 24  # the directions of a cut, and its places along each
# In discs of the typical radius: the least area of a pair and of a part, and the misfit that a cut must save.
_PAIR, _PART, _SAVED = 1.5, 0.6, 0.12
_LEFT = 0.05  # the misfit that may remain, as a share of the area; a ragged nucleus has more


def part_pairs(y: np.ndarray, x: np.ndarray, mask: np.ndarray, radius: float) -> np.ndarray:
    """Each pixel's `mask`, numbered from 0, after the best straight cuts. New masks get further numbers."""
    disc, count = np.pi * radius**2, mask.max(initial=-1) + 1
    large = np.flatnonzero((np.bincount(mask) > _PAIR * disc)[mask])
    sums = _sums(y[large], x[large], mask[large], count)
    misfit = _misfit(sums)
    suspect = misfit > _SAVED * disc
    rows, sums = large[suspect[mask[large]]], sums[:, suspect]
    if not len(rows):
        return mask
    own, area = (np.cumsum(suspect) - 1)[mask[rows]], sums[0]
    y, x = y[rows] - (sums[1] / area)[own], x[rows] - (sums[2] / area)[own]
    best, beyond = np.minimum(misfit[suspect] - _SAVED * disc, _LEFT * area), np.zeros(len(rows), bool)
    for angle in np.arange(_TURNS) * np.pi / _TURNS:
        along = np.sin(angle) * y + np.cos(angle) * x
        reach = 1.5 * np.sqrt(np.bincount(own, along**2) / area + 1e-9)
        step = ((along / reach[own] + 1) * _STEPS / 2).clip(0, _STEPS - 1).astype(int)
        before = _sums(y, x, own * _STEPS + step, len(area) * _STEPS).reshape(6, -1, _STEPS).cumsum(axis=2)
        after = before[..., -1:] - before
        left = np.where(
            np.minimum(before[0], after[0]) > _PART * disc, _misfit(before) + _misfit(after), np.inf
        )
        beyond = np.where((left.min(axis=1) < best)[own], step > left.argmin(axis=1)[own], beyond)
        best = np.minimum(best, left.min(axis=1))
    parted = mask.copy()
    parted[rows[beyond]] = count + own[beyond]
    return parted


def _sums(y: np.ndarray, x: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """(6, count): the sums of 1, y, x, y², yx and x² over each group of pixels."""
    return np.array([np.bincount(group, term, count) for term in (None, y, x, y * y, y * x, x * x)], float)


def _misfit(sums: np.ndarray) -> np.ndarray:
    y, x, yy, yx, xx = sums[1:] / np.maximum(sums[0], 1)
    # A pixel is a square, whose own variance is 1/12.
    determinant = (yy - y * y + 1 / 12) * (xx - x * x + 1 / 12) - (yx - y * x) ** 2
    return 4 * np.pi * np.sqrt(determinant.clip(0)) * (sums[0] > 0) - sums[0]
