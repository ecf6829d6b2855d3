"""Warp one mask onto another, so that the border between two cells meets that between their partners."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cellweave.features.packed.footprints import Footprints
from cellweave.transforms import Transform
from cellweave.transforms.fitting import fit_affine
from cellweave.transforms.resampling import read_linear
from cellweave.transforms.spline import Spline

_KNOT = 3.0  # in typical widths of a cell
_BENDING, _STRETCHING = 12.0, 0.8
_ROUNDS = 4
_NEAREST = 5
# The edge of the tissue needs no link to be known, and so cannot be led astray by one.
_EDGE_WEIGHT = 3.0
# A point may slide along its border almost freely.
_ALONG = 0.05
_POINTS_A_CELL = 25
_FEWEST_POINTS = 12
_MOST_SPANS = 40
_NODES_PER_SPAN = 4
_MOST_POINTS = 40_000


class Borders(NamedTuple):
    """One entry for each side that pixels of two cells share."""

    point: np.ndarray
    cells: np.ndarray  # (n, 2), counted from 1; 0 is the background
    step: np.ndarray  # the unit step from the first cell into the second


def find_borders(raster: np.ndarray) -> Borders:
    parts = []
    for step in np.eye(2, dtype=int):
        first, second = (
            raster[: len(raster) - step[0], : raster.shape[1] - step[1]],
            raster[step[0] :, step[1] :],
        )
        y, x = np.divmod(np.flatnonzero(first != second), first.shape[1])
        cells = np.column_stack([first[y, x], second[y, x]])
        parts.append((np.column_stack([y, x]) + step / 2, cells, np.tile(step, (len(y), 1))))
    return Borders(*map(np.concatenate, zip(*parts, strict=True)))


class BorderFitter:
    """Iterated closest points, with distances measured across the border, on a smooth spline."""

    def __init__(self, source: Footprints, target: Footprints) -> None:
        ours, theirs = find_borders(source.raster), find_borders(target.raster)
        every = max(len(ours.point) // min(_POINTS_A_CELL * len(source.area), _MOST_POINTS), 1)
        self._points, self._cells = ours.point[::every], ours.cells[::every]
        self._count, self._stride = len(source.area), len(target.area) + 1
        self._keys, kind = np.unique(self._key(theirs.cells), return_inverse=True)
        # A third coordinate keeps the borders of different pairs of cells apart.
        self._apart = 4.0 * max(target.raster.shape)
        self._tree = KDTree(np.column_stack([theirs.point, kind * self._apart]), balanced_tree=False)
        self._steps = theirs.step * np.sign(theirs.cells[:, :1] - theirs.cells[:, 1:])
        # A border's length counts in widths of a cell, and so does the spline's displacement.
        self._weight = every * source.typical_width
        self._origin, extent = source.points.min(axis=(0, 1)), np.ptp(source.points, axis=(0, 1)) + 1
        knot = max(_KNOT * source.typical_width, extent.max() / _MOST_SPANS)
        down, across = (int(length / knot) + 1 for length in extent)
        y, x = (np.arange(spans * _NODES_PER_SPAN + 1) / _NODES_PER_SPAN for spans in (down, across))
        self._spline, self._shape = Spline((down, across), y, x), (len(y), len(x))
        self._spacing = knot / _NODES_PER_SPAN

    def _key(self, cells: np.ndarray) -> np.ndarray:
        """A number for each pair of cells. Every border with the background is 0."""
        low, high = cells.min(axis=1).astype(np.int64), cells.max(axis=1)
        return np.where((cells == 0).any(axis=1), 0, low * self._stride + high)

    def fit(self, start: Transform, source: np.ndarray, target: np.ndarray) -> Transform:
        """Improve on `start`, given links between rows of the footprints."""
        partner = np.full(self._count + 1, -1)
        partner[0], partner[source + 1] = 0, target + 1
        keys = self._key(partner[self._cells])
        known = np.isin(keys, self._keys)
        if known.sum() < _FEWEST_POINTS:
            return start
        points, height = self._points[known], np.searchsorted(self._keys, keys[known]) * self._apart
        weight = np.where(keys[known] == 0, _EDGE_WEIGHT, 1.0) * self._weight
        moved = start(points, threads=1)
        matrix = fit_affine(points, moved, np.ones(len(points)), rounds=1)
        base, place = points @ matrix[:, :2].T + matrix[:, 2], (points - self._origin) / self._spacing
        node = np.ravel_multi_index(tuple(np.rint(place).astype(int).T), self._shape, mode="clip")
        for _ in range(_ROUNDS):
            nearest, precision = self._nearest(np.column_stack([moved, height]))
            field = self._smooth(node, nearest - base, precision * weight)
            moved = base + read_linear(field, place, 0)
        return Transform.from_field(field, matrix=matrix, origin=self._origin, spacing=self._spacing)

    def _nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest point on each one's own border, and the yy, yx and xx precision of that match."""
        distance, near = self._tree.query(points, _NEAREST)
        near = np.where(distance < self._apart / 2, near, near[:, :1])
        normal = self._steps[near].sum(axis=1)
        y, x = normal.T / np.maximum(np.hypot(*normal.T), 1)
        noise = np.median(distance[:, 0]) + 0.5
        trust = 1 / (noise * (1 + (distance[:, 0] / noise / 3) ** 2)) ** 2
        return self._tree.data[near[:, 0], :2], trust * np.array([y * y + _ALONG, y * x, x * x + _ALONG])

    def _smooth(self, node: np.ndarray, shift: np.ndarray, precision: np.ndarray) -> np.ndarray:
        (yy, yx, xx), (dy, dx) = precision, shift.T
        parts = yy, yx, xx, yy * dy + yx * dx, yx * dy + xx * dx
        sums = np.array(
            [np.bincount(node, part, np.prod(self._shape)).reshape(self._shape) for part in parts]
        )
        fitted = self._spline.step(np.zeros(self._spline.shape), sums[:3], sums[3:], _BENDING, _STRETCHING)
        return np.moveaxis(self._spline(fitted), 0, -1)
