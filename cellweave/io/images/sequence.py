"""A sequence of images, from files or arrays, read one frame at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cellweave.errors import InputError
from cellweave.io import limits
from cellweave.io.images.planes import Plane
from cellweave.io.images.stacks import ArrayStack, NumpyFile, PackedArray, Picture, Stack
from cellweave.io.paths import as_paths, list_files


class _Place(NamedTuple):
    """Where a frame is. `axes` names the stack's: T counts frames, C channels, and - has length 1."""

    stack: Stack
    axes: str
    position: int
    name: str
    memo: list[str]


class Images(Sequence[np.ndarray]):
    """Frames of shape ([z,] y, x, channel). They may differ in size, but not in dimensions."""

    def __init__(
        self, inputs: Any, *, labels: bool, ndim: int | None = None, count: int | None = None
    ) -> None:
        if isinstance(inputs, Iterator):
            inputs = _drain(inputs)
        given = as_paths(inputs)
        self.paths = [] if given is None else list_files(given, ["images"], masks=labels)
        stacks, alone = _stacks(inputs, self.paths, labels)
        self._places: list[_Place] = []
        for number, stack in enumerate(stacks):
            name = str(self.paths[number]) if self.paths else "the array" if alone else f"array {number}"
            axes = _name_axes(stack, name, alone, labels, ndim, count)
            frames = stack.shape[axes.index("T")] if "T" in axes else 1
            limits.check_limit(name, "frames", len(self._places) + frames, limits.FRAMES)
            size = math.prod(stack.shape) // max(frames, 1) * stack.dtype.itemsize
            limit = limits.TILED_FRAME_BYTES if stack.chunks else limits.FRAME_BYTES
            limits.check_limit(name, "bytes in a frame", size, limit)
            self._places += [_Place(stack, axes, position, name, []) for position in range(frames)]
        if not self._places:
            raise InputError("the input holds no frames")
        first = self._places[0]
        self.ndim = 2 + ("Z" in first.axes)
        for place in self._places:
            if ("Z" in place.axes) != ("Z" in first.axes):
                shapes = f"{first.name} has shape {first.stack.shape} and {place.name} {place.stack.shape}"
                raise InputError(f"frames must be all 2D or all 3D, but {shapes}")
        self.spacing, self.unit = _spacing(first.stack, self.ndim)
        # The distance between frames, where they are the slices of a stack that states it.
        sliced = "T" in first.axes and first.stack.axes[first.axes.index("T")] == "Z"
        self.depth = (first.stack.spacing.get("Z") or None) if sliced else None

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        return self.plane(index).read()

    def plane(self, index: int) -> Plane:
        """A frame that is read when it is needed, and in tiles if it is large."""
        stack, axes, position, _, memo = self._places[index]
        in_memory = isinstance(getattr(stack, "array", None), np.ndarray)
        if "T" in axes and (in_memory or isinstance(stack, _LazyFrames)):
            # A worker is sent its own frame and not the whole stack.
            stack, axes = ArrayStack(stack.take(axes.index("T"), position)), axes.replace("T", "")
        return Plane(stack, axes, position, self.where(index), memo)

    def channel_names(self, index: int) -> list[str]:
        """As the file states them. A channel with no name has an empty one, or none."""
        return self._places[index].stack.channels

    def where(self, index: int) -> str:
        """A frame's place, for messages."""
        place = self._places[index]
        return f"{place.name}, frame {place.position}" if "T" in place.axes else place.name

    @property
    def names(self) -> list[str]:
        """A file name without its suffix for each frame."""
        if not self.paths:
            return [f"frame_{index:04}" for index in range(len(self))]
        return [Path(p.name).stem + (f"_{p.position:04}" if "T" in p.axes else "") for p in self._places]


def open_images(inputs: Any, *, ndim: int | None = None, count: int | None = None) -> Images:
    """Open paths, a folder, an array or a list of arrays.

    A lone stack is a sequence of frames, and a stack among several is one frame. Where axes have no
    names, the expected dimensions of a frame and `count` of frames tell channels from depth and time.
    """
    return inputs if isinstance(inputs, Images) else Images(inputs, labels=False, ndim=ndim, count=count)


def _drain(items: Iterator[Any]) -> list[Any]:
    first = next(items, None)
    if first is None:
        return []
    return [item if as_paths(first) else PackedArray(item) for item in chain([first], items)]


def _stacks(inputs: Any, paths: list[Path], labels: bool) -> tuple[Iterator[Stack], bool]:
    """The containers, and whether one of them holds the whole sequence."""
    if paths:
        return (_open_stack(path, labels) for path in paths), len(paths) == 1
    if hasattr(inputs, "shape") and hasattr(inputs, "dtype"):
        return iter([ArrayStack(inputs)]), True
    if isinstance(inputs, list | tuple):
        return (item if isinstance(item, PackedArray) else ArrayStack(item) for item in inputs), False
    if hasattr(inputs, "__len__") and hasattr(inputs, "__getitem__") and not isinstance(inputs, dict):
        return iter([_LazyFrames(inputs)]), True
    raise InputError(f"expected paths, a table or arrays, got {type(inputs).__name__}")


def _open_stack(path: Path, labels: bool) -> Stack:
    if path.is_dir():
        from cellweave.io.images.ome_zarr import ZarrStack

        return ZarrStack(path, labels)
    suffix = path.suffix.lower()
    if suffix in (".tif", ".tiff", ".btf"):
        from cellweave.io.images.tiff import TiffStack

        return TiffStack(path)
    return NumpyFile(path) if suffix == ".npy" else Picture(path)


class _LazyFrames(ArrayStack):
    """A sequence that makes each frame when asked. Only its first is looked at in advance."""

    def __init__(self, frames: Any) -> None:
        if not len(frames):
            raise InputError("the input holds no frames")
        super().__init__(frames[0])
        self.shape, self.axes, self.array = (len(frames), *self.shape), "T" + self.axes, frames

    def take(self, axis: int | None, index: int) -> np.ndarray:
        frame = np.asarray(self.array[index])
        if frame.ndim != len(self.shape) - 1:
            raise InputError(f"frame {index} has shape {frame.shape}, but frame 0 has shape {self.shape[1:]}")
        return frame


def _name_axes(
    stack: Stack, name: str, alone: bool, labels: bool, ndim: int | None, count: int | None
) -> str:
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


def _spacing(stack: Stack, ndim: int) -> tuple[tuple[float, ...], str | None]:
    sizes = tuple(stack.spacing.get(axis, math.nan) for axis in "ZYX"[-ndim:])
    if all(0 < size < math.inf for size in sizes):
        return sizes, stack.unit
    return (1.0,) * ndim, None
