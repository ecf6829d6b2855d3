"""Write masks and stacks as TIFF, with their axes and their voxel size."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from cellweave.io.images.masks import Masks
from cellweave.io.images.sequence import Images


def write_mask(path: Path, mask: np.ndarray, spacing: tuple[float, ...], unit: str | None) -> None:
    """An OME-TIFF, since ImageJ's own kind holds no labels past 16 bits."""
    axes = "ZYX"[-mask.ndim :]
    metadata: dict[str, str | float] = {"axes": axes}
    if unit or len(set(spacing)) > 1:
        metadata |= {f"PhysicalSize{axis}": size for axis, size in zip(axes, spacing, strict=True)}
    tifffile.imwrite(path, mask, photometric="minisblack", compression="zlib", ome=True, metadata=metadata)


def write_stack(path: Path, source: Images | Masks, moved: Iterable[np.ndarray], reference: int) -> None:
    """A TIFF of frames that arrive one at a time, in a type and channels that hold all of `source`."""
    kinds = {(frame.dtype, np.atleast_3d(frame).shape[2]) for frame in source}
    dtype, channels = np.result_type(np.uint8, *(kind[0] for kind in kinds)), max(kind[1] for kind in kinds)
    size, rgb = source[reference].shape[:2], channels == 3 and dtype == np.uint8

    def pages() -> Iterator[np.ndarray]:
        for frame in map(np.atleast_3d, moved):
            page = np.zeros((*size, channels), dtype)
            page[..., : channels if rgb and frame.shape[2] == 1 else frame.shape[2]] = frame
            yield from [page] if rgb else np.ascontiguousarray(np.moveaxis(page, -1, 0))

    axes, shape = (
        ("TYXS", (*size, 3)) if rgb else ("TCYX", (channels, *size)) if channels > 1 else ("TYX", size)
    )
    metadata: dict[str, Any] = {"axes": axes}
    if source.unit:
        metadata |= {"PhysicalSizeY": source.spacing[0], "PhysicalSizeX": source.spacing[1]}
    tifffile.imwrite(
        path,
        pages(),
        shape=(len(source), *shape),
        dtype=dtype,
        photometric="rgb" if rgb else "minisblack",
        # OME has no 64-bit integers.
        ome=dtype.kind == "f" or dtype.itemsize < 8,
        metadata=metadata,
    )
