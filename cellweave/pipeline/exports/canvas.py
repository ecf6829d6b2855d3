"""Draw frames into a multiscale Zarr array, one tile at a time."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from cellweave._runtime import thread_map
from cellweave.io.images.ome_zarr import CHUNK, create_array
from cellweave.io.images.planes import Window, tiles
from cellweave.transforms import Transform
from cellweave.transforms.filters import halve
from cellweave.transforms.resampling import lattice

_PROBE = 16  # pixels between the points that find what a tile needs of its section


def squares(shape: Sequence[int]) -> list[Window]:
    """The chunks of a plane."""
    corners = product(range(0, shape[-2], CHUNK), range(0, shape[-1], CHUNK))
    return [(slice(y, min(y + CHUNK, shape[-2])), slice(x, min(x + CHUNK, shape[-1]))) for y, x in corners]


def outline(extent: Sequence[int], transform: Transform) -> np.ndarray:
    """The first and last pixel, as (2, 2), of the box that holds a moved frame."""
    grid = np.stack(np.meshgrid(*(np.linspace(0, length - 1, 33) for length in extent)), axis=-1)
    moved = transform(grid).reshape(-1, 2)
    return np.rint([moved.min(axis=0), moved.max(axis=0)]).astype(int)


def warp_window(source: Any, transform: Transform, window: Window, nearest: bool) -> np.ndarray | None:
    """A window of a moved plane, of which only the part under it is read. None if there is no such part."""
    origin, shape = (window[0].start, window[1].start), tuple(side.stop - side.start for side in window)
    grid = lattice(tuple(length // _PROBE + 2 for length in shape), (0, 0), _PROBE)
    probes = transform.inverse()(grid + origin, threads=1)
    low = np.maximum(probes.min(axis=(0, 1)) - 2 * _PROBE, 0).astype(int)
    high = np.minimum(probes.max(axis=(0, 1)) + 2 * _PROBE, source.extent).astype(int)
    if (high <= low).any():
        return None
    part = source[slice(low[0], high[0]), slice(low[1], high[1])]
    if not part.any():
        return None
    if transform.pieces == 1:
        # Between the probes a smooth map is as good as linear, which spares each pixel the whole chain.
        shifted, origin = Transform.from_field(probes - low - grid, spacing=_PROBE).inverse(), (0, 0)
    else:
        shifted = Transform.from_matrix(np.column_stack([np.eye(2), low])).then(transform)
    apply = shifted.apply_to_labels if nearest else shifted.apply_to_image
    return apply(part, shape, origin=origin, threads=1)


class _Retiled:
    def __init__(self, array: Any, extent: tuple[int, ...], channels: bool) -> None:
        self._array, self.extent, self._channels = array, extent, channels

    def __getitem__(self, window: Window) -> np.ndarray:
        pixels = self._array[..., window[0], window[1]]
        return np.moveaxis(pixels, 0, -1) if self._channels else pixels


@contextmanager
def in_squares(plane: Any, scratch: Path) -> Iterator[Any]:
    """A plane that is cheap to read in squares. One stored in long strips is copied to `scratch` first."""
    first = plane[slice(0, 1), slice(0, 1)]
    if max(plane.chunks) <= 4 * CHUNK or len(plane.extent) > 2:
        yield plane
        return
    windows, channels = tiles(plane.extent, plane.chunks), first.ndim > 2
    copy = create_array(scratch, first.shape[2:] + plane.extent, first.dtype, (windows[0][0].stop, CHUNK))
    for window in windows:
        copy[..., window[0], window[1]] = np.moveaxis(plane[window], -1, 0) if channels else plane[window]
    yield _Retiled(copy, plane.extent, channels)
    shutil.rmtree(scratch, ignore_errors=True)


def draw(
    levels: list[Any],
    places: Sequence[tuple[int | None, tuple[int, ...]]],
    paint: Callable[[Window], np.ndarray | None],
    smooth: bool,
) -> None:
    """Fill one frame at every level. A place is a channel of what `paint` gives, or None, and its index."""

    def fill(window: Window) -> None:
        if (pixels := paint(window)) is None:
            return
        for channel, index in places:
            part = pixels if channel is None else pixels[..., channel]
            _put(levels[0], index, (window[0].start, window[1].start), part)

    def shrink(job: tuple[int, tuple[int, ...], Window]) -> None:
        level, index, (rows, columns) = job
        finer = levels[level - 1][
            (*index, ..., slice(2 * rows.start, 2 * rows.stop), slice(2 * columns.start, 2 * columns.stop))
        ]
        _put(
            levels[level],
            index,
            (rows.start, columns.start),
            halve(finer, (-2, -1)) if smooth else finer[..., ::2, ::2],
        )

    list(thread_map(fill, squares(levels[0].shape)))
    for level in range(1, len(levels)):
        list(
            thread_map(shrink, product([level], {index for _, index in places}, squares(levels[level].shape)))
        )


def _put(array: Any, index: tuple[int, ...], corner: tuple[int, int], pixels: np.ndarray) -> None:
    if pixels.any():
        starts = (0,) * (pixels.ndim - 2) + corner
        array[(*index, *(slice(a, a + n) for a, n in zip(starts, pixels.shape, strict=True)))] = pixels
