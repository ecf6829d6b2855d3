"""A registration as the linkers' first guess at where each cell goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cellweave.errors import InputError
from cellweave.pipeline.inputs.frames import Frames, frame_positions
from cellweave.pipeline.warps.registration import Registration
from cellweave.transforms import Transform


@dataclass(frozen=True)
class _Priors:
    transforms: list[Transform | None]
    pixel: tuple[float, ...]

    def __call__(self, source: int, target: int, points: np.ndarray) -> np.ndarray | None:
        there, back = self.transforms[source], self.transforms[target]
        if there is None or back is None:
            return None
        expected = np.array(points, float)
        expected[:, -2:] = there.then(back.inverse())(expected[:, -2:] / self.pixel) * self.pixel
        return expected


def as_priors(registration: Registration | Sequence[Transform] | str | Path, frames: Frames) -> _Priors:
    """(source index, target index, points) -> where the points are expected, or None if a frame failed.

    `registration` is a result, its folder, or one transform a frame into any common space, in pixels.
    """
    if isinstance(registration, str | Path):
        registration = Registration.load(registration)
    transforms: list[Transform | None]
    if isinstance(registration, Registration):
        transforms = [
            t if ok else None for t, ok in zip(registration.transforms, registration.aligned, strict=True)
        ]
    elif isinstance(registration, list | tuple) and all(isinstance(t, Transform) for t in registration):
        transforms = list(registration)
    else:
        raise InputError("registration must be a result of `register`, its folder, or one Transform a frame")
    positions = frame_positions(frames.numbers, len(transforms), "registered frames", frames.kind)
    return _Priors([transforms[position] for position in positions], frames.spacing[-2:])
