"""Measuring masks."""

from functools import partial

import numpy as np

from bench.harness import Rows, warm_time
from cellweave.features.measure import measure


def balls(shape: tuple[int, ...], pitch: int) -> np.ndarray:
    """A lattice of round cells with shuffled labels."""
    cell = np.sum((np.indices((pitch,) * len(shape)) - pitch / 2) ** 2, axis=0) < (0.4 * pitch) ** 2
    grid = [side // pitch for side in shape]
    labels = np.random.default_rng(0).permutation(np.prod(grid)).reshape(grid).astype(np.uint32) + 1
    return np.kron(labels, cell)


def measuring() -> Rows:
    from skimage.measure import regionprops_table

    columns = ["label", "area", "centroid", "bbox", "intensity_mean"]
    for shape, pitch in (((512, 512), 32), ((4096, 4096), 32), ((2048, 2048), 256), ((64, 512, 512), 16)):
        mask = balls(shape, pitch)
        image = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
        ours, regions = warm_time(partial(measure, mask, image), budget=0.3)
        theirs = warm_time(partial(regionprops_table, mask, image, columns), budget=0.3)[0]
        yield {
            "Mask": " x ".join(map(str, shape)),
            "Cells": len(regions.label),
            "Cellweave, ms": 1e3 * ours,
            "regionprops_table, ms": 1e3 * theirs,
        }
