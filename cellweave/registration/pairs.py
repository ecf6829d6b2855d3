"""One frame onto its target: find the pose, judge it against chance, and refine it from coarse to fine."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cellweave.registration.pose import search, significance
from cellweave.registration.pyramid import Pyramid, level_under
from cellweave.registration.refine import refine, weigh
from cellweave.registration.warp import Warp

Details = Callable[[int], np.ndarray]

# Unrelated images reach a significance of about 7, because the best of many poses is taken.
_SIGNIFICANT = 8.5
_THUMBNAIL_SIDE = 110
_LARGEST_SIDE = 4096
_POSE_STIFFNESS = 30
_WORTH_REFINING = 0.25
_ROUNDS = 8


class Pose(NamedTuple):
    warp: Warp
    significance: float
    correlation: float

    @property
    def convincing(self) -> bool:
        """Small or plain images cannot reach a high significance, but they can agree almost perfectly."""
        return self.significance > (_SIGNIFICANT if abs(self.correlation) < 0.85 else _SIGNIFICANT / 2)


def levels(shape: tuple[int, ...]) -> range:
    """The levels at which a reference of this shape is compared, coarsest first."""
    coarsest = min(level_under(shape, _THUMBNAIL_SIDE), int(np.log2(min(shape) / 8)))
    return range(coarsest, min(level_under(shape, _LARGEST_SIDE), coarsest) - 1, -1)


def judge(warp: Warp, target: Details, moving: Pyramid) -> Pose:
    """Fit the two coarsest levels, too stiffly to imitate a match, and measure the agreement."""
    first = levels(warp.shape)[:2]
    for level in first:
        warp = refine(warp, [target(level)], moving, level, 6, _POSE_STIFFNESS)
    pulled = warp.pull(moving, first[-1])
    return Pose(
        warp, abs(significance(target(first[-1]), pulled)), weigh(target(first[-1]), pulled).correlation
    )


def _attempts(shape: tuple[int, ...], moving: Pyramid) -> Iterator[tuple[int, float]]:
    """(level, scale) to search at, most likely first."""
    coarse = levels(shape)[:2]
    yield coarse[0], 1
    by_size = np.sqrt(np.prod(moving.shape) / np.prod(shape))
    if abs(np.log(by_size)) > 0.1:
        yield coarse[0], by_size
    if len(coarse) == 2 and coarse[1] >= level_under(shape, 1.5 * _THUMBNAIL_SIDE):
        yield coarse[1], 1
    for quarter in (1, -1, 2, -2, 3, -3, 4, -4):
        yield coarse[0], 2 ** (quarter / 4)


def find_pose(start: Warp, target: Details, moving: Pyramid, usual: float) -> Pose:
    """Keep to `start` if it has nearly the `usual` significance, as in a time-lapse. Else search."""
    best = judge(start, target, moving)
    if best.convincing and best.significance > 0.9 * usual:
        return best
    # A symmetric object fits in several poses. It has most likely not turned over since the last frame.
    to_beat = 1.1 * best.significance
    for level, scale in _attempts(start.shape, moving):
        for matrix in search(target(level), level, moving, scale):
            pose = judge(Warp.affine(start.shape, matrix), target, moving)
            if pose.significance > to_beat or (pose.convincing and not best.convincing):
                best, to_beat = pose, pose.significance
        if best.convincing:
            break
    return best


def descend(warp: Warp, targets: Callable[[int], list[np.ndarray]], moving: Pyramid) -> tuple[Warp, int]:
    """Refine down to full resolution, or to the last level whose detail corresponds, and say which."""
    every = levels(warp.shape)
    reached = every[0]
    for level in every:
        if level < every[0] - 1:
            pulled = warp.pull(moving, level)
            if all(abs(weigh(target, pulled).correlation) < _WORTH_REFINING for target in targets(level)):
                break
        warp, reached = refine(warp, targets(level), moving, level, _ROUNDS), level
    return warp, reached
