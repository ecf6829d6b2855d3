"""The default method: each frame in turn onto the reference and the frames before it, then all together."""

from collections.abc import Iterable, Iterator

import numpy as np

from cellweave._runtime import thread_map
from cellweave.registration.consistency import agree
from cellweave.registration.job import BLANK, NO_MATCH, Fit, Job
from cellweave.registration.pairs import descend, find_pose, levels
from cellweave.registration.preprocessing import near_mask
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp
from cellweave.transforms import Transform

_MEMORY = 0.6


def _unit(detail: np.ndarray) -> np.ndarray:
    return detail / np.sqrt(np.mean(np.nan_to_num(detail) ** 2) + np.float32(1e-20))


class _Recent:
    """A fading mean of the frames aligned so far, on the reference's pixels.

    It follows a scene that changes. The reference stays a second target, which stops errors from adding up
    for as long as, and wherever, it still resembles the frames.
    """

    def __init__(self, reference: Pyramid) -> None:
        self._reference = reference
        self._means: dict[int, np.ndarray] = {}

    def detail(self, level: int) -> np.ndarray:
        return self._means[level] if level in self._means else self._reference.detail(level)

    def targets(self, level: int) -> list[np.ndarray]:
        return [self._reference.detail(level), *([self._means[level]] if level in self._means else [])]

    def add(self, warp: Warp, moving: Pyramid, finest: int, sign: int) -> None:
        for level in range(finest, levels(warp.shape)[0] + 1):
            old, new = _unit(self.detail(level)), sign * _unit(warp.pull(moving, level))
            mixed = _MEMORY * old + (1 - _MEMORY) * new
            self._means[level] = np.where(np.isnan(mixed), np.fmax(old, new), mixed)


def _follow(
    reference: Pyramid, frames: Iterable[tuple[Pyramid | None, Warp | None]]
) -> Iterator[tuple[Warp, int, str]]:
    """Each frame's warp, its finest level and its problem. A frame that fails changes nothing."""
    recent, warp = _Recent(reference), Warp.affine(reference.shape, np.eye(2, 3))
    usual, finest = np.inf, levels(reference.shape)[-1]
    for moving, start in frames:
        if moving is None:
            yield warp, finest, BLANK
            continue
        pose = find_pose(start or warp, recent.detail, moving, usual)
        if pose.convincing:
            (warp, finest), usual = descend(pose.warp, recent.targets, moving), pose.significance
            recent.add(warp, moving, finest, 1 if pose.correlation > 0 else -1)
        yield warp, finest, "" if pose.convincing else NO_MATCH


def register_by_intensity(job: Job, starts: list[Fit] | None = None) -> list[Fit]:
    """A frame starts from its entry in `starts`, if that is sound, else from the frame before it."""
    first = Pyramid(near_mask(job.read(job.reference)))

    def load(index: int) -> tuple[Pyramid | None, Warp | None]:
        picture = job.read(index)
        fit = starts[index] if starts else None
        start = Warp.near(first.shape, fit.transform) if fit and not fit.problem else None
        return None if picture.blank else Pyramid(near_mask(picture)), start

    warps, problems = {job.reference: Warp.affine(first.shape, np.eye(2, 3))}, {job.reference: ""}
    reached = []
    for side in job.outwards():
        followed = _follow(first, thread_map(load, side, job.threads))
        for index, (warp, level, problem) in zip(job.watch(side, "Registering"), followed, strict=True):
            warps[index], problems[index] = warp, problem
            reached.append(level)
    aligned = {index: warps[index] for index in range(job.frames) if not problems[index]}
    warps |= agree(aligned, lambda index: near_mask(job.read(index)), int(np.median(reached)), job.threads)
    # The joint pass moves the reference like any other frame, which takes its noise out of all the rest.
    back = warps[job.reference].transform().inverse()
    return [
        Fit(Transform() if index == job.reference else warps[index].transform().then(back), problems[index])
        for index in range(job.frames)
    ]
