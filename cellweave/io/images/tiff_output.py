"""Write a label image that keeps its axes and its voxel size."""

from pathlib import Path

import numpy as np
import tifffile


def write_mask(path: Path, mask: np.ndarray, spacing: tuple[float, ...], unit: str | None) -> None:
    """An OME-TIFF, since ImageJ's own kind holds no labels past 16 bits."""
    axes = "ZYX"[-mask.ndim :]
    metadata: dict[str, str | float] = {"axes": axes}
    if unit or len(set(spacing)) > 1:
        metadata |= {f"PhysicalSize{axis}": size for axis, size in zip(axes, spacing, strict=True)}
    tifffile.imwrite(path, mask, photometric="minisblack", compression="zlib", ome=True, metadata=metadata)
