"""A sequence of images, from files or arrays, read one frame at a time."""

import copy
import math
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cellweave.errors import InputError
from cellweave.io import limits
from cellweave.io.images.axes import name_axes
from cellweave.io.images.planes import Plane
from cellweave.io.images.stacks import (
    ArrayStack,
    NumpyFile,
    PackedArray,
    Picture,
    PositionStack,
    Stack,
    choose_position,
)
from cellweave.io.images.vendors import READERS
from cellweave.io.notes import file_notes
from cellweave.io.paths import TIFFS, Ordered, as_paths, list_files
from cellweave.io.units import Calibration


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
        self,
        inputs: Any,
        *,
        labels: bool,
        ndim: int | None = None,
        count: int | None = None,
        position: int | None = None,
    ) -> None:
        """`position` chooses one of the stage positions or wells that each file holds."""
        if isinstance(inputs, Iterator):
            inputs = _drain(inputs)
        given = as_paths(inputs)
        self.paths = Ordered() if given is None else list_files(given, ["images"], masks=labels)
        stacks, alone = _stacks(inputs, self.paths, labels, position)
        self._places: list[_Place] = []
        for number, stack in enumerate(stacks):
            name = str(self.paths[number]) if self.paths else "the array" if alone else f"array {number}"
            if position is not None and stack.part is None:
                raise InputError(f"{name} holds one position, and the masks hold several")
            axes = name_axes(stack, name, alone, labels, ndim, count)
            frames = stack.shape[axes.index("T")] if "T" in axes else 1
            limits.check_limit(name, "frames", len(self._places) + frames, limits.FRAMES)
            size = math.prod(stack.shape) // max(frames, 1) * stack.dtype.itemsize
            limit = limits.TILED_FRAME_BYTES if stack.chunks else limits.FRAME_BYTES
            limits.check_limit(name, "bytes in a frame", size, limit)
            self._places += [_Place(stack, axes, frame, name, []) for frame in range(frames)]
        if not self._places:
            raise InputError("the input holds no frames")
        first = self._places[0]
        self.ndim = 2 + ("Z" in first.axes)
        for place in self._places:
            if ("Z" in place.axes) != ("Z" in first.axes):
                shapes = f"{first.name} has shape {first.stack.shape} and {place.name} {place.stack.shape}"
                raise InputError(f"frames must be all 2D or all 3D, but {shapes}")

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

    def calibration(self, index: int) -> Calibration:
        """That of the frame's own file. The z step of a 2D frame is the distance to the next."""
        stack, axes = self._places[index][:2]
        # Depth that was read as channels says nothing of the distance between frames.
        sliced = "Z" not in stack.axes or axes[stack.axes.index("Z")] != "C"
        return stack.calibration if sliced else stack.calibration._replace(z=None)

    def notes(self, topic: str) -> list[str]:
        """How the files and their axes became frames."""
        stack, axes, _, name, _ = self._places[0]
        lines = file_notes(topic, self.paths)
        if "T" in axes:
            kinds = {"T": "time axis", "Z": "z axis", "C": "channels"}
            along = kinds.get(stack.axes[axes.index("T")], "first unnamed axis")
            lines.append(
                f"{topic}: frames run along the {along} of {Path(name).name}, of shape {stack.shape}."
            )
        return lines

    def channel_names(self, index: int) -> list[str]:
        """As the file states them. A channel with no name has an empty one, or none."""
        return self._places[index].stack.channels

    def only(self, indices: Sequence[int]) -> "Images":
        """Some of the frames, in this order."""
        chosen = copy.copy(self)
        chosen._places = [self._places[index] for index in indices]
        return chosen

    def extent(self, index: int) -> tuple[int, ...]:
        """A frame's length along (z,) y, x, without reading it."""
        stack, axes = self._places[index][:2]
        return tuple(stack.shape[axes.index(axis)] for axis in "ZYX"[-self.ndim :])

    def is_rgb(self, index: int) -> bool:
        """Whether a frame has three channels of bytes, with no names but those of colours."""
        stack, axes = self._places[index][:2]
        channels = [length for length, axis in zip(stack.shape, axes, strict=True) if axis == "C"]
        names = {name.casefold() for name in stack.channels} - {"", "red", "green", "blue"}
        return channels == [3] and stack.dtype == np.uint8 and (len(stack.channels) < 3 or not names)

    def where(self, index: int) -> str:
        """A frame's place, for messages."""
        place = self._places[index]
        return f"{place.name}, frame {place.position}" if "T" in place.axes else place.name

    @property
    def names(self) -> list[str]:
        return list(map(self.name, range(len(self))))

    def name(self, index: int) -> str:
        """A frame's file name without its suffix."""
        place = self._places[index]
        if not self.paths:
            return f"frame_{index:04}"
        return Path(place.name).stem + (f"_{place.position:04}" if "T" in place.axes else "")


def open_images(
    inputs: Any, *, ndim: int | None = None, count: int | None = None, position: int | None = None
) -> Images:
    """Open paths, a folder, an array or a list of arrays.

    A lone stack is a sequence of frames, and a stack among several is one frame. Where axes have no
    names, the expected dimensions of a frame and `count` of frames tell channels from depth and time.
    """
    return (
        inputs
        if isinstance(inputs, Images)
        else Images(inputs, labels=False, ndim=ndim, count=count, position=position)
    )


def _drain(items: Iterator[Any]) -> list[Any]:
    first = next(items, None)
    if first is None:
        return []
    return [item if as_paths(first) else PackedArray(item) for item in chain([first], items)]


def _stacks(
    inputs: Any, paths: list[Path], labels: bool, position: int | None
) -> tuple[Iterator[Stack], bool]:
    """The containers, and whether one of them holds the whole sequence."""
    if paths:
        alone = len(paths) == 1
        return (_at_position(_open_stack(path, labels, alone, position), position) for path in paths), alone
    if hasattr(inputs, "shape") and hasattr(inputs, "dtype"):
        return iter([ArrayStack(inputs)]), True
    if isinstance(inputs, list | tuple):
        return (item if isinstance(item, PackedArray) else ArrayStack(item) for item in inputs), False
    if hasattr(inputs, "__len__") and hasattr(inputs, "__getitem__") and not isinstance(inputs, dict):
        return iter([_LazyFrames(inputs)]), True
    raise InputError(f"expected paths, a table or arrays, got {type(inputs).__name__}")


def _open_stack(path: Path, labels: bool, alone: bool, position: int | None) -> Stack:
    if path.is_dir():
        from cellweave.io.images.ome_zarr import ZarrStack

        return ZarrStack(path, labels, position)
    suffix = path.suffix.lower()
    if suffix in TIFFS:
        from cellweave.io.images.tiff import TiffStack

        return TiffStack(path, position, frame_axes="" if not alone else "YXS" if labels else "CYXS")
    if suffix in READERS:
        return READERS[suffix](path, position)
    return NumpyFile(path) if suffix == ".npy" else Picture(path)


def _at_position(stack: Stack, position: int | None) -> Stack:
    """tifffile calls an axis of stage positions R or M, and others call it P."""
    for axis, (letter, count) in enumerate(zip(stack.axes, stack.shape, strict=True)):
        if letter in "RMP" and count > 1:
            names = [f"position_{number}" for number in range(count)]
            return PositionStack(stack, axis, choose_position(stack.path, names, position))
    return stack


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
