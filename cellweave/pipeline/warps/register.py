"""Align every image of a sequence to a reference."""

import time
from typing import Any

from cellweave._blas import one_blas_thread
from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.io.images.masks import Masks, open_masks
from cellweave.io.images.sequence import Images, open_images
from cellweave.pipeline.warps.registration import Registration
from cellweave.pipeline.work.progress import progress_bar
from cellweave.registration.job import Job
from cellweave.registration.methods import run_method
from cellweave.registration.preprocessing import SMALLEST_SIDE, Picture, prepare
from cellweave.registration.settings import METHODS, NetworkSettings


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
    masks = None if masks is None else open_masks(masks)
    images = open_sequence(images, masks)
    if not 0 <= reference < len(images):
        raise InputError(f"the reference must be a frame from 0 to {len(images) - 1}, got {reference}")
    reader = _Reader(images, masks)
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
        transforms=[fit.transform for fit in fits],
        problems=[fit.problem for fit in fits],
        folded=list(folded),
        shapes=[reader.shapes[index] for index in range(len(images))],
        reference=reference,
        run={"method": method, "refine": refine, "seconds": time.perf_counter() - start},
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
    """Checks and prepares a frame, and notes its shape."""

    def __init__(self, images: Images, masks: Masks | None) -> None:
        self._images, self._masks = images, masks
        self.shapes: dict[int, tuple[int, ...]] = {}

    def __call__(self, index: int) -> Picture:
        image, where = self._images[index], self._images.where(index)
        shape = self.shapes[index] = image.shape[:2]
        if min(shape) < SMALLEST_SIDE:
            raise InputError(f"{where} has shape {shape}: registration needs {SMALLEST_SIDE} pixels a side")
        mask = None if self._masks is None else self._masks[index]
        if mask is not None and mask.shape != shape:
            raise InputError(f"{where} has shape {shape}, but its mask has shape {mask.shape}")
        return prepare(image, mask)
