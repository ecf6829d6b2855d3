"""Write masks and stacks as TIFF, with their axes and their voxel size."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from cellweave.io.images.masks import Masks
from cellweave.io.images.sequence import Images
from cellweave.io.units import Calibration


def write_mask(path: Path, mask: np.ndarray, calibration: Calibration) -> None:
    """An OME-TIFF, since ImageJ's own kind holds no labels past 16 bits."""
    metadata = {"axes": "ZYX"[-mask.ndim :], **_ome_sizes(calibration)}
    tifffile.imwrite(path, mask, photometric="minisblack", compression="zlib", ome=True, metadata=metadata)


def _ome_sizes(calibration: Calibration) -> dict[str, Any]:
    metadata: dict[str, Any] = {"TimeIncrement": calibration.interval} if calibration.interval else {}
    for axis, size in zip("ZYX", calibration[:3], strict=True):
        if size:
            metadata[f"PhysicalSize{axis}"] = size
            # OME takes a size with no unit as micrometres.
            metadata |= {} if calibration.unit or not calibration.x else {f"PhysicalSize{axis}Unit": "pixel"}
    return metadata


def write_stack(path: Path, source: Images | Masks, moved: Iterable[np.ndarray], reference: int) -> None:
    """A TIFF of frames that arrive one at a time, in a type and channels that hold all of `source`."""
    kinds = {(frame.dtype, np.atleast_3d(frame).shape[2]) for frame in source}
    dtype, channels = np.result_type(np.uint8, *(kind[0] for kind in kinds)), max(kind[1] for kind in kinds)
    names = source.channel_names(reference)
    # Frames in different stains have no names in common.
    alike = all(source.channel_names(index) == names for index in range(len(source)))
    named = alike and len(names) == channels and any(names)
    size, rgb = source[reference].shape[:2], channels == 3 and dtype == np.uint8 and not named

    def pages() -> Iterator[np.ndarray]:
        for frame in map(np.atleast_3d, moved):
            page = np.zeros((*size, channels), dtype)
            page[..., : channels if rgb and frame.shape[2] == 1 else frame.shape[2]] = frame
            yield from [page] if rgb else np.ascontiguousarray(np.moveaxis(page, -1, 0))

    axes, shape = (
        ("TYXS", (*size, 3)) if rgb else ("TCYX", (channels, *size)) if channels > 1 else ("TYX", size)
    )
    metadata: dict[str, Any] = {"axes": axes, **_ome_sizes(source.calibration(reference))}
    if named:
        metadata["Channel"] = {"Name": names}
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
