"""Which axis of a stack is time, depth or channels."""

import numpy as np

from cellweave.errors import InputError
from cellweave.io.images.stacks import Stack

_SAMPLED_SLICES = 32


def name_axes(stack: Stack, name: str, alone: bool, labels: bool, ndim: int | None, count: int | None) -> str:
    """Give each axis its role, from the file's own names where it has them."""
    shape, axes = stack.shape, list(stack.axes)
    if len(shape) < 2 or stack.dtype.kind not in "biuf":
        raise InputError(f"{name} is not an image: it has shape {shape} and type {stack.dtype}")
    named = "Y" in axes and "X" in axes
    if not named:
        axes[-2:] = "YX"
        if not labels and _ends_in_channels(shape, alone, ndim):
            axes[-3:] = "YXC"
    for index, axis in enumerate(axes):
        if axis in "YX":
            continue
        if named and shape[index] == 1:
            axes[index] = "-"
        elif axis == "S":
            # tifffile stores any array of three or four planes as separate colours.
            axes[index] = "C" if index > axes.index("X") else "Q" if labels or alone else "C"
        elif axis not in "TZC":
            axes[index] = "Q"
    if alone and "T" not in axes:
        _choose_time(axes, shape, labels, count)
    if ndim == 2 and "Z" in axes and not labels:
        axes[axes.index("Z")] = "C"
    for index, axis in enumerate(axes):
        if axis == "Q":
            axes[index] = "Z" if "Z" not in axes and (labels or ndim != 2) else "C"
    if (labels and "C" in axes[: axes.index("X")]) or axes.count("T") > 1 or axes.count("Z") > 1:
        found = f"shape {shape} (axes {stack.axes})"
        raise InputError(f"{name} has {found}: expected one channel, with at most time, z, y and x")
    if alone and len(shape) > 2 and stack.axes[-3] in "QI" and axes[-1] == "X" and count != shape[0]:
        _refuse_time_last(stack, name)
    return "".join(axes)


def _ends_in_channels(shape: tuple[int, ...], alone: bool, ndim: int | None) -> bool:
    frame = shape[1:] if alone and len(shape) > 3 else shape
    if len(frame) <= (ndim or 2):
        return False
    return frame[-1] <= 4 or (ndim is not None and len(shape) - alone > ndim and frame[-1] < frame[0])


def _choose_time(axes: list[str], shape: tuple[int, ...], labels: bool, count: int | None) -> None:
    """With no time axis, frames run along an unnamed one, or else depth. ImageJ may call them channels."""
    for wanted in "QZC":
        for index, axis in enumerate(axes[: axes.index("Y")] if wanted == "C" else axes):
            if axis == wanted and (count == shape[index] or (count != 1 and (labels or axis != "C"))):
                axes[index] = "T"
                return


def _refuse_time_last(stack: Stack, name: str) -> None:
    """Two long axes and then a short one, along which the content is the steadier, are y, x and time."""
    *_, first, second, last = stack.shape
    if min(first, second) <= 2 * last or not last:
        return
    sampled = np.unique(np.linspace(0, first - 1, _SAMPLED_SLICES).astype(int)).tolist()
    slices = [np.nan_to_num(stack.take(len(stack.shape) - 3, index)).reshape(-1, last) for index in sampled]
    profiles = np.array([(own > own.mean()).mean(axis=0) for own in slices])
    if profiles.mean(axis=0).std() < profiles.mean(axis=1).std() / 2:
        raise InputError(
            f"{name} has shape {stack.shape} and no names for its axes, and the last looks like time or "
            "channels: put it first, or name the axes, as tifffile does with metadata={'axes': 'YXT'}"
        )
