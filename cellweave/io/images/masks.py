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

    def __init__(self, inputs: Any) -> None:
        self._images = images = Images(inputs, labels=True)
        self.paths, self.ndim, self.spacing, self.unit = (
            images.paths,
            images.ndim,
            images.spacing,
            images.unit,
        )
        self.where, self.depth = images.where, images.depth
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

    @cached_property
    def _witnesses(self) -> "_Witnesses":
        return _Witnesses([self._images.plane(index) for index in {0, len(self) // 2, len(self) - 1}])


class _Witnesses:
    """Other frames tell a binary mask from a frame whose only cell is in pieces."""

    def __init__(self, planes: list[Plane]) -> None:
        self._planes = planes

    @cached_property
    def binary(self) -> bool:
        samples = (_as_labels(plane.read(), plane.where) for plane in self._planes)
        return all(_has_one_value(labels) or not labels.any() for labels in samples)


class MaskPlane:
    """A lazy ([z,] y, x) array of labels, indexed by a window in y and x. It can be sent to a worker."""

    def __init__(self, pixels: Plane, witnesses: _Witnesses) -> None:
        self._pixels, self._witnesses = pixels, witnesses
        self.extent, self.chunks, self.where = pixels.extent, pixels.chunks, pixels.where
        self.fingerprint = pixels.fingerprint

    def read(self) -> np.ndarray:
        """The whole frame."""
        labels = _as_labels(self._pixels.read(), self.where)
        if not _has_one_value(labels) or not self._witnesses.binary:
            return labels
        from scipy import ndimage

        pieces, count = ndimage.label(labels)
        # A lone cell keeps its label, unless that is just the white of a binary image.
        return pieces if count > 1 or labels.max() in (255, 65535) else labels

    @cached_property
    def tiled(self) -> bool:
        """Whether windows can be read alone. Binary and coloured masks have to be labelled whole."""
        if not self._pixels.tiled:
            return False
        top = 0
        for window in tiles(self.extent, self.chunks):
            pixels = self._pixels[window]
            if pixels.shape[-1] > 1:
                return False
            top = top or pixels.max()
            if ((pixels != top) & (pixels != 0)).any():
                return True
        return not top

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


def open_masks(inputs: Any) -> Masks:
    """Open paths, a folder, an array or a list of arrays as label images."""
    return inputs if isinstance(inputs, Masks) else Masks(inputs)


def _has_one_value(labels: np.ndarray) -> bool:
    flat = labels.reshape(-1)
    # A thin sample settles nearly every frame.
    for values in (flat[::61], flat):
        top = values.max(initial=0)
        if np.count_nonzero(values == top) < np.count_nonzero(values):
            return False
    return bool(top)


def _from_colours(pixels: np.ndarray, where: str) -> np.ndarray:
    """Grey that was saved as RGB, or flat colours on black, of which each patch is a cell."""
    if pixels.shape[-1] in (3, 4):
        red, green, blue = (pixels[..., channel] for channel in range(3))
        if np.array_equal(red, green) and np.array_equal(red, blue):
            return np.ascontiguousarray(red)
        colours = red.astype(np.int64) << 32 | green.astype(np.int64) << 16 | blue.astype(np.int64)
        flat = (colours[..., 1:] == colours[..., :-1])[colours[..., 1:] > 0]
        if pixels.dtype.kind == "u" and not colours.all() and np.count_nonzero(flat) > len(flat) / 2:
            from skimage.measure import label

            return label(colours, connectivity=1)
    raise InputError(f"{where} has {pixels.shape[-1]} colour channels, {NOT_A_MASK}")


def _refuse(labels: np.ndarray, bad: np.ndarray, where: str) -> None:
    if bad.any():
        pixel = tuple(int(index) for index in np.unravel_index(bad.argmax(), bad.shape))
        raise InputError(
            f"{where}, pixel {pixel}: labels must be whole numbers from 0 to 2^63 - 1, got {labels[pixel]}"
        )
