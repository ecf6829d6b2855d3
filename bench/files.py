"""Speed and memory of everything around the linker: reading, measuring, saving and exporting."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile

from bench.harness import SHARED, markdown_table, peak_memory, timed, warm_time
from cellweave.evaluation.metrics import evaluate
from cellweave.features.measure import measure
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


def measuring(_: Path) -> Iterator[Row]:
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


def tables(folder: Path) -> Iterator[Row]:
    from cellweave.io.tables.files import write_table

    for count, suffix in ((10_000, "csv"), (10_000, "parquet"), (100_000, "parquet")):
        random, path = np.random.default_rng(0), folder / f"cells.{suffix}"
        labels = np.concatenate([random.permutation(count) + 1 for _ in range(100)])
        cells = pd.DataFrame(random.uniform(1, 1e4, (len(labels), 3)), columns=["y", "x", "area"])
        cells = cells.assign(frame=np.repeat(np.arange(100), count), label=labels)
        (write_table if suffix == "csv" else pd.DataFrame.to_parquet)(cells, path)
        megabytes, row = peak_memory(table_to_result, path)
        yield {"Input": f"{len(cells):,} cells, {suffix}", **row, "Peak, MB": megabytes}


def others(folder: Path) -> Iterator[Row]:
    jobs = {}
    if rois := sorted(SHARED.glob("data/ultraplex/*_rois.zip")):
        jobs["Read the nine Ultraplex ROI sets"] = lambda: open_frames(rois).table()
    tifffile.imwrite(folder / "masks.tif", np.stack([balls((1024, 1024), 32)] * 100), compression="zlib")
    tracks = chained(open_frames(folder / "masks.tif"))
    jobs["Read and measure the masks"] = lambda: open_frames(folder / "masks.tif").table()
    for name in ("ctc", "geff", "trackmate"):
        jobs[f"Export {name}"] = partial(tracks.export, name, folder / name)
    jobs["Evaluate against a links table"] = partial(evaluate, tracks, tracks.links)
    jobs["Evaluate against a CTC folder"] = partial(evaluate, tracks, folder / "ctc")
    for name, job in jobs.items():
        yield {"Job": name, "Seconds": warm_time(job, budget=0.5)[0]}


def main() -> None:
    parts = {part.__name__: part for part in (measuring, tables, others)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(parts), help="default: all")
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        with tempfile.TemporaryDirectory() as folder:
            print(markdown_table(parts[name](Path(folder))), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
