"""The default method: each frame in turn onto the reference and the frames before it, then all together."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from cellweave._runtime import thread_map
from cellweave.registration.colours import Details
from cellweave.registration.consistency import agree
from cellweave.registration.job import BLANK, NO_MATCH, Fit, Job
from cellweave.registration.pairs import Pose, descend, find_pose, is_part, levels
from cellweave.registration.preprocessing import Picture, near_mask
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp
from cellweave.transforms import Transform

_MEMORY = 0.7


def _spread(detail: np.ndarray) -> np.float32:
    return np.sqrt(np.mean(np.nan_to_num(detail) ** 2) + np.float32(1e-20))


class _Recent:
    """A fading mean of the frames aligned so far, on the reference's pixels.

    It follows a scene that changes. The reference stays a second target, which stops errors from adding up
    for as long as, and wherever, it still resembles the frames.
    """

    def __init__(self, reference: list[Pyramid]) -> None:
        self._reference = reference
        self._means: dict[int, np.ndarray] = {}

    def _grey(self, level: int) -> np.ndarray:
        return self._means[level] if level in self._means else self._reference[0].detail(level)

    def channels(self) -> list[Details]:
        return [self._grey, *(colour.detail for colour in self._reference[1:])]

    def targets(self, pose: Pose, level: int) -> list[np.ndarray]:
        return [pose.target(level), *([self._reference[0].detail(level)] if level in self._means else [])]

    def add(self, warp: Warp, pose: Pose, finest: int) -> None:
        # Where frames differ by more than noise, as sections do, a long memory would only blur.
        memory = _MEMORY * pose.correlation**4
        for level in range(finest, levels(warp.shape)[0] + 1):
            old, new = pose.target(level), warp.pull(pose.moving, level)
            new *= np.copysign(_spread(old) / _spread(new), pose.correlation)
            mixed = memory * old + (1 - memory) * new
            self._means[level] = np.where(np.isnan(mixed), np.fmax(old, new), mixed)


def _follow(
    reference: list[Pyramid], frames: Iterable[tuple[list[Pyramid], Warp | None]], movie: bool = False
) -> Iterator[tuple[Warp, int, str]]:
    """Each frame's warp, its finest level and its problem. A frame that fails changes nothing."""
    recent, warp = _Recent(reference), Warp.affine(reference[0].shape, np.eye(2, 3))
    usual, finest, last = np.inf, levels(warp.shape)[-1], reference[0]
    for channels, start in frames:
        if not channels:
            yield warp, finest, BLANK
            continue
        pose = find_pose(start or warp, last, recent.channels(), channels, usual, movie)
        if pose.convincing:
            warp, finest = descend(pose.warp, partial(recent.targets, pose), pose.moving)
            recent.add(warp, pose, finest)
            # One poor frame must not lower the bar for the next.
            usual = max(pose.significance, 0.95 * usual) if usual < np.inf else pose.significance
            if pose.symmetric:
                # The significance would not notice a turn, so the next frame is searched too.
                moved = warp.transform().apply_to_image(channels[0].image(0), warp.shape, fill=np.nan)
                usual, last = np.inf, Pyramid(moved)
        yield warp, finest, pose.problem


def _channels(picture: Picture) -> list[Pyramid]:
    grey = near_mask(picture)
    return [Pyramid(grey), *(Pyramid(colour + 0 * grey) for colour in picture.colours)]


def register_by_intensity(job: Job, starts: list[Fit] | None = None) -> list[Fit]:
    """A frame starts from its entry in `starts`, if that is sound, else from the frame before it."""
    first = _channels(job.read(job.reference))

    def load(index: int) -> tuple[list[Pyramid], Warp | None]:
        picture = job.read(index)
        fit = starts[index] if starts else None
        start = Warp.near(first[0].shape, fit.transform) if fit and not fit.problem else None
        return [] if picture.blank else _channels(picture), start

    warps, problems = {job.reference: Warp.affine(first[0].shape, np.eye(2, 3))}, {job.reference: ""}
    reached = []
    for side in job.outwards():
        followed = _follow(first, thread_map(load, side, job.threads), movie=job.frames > 2)
        for index, (warp, level, problem) in zip(job.watch(side, "Registering"), followed, strict=True):
            warps[index], problems[index] = warp, problem
            reached.append(level)
    aligned = {index: warps[index] for index in range(job.frames) if not problems[index]}
    warps |= agree(aligned, lambda index: near_mask(job.read(index)), int(np.median(reached)), job.threads)
    # The joint pass moves the reference like any other frame, which takes its noise out of all the rest.
    back = warps[job.reference].transform().inverse()
    fits = [
        Fit(Transform() if index == job.reference else warps[index].transform().then(back), problems[index])
        for index in range(job.frames)
    ]
    for index in (index for index, fit in enumerate(fits) if fit.problem == NO_MATCH):
        # A small part is too small to judge on the reference's thumbnails, so the two trade roles.
        if is_part((picture := job.read(index)).grey.shape, first[0].shape):
            warp, _, problem = next(_follow(_channels(picture), [(first, None)]))
            fits[index] = fits[index] if problem else Fit(warp.transform().inverse())
    return fits
