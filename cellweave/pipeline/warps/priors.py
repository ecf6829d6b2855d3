"""A registration as the linkers' first guess at where each cell goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cellweave.errors import InputError
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.warps.registration import Registration
from cellweave.transforms import Transform


@dataclass(frozen=True)
class _Priors:
    transforms: list[Transform | None]
    pixels: list[tuple[float, ...]]  # each frame's, in the unit of the points

    def __call__(self, source: int, target: int, points: np.ndarray) -> np.ndarray | None:
        there, back = self.transforms[source], self.transforms[target]
        if there is None or back is None:
            return None
        expected = np.array(points, float)
        axes = slice(-there.ndim, None)
        expected[:, axes] = there.then(back.inverse())(expected[:, axes] / self.pixels[source][axes])
        expected[:, axes] *= self.pixels[target][axes]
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
    if any(own is not None and own.ndim > frames.ndim for own in transforms):
        raise InputError("the registration is 3D, and the cells are 2D")
    positions = frames.positions_among(len(transforms), "registered frames")
    pixels = [frames.scale.spacing_of(index) for index in range(len(frames))]
    if "x" in frames.scale.measured_axes:
        sizes = registration.pixel_sizes if isinstance(registration, Registration) else []
        pixels = [size for position in positions if sizes and (size := sizes[position])]
        if len(pixels) < len(frames):
            raise InputError("the table is in micrometres, and the registered images stated no pixel size")
    return _Priors([transforms[position] for position in positions], pixels)
