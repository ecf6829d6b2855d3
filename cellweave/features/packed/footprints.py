"""A mask as a fixed number of points in each cell, which can be laid on another mask under any transform."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellweave._runtime import kernel
from cellweave.features.measure import measure
from cellweave.features.runs import overlaps, run_bounds
from cellweave.transforms.resampling import read_nearest

_BUDGET = 200_000  # points in a section, within the limits below for each cell
_FEWEST, _MOST = 24, 256
_GOLDEN = (5**0.5 - 1) / 2


class Footprints(NamedTuple):
    """Arrays have one entry a cell, in the order in which a scan meets them, which no relabelling changes."""

    label: np.ndarray
    area: np.ndarray
    centroid: np.ndarray
    points: np.ndarray  # (cells, points, 2); any run of them is spread over the whole cell
    raster: np.ndarray  # each pixel's cell, counted from 1

    @property
    def typical_width(self) -> float:
        return float(np.sqrt(np.median(self.area)))

    def blurred(self, spread: float) -> np.ndarray:
        """The points, moved by Gaussian noise of that spread. Every eighth stays, so some are inside."""
        index = np.arange(self.points.shape[1])
        radius = spread * np.sqrt(-2 * np.log1p(-(index * 2**0.5 % 1))) * (index % 8 > 0)
        angle = 2 * np.pi * index * 3**0.5
        return self.points + np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def take_footprints(mask: np.ndarray) -> Footprints:
    """`mask` is 2D and holds at least one cell."""
    flat, regions = mask.reshape(-1), measure(mask)
    bounds = run_bounds(flat)
    starts, lengths = bounds[:-1], np.diff(bounds)
    found = np.searchsorted(np.append(0, regions.label), flat[starts].astype(np.int64))
    runs = np.flatnonzero(found)
    order = np.argsort(np.unique(found[runs], return_index=True)[1])
    cell = np.append(0, np.argsort(order) + 1).astype(np.int32)[found]
    runs = runs[np.argsort(cell[runs], kind="stable")]
    # With the runs in order of cell, pixels are numbered through one cell after another.
    area, ends = regions.area[order], np.cumsum(lengths[runs])
    shares = np.arange(np.clip(_BUDGET // len(area), _FEWEST, _MOST)) * _GOLDEN % 1
    pixel = ((np.cumsum(area) - area)[:, None] + np.floor(shares * area[:, None])).astype(np.int64)
    run = np.searchsorted(ends, pixel, "right")
    places = np.divmod((starts[runs] + lengths[runs] - ends)[run] + pixel, mask.shape[1])
    points, raster = np.stack(places, axis=-1, dtype=float), np.repeat(cell, lengths).reshape(mask.shape)
    return Footprints(regions.label[order], area, regions.centroid[order], points, raster)


def landings(points: np.ndarray, onto: Footprints) -> csr_array:
    """How many of each cell's (cells, points, 2) points lie in each cell of another section."""
    count, each = points.shape[:2]
    numbers, others = np.arange(1, count + 1), np.arange(1, len(onto.area) + 1)
    hit = np.sort(read_nearest(onto.raster, points, 0), axis=1)
    rows, columns, hits = overlaps(np.repeat(numbers, each), hit, numbers, others)
    return csr_array((hits, (rows, columns)), (count, len(others)))


@kernel
def score_poses(
    poses: np.ndarray,
    points: np.ndarray,
    area: np.ndarray,
    raster: np.ndarray,
    sizes: np.ndarray,
    out: np.ndarray,
) -> None:
    """For each 2 x 3 matrix, from 0 to 1: how far each cell's points land together, in a cell of like size.

    `poses` is (p, 2, 3), `points` (n, k, 2), `area` (n,) and `out` (p,). `sizes` belongs to the cells of
    `raster`. The score is the mean, weighted by area ** 0.25, of smaller area / larger area over the
    successive points that land in one cell.
    """
    weight = 0.0
    for cell in range(len(points)):
        weight += area[cell] ** 0.25 * (points.shape[1] - 1)
    for pose in range(len(poses)):
        matrix, total = poses[pose], 0.0
        for cell in range(len(points)):
            last, agreement = 0, 0.0
            for index in range(points.shape[1]):
                y, x = points[cell, index, 0], points[cell, index, 1]
                row = matrix[0, 0] * y + matrix[0, 1] * x + matrix[0, 2] + 0.5
                column = matrix[1, 0] * y + matrix[1, 1] * x + matrix[1, 2] + 0.5
                inside = 0 <= row < raster.shape[0] and 0 <= column < raster.shape[1]
                hit = raster[np.uint64(row), np.uint64(column)] if inside else 0
                if hit and hit == last:
                    agreement += min(area[cell], sizes[hit - 1]) / max(area[cell], sizes[hit - 1])
                last = hit
            total += agreement * np.sqrt(np.sqrt(area[cell]))
        out[pose] = total / weight
