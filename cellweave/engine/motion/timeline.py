"""A sequence's cells as one set of arrays, with all that can be known of them before any is linked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.cells import Cells
from cellweave.engine.graph import Floats
from cellweave.engine.motion.grove import Grove
from cellweave.engine.motion.regression import squared_length, student_log_density
from cellweave.engine.motion.surroundings import NEIGHBOURS, Surroundings, survey
from cellweave.engine.tree import Tree, build_tree

_TICKS = 2**24 - 3  # a prime, so that round coordinates seldom fall half way between two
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
    interval: np.ndarray  # from each frame to the next
    grove: Grove
    row: np.ndarray  # each cell's place in the input, counting through all snapshots
    frame: np.ndarray
    points: Floats
    size: Floats | None
    origin: Floats
    unit: float
    field: tuple[Floats, Floats]
    surroundings: Surroundings
    traits: dict[str, Trait]
    features: dict[str, np.ndarray]
    log_density: np.ndarray  # of cells like this one, per volume and per unit of each trait

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def dimensions(self) -> int:
        return len(self.points)

    @property
    def start(self) -> np.ndarray:
        """Each frame's first cell, and the count of cells."""
        return self.grove.start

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
    grove, origin, tick = _plant(shots, threads)
    counts = np.diff(grove.start)
    frame = np.repeat(np.arange(len(shots)), counts)
    row = grove.trees.row + grove.start[frame]
    found = grove.neighbours(frame, NEIGHBOURS, threads)
    gap = _typical_gap(grove, found.squared_distance[:, 0])
    grove = grove.scaled(1 / gap)
    first, fourth = (found.squared_distance[:, k] / gap**2 for k in (0, 3))
    surroundings = survey(grove.trees.points, found.cell, threads)

    points = grove.trees.points.T.copy()
    span, dimensions = points.max(axis=1, keepdims=True), len(points)
    ball = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
    local, overall = 4 / (ball * (fourth + 0.01) ** (dimensions / 2)), counts[frame] / np.prod(span + 1)
    density = np.log(0.8 * local + 0.2 * overall)
    # The outermost cells fall short of the field's edge, and the fewer there are the more. A sheet has no
    # edge across itself.
    margin = np.where(span > 1, (span + 12) / counts.mean() / 2, 3.0)

    size = _gather([shot.cells.size for shot in shots], row)
    size = None if size is None or not size.any() else np.maximum(size / np.median(size[size > 0]), 1e-3)
    traits = _traits(shots, row, size)
    features = _trait_features(traits) | {
        "crowding": density - density.mean(),
        "clearance": np.log(np.sqrt(first.clip(max=100)) + 0.05),
        "edge": (surroundings.edge - 0.25) * 4,
    }
    for values, spread, weight in traits.values():
        typical = student_log_density(squared_length(values) / spread**2, 4.0, len(values))
        density += weight * (typical - len(values) * math.log(spread))
    time = np.array([shot.time - shots[0].time for shot in shots], np.float64)
    time /= np.quantile(np.diff(time), 0.5, method="lower")
    offered = np.cumsum([0, *(len(snapshot.cells) for snapshot in snapshots)])
    return Timeline(
        index=index,
        time=time,
        interval=np.append(np.diff(time), 1.0).astype(np.float32),
        grove=grove,
        row=grove.trees.row + offered[index][frame],
        frame=frame,
        points=points,
        size=size,
        origin=origin,
        unit=gap * tick,
        field=(-margin, span + margin),
        surroundings=surroundings,
        traits=traits,
        features={name: values.astype(np.float32) for name, values in features.items()},
        log_density=density.astype(np.float32),
    )


def _plant(shots: Sequence[Snapshot], threads: int | None) -> tuple[Grove, Floats, float]:
    """Index the frames, with coordinates as whole ticks from an origin.

    That removes the rounding that a change of unit or origin leaves, which could break ties.
    """
    points = np.concatenate([shot.cells.points for shot in shots]).T.copy()
    origin = points.min(axis=1)
    tick = (float((points.max(axis=1) - origin).max()) or 1.0) / _TICKS

    def plant(shot: Snapshot) -> Tree:
        size = shot.cells.size
        return build_tree(np.round((shot.cells.points - origin) / tick), () if size is None else (size,))

    # Small frames are quicker on one thread than handed out.
    trees = thread_map(plant, shots, threads if points.shape[1] > 1000 * len(shots) else 1)
    return Grove.of(list(trees)), origin, tick


def _typical_gap(grove: Grove, squared_gaps: Floats) -> float:
    """The median distance to the nearest cell or, for lone cells, ten of their steps."""
    gaps = squared_gaps[(squared_gaps > 0) & (squared_gaps < np.inf)]
    if not len(gaps):
        steps = squared_length(np.diff(grove.trees.points[grove.start[:-1]], axis=0).T)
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


def _trait_features(traits: dict[str, Trait]) -> dict[str, np.ndarray]:
    """Each trait as one number of order 1, which a cell's fate may depend on."""
    features = {}
    for name, (values, spread, _) in traits.items():
        level = np.sqrt(squared_length(values)) if name == "shape" else values.mean(axis=0)
        features[f"{name}_level"] = np.clip((level - level.mean()) / max(spread, 0.15), -3, 3)
    if "size" in traits:
        features["size_extreme"] = features["size_level"] ** 2 / 2
    return features
