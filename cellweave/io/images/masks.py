"""A sequence of label images. Binary, floating-point and coloured masks become integer labels."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cellweave.errors import InputError
from cellweave.io.images.planes import Plane, Window, tiles
from cellweave.io.images.sequence import Images

NOT_A_MASK = "so it looks like a picture and not a label image: make masks with `cellweave segment`"


class Masks(Sequence[np.ndarray]):
    """Frames of shape ([z,] y, x), in which 0 is the background."""

    def __init__(self, inputs: Any, position: int | None = None, invertible: bool = True) -> None:
        self._images = images = Images(inputs, labels=True, position=position)
        self.paths, self.ndim, self.where = images.paths, images.ndim, images.where
        self.calibration, self.channel_names = images.calibration, images.channel_names
        self.extent, self._invertible = images.extent, invertible
        for path in self.paths:
            if path.suffix.lower() in (".jpg", ".jpeg"):
                raise InputError(
                    f"{path}: JPEG changes pixel values, so it cannot hold masks; use TIFF or PNG"
                )

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        return self.plane(index).read()

    def plane(self, index: int) -> "MaskPlane":
        """A frame that is read when it is needed, and in tiles if it is large."""
        return MaskPlane(self._images.plane(index), self._witnesses)

    def notes(self, topic: str = "Order") -> list[str]:
        """How the files became frames, and which value of a two-valued mask was taken for the background."""
        lines = self._images.notes(topic)
        if (
            not self._witnesses.labelled
            and not self.plane(0).tiled
            and self._witnesses.background is not None
        ):
            background = self._witnesses.background
            lines.append(f"Masks: two values. {background} is the background, and each other patch a cell.")
        return lines

    @cached_property
    def _witnesses(self) -> "_Witnesses":
        planes = [self._images.plane(index) for index in sorted({0, len(self) // 2, len(self) - 1})]
        return _Witnesses(planes, self._invertible)


class _Witnesses:
    """Other frames tell a two-valued mask from a frame whose only cell is in pieces."""

    def __init__(self, planes: list[Plane], invertible: bool) -> None:
        self._planes, self._invertible = planes, invertible
        self.labelled = False  # whether a frame with more values has been seen

    @cached_property
    def background(self) -> int | None:
        """The value between the cells, or None if these are label images."""
        samples, values = [], set[int]()
        for plane in self._planes:
            samples.append(_as_labels(plane.read(), plane.where))
            if (own := _two_values(samples[-1])) is None:
                return None
            values |= set(own)
        if len(values) != 2:
            return 0 if 0 in values else None
        low, high = sorted(values)
        mostly_high = sum(2 * np.count_nonzero(own == high) - own.size for own in samples) > 0
        if not low and not (mostly_high and self._invertible and _lines_the_edges(samples, high)):
            return 0
        # The background is in one piece, or in fewer than the cells.
        fullest = max(samples, key=lambda own: min(np.count_nonzero(own == value) for value in values))
        lows, highs = (count_patches(fullest == value) for value in (low, high))
        if low and max(lows, highs) <= 1:
            return None
        return high if lows > highs or (low and lows == highs and mostly_high) else low


def _lines_the_edges(samples: list[np.ndarray], value: int) -> bool:
    edges = [edge.ravel() for own in samples for edge in (own[..., [0, -1], :], own[..., [0, -1]])]
    return bool(np.mean(np.concatenate(edges) == value) > 0.5)


def count_patches(chosen: np.ndarray) -> int:
    """Pixels that touch at a corner are one patch here, so that a thin border counts once."""
    from scipy import ndimage

    return ndimage.label(chosen, np.ones((3,) * chosen.ndim))[1]


class MaskPlane:
    """A lazy ([z,] y, x) array of labels, indexed by a window in y and x. It can be sent to a worker."""

    def __init__(self, pixels: Plane, witnesses: _Witnesses) -> None:
        self._pixels, self._witnesses = pixels, witnesses
        self.extent, self.chunks, self.where = pixels.extent, pixels.chunks, pixels.where

    def fingerprint(self) -> str:
        return self._pixels.fingerprint()

    def read(self) -> np.ndarray:
        """The whole frame."""
        labels = _as_labels(self._pixels.read(), self.where)
        if (values := _two_values(labels)) is None:
            self._witnesses.labelled = True
        if values is None or not values[1] or (background := self._witnesses.background) is None:
            return labels
        from scipy import ndimage

        if values[0] != values[1] and background not in values:
            return labels
        pieces, count = ndimage.label(labels != background if background else labels)
        # A lone cell keeps its label, unless that is just the white of a binary image.
        return pieces if background or count > 1 or values[1] in (255, 65535) else labels

    @cached_property
    def tiled(self) -> bool:
        """Whether windows can be read alone. Binary and coloured masks have to be labelled whole."""
        if not self._pixels.tiled:
            return False
        seen: set[int] = set()
        for window in tiles(self.extent, self.chunks):
            pixels = self._pixels[window]
            if pixels.shape[-1] > 1:
                return False
            if (values := _two_values(pixels)) is None or len(seen := seen | set(values)) > 2:
                return True
        return seen == {0}

    def __getitem__(self, window: Window) -> np.ndarray:
        if not self.tiled:
            return self._whole[..., window[0], window[1]]
        return _as_labels(self._pixels[window], f"{self.where}, tile at {window[0].start, window[1].start}")

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.read()


def _as_labels(pixels: np.ndarray, where: str) -> np.ndarray:
    labels = pixels[..., 0] if pixels.shape[-1] == 1 else _from_colours(pixels, where)
    if labels.dtype.kind == "b":
        return labels.astype(np.uint8)
    if labels.dtype.kind == "f":
        _refuse(labels, ~(np.abs(labels) <= np.float64(2**53)) | (labels != np.rint(labels)), where)
        labels = labels.astype(np.int64)
    if labels.dtype.kind == "i" or labels.dtype == np.uint64:
        signed = labels.view(f"i{labels.itemsize}")
        if signed.min(initial=0) < 0:
            _refuse(labels, signed < 0, where)
    return labels


def open_masks(inputs: Any, position: int | None = None, *, invertible: bool = True) -> Masks:
    """Open paths, a folder, an array or a list of arrays as label images.

    `position` chooses one of a file's stage positions. `invertible` allows black cells on white.
    """
    return inputs if isinstance(inputs, Masks) else Masks(inputs, position, invertible)


def _two_values(labels: np.ndarray) -> tuple[int, int] | None:
    """The lowest and the highest value, if there are no others."""
    flat, low, high = labels.reshape(-1), 0, 0
    # A thin sample settles nearly every frame.
    for values in (flat[::509].copy(), flat) if len(flat) else ():
        low, high = values.min().item(), values.max().item()
        if low < high and np.count_nonzero(values == low) + np.count_nonzero(values == high) < len(values):
            return None
    return low, high


def _from_colours(pixels: np.ndarray, where: str) -> np.ndarray:
    """Grey that was saved as RGB, or flat colours on black, of which each patch is a cell."""
    if pixels.shape[-1] in (3, 4):
        red, green, blue = (pixels[..., channel] for channel in range(3))
        if np.array_equal(red, green) and np.array_equal(red, blue):
            return np.ascontiguousarray(red)
        colours = red.astype(np.int64) << 32 | green.astype(np.int64) << 16 | blue.astype(np.int64)
        flat = (colours[..., 1:] == colours[..., :-1])[colours[..., 1:] > 0]
        # Label images with time last have small values, where colours use their type's range.
        bright = pixels.dtype.kind == "u" and pixels.max() > np.iinfo(pixels.dtype).max // 4
        if bright and not colours.all() and np.count_nonzero(flat) > len(flat) / 2:
            from skimage.measure import label

            return label(colours, connectivity=1)
    raise InputError(
        f"{where} has {pixels.shape[-1]} colour channels, {NOT_A_MASK}. "
        "If its last axis is time, save it with time first"
    )


def _refuse(labels: np.ndarray, bad: np.ndarray, where: str) -> None:
    if bad.any():
        pixel = tuple(int(index) for index in np.unravel_index(bad.argmax(), bad.shape))
        raise InputError(
            f"{where}, pixel {pixel}: labels must be whole numbers from 0 to 2^63 - 1, got {labels[pixel]}"
        )
