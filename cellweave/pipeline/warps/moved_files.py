"""Moved frames as one pyramidal OME-TIFF."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cellweave.io.images.masks import Masks
from cellweave.io.images.sequence import Images
from cellweave.io.images.tiff_output import write_tiled
from cellweave.io.units import Calibration
from cellweave.pipeline.warps.windows import Channel, moved_bands
from cellweave.transforms import Transform


def write_moved(
    path: Path,
    source: Images | Masks,
    transforms: dict[int, Transform | None],
    shape: tuple[int, ...],
    calibration: Calibration,
    *,
    as_channels: Sequence[str] = (),
    labels: bool = False,
    threads: int | None = None,
) -> None:
    """The frames that have an entry in `transforms`, along time. One whose entry is None is blank.

    `as_channels` lays all their channels side by side instead, under these names. Masks, and images that are
    `labels`, are not interpolated.
    """
    frames, masks = list(transforms), isinstance(source, Masks)
    labels |= masks
    planes: list[Any] = list(map(source.plane, frames))
    corners: Any = map(source.plane, frames)
    dtype = np.result_type(np.uint8, *(plane[slice(0, 1), slice(0, 1)].dtype for plane in corners))
    # OME has no 64-bit integers.
    dtype = dtype if dtype.itemsize < 8 or dtype.kind == "f" else np.dtype(np.float64)
    rgb = isinstance(source, Images) and not as_channels and all(map(source.is_rgb, frames))
    count = 1 if masks or rgb else max(plane.channels for plane in planes)
    names = source.channel_names(frames[0])
    alike = len(names) == count and all(source.channel_names(frame) == names for frame in frames)

    def bands() -> Iterator[np.ndarray]:
        for transform in transforms.values():
            # A small frame holds its pixels once it has been read.
            plane = planes.pop(0)
            for channel in range(plane.channels if as_channels else count):
                there = masks or channel < plane.channels
                part = plane if masks or rgb else Channel(plane, channel * there)
                scratch = path.with_name("scratch")
                yield from moved_bands(
                    part, transform if there else None, shape, scratch, nearest=labels, threads=threads
                )

    sizes = {"C": len(as_channels)} if as_channels else {"T": len(frames), "C": count}
    sizes |= dict(zip("ZYX"[-len(shape) :], shape, strict=True)) | ({"S": 3} if rgb else {})
    channels = as_channels or (names if alike and not rgb else ())
    write_tiled(path, bands(), sizes, dtype, calibration, channels=channels, labels=labels, threads=threads)
