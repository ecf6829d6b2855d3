"""The joint pass over a time-lapse: all frames against their mean, with deformation that is smooth in time.

The motion is split into courses in time (slow to fast) and modes in space (smooth to rough), chosen so
that each product of the two is seen through independent noise of equal size. The fit is then a Wiener
filter, whose strength is read from the data for each course: jerky motion is not smoothed away.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from cellweave._runtime import thread_map
from cellweave.registration.kernels import BLOCK
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.refine import Evidence, weigh
from cellweave.registration.warp import Warp, spline_on
from cellweave.transforms.resampling import lattice

_FEWEST_FRAMES = 5
_MOST_FRAMES = 48
_MOST_PIXELS = 2**26
_SPANS = 10
_PASSES = 5
# A narrow band of fine detail: coarse texture that changes slowly would be taken for drift.
_BAND = (1.4, 2.6)
_NEAR_FRAMES = 40.0
_REACH_IN_KNOTS = 1.75
# Neighbouring blocks share noise, which the likelihood does not know.
_CAUTION = 2.5


def agree(
    warps: dict[int, Warp], read: Callable[[int], np.ndarray], level: int, threads: int | None
) -> dict[int, Warp]:
    """Better warps. `warps` is in frame order, and `read` gives a frame's grey values."""
    frames = list(warps)
    if len(frames) < _FEWEST_FRAMES:
        return warps
    pixels = np.prod(warps[frames[0]].shape) / 4**level
    length = int(np.clip(_MOST_PIXELS / pixels, 2 * _FEWEST_FRAMES, _MOST_FRAMES))
    improved: dict[int, Warp] = {}
    for times in np.array_split(frames, -(-len(frames) // length)):
        run = times.tolist()
        pyramids = list(thread_map(lambda index: Pyramid(read(index), _BAND), run, threads))
        agreed = _agree_run([warps[index] for index in run], pyramids, times, level, threads)
        improved.update(zip(run, agreed, strict=True))
    return improved


def _agree_run(
    warps: list[Warp], pyramids: list[Pyramid], times: np.ndarray, level: int, threads: int | None
) -> list[Warp]:
    shape, step = warps[0].shape, 2**level
    fine = min(warp.knot for warp in warps)
    knot = max(np.sqrt(shape[0] * shape[1]) / _SPANS, fine)
    for number in range(_PASSES):
        pairs = zip(warps, pyramids, strict=True)
        pulled = np.array(list(thread_map(lambda pair: pair[0].pull(pair[1], level), pairs, threads)))
        evidence = _against_mean(pulled, threads)
        if number == 0 and not _one_scene(pulled, evidence):
            break
        warps = [warp.with_knots(fine).balanced() for warp in warps]
        coarse = [warp.with_knots(knot) for warp in warps]
        changes, kept = _wiener_step(coarse, evidence, step, times)
        for index, (warp, part) in enumerate(zip(warps, coarse, strict=True)):
            # Detail too fine for the modes is trusted once, as far as the roughest of them are.
            detail = warp.coefficients - part.with_knots(fine).coefficients
            change = replace(part, coefficients=changes[index]).with_knots(fine).coefficients
            warps[index] = warp.moved(change - (number == 0) * (1 - kept) * detail) or warp
    return warps


def _against_mean(pulled: np.ndarray, threads: int | None) -> list[Evidence]:
    """Each frame against a mean of the others, in which near frames count more."""
    frames, known = range(len(pulled)), np.isfinite(pulled)
    apart = np.subtract.outer(frames, frames)
    mix = (np.exp(-0.5 * (apart / _NEAR_FRAMES) ** 2) * (apart != 0)).astype(np.float32)
    share = np.tensordot(mix, known.astype(np.float32), 1)
    means = np.tensordot(mix, np.where(known, pulled, 0), 1) / np.where(share > 0, share, np.nan)
    return list(thread_map(lambda index: weigh(means[index], pulled[index]), frames, threads))


def _one_scene(pulled: np.ndarray, evidence: list[Evidence]) -> bool:
    """Whether the mean is a better target than the frame before. In a stack of sections it is a blur."""
    neighbours = [weigh(pulled[i - 1], pulled[i]).correlation for i in range(1, len(pulled), 3)]
    means = [item.correlation for item in evidence]
    return bool(min(means) > 0 and np.median(means) > np.median(neighbours) - 0.05)


def _roughness_matrix(rows: int, columns: int) -> np.ndarray:
    """The precision of a Gaussian process over the control points, with any affine map free."""
    knots = lattice((rows, columns)).reshape(-1, 2)
    squared = ((knots[:, None] - knots) ** 2).sum(axis=2)
    precision = np.linalg.inv(np.exp(-0.5 * squared / _REACH_IN_KNOTS**2) + 1e-3 * np.eye(len(knots)))
    affine = np.column_stack([knots, np.ones(len(knots))])
    tied = precision @ affine
    return np.kron(np.eye(2), precision - tied @ np.linalg.solve(affine.T @ tied, tied.T))


def _wiener_step(
    warps: list[Warp], evidence: list[Evidence], step: int, times: np.ndarray
) -> tuple[np.ndarray, float]:
    """Changes to all coefficients, and the share of a rough mode that the filter lets through."""
    spline = spline_on(warps[0].shape, warps[0].knot, evidence[0].pull.shape[1:], step * BLOCK)
    precision = spline.normal_matrix(np.mean([item.precision for item in evidence], axis=0, dtype=float))
    precision += 1e-6 * precision.diagonal().max() * np.eye(len(precision))
    weights = np.array([item.precision[::2].sum() for item in evidence], float)
    weights /= weights.mean()

    roughness, modes = eigh(_roughness_matrix(*spline.shape[1:]), precision)
    roughness = np.maximum(roughness, 0)
    speed = np.diff(np.eye(len(times)), axis=0) / np.sqrt(np.diff(times))[:, None]
    # The first course is constant. It would move all frames alike, and so aligns nothing.
    courses = eigh(speed.T @ speed, np.diag(weights))[1][:, 1:]
    fields = np.array([warp.coefficients.ravel() for warp in warps]) / step
    now = (courses.T * weights) @ fields @ precision @ modes
    seen = now + courses.T @ np.array([spline.project(item.pull).ravel() for item in evidence]) @ modes

    # Six modes are affine. The rougher half lie mostly where the images show nothing.
    used = slice(6, len(roughness) // 2)
    strengths = np.logspace(-6, 5, 111) / np.median(roughness[used])
    variance = 1 + 1 / np.outer(roughness[used], strengths)
    cost = np.log(variance).mean(axis=0) + np.log(seen[:, used] ** 2 @ (1 / variance) + 1e-30)
    gain = 1 / (1 + _CAUTION * np.outer(strengths[cost.argmin(axis=1)], roughness))
    changes = step * courses @ (gain * seen - now) @ modes.T
    return changes.reshape(-1, *spline.shape), float(gain[0, used.stop])
