"""Large stacks: `python -m bench.volume neurites | alignment | stack | memory | section | cluster`.

`stack` and `section` take a size, such as `stack 10` or `section 8000`, for a rehearsal. Inputs are kept
in the system's temporary folder, since they take longer to make than to use.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile

import cellweave
from bench.harness import case_maker, markdown_table, peak_memory, timed, warm_time
from bench.neurite_cases import count_errors, neurite_slices, stitch_errors
from cellweave.cli import main
from cellweave.evaluation.render import render_masks
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.fitting import fit_affine

Rows = Iterator[dict[str, Any]]
INPUTS = Path(tempfile.gettempdir()) / "cellweave-bench-volume"


def neurites() -> Rows:
    print("Janelia FlyEM ground truth (janelia-flyem/neuroproof_examples, CC BY). Wrong plus missed links:")
    for every in (1, 2, 4, 5, 8):
        row: dict[str, Any] = {"Every nth slice": every}
        for posed in (False, True):
            masks, ids = neurite_slices(every, posed=posed)
            links = cellweave.link_sections(masks).links.to_numpy()[:, :4].astype(int)
            errors, true = count_errors(links, ids)
            if not posed:
                row |= {"True links": true, "stitch3D": stitch_errors(masks, ids)[0], "Cellweave": errors}
        yield row | {"Cellweave, turned and warped": errors}


def position_error(found: np.ndarray, true: np.ndarray) -> float:
    """The root mean square error, after the one similarity that suits the whole stack best."""
    goal, errors = (true - true.mean(axis=0)) @ [1, 1j], []
    for turn in (1j, -1j):
        points = (found - found.mean(axis=0)) @ [1, turn]
        errors.append(np.abs(points * (points.conj() @ goal) / (points.conj() @ points) - goal))
    return min(float(np.sqrt(np.mean(error**2))) for error in errors)


def chain_pairs(tracks: Any, smooth: bool) -> np.ndarray:
    """Fit each section to the one before it, as that one was placed."""
    points, frame = tracks.cells[["y", "x"]].to_numpy(copy=True), tracks.cells["frame"].to_numpy()
    for section in tracks.frames[1:]:
        links = (frame[tracks.target] == section) & (frame[tracks.source] == section - 1)
        start, end = points[tracks.target[links]], points[tracks.source[links]]
        fit = (
            fit_transform(start, end)
            if smooth
            else Transform.from_matrix(fit_affine(start, end, np.ones(len(end))))
        )
        points[frame == section] = fit(points[frame == section])
    return points


def alignment() -> Rows:
    cases: dict[str, dict[str, Any]] = {
        "Turned": {},
        "Turned, mirrored and warped": {"warp": 1, "mirror": 0.3},
        "The same, five times as thick": {"warp": 1, "mirror": 0.3, "thickness": 0.2},
        "Warped, a tenth missed and a tenth false": {"warp": 1, "missed": 0.1, "false": 0.1},
        "Warped, and every section torn": {"warp": 1, "tears": 1},
    }
    for name, options in cases.items():
        tissue = simulate_tissue(500, 200, turn=True, seed=7, **options)
        tracks = cellweave.link_sections(tissue.cells)
        found = {
            "Chained, affine": chain_pairs(tracks, False),
            "Chained, smooth": chain_pairs(tracks, True),
            "Cellweave": cellweave.reconstruct(tracks).aligned[["y", "x"]].to_numpy(),
        }
        real = tissue.identity >= 0  # a false cell has no true place
        yield {"Sections": name} | {
            key: position_error(points[real], tissue.aligned[real]) for key, points in found.items()
        }


def _command(*arguments: Any) -> float:
    seconds, status = timed(lambda: main(list(map(str, arguments))))
    if status:
        raise SystemExit(status)
    return seconds


def _kept(name: str, make: Any) -> Path:
    path = INPUTS / name
    if not path.exists():
        INPUTS.mkdir(exist_ok=True)
        make(partial := INPUTS / f"partial-{name}")
        partial.rename(path)
    return path


def make_stack(sections: int) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        tissue = simulate_tissue(100_000, sections, turn=True, warp=1, missed=0.02, false=0.02)
        tissue.cells.to_parquet(folder / "cells.parquet")
        tissue.truth.query("source_frame < 3 and target_frame < 4").to_parquet(folder / "truth.parquet")

    return _kept(f"stack-{sections}", make)


def stack(sections: int = 100) -> Rows:
    folder = make_stack(sections)
    cellweave.link_sections(simulate_tissue(turn=True, missed=0.1).cells)  # compiles
    with tempfile.TemporaryDirectory() as output:
        megabytes, seconds = peak_memory(_command, "sections", folder / "cells.parquet", "-o", output)
        links = pd.read_csv(Path(output) / "links.csv", nrows=400_000).query(
            "source_frame < 3 and target_frame < 4"
        )
        run = pd.read_json(Path(output) / "run.json", typ="series")
    score = case_maker("section_cases").score(pd.read_parquet(folder / "truth.parquet"), links)
    yield {
        "Sections": sections,
        "Seconds": seconds,
        "Peak, MB": megabytes,
        **run["timings"],
        "F1, first 3 pairs": score["f1"],
    }


def make_masks(count: int) -> Path:
    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for index, mask in enumerate(render_masks(simulate_tissue(11_000, count))):
            mask = np.pad(mask, (0, 4096))[:4096, :4096]
            tifffile.imwrite(
                folder / f"section_{index}.tif", mask, compression="zlib", compressionargs={"level": 1}
            )

    return _kept(f"masks-{count}", make)


def memory() -> Rows:
    files = [make_masks(30) / f"section_{index}.tif" for index in range(30)]
    for count in (3, 30):
        with tempfile.TemporaryDirectory() as output:
            megabytes, seconds = peak_memory(_command, "sections", *files[:count], "-o", output)
        yield {"Label images of 4,096 x 4,096": count, "Seconds": seconds, "Peak, MB": megabytes}


def make_section(side: int) -> Path:
    """Discs 40 pixels apart, in tiles whose borders cut through them."""

    def tiles() -> Iterator[np.ndarray]:
        for top in range(0, side, 512):
            for left in range(0, side, 512):
                (row, y), (column, x) = (
                    np.divmod(np.arange(start, start + 512, dtype=np.int32), 40) for start in (top, left)
                )
                inside = (y[:, None] - 20) ** 2 + (x - 20) ** 2 < 150
                yield ((row[:, None] * (side // 40 + 1) + column + 1) * inside).astype(np.uint32)

    def make(path: Path) -> None:
        options = {"tile": (512, 512), "compression": "zstd", "bigtiff": True, "ome": True}
        tifffile.imwrite(path, tiles(), shape=(side, side), dtype=np.uint32, **options)

    return _kept(f"section-{side}.ome.tif", make)


def _measure(path: Path) -> tuple[float, int, bool]:
    seconds, cells = timed(lambda: open_frames(path).table())
    return (
        seconds,
        len(cells),
        bool(cells["area"].nunique() == 1 and (cells[["y", "x"]] % 40 == 20).all(axis=None)),
    )


def section(side: int = 40_000) -> Rows:
    megabytes, (seconds, cells, exact) = peak_memory(_measure, make_section(side))
    yield {"Side": side, "Cells": cells, "Seconds": seconds, "Peak, MB": megabytes, "Every cell exact": exact}


def _nothing(*_: Any, threads: int | None) -> dict[str, np.ndarray]:
    return {"links": np.zeros(0)}


def _echo(points: np.ndarray, *, threads: int | None) -> dict[str, np.ndarray]:
    return {"links": points[: len(points) // 3]}


def cluster() -> Rows:
    """Measure what a cluster's cost is made of, and from that estimate 10,000 sections of 100,000 cells."""
    from distributed import Client, LocalCluster

    from cellweave.pipeline.work.runner import open_runner

    cells = pd.read_parquet(make_stack(8) / "cells.parquet")
    cellweave.link_sections(cells[cells["frame"] < 2])
    whole, tracks = timed(lambda: cellweave.link_sections(cells, threads=1))
    work = tracks.run["timings"]["link"] + tracks.run["timings"]["bridge"]
    with tempfile.TemporaryDirectory() as output:
        own = (whole - work + timed(lambda: tracks.save(output))[0]) / 8
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as workers,
        Client(workers) as client,
        open_runner(None, client, None, lambda: None) as runner,
    ):
        job = (np.random.default_rng(0).random((200_000, 3)),)
        overhead = warm_time(lambda: list(runner.map(_nothing, [()] * 200, 200)), 2)[0] / 200
        transfer = warm_time(lambda: list(runner.map(_echo, [job] * 40, 40)), 2)[0] / 40
    print(f"A section: {work / 7:.3f} s of a worker's core, {own:.3f} s of the client's reading and writing.")
    print(f"A job: {overhead * 1e3:.1f} ms empty, {transfer * 1e3:.1f} ms with a pair's cells and links.")
    for cores in (2, 8, 16, 256):
        # A section takes three jobs: its pair and two bridges.
        linking = 10_000 * max(work / 7 / cores, 3 * transfer) / 60
        yield {
            "Cores": cores,
            "Linking, min": linking,
            "With reading and writing, min": linking + 10_000 * own / 60,
        }


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (neurites, alignment, stack, memory, section, cluster)}
    if len(sys.argv) < 2 or sys.argv[1] not in benchmarks:
        raise SystemExit(__doc__)
    print(markdown_table(benchmarks[sys.argv[1]](*map(int, sys.argv[2:]))))
