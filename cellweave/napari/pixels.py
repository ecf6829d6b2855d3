"""A run's masks and images as napari's layers. A frame is read when it is looked at."""

import math
import uuid
from collections.abc import Callable
from typing import Any

import dask.array
import numpy as np

from cellweave.pipeline.graph.pixels import RunPixels
from cellweave.pipeline.result.tracks import Tracks

_MOST_PIXELS = 1 << 29
_COLOURS = ("magenta", "green", "blue", "yellow", "cyan", "red")


def pixel_layers(tracks: Tracks, name: str) -> tuple[list[Any], list[str]]:
    """Layer data for each channel of the images and then the masks, and why any is left out."""
    pixels, indices = RunPixels(tracks), range(len(tracks.frames))
    if not pixels.present or tracks.cells.empty:
        return [], pixels.notes
    images = [plane for plane in map(pixels.image, indices) if plane]
    extents = [plane.extent for plane in images or (map(pixels.masks.plane, indices) if pixels.masks else ())]
    if not extents:
        points, widths = pixels.located(np.arange(len(tracks.cells)))
        extents = [tuple((points + 3 * np.nan_to_num(widths)[:, None]).max(axis=0).clip(0).astype(int) + 1)]
    extent = tuple(np.max(extents, axis=0).tolist())
    if math.prod(extent) > _MOST_PIXELS:
        return [], ["The run's frames are too large to show whole: open them with a multiscale reader."]

    def labels(index: int) -> np.ndarray:
        mask: Any = pixels.planes(index)[0]
        return mask[slice(0, extent[-2]), slice(0, extent[-1])]

    scale = (1.0, *(tracks.spacing * pixels.pixel))
    placed = {"scale": scale, "translate": (tracks.frames[0], *[0] * len(extent))}
    layers: list[Any] = []
    channels = max((plane.channels for plane in images), default=0)
    for channel in range(channels):

        def brightness(index: int, channel: int = channel) -> np.ndarray | None:
            return images[index].read()[..., channel] if channel < images[index].channels else None

        look: dict[str, Any] = {"name": f"{name} images", "rgb": False}
        if channels > 1:
            colour = _COLOURS[channel % len(_COLOURS)]
            look |= {"name": f"{name} channel {channel}", "colormap": colour, "blending": "additive"}
        kind = np.result_type(*{plane.stack.dtype for plane in images})
        layers.append((_lazy(brightness, tracks.frames, extent, kind), placed | look, "image"))
    if pixels.masks or pixels.outlines:
        kind = np.dtype(np.uint32 if tracks.cells["label"].max() < 2**32 else np.int64)
        look = {"name": f"{name} masks", "opacity": 0.3}
        layers.append((_lazy(labels, tracks.frames, extent, kind), placed | look, "labels"))
    return layers, pixels.notes


def _lazy(
    read: Callable[[int], np.ndarray | None], numbers: list[int], extent: tuple[int, ...], kind: np.dtype
) -> Any:
    """From the first frame's number to the last's. Missing frames are blank, and smaller ones padded."""
    index = {number - numbers[0]: place for place, number in enumerate(numbers)}

    def frame(block_id: tuple[int, ...]) -> np.ndarray:
        padded = np.zeros(extent, kind)
        if block_id[0] in index and (pixels := read(index[block_id[0]])) is not None:
            padded[tuple(map(slice, pixels.shape))] = pixels
        return padded[None]

    chunks = (1,) * (max(index) + 1), *((length,) for length in extent)
    blank = np.empty((0,) * len(chunks), kind)
    return dask.array.map_blocks(frame, chunks=chunks, dtype=kind, meta=blank, name=f"frames-{uuid.uuid4()}")
