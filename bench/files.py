"""Measuring masks, and reading and saving large tables."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.harness import Rows, peak_memory, scratch, timed, warm_time
from cellweave.features.measure import measure
from cellweave.io.tables.files import write_table
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.result.tracks import Tracks

Row = dict[str, Any]


def balls(shape: tuple[int, ...], pitch: int) -> np.ndarray:
    """A lattice of round cells with shuffled labels."""
    cell = np.sum((np.indices((pitch,) * len(shape)) - pitch / 2) ** 2, axis=0) < (0.4 * pitch) ** 2
    grid = [side // pitch for side in shape]
    labels = np.random.default_rng(0).permutation(np.prod(grid)).reshape(grid).astype(np.uint32) + 1
    return np.kron(labels, cell)


def measuring() -> Rows:
    from skimage.measure import regionprops_table

    for shape, pitch in (((512, 512), 32), ((4096, 4096), 32), ((2048, 2048), 256), ((64, 512, 512), 16)):
        mask = balls(shape, pitch)
        image = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
        for levels in (None, image):
            columns = ["label", "area", "centroid", "bbox"] + ["intensity_mean"] * (levels is not None)
            ours, regions = warm_time(partial(measure, mask, levels), budget=0.3)
            theirs = warm_time(partial(regionprops_table, mask, levels, columns), budget=0.3)[0]
            yield {
                "Mask": " x ".join(map(str, shape)),
                "Cells": len(regions.label),
                "Intensities": "no" if levels is None else "yes",
                "Cellweave, ms": 1e3 * ours,
                "regionprops_table, ms": 1e3 * theirs,
                "Ratio": theirs / ours,
            }


def chained(frames: Frames) -> Tracks:
    """A result in which nine cells in ten continue under their label, so that no linking is timed."""
    cells = frames.table()
    source = cells.loc[((cells["label"] + cells["frame"]) % 10 > 0) & (cells["frame"] < len(frames) - 1)]
    frame, label = source["frame"].to_numpy(), source["label"].to_numpy()
    del source
    ends = {"source_frame": frame, "source_label": label, "target_frame": frame + 1, "target_label": label}
    links = pd.DataFrame(ends | {"probability": np.random.default_rng(0).random(len(frame))}, copy=False)
    return Tracks.from_links(cells, links, frames.describe())


def table_to_result(path: Path) -> Row:
    reading, frames = timed(lambda: open_frames(path))
    numbering, tracks = timed(lambda: chained(frames))
    saving = timed(lambda: tracks.save(path.with_name("result")))[0]
    return {"Read, s": reading, "Number tracks, s": numbering, "Save, s": saving}


def tables() -> Rows:
    for count, suffix in ((10_000, "csv"), (10_000, "parquet"), (100_000, "parquet")):
        random = np.random.default_rng(0)
        labels = np.concatenate([random.permutation(count) + 1 for _ in range(100)])
        cells = pd.DataFrame(random.uniform(1, 1e4, (len(labels), 3)), columns=["y", "x", "area"])
        cells = cells.assign(frame=np.repeat(np.arange(100), count), label=labels)
        with scratch() as folder:
            path = folder / f"cells.{suffix}"
            (write_table if suffix == "csv" else pd.DataFrame.to_parquet)(cells, path)
            megabytes, row = peak_memory(table_to_result, path)
        yield {"Input": f"{len(cells):,} cells, {suffix}", **row, "Peak, MB": megabytes}
