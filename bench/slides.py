"""From raw slides to one table, and drift in 3D."""

import contextlib
import io
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree

from bench.data import MissingData
from bench.harness import Rows, in_fresh_process, peak_memory, scratch
from bench.slide_cases import Rounds, drifting_volumes, simulate_rounds
from cellweave import Transform, register
from cellweave.cli import main
from cellweave.io.images.sequence import open_images
from cellweave.pipeline.warps.windows import Channel


def drift() -> Rows:
    from skimage.registration import phase_cross_correlation

    volumes, truth = drifting_volumes((64, 256, 256), 5)
    places = np.random.default_rng(0).uniform(0.1, 0.9, (200, 3)) * volumes.shape[1:]

    def ours(rigid: bool) -> list[np.ndarray]:
        found = register(list(volumes), rigid=rigid, threads=1)
        for volume, move in zip(volumes[1:], found.transforms[1:], strict=True):
            move.apply_to_image(volume, threads=1)
        return [move(places + shift) - places for move, shift in zip(found.transforms, truth, strict=True)]

    def theirs(normalization: str | None) -> list[np.ndarray]:
        errors, first = [], volumes[0].astype(np.float32)
        for volume, shift in zip(volumes[1:], truth[1:], strict=True):
            found = phase_cross_correlation(
                first, volume.astype(np.float32), upsample_factor=20, normalization=normalization
            )[0]
            ndimage.shift(volume, found, order=1)
            errors.append((found + shift)[None])
        return errors

    ours(False)
    methods = {
        "scikit-image": (theirs, None),  # Normalised by phase, it errs by voxels.
        "Cellweave": (ours, False),
        "Cellweave, `--rigid`": (ours, True),
    }
    for name, (method, option) in methods.items():
        start = time.process_time()
        worst = max(np.linalg.norm(own, axis=1).mean() for own in method(option))
        yield {"Method": name, "Error, voxels": worst, "CPU seconds": time.process_time() - start}


def _command(words: list[str]) -> tuple[float, float]:
    start = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        if main(words):
            raise RuntimeError(f"{words[0]} failed")
    return time.perf_counter() - start[0], time.process_time() - start[1]


def joined_share(folder: Path, case: Rounds) -> float:
    """The share of the surviving nuclei that one track holds in both rounds."""
    cells, tracks = pd.read_csv(folder / "cells.csv"), []
    for frame, points in enumerate(case.points[:, case.survives]):
        own = cells[cells.frame == frame]
        distance, row = KDTree(own[["y", "x"]]).query(points)
        tracks.append(np.where(distance < 4, own.track_id.to_numpy()[row], -1 - frame))
    return float(np.mean(tracks[0] == tracks[1]))


def image_error(read, case: Rounds, side: int) -> float:
    """The mean distance of nuclei in an aligned image from their true places. `read` gives a window of it."""
    points, errors = case.points[0, case.survives], []
    lone = points[KDTree(case.points[0]).query(points, 2)[0][:, 1] > 30]
    for y, x in lone[:: len(lone) // 300 + 1].clip(13, side - 14):
        top, left = int(y) - 12, int(x) - 12
        patch = read((slice(top, top + 26), slice(left, left + 26))).astype(float)
        centre = ndimage.center_of_mass((patch - 200).clip(0) + 1e-9)
        errors.append(np.hypot(top + centre[0] - y, left + centre[1] - x))
    return float(np.mean(errors))


def _chain(folder: Path, case: Rounds) -> list[list[str]]:
    files, masks, linked, table = list(map(str, case.files)), *(str(folder / name) for name in "mlt")
    return [
        ["segment", *files, "--method", "nuclei", "-o", masks],
        ["sections", masks, "--images", *files, "-o", linked],
        ["reconstruct", linked, "--rounds", "-o", table],
    ]


def measure_rounds(folder: Path, case: Rounds) -> Rows:
    """The three commands on rounds that are already simulated. They write into `folder`."""
    for words in _chain(folder, case):
        peak, (seconds, cpu) = peak_memory(_command, words)
        row = {"Command": f"`{words[0]}`", "Seconds": seconds, "CPU seconds": cpu, "Peak, MB": peak}
        output = Path(words[-1])
        if words[0] == "sections":
            share = joined_share(output, case)
            row["Result"] = f"{share:.2%} of {case.survives.sum():,} cells joined rightly"
        if words[0] == "reconstruct":
            plane = Channel(open_images(output / "rounds.ome.tif").plane(0), 2)
            error = image_error(plane.__getitem__, case, plane.extent[0])
            first, second = case.points[:, case.survives]
            moved = Transform.load(output / "transforms/frame_0001.npz")(second)
            worst = np.percentile(np.linalg.norm(moved - first, axis=1), 99)
            row["Result"] = f"The image is {error:.2f} pixels off at the cells; 99% are within {worst:.1f}"
        yield row


def rounds(side: int = 40_000) -> Rows:
    """At the full size this needs 20 GB of disk."""
    with scratch() as folder:
        yield from measure_rounds(folder, simulate_rounds(folder, side))


def _loaded_command(words: list[str]) -> tuple[float, float]:
    """`_command` without the time to import, which is left out of the peer's too."""
    for module in "cellweave.pipeline.warps.register", "skimage.registration":
        import_module(module)
    return _command(words)


def _palom(files: list[str], output: Path, settings: str) -> list[float]:
    words = [os.environ["PALOM_PYTHON"], Path(__file__).with_name("slide_peer.py"), *files, output, settings]
    return list(map(float, subprocess.check_output(words, stderr=subprocess.DEVNULL).split()[-2:]))


def peer(side: int = 8000) -> Rows:
    """PALOM_PYTHON names the Python of an environment that has palom, which holds NumPy back."""
    if "PALOM_PYTHON" not in os.environ:
        raise MissingData("needs palom in the Python that $PALOM_PYTHON names")

    def runs(folder: Path, case: Rounds) -> Iterator[tuple[str, Path, Any]]:
        files = list(map(str, case.files))
        for settings in "fastest", "closest":
            output = folder / f"{settings}.ome.tif"
            yield f"palom, {settings} settings", output, _palom(files, output, settings)
        words = ["register", *files, "-o", str(folder / "r")]
        yield "`register`", folder / "r/registered.tif", in_fresh_process(_loaded_command, words)
        times = np.sum([in_fresh_process(_command, words) for words in _chain(folder, case)], axis=0)
        yield "Three commands", folder / "t/rounds.ome.tif", times.tolist()

    for warp in 0.0002, 0.002:
        with scratch() as folder:
            case = simulate_rounds(folder, side, warp)
            for name, output, (seconds, _) in runs(folder, case):
                yield {
                    "Warp, pixels": warp * side,
                    "Method": name,
                    "Seconds": seconds,
                    "Error, pixels": image_error(tifffile.imread(output, key=2).__getitem__, case, side),
                }


if __name__ == "__main__":
    for row in rounds(int(sys.argv[1])):
        print(row, flush=True)
