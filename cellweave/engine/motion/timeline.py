"""A sequence's cells as one set of arrays, with all that can be known of them before any is linked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel, thread_map
from cellweave.engine.cells import Cells
from cellweave.engine.graph import Floats, Indices
from cellweave.engine.motion.regression import squared_length, student_log_density
from cellweave.engine.tree import Neighbours, Tree, build_tree, nearest, neighbours
from cellweave.engine.vectors import (
    IDENTITY,
    ZERO,
    Axes,
    Matrix,
    Vector,
    add,
    add_outer,
    apply,
    cross,
    dot,
    load,
    subtract,
    times,
    unit,
)

NEIGHBOURS = 12
CLOSE, WIDE, SLOPE = range(3)
LEAST_SPREAD = 0.02

Appearance = tuple[np.ndarray, np.ndarray | None]
Embeddings = Callable[[int, int], tuple[Appearance, Appearance]]
Priors = Callable[[int, int, Floats], Floats | None]


class Overlap(NamedTuple):
    """Masks that share pixels: a row of the frame before, a row of this one, and the share of the latter."""

    source: np.ndarray
    target: np.ndarray
    share: np.ndarray


class Snapshot(NamedTuple):
    """One frame. An optional measurement is used if every frame with cells has it."""

    cells: Cells
    time: float
    covariance: Floats | None = None  # (n, d, d), of each cell's pixels
    intensity: Floats | None = None  # (n, channels)
    overlap: Overlap | None = None


class Trait(NamedTuple):
    """Something measured of every cell that changes slowly."""

    values: np.ndarray  # (k, n), centred
    spread: float
    weight: float  # below 1 where it partly repeats other cues


@dataclass
class Timeline:
    """Cells are in order of frame, then in tree order. Lengths are in typical gaps between neighbours."""

    index: list[int]  # of each frame among the snapshots; frames with no cells are left out
    time: Floats  # of each frame, in typical intervals
    start: np.ndarray  # each frame's first cell, and the count of cells
    trees: list[Tree]
    row: np.ndarray  # each cell's place in the input, counting through all snapshots
    frame: np.ndarray
    points: Floats
    size: Floats | None
    origin: Floats
    unit: float
    field: tuple[Floats, Floats]
    neighbours: Indices
    kernels: np.ndarray  # (n, 3, NEIGHBOURS): weights for CLOSE, WIDE and SLOPE
    traits: dict[str, Trait]
    features: dict[str, np.ndarray]
    log_density: np.ndarray  # of cells like this one, per volume and per unit of each trait

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def dimensions(self) -> int:
        return len(self.points)

    @property
    def interval(self) -> Floats:
        """From each frame to the next."""
        return np.append(np.diff(self.time), 1.0)

    def cells(self, frame: int) -> slice:
        return slice(self.start[frame], self.start[frame + 1])

    def frame_sums(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.start[:-1], axis=-1, dtype=np.float64)

    def exposure(self, points: np.ndarray, sd: np.ndarray | float) -> np.ndarray:
        """Log odds that a point, known to within `sd`, is out of the field; 0 well inside it."""
        depth = np.minimum(points - self.field[0], self.field[1] - points).min(axis=0).astype(np.float32) / sd
        outside = 0.5 - 0.5 * depth / np.sqrt(2 + depth**2)
        return np.log((1 + 100 * outside) / (1.01 - outside))


def build_timeline(snapshots: Sequence[Snapshot], index: list[int], threads: int | None) -> Timeline:
    """Of the snapshots at `index`: at least two, none of them empty."""
    shots = [snapshots[i] for i in index]
    start = np.cumsum([0, *(len(shot.cells) for shot in shots)])
    offered = np.cumsum([0, *(len(snapshot.cells) for snapshot in snapshots)])
    points = np.concatenate([shot.cells.points for shot in shots]).T.copy()
    origin = points.min(axis=1, keepdims=True)
    extent = float((points - origin).max()) or 1.0
    # Snapping removes the rounding that a change of unit or origin leaves, which could break ties.
    points = np.round((points - origin) / extent * 2**26)

    def index_frame(frame: int) -> tuple[Tree, Neighbours]:
        size = shots[frame].cells.size
        tree = build_tree(points[:, start[frame] : start[frame + 1]].T, () if size is None else (size,))
        return tree, neighbours(tree, NEIGHBOURS, threads=threads)

    trees, found = zip(
        *thread_map(index_frame, range(len(shots)), frame_threads(start, threads)), strict=True
    )
    gap = _typical_gap(trees, found)
    trees = tuple(t._replace(points=t.points / gap, low=t.low / gap, high=t.high / gap) for t in trees)
    row = np.concatenate([tree.row + first for tree, first in zip(trees, start, strict=False)])
    points = points.take(row, axis=1) / gap
    frame = np.repeat(np.arange(len(shots)), np.diff(start))

    near = np.empty((len(frame), NEIGHBOURS), np.int32)
    kernels, edge = np.empty((len(frame), 3, NEIGHBOURS), np.float32), np.empty(len(frame), np.float32)

    def survey(t: int) -> Floats:
        here, distance = slice(start[t], start[t + 1]), found[t].squared_distance
        _survey(
            trees[t].points, trees[t].axes, found[t].cell, start[t], near[here], kernels[here], edge[here]
        )
        return distance[:, [0, 3]].T / gap**2

    first, fourth = np.hstack(list(thread_map(survey, range(len(shots)), frame_threads(start, threads))))
    span, dimensions = points.max(axis=1, keepdims=True), len(points)
    ball = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
    overall = np.diff(start)[frame] / np.prod(span + 1)
    density = np.log(0.8 * 4 / (ball * (fourth + 0.01) ** (dimensions / 2)) + 0.2 * overall)
    # The outermost cells fall short of the field's edge, and the fewer there are the more. A sheet has no
    # edge across itself.
    margin = np.where(span > 1, (span + 1) * len(shots) / len(frame) / 2, np.inf)

    size = _gather([shot.cells.size for shot in shots], row)
    size = None if size is None or not size.any() else np.maximum(size / np.median(size[size > 0]), 1e-3)
    traits = _traits(shots, row, size)
    features = _trait_features(traits, len(frame)) | {
        "crowding": density - np.median(density),
        "clearance": np.log(np.sqrt(first.clip(max=100)) + 0.05),
        "edge": (edge - 0.25) * 4,
    }
    for values, spread, weight in traits.values():
        typical = student_log_density(squared_length(values) / spread**2, 4.0, len(values))
        density += weight * (typical - len(values) * math.log(spread))
    time = np.array([shot.time for shot in shots], np.float64)
    return Timeline(
        index,
        (time - time[0]) / np.quantile(np.diff(time), 0.5, method="lower"),
        start,
        list(trees),
        row + (offered[index] - start[:-1])[frame],
        frame,
        points,
        size,
        origin,
        gap * extent / 2**26,
        (-margin, span + margin),
        near,
        kernels,
        traits,
        {name: values.astype(np.float32) for name, values in features.items()},
        density,
    )


def frame_threads(start: np.ndarray, threads: int | None) -> int | None:
    """Small frames are quicker on one thread than handed out."""
    return threads if start[-1] > 1000 * (len(start) - 1) else 1


def _typical_gap(trees: Sequence[Tree], found: Sequence[Neighbours]) -> float:
    """The median distance to the nearest cell or, for lone cells, ten of their steps."""
    gaps = np.concatenate([near.squared_distance[:, 0] for near in found])
    gaps = gaps[(gaps > 0) & (gaps < np.inf)]
    if not len(gaps):
        steps = np.concatenate([nearest(b, a.points, 1).squared_distance[:, 0] for a, b in pairwise(trees)])
        gaps = 100 * steps[steps > 0]
    return math.sqrt(np.median(gaps)) if len(gaps) else 1.0


def _gather(parts: list[Floats | None], row: np.ndarray) -> Floats | None:
    given = [part for part in parts if part is not None]
    return np.concatenate(given)[row] if len(given) == len(parts) else None


def _traits(shots: Sequence[Snapshot], row: np.ndarray, size: Floats | None) -> dict[str, Trait]:
    traits = {} if size is None else {"size": _trait(np.log(size)[None], 1.0)}
    if (covariance := _gather([shot.covariance for shot in shots], row)) is not None:
        traits["shape"] = _trait(_elongations(covariance), 0.5)
    if (intensity := _gather([shot.intensity for shot in shots], row)) is not None and np.isfinite(
        intensity
    ).all():
        # Cameras add an offset, for which the dimmest cells stand in.
        dim, typical = np.quantile(intensity, [0.02, 0.5], axis=0)
        level = np.where(typical > dim, typical - dim, np.inf)
        traits["intensity"] = _trait(np.arcsinh((intensity - dim) / level).T, 0.7)
    # What is the same in most cells, such as the size of a drawn marker, differs only by accident.
    return {name: trait for name, trait in traits.items() if trait.spread > LEAST_SPREAD}


def _trait(values: Floats, weight: float) -> Trait:
    values = np.round((values - np.median(values, axis=1, keepdims=True)) * 2**16) / 2**16
    spread = 1.3 * math.sqrt(np.median(squared_length(values)) / len(values) ** 1.3)
    return Trait(np.ascontiguousarray(values, np.float32), spread, weight)


def _elongations(covariance: Floats) -> Floats:
    """The traceless part of each covariance: 2 numbers in the plane, 5 in space, all 0 for a ball."""
    c = covariance.T / (np.trace(covariance, axis1=1, axis2=2) + 1e-300)
    parts = [c[-2, -2] - c[-1, -1], 2 * c[-1, -2]]
    if len(c) == 3:
        parts += [(2 * c[0, 0] - c[1, 1] - c[2, 2]) / math.sqrt(3), 2 * c[0, 1], 2 * c[0, 2]]
    return np.array(parts)


def _trait_features(traits: dict[str, Trait], count: int) -> dict[str, np.ndarray]:
    """Each trait as one number of order 1, which a cell's fate may depend on."""
    features = {}
    for name, (values, spread, _) in traits.items():
        level = np.sqrt(squared_length(values)) if name == "shape" else values.mean(axis=0)
        features[f"{name}_level"] = np.clip((level - level.mean()) / max(spread, 0.15), -3, 3)
    if "size" in traits:
        features["size_extreme"] = features["size_level"] ** 2 / 2
    return features


@helper
def _solve_symmetric(m: Matrix, v: Vector, axes: Axes) -> Vector:
    """In the plane, m[2][2] must be any positive number."""
    adjugate = cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])
    return times(apply(adjugate, v, axes), 1 / dot(m[0], adjugate[0], axes), axes)


@kernel
def _survey(
    points: Floats,
    axes: Axes,
    found: Indices,
    first: int,
    near: Indices,
    kernels: np.ndarray,
    edge: np.ndarray,
) -> None:
    """Weights for averaging over neighbours, and how much the neighbours lie to one side.

    SLOPE weights add to the WIDE mean what a fitted plane would, which matters at a colony's rim.
    """
    count = min(len(points) - 1, NEIGHBOURS)
    for i in range(len(points)):
        here, weights = load(points, i, axes), kernels[i]
        side = subtract(load(points, found[i, min(3, count - 1)] if count else i, axes), here)
        reach = dot(side, side, axes) + 1e-9
        close, wide, centre, lean = 1e-30, 1e-30, ZERO, ZERO
        for k in range(NEIGHBOURS):
            j = found[i, k] if k < count else i
            side = subtract(load(points, j, axes), here)
            distance = dot(side, side, axes)
            near[i, k] = first + j
            weights[CLOSE, k] = (k < count) / (0.3 + distance) ** 2
            weights[WIDE, k] = (k < count) * reach / (reach + distance)
            close, wide = close + weights[CLOSE, k], wide + weights[WIDE, k]
            centre = add(centre, times(side, weights[WIDE, k], axes))
            if k < 8:
                lean = add(lean, unit(side, axes))
        edge[i] = math.sqrt(dot(lean, lean, axes)) / 8
        centre = times(centre, 1 / wide, axes)
        middle, ridge = add(here, centre), 0.1 * reach
        spread = times(IDENTITY[0], ridge, axes), times(IDENTITY[1], ridge, axes), (0.0, 0.0, ridge)
        for k in range(count):
            weights[CLOSE, k] /= close
            weights[WIDE, k] /= wide
            side = subtract(load(points, found[i, k], axes), middle)
            spread = add_outer(spread, times(side, weights[WIDE, k], axes), side, axes)
        towards = _solve_symmetric(spread, centre, axes)
        for k in range(NEIGHBOURS):
            side = subtract(load(points, near[i, k] - first, axes), middle)
            weights[SLOPE, k] = -weights[WIDE, k] * dot(side, towards, axes)
