"""Align every image of a sequence to a reference."""

import math
import time
from typing import Any

import numpy as np
from scipy import ndimage

from cellweave._blas import one_blas_thread
from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.io import limits
from cellweave.io.images.masks import Masks, open_masks
from cellweave.io.images.sequence import Images, open_images
from cellweave.io.notes import listed
from cellweave.pipeline.warps.registration import Registration
from cellweave.pipeline.work.progress import progress_bar
from cellweave.registration.job import Job
from cellweave.registration.methods import run_method
from cellweave.registration.preprocessing import SMALLEST_SIDE, Picture, prepare
from cellweave.registration.settings import METHODS, NetworkSettings
from cellweave.transforms import Transform


def register(
    images: Any,
    *,
    masks: Any = None,
    reference: int = 0,
    method: str = "intensity",
    refine: bool = False,
    network: NetworkSettings | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Registration:
    """Align a time-lapse or a stack of sections to frame `reference`.

    `images` and `masks` are paths, a folder, a stack or a list of arrays. Images may differ in size,
    stain and pose. `refine` follows the network or the contour method with the default one.
    """
    start = time.perf_counter()
    if method not in METHODS:
        raise InputError(f"the method must be one of {', '.join(METHODS)}, got {method!r}")
    if network is not None and "network" not in method:
        raise InputError(f"the network's settings need the method network or contour+network, not {method}")
    if masks is None and "contour" in method:
        raise InputError("the contour method follows outlines, so it needs masks")
    masks = None if masks is None else open_masks(masks, invertible=False)
    images = open_sequence(images, masks)
    if not 0 <= reference < len(images):
        raise InputError(f"the reference must be a frame from 0 to {len(images) - 1}, got {reference}")
    reader = _Reader(images, masks, reference)
    first = reader(reference)
    if first.blank:
        raise InputError(f"{images.where(reference)} is blank, so choose another frame as the reference")
    job = Job(
        reader,
        len(images),
        reference,
        threads,
        lambda items, name: progress_bar(items, len(items), name, progress),
    )
    with one_blas_thread():
        fits, model = run_method(job, method, refine, network or NetworkSettings())
    shape = first.grey.shape
    folded = thread_map(lambda fit: fit.transform.inverse().folded_share(shape, first.mask), fits, threads)
    return Registration(
        transforms=[reader.from_own_pixels(index, fit.transform) for index, fit in enumerate(fits)],
        problems=[fit.problem for fit in fits],
        folded=list(folded),
        shapes=[reader.shapes[index] for index in range(len(images))],
        reference=reference,
        run={
            "method": method,
            "refine": refine,
            "seconds": time.perf_counter() - start,
            "pixel_sizes": reader.sizes,
            "assumptions": [*images.notes("Order"), *(masks.notes("Masks") if masks else ()), reader.note()],
        },
        images=images,
        masks=masks,
        model=model,
    )


def open_sequence(images: Any, masks: Masks | None) -> Images:
    opened = open_images(images, ndim=2, count=None if masks is None or len(masks) < 2 else len(masks))
    if len(opened) < 2:
        raise InputError(f"registration needs at least two frames, and {opened.where(0)} is the only one")
    if masks is not None and len(masks) != len(opened):
        raise InputError(f"there are {len(opened)} images but {len(masks)} masks: give one mask a frame")
    return opened


class _Reader:
    """Checks a frame, notes its shape, and prepares it at the pixel size of the reference."""

    def __init__(self, images: Images, masks: Masks | None, reference: int) -> None:
        self._images, self._masks, self._reference = images, masks, reference
        self.sizes = [images.calibration(index).pixel_size for index in range(len(images))]
        self.shapes: dict[int, tuple[int, ...]] = {}

    def __call__(self, index: int) -> Picture:
        image, where = self._images[index], self._images.where(index)
        shape = self.shapes[index] = image.shape[:2]
        if min(shape) < SMALLEST_SIDE:
            raise InputError(f"{where} has shape {shape}: registration needs {SMALLEST_SIDE} pixels a side")
        mask = None if self._masks is None else self._masks[index]
        if mask is not None and mask.shape != shape:
            raise InputError(f"{where} has shape {shape}, but its mask has shape {mask.shape}")
        if (zoom := self._zoom(index)) is None:
            return prepare(image, mask)
        shape = tuple(np.ceil(zoom * shape).astype(int).tolist())
        limits.check_limit(
            where,
            "bytes at the reference's pixel size",
            4 * math.prod(shape) * image.shape[2],
            limits.FRAME_BYTES,
        )
        if min(shape) < SMALLEST_SIDE:
            raise InputError(
                f"{where} states a pixel size at which it spans only {shape} of the reference's pixels"
            )
        smooth = ndimage.gaussian_filter(image.astype(np.float32), (*((1 / zoom - 1) / 2).clip(0), 0))
        resized = _scaling(zoom).apply_to_image(smooth, shape, fill=np.nan, threads=1)
        return prepare(
            resized, None if mask is None else _scaling(zoom).apply_to_labels(mask, shape, threads=1)
        )

    def _zoom(self, index: int) -> np.ndarray | None:
        """Along y and x, if the files state sizes that differ."""
        own, wanted = self.sizes[index], self.sizes[self._reference]
        return (
            None
            if not own or not wanted or np.allclose(own, wanted, rtol=0.02, atol=0)
            else np.divide(own, wanted)
        )

    def from_own_pixels(self, index: int, transform: Transform) -> Transform:
        return transform if (zoom := self._zoom(index)) is None else _scaling(zoom).then(transform)

    def note(self) -> str:
        sizes = (f"{size[0]:.4g} x {size[1]:.4g} µm" if size else "no stated size" for size in self.sizes)
        return f"Units: pixels of {listed(dict.fromkeys(sizes))}."


def _scaling(zoom: np.ndarray) -> Transform:
    """About the image's corner, which lies half a pixel before its first centre."""
    return Transform.from_matrix(np.column_stack([np.diag(zoom), (zoom - 1) / 2]))
