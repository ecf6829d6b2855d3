"""Mend a 2D watershed by shape: join parts that make one ellipse, and part a mask that is two.

Of all shapes with the covariance C, the ellipse has the most area, 4π √det C. What a mask lacks of that is
its misfit. Halving an ellipse adds a misfit of 6% of its area, so a mask that is only a little bent stays.
"""

import numpy as np

from cellweave._runtime import kernel

_TURNS, _STEPS = 12, 24  # the directions of a cut, and its places along each
# In discs of the typical radius: a nucleus's area, at most and at least, and the misfit that a cut saves.
_LARGEST, _SMALLEST, _SAVED = 2.5, 0.4, 0.12
# The most misfit, as a share of the area, after a join and after a cut. A ragged nucleus has more.
_JOINED, _PARTED = 0.035, 0.07


def mend_by_shape(index: np.ndarray, mask: np.ndarray, shape: tuple[int, ...], radius: float) -> np.ndarray:
    """The `mask`, numbered from 0, of each pixel at a flat `index`. Some numbers may fall out of use."""
    y, disc = np.floor((index + 0.5) / shape[1]), np.pi * radius**2
    x = index - y * shape[1]
    sums = _sums(y, x, mask, mask.max(initial=-1) + 1)
    first, second = _touching(index, mask, shape)
    union = sums[:, first] + sums[:, second]
    one = (_misfit(union) < _JOINED * union[0]) & (union[0] < _LARGEST * disc)
    joined = np.arange(sums.shape[1])
    joined[second[one]] = first[one]
    return _part(y, x, joined[mask], np.array([np.bincount(joined, own) for own in sums]), disc)


def _touching(index: np.ndarray, mask: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of masks that share an edge, the lower number first."""
    labels, pairs = np.zeros(np.prod(shape) + shape[1], np.int32), []
    labels[index] = ours = mask + 1
    for step in 1, shape[1]:
        theirs = labels[index + step]
        other = np.flatnonzero((theirs > 0) & (theirs != ours))
        other = other[(index[other] + 1) % shape[1] > 0] if step == 1 else other
        low, high = np.sort([ours[other], theirs[other]], axis=0) - 1
        pairs.append(low * len(mask) + high)
    return np.divmod(np.unique(np.concatenate(pairs)), len(mask))


def _part(y: np.ndarray, x: np.ndarray, mask: np.ndarray, sums: np.ndarray, disc: float) -> np.ndarray:
    """Each mask's best straight cut, if it is good enough. The new masks get further numbers."""
    misfit = _misfit(sums)
    suspect = (misfit > _SAVED * disc) & (sums[0] > disc)
    rows, sums = np.flatnonzero(suspect[mask]), sums[:, suspect]
    if not len(rows):
        return mask
    own, area = (np.cumsum(suspect) - 1)[mask[rows]], sums[0]
    y, x = y[rows] - (sums[1] / area)[own], x[rows] - (sums[2] / area)[own]
    best, beyond = np.minimum(misfit[suspect] - _SAVED * disc, _PARTED * area), np.zeros(len(rows), bool)
    spread, first = _sums(y, x, own, len(area))[3:] / area, own * _STEPS
    for angle in np.arange(_TURNS) * np.pi / _TURNS:
        sin, cos = np.sin(angle), np.cos(angle)
        # The steps span three standard deviations of the mask.
        scale = _STEPS / 3 / np.sqrt([sin * sin, 2 * sin * cos, cos * cos] @ spread + 1e-9)
        step = ((sin * y + cos * x) * scale[own] + _STEPS / 2).clip(0, _STEPS - 1).astype(int)
        before = _sums(y, x, first + step, len(area) * _STEPS).reshape(6, -1, _STEPS).cumsum(axis=2)
        after = before[..., -1:] - before
        left = np.where(
            np.minimum(before[0], after[0]) > _SMALLEST * disc, _misfit(before) + _misfit(after), np.inf
        )
        beyond = np.where((left.min(axis=1) < best)[own], step > left.argmin(axis=1)[own], beyond)
        best = np.minimum(best, left.min(axis=1))
    parted = mask.copy()
    parted[rows[beyond]] = len(suspect) + own[beyond]
    return parted


def _sums(y: np.ndarray, x: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """(6, count): the sums of 1, y, x, y², yx and x² over each group of pixels."""
    sums = np.zeros((count, 6))
    _add_up(y, x, group, sums)
    return sums.T


@kernel
def _add_up(y: np.ndarray, x: np.ndarray, group: np.ndarray, sums: np.ndarray) -> None:
    """sums[group[k]] += (1, y, x, y², yx, x²) of pixel k. `sums` is (groups, 6), and the rest (pixels,)."""
    for k in range(len(group)):
        row, down, across = group[k], y[k], x[k]
        for term, value in enumerate((1.0, down, across, down * down, down * across, across * across)):
            sums[row, term] += value


def _misfit(sums: np.ndarray) -> np.ndarray:
    y, x, yy, yx, xx = sums[1:] / np.maximum(sums[0], 1)
    # A pixel is a square, whose own variance is 1/12.
    determinant = (yy - y * y + 1 / 12) * (xx - x * x + 1 / 12) - (yx - y * x) ** 2
    return 4 * np.pi * np.sqrt(determinant.clip(0)) * (sums[0] > 0) - sums[0]
