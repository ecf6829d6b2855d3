"""From raw images to label images."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.segmenters.cellpose import Cellpose
from cellweave.features.segmenters.nuclei import segment_nuclei
from cellweave.io.images.sequence import open_images

_NUCLEI = "the weight-free nucleus segmenter"


class Segmentation(NamedTuple):
    masks: Iterator[np.ndarray]
    """One label image a frame, each made when it is asked for."""
    method: str
    """Which segmenter runs, in words."""


def segment(
    images: Any,
    *,
    method: str | None = None,
    model: str | Path | None = None,
    channels: Sequence[int] | None = None,
    diameter: float | None = None,
    threads: int | None = None,
) -> Segmentation:
    """Segment paths, a folder or arrays.

    `method` is "cellpose" or "nuclei"; by default, Cellpose if it is installed and has weights. `model` is
    a Cellpose model's name or file. `channels` count from 0. `diameter` is a cell's, in pixels.
    """
    frames = open_images(images)
    if diameter is not None and not 2 <= diameter < np.inf:
        raise InputError(f"the diameter must be at least 2 pixels, got {diameter}")
    segmenter, name = _choose(method, model)

    def run(index: int) -> np.ndarray:
        image = frames[index]
        if channels is not None:
            if not channels or not all(0 <= channel < image.shape[-1] for channel in channels):
                found = f"{frames.where(index)} has channels 0 to {image.shape[-1] - 1}"
                raise InputError(f"{found}, but {list(channels)} were asked for")
            image = image[..., list(channels)]
        mask = segmenter(image, frames.calibration(index).spacing(frames.ndim), diameter)
        return mask.astype(np.promote_types(np.min_scalar_type(mask.max()), np.uint16))

    # Torch has threads of its own.
    threads = threads if segmenter is segment_nuclei else 1
    return Segmentation(thread_map(run, range(len(frames)), threads), name)


def _choose(method: str | None, model: str | Path | None) -> tuple[Callable[..., np.ndarray], str]:
    if method not in (None, "cellpose", "nuclei"):
        raise InputError(f"the method must be cellpose or nuclei, got {method!r}")
    if method == "nuclei":
        if model is not None:
            raise InputError(f"{model} is for Cellpose: the method nuclei takes no model")
        return segment_nuclei, _NUCLEI
    insist = method is not None or model is not None
    if not insist and find_spec("cellpose") is None:
        return segment_nuclei, f"{_NUCLEI}, as Cellpose is not installed"
    try:
        cellpose = Cellpose(model)
    except InputError as error:
        if insist:
            raise
        return segment_nuclei, f"{_NUCLEI}, as Cellpose could not load its weights ({error.__cause__})"
    return cellpose, cellpose.name
