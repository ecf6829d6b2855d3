"""Draw frames into a multiscale Zarr array, one tile at a time."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from cellweave._runtime import thread_map
from cellweave.io.images.ome_zarr import CHUNK
from cellweave.io.images.planes import Window
from cellweave.transforms.filters import halve


def squares(shape: Sequence[int]) -> list[Window]:
    """The chunks of a plane."""
    corners = product(range(0, shape[-2], CHUNK), range(0, shape[-1], CHUNK))
    return [(slice(y, min(y + CHUNK, shape[-2])), slice(x, min(x + CHUNK, shape[-1]))) for y, x in corners]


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
