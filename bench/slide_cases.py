"""Two staining rounds of one round piece of tissue, of any size, with the truth."""

from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from scipy.spatial import KDTree

from cellweave.io.images.tiff_output import TILE, write_tiled
from cellweave.io.units import MICROMETER, Calibration

CHANNELS = (["DAPI", "CD3"], ["DAPI", "Ki67"])
_PIXELS_A_NUCLEUS = 1600  # of the whole image
_RADIUS = 7.0
_TURN = np.radians(25)


class Rounds(NamedTuple):
    files: list[Path]
    points: np.ndarray  # (2, n, 2): each nucleus in each round
    survives: np.ndarray
    positive: np.ndarray  # (2, n), for each round's marker


def simulate_rounds(folder: Path, side: int, warp: float = 0.002, seed: int = 0) -> Rounds:
    """The second round is turned, warped by `warp` times the side, and has lost a tenth of its tissue."""
    rng, count = np.random.default_rng(seed), side**2 // _PIXELS_A_NUCLEUS
    place = 0.485 * side * np.sqrt(rng.random(4 * count)) * np.exp(2j * np.pi * rng.random(4 * count))
    crowded = KDTree(np.column_stack([place.real, place.imag])).query_pairs(
        2.5 * _RADIUS, output_type="ndarray"
    )
    place = np.delete(place, crowded[:, 1])[:count]
    count, waves = len(place), 2 * np.pi * 3 / side
    moved = place + side * warp * (np.sin(waves * place.imag + 1) + 1j * np.sin(waves * place.real))
    places = np.array([place, moved * np.exp(1j * _TURN)])
    points = np.stack([places.real, places.imag], axis=-1) + side / 2
    survives, positive = np.abs(np.angle(place)) > 0.1 * np.pi, rng.random((2, count)) < 0.3
    radius, brightness = _RADIUS * rng.uniform(0.85, 1.15, count), rng.uniform(600, 1500, count)
    noise = rng.normal(100, 12, (TILE + 97, side + 997)).astype(np.float32)
    files = [folder / f"round_{number}.ome.tif" for number in range(2)]
    for number, kept in enumerate([np.ones(count, bool), survives]):
        levels = brightness * rng.uniform(0.9, 1.1, count), 800.0 * positive[number]

        def bands(levels=levels, own=points[number], kept=kept):
            for level in levels:
                for top in range(0, side, TILE):
                    y, x = rng.integers(97), rng.integers(997)
                    band = noise[y : y + min(TILE, side - top), x : x + side].copy()
                    near = kept & (np.abs(own[:, 0] - top - TILE / 2) < TILE / 2 + 3 * _RADIUS)
                    _draw(band, own[near] - [top, 0], radius[near], level[near])
                    yield band.astype(np.uint16)

        sizes, scale = {"C": 2, "Y": side, "X": side}, Calibration(None, 0.5, 0.5, MICROMETER)
        write_tiled(files[number], bands(), sizes, np.dtype(np.uint16), scale, channels=CHANNELS[number])
    return Rounds(files, points, survives, positive)


@numba.njit
def _draw(band, points, radius, level):
    for (y, x), size, bright in zip(points, radius, level):  # noqa: B905
        for i in range(max(int(y - size - 4), 0), min(int(y + size + 5), band.shape[0])):
            for j in range(max(int(x - size - 4), 0), min(int(x + size + 5), band.shape[1])):
                band[i, j] += bright / (1 + np.exp(1.5 * (np.hypot(i - y, j - x) - size)))


def drifting_volumes(shape: tuple[int, int, int], count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Noisy frames of flat nuclei that drift as one, and their shifts. They are drawn, not resampled."""
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-10, np.add(shape, 10), (np.prod(np.add(shape, 20)) // 2500, 3))
    drift = np.vstack([np.zeros(3), rng.uniform(-1, 1, (count - 1, 3)) * [2, 5, 5]]).cumsum(axis=0)
    frames = np.zeros((count, *shape), np.float32)
    for frame, shift in zip(frames, drift, strict=True):
        z, y, x = (
            np.exp(-(((np.arange(length) - along[:, None]) / width) ** 2).clip(max=60) / 2).astype(np.float32)
            for length, along, width in zip(shape, (centres + shift).T, (1.5, 3, 3), strict=True)
        )
        for plane, weights in zip(frame, z.T, strict=True):
            near = weights > 1e-3
            plane[:] = (y[near].T * weights[near]) @ x[near]
    return rng.poisson(20 + 200 * frames).astype(np.uint16), drift
