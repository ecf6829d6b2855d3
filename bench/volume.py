"""Packed profiles, stack alignment, and stacks larger than memory."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import tifffile

import cellweave
from bench.harness import Rows, in_fresh_process, peak_memory, scratch, timed, warm_time
from bench.neurite_cases import count_errors, neurite_slices, stitch_errors
from bench.scores import score
from bench.volume_cases import local_cluster, write_sections
from cellweave._runtime import thread_count
from cellweave.cli import main
from cellweave.engine import Cells, match
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render_masks
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.io.tables.files import write_table
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.work.runner import Runner
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.fitting import fit_affine


def neurites() -> Rows:
    for every in (1, 2, 4, 5, 8):
        row: dict[str, Any] = {"Every nth slice": every}
        for posed in (False, True):
            masks, ids = neurite_slices(every, posed=posed)
            links = cellweave.link_sections(masks).links.to_numpy()[:, :4].astype(int)
            errors, true = count_errors(links, ids)
            if not posed:
                row |= {"True links": true, "`stitch3D`": stitch_errors(masks, ids)[0], "Cellweave": errors}
        yield row | {"Cellweave, slices turned and warped": errors}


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
        "Not warped": {},
        "Mirrored and warped": {"warp": 1, "mirror": 0.3},
        "The same, five times as thick": {"warp": 1, "mirror": 0.3, "thickness": 0.2},
        "Warped, a tenth missed and a tenth false": {"warp": 1, "missed": 0.1, "false": 0.1},
        "Warped, and every section torn": {"warp": 1, "tears": 1},
        "Warped, 25 sections of 100,000": {"warp": 1, "cells": 100_000, "sections": 25},
    }
    for name, options in cases.items():
        tissue = simulate_tissue(**{"cells": 500, "sections": 200} | options, turn=True, seed=7)
        volume = cellweave.reconstruct(tracks := cellweave.link_sections(tissue.cells))
        found = {
            "Chained, affine": chain_pairs(tracks, False),
            "Chained, smooth": chain_pairs(tracks, True),
            "Cellweave": volume.aligned[["y", "x"]].to_numpy(),
        }
        real = tissue.identity >= 0  # a false cell has no true place
        errors = {key: position_error(points[real], tissue.aligned[real]) for key, points in found.items()}
        yield {"Sections": name, **errors, "Its median `residual`": volume.sections["residual"].median()}


def _command(*arguments: Any) -> float:
    seconds, status = timed(lambda: main(list(map(str, arguments))))
    if status:
        raise SystemExit(status)
    return seconds


def _masks(folder: Path) -> Rows:
    files = [folder / f"section_{index}.tif" for index in range(30)]
    for file, mask in zip(files, render_masks(simulate_tissue(11_000, 30)), strict=True):
        tifffile.imwrite(file, np.pad(mask, (0, 4096))[:4096, :4096], compression="zlib")
    for count in (3, 30):
        megabytes, seconds = peak_memory(_command, "sections", *files[:count], "-o", folder / str(count))
        job = f"`sections` on {count} label images of 4,096 pixels a side"
        yield {"Job": job, "Seconds": seconds, "Peak, MB": megabytes}


def _discs(side: int) -> Iterator[np.ndarray]:
    """Discs 40 pixels apart, in tiles whose borders cut through them."""
    for corner in product(range(0, side, 512), repeat=2):
        (row, y), (column, x) = (np.divmod(np.arange(at, at + 512, dtype=np.int32), 40) for at in corner)
        inside = (y[:, None] - 20) ** 2 + (x - 20) ** 2 < 150
        yield ((row[:, None] * (side // 40 + 1) + column + 1) * inside).astype(np.uint32)


def _measure(path: Path) -> tuple[float, int]:
    seconds, cells = timed(lambda: open_frames(path).table())
    if cells["area"].nunique() > 1 or (cells[["y", "x"]] % 40 != 20).any(axis=None):
        raise ValueError("a disc was measured wrongly")
    return seconds, len(cells)


def _slide(folder: Path, side: int = 40_000) -> dict[str, Any]:
    options = {"tile": (512, 512), "compression": "zstd", "bigtiff": True, "ome": True}
    tifffile.imwrite(folder / "slide.ome.tif", _discs(side), shape=(side, side), dtype=np.uint32, **options)
    megabytes, (seconds, cells) = peak_memory(_measure, folder / "slide.ome.tif")
    job = f"Measure the {cells:,} cells of a tiled OME-TIFF of {side:,} pixels a side"
    return {"Job": job, "Seconds": seconds, "Peak, MB": megabytes}


def large() -> Rows:
    cellweave.link_sections(render_masks(simulate_tissue(turn=True, missed=0.1)))  # compiles
    with scratch() as folder:
        yield from (*_masks(folder), _slide(folder))


def memory() -> Rows:
    """Six times the cells, each command in a fresh process."""

    def peaks(folder: Path, verb: str, inputs: list[Path]) -> Iterator[tuple[str, float]]:
        yield verb, peak_memory(_command, verb, *inputs, "-o", folder / "linked")[0]
        if verb == "sections":
            yield "reconstruct", peak_memory(_command, *_reconstruction(folder, len(files)))[0]

    found: dict[tuple[str, str], list[float]] = defaultdict(list)
    for count in (8, 48):
        with scratch() as folder:
            files = write_sections(folder, 200_000, count)
            cells = pd.concat(map(pd.read_parquet, files), keys=range(count), names=["frame"]).reset_index(0)
            cells.to_parquet(folder / "cells.parquet", index=False)
            write_table(cells, folder / "cells.csv")
            del cells
            for verb, megabytes in peaks(folder, "sections", files):
                found[verb, "8 or 48 sections of 200,000 cells, a Parquet file each"].append(megabytes)
            for name, file in ("Parquet", "cells.parquet"), ("CSV", "cells.csv"):
                shutil.rmtree(folder / "linked")
                found["sections", f"The same, in one {name} file"].append(
                    next(peaks(folder, "sections", [folder / file]))[1]
                )
    for count in (200, 1200):
        with scratch() as folder:
            simulate_timelapse(8000, count, cycle=1e9).cells.to_parquet(folder / "cells.parquet")
            for verb, megabytes in peaks(folder, "timelapse", [folder / "cells.parquet"]):
                found[verb, "200 or 1,200 frames of 8,000 cells, in one Parquet file"].append(megabytes)
    for (verb, given), (short, long) in found.items():
        given = "The same" if verb == "reconstruct" else given
        yield {"Command": f"`{verb}`", "Input": given, "Short, peak MB": short, "Long, peak MB": long}


def _reconstruction(folder: Path, sections: int) -> list[Any]:
    markers = islice(cycle(["CD3", "CD8", "CD20", "Ki67"]), sections)
    return ["reconstruct", folder / "linked", "-o", folder / "volume", "--markers", *markers]


def _with_narrow_steps(sections: int, *arguments: Any) -> tuple[float, float]:
    """A command's seconds, and those in steps with too few jobs to fill a cluster."""
    narrow, run = [], Runner.run

    def noted(runner: Runner, calls: list[Any], description: str = "") -> list[Any]:
        seconds, found = timed(lambda: run(runner, calls, description))
        narrow.append(seconds * (len(calls) < sections / 2))
        return found

    with patch.object(Runner, "run", noted):
        return _command(*arguments), sum(narrow)


def measure_organ(folder: Path) -> Rows:
    """Of what `write_sections` left in the folder, which is deleted once linked. Then ten times as many."""
    files, cores, steps = sorted(folder.glob("section_*")), thread_count(), []
    commands = ["sections", *files, "-o", folder / "linked"], _reconstruction(folder, len(files))
    for command in commands:
        megabytes, (seconds, narrow) = peak_memory(_with_narrow_steps, len(files), *command)
        steps.append((f"`{command[0]}`", cores, seconds, narrow, megabytes))
        for file in files:
            file.unlink(missing_ok=True)
    opening, tracks = timed(lambda: cellweave.Tracks.load(folder / "linked"))
    reading = timed(lambda: tracks.frame(len(files) // 2))[0]
    links = pd.concat(map(tracks.links_from, range(3))).query("target_frame < 4")
    f1 = score(pd.read_parquet(folder / "truth.parquet"), links)["link_f1"]
    seconds, narrow = (sum(step[column] for step in steps) for column in (2, 3))
    job = f"Both, for {tracks.bounds[-1]:,} profiles. F1 on the first three pairs is {f1:.4f}."
    steps.append((job, cores, seconds, narrow, max(step[4] for step in steps)))
    steps += [("`Tracks.load`", 1, opening, "", ""), ("`tracks.frame`", 1, reading, "", "")]
    for many in (8, 64):
        estimate = 10 * (narrow + (seconds - narrow) * cores / many)
        steps.append(("**Estimate:** both, for ten times the sections", many, estimate, 10 * narrow, ""))
    names = "Job", "Cores", "Seconds", "Of those, in steps of few jobs", "Peak, MB"
    yield from (dict(zip(names, step, strict=True)) for step in steps)


def organ() -> Rows:
    """100 sections of a million cells, to the marker table. It needs 25 GB of disk."""
    cellweave.reconstruct(
        cellweave.link_sections(simulate_tissue(turn=True, warp=1, missed=0.1).cells)
    )  # compiles
    with scratch() as folder:
        in_fresh_process(write_sections, folder, 1_000_000, 100)
        yield from measure_organ(folder)


def measure_cluster(folder: Path) -> Rows:
    """`sections` and `reconstruct` on what `write_sections` left in the folder."""
    import psutil

    def run(files: list[Path], output: Path) -> float:
        options = "--scheduler", address
        seconds = _command("sections", *files, "-o", output / "linked", *options)
        return seconds + _command(*_reconstruction(output, len(files)), *options)

    def spent() -> np.ndarray:
        """The CPU seconds of the client, the scheduler and the workers."""
        return np.array(
            [
                time.process_time(),
                *(sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in own) for own in processes),
            ]
        )

    files, first = sorted(folder.glob("section_*")), None
    for workers in (1, 2):
        with local_cluster(workers) as (address, *processes), scratch() as output:
            # Each process imports its libraries and loads its kernels.
            run(write_sections(output, 70_000, 5), output / "warm")
            before, seconds = spent(), run(files, output)
            client, scheduler, _ = (cpu := spent() - before)
        first = first or seconds
        yield {
            "Worker processes": workers,
            "Seconds": seconds,
            "Speed over one": first / seconds,
            "CPU seconds": cpu.sum(),
            "The client's share, %": 100 * client / cpu.sum(),
            "The scheduler's, %": 100 * scheduler / cpu.sum(),
        }


def cluster() -> Rows:
    """Twelve sections of a million cells."""
    with scratch() as folder:
        in_fresh_process(write_sections, folder, 1_000_000, 12)
        yield from measure_cluster(folder)


def pair() -> Rows:
    """A turned pair. Nearest neighbours get it aligned, with all threads and the best of three leaves."""
    from pykdtree.kdtree import KDTree

    def nearest(leaf: int) -> np.ndarray:
        forward, backward = (KDTree(b, leaf).query(a, sqr_dists=True)[1] for a, b in (aligned, aligned[::-1]))
        return np.flatnonzero(backward[forward] == np.arange(len(forward)))

    tissue = simulate_tissue(1_000_000, 2, turn=True)
    rows, area = (tissue.rows(0), tissue.rows(1)), tissue.cells["area"].to_numpy()
    sections, aligned = (
        [Cells(tissue.points[own], area[own]) for own in rows],
        [tissue.aligned[own] for own in rows],
    )
    calls = {
        f"Cellweave, {n} thread{'s' * (n > 1)}": partial(match, *sections, threads=n)
        for n in (1, thread_count())
    }
    times = {name: warm_time(call, 5, 10)[0] for name, call in calls.items()}
    peer = min(warm_time(partial(nearest, leaf), 3, 10)[0] for leaf in (16, 32, 64))
    for name, seconds in (times | {"Mutual nearest neighbours by pykdtree": peer}).items():
        yield {"Linker": name, "Seconds": seconds, "Speed over nearest neighbours": peer / seconds}
