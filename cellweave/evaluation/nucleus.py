"""A simulated nucleus that drifts, turns and deforms, with a grid of bleached lines whose motion is known."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from cellweave.transforms import Transform
from cellweave.transforms.resampling import lattice

_LINE_OFFSET = 0.3
_LINE_VERTICES = 25
_NODES = 33


class Nucleus(NamedTuple):
    images: np.ndarray  # (frames, side, side) photon counts
    masks: np.ndarray  # with the errors of a segmenter
    points: pd.DataFrame  # frame, kind (inner, boundary or line), id, y, x


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Unit variance, and smooth along the last two axes."""
    noise = ndimage.gaussian_filter(rng.normal(size=shape), sigma, mode="wrap", axes=(-2, -1))
    return noise / noise.std()


def _motion(
    rng: np.random.Generator, frames: int, side: int, strain: float, jitter: float
) -> list[Transform]:
    """From each frame to the first. Velocities persist for a few frames; the stage's jitter does not."""
    (field, flow), (pose, drift) = np.zeros((2, 2, _NODES, _NODES)), np.zeros((2, 3))
    middle, maps = np.full(2, (side - 1) / 2), [Transform()]
    for _ in range(1, frames):
        flow = 0.6 * flow + 0.8 * _smooth_noise(rng, field.shape, _NODES / 9)
        drift = 0.6 * drift + 0.8 * rng.normal(size=3)
        field, pose = (
            field + strain * side / 1000 * flow,
            pose + drift * np.array([0.012, side / 600, side / 600]),
        )
        turn = np.array([[np.cos(pose[0]), -np.sin(pose[0])], [np.sin(pose[0]), np.cos(pose[0])]])
        matrix = np.column_stack([turn, middle - turn @ middle + pose[1:] + rng.normal(0, jitter, 2)])
        maps.append(
            Transform.from_field(np.moveaxis(field, 0, -1), matrix=matrix, spacing=side / (_NODES - 1))
        )
    return maps


def _landmarks() -> pd.DataFrame:
    """In units of the nucleus's radius along each direction."""
    ends, along = (-_LINE_OFFSET, _LINE_OFFSET), np.linspace(-0.7, 0.7, _LINE_VERTICES)
    rows: list[tuple] = [("inner", k, ends[k // 2], ends[k % 2]) for k in range(4)]
    rows += [("boundary", k, np.cos(k * np.pi / 4), np.sin(k * np.pi / 4)) for k in range(8)]
    rows += [("line", k, *(ends[k % 2], at)[:: 1 if k < 2 else -1]) for k in range(4) for at in along]
    return pd.DataFrame(rows, columns=["kind", "id", "y", "x"])


def simulate_nucleus(
    frames: int = 30,
    side: int = 256,
    *,
    photons: float = 20,
    strain: float = 1,
    jitter: float = 1,
    seed: int = 0,
) -> Nucleus:
    """`photons` a pixel at the start, which bleach by a third. `jitter` is the stage's, in pixels."""
    rng = np.random.default_rng(seed)
    maps, middle = _motion(rng, frames, side, strain, jitter), (side - 1) / 2
    radii, lobes = (
        side * rng.uniform(0.24, 0.36, 2),
        rng.normal(0, 0.025, 2) * np.exp(1j * rng.uniform(0, 7, 2)),
    )

    def reach(unit: np.ndarray) -> np.ndarray:
        direction = np.exp(1j * np.arctan2(unit[..., 1], unit[..., 0]))
        return 1 + (lobes[0] * direction**3 + lobes[1] * direction**4).real

    chromatin, images, masks = _smooth_noise(rng, (side, side), 2.5), [], []
    for index, to_first in enumerate(maps):
        place = to_first(lattice((side, side)))
        unit = (place - middle) / radii
        depth = 1 - np.hypot(unit[..., 0], unit[..., 1]) / reach(unit)
        lines = np.prod(
            1 - 0.5 * np.exp(-(((np.abs(unit) - _LINE_OFFSET) * radii / (side / 90)) ** 2)), axis=-1
        )
        grain = ndimage.map_coordinates(chromatin, np.moveaxis(place, -1, 0), order=1, mode="grid-wrap")
        light = ndimage.gaussian_filter(np.exp(0.22 * grain) * lines * (depth > 0), 1)
        images.append(rng.poisson(photons * (light * (1 - index / frames / 3) + 0.1)))
        masks.append(depth + 0.008 * _smooth_noise(rng, (side, side), side / 40) > 0)
        chromatin = 0.99 * chromatin + 0.14 * _smooth_noise(rng, (side, side), 2.5)

    marks = _landmarks()
    unit = marks[["y", "x"]].to_numpy()
    first = middle + radii * unit * np.where(marks["kind"] == "boundary", reach(unit), 1)[:, None]
    places = (to_first.inverse()(first) for to_first in maps)
    tables = [marks.assign(frame=index, y=at[:, 0], x=at[:, 1]) for index, at in enumerate(places)]
    points = pd.concat(tables, ignore_index=True)[["frame", "kind", "id", "y", "x"]]
    return Nucleus(np.array(images, np.uint16), np.array(masks, np.uint8), points)
