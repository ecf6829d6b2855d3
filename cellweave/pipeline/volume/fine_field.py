"""Fit a displacement field to any number of links, in linear time. `fit_transform` has too few spans.

The field is bilinear. It is fitted on ever finer lattices, each of which starts from the one before.
"""

from typing import NamedTuple

import numpy as np

from cellweave._runtime import helper, kernel
from cellweave.transforms import Transform
from cellweave.transforms.resampling import lattice, read_linear

_CELLS_A_NODE = 4
_CELLS_A_BIN = 64
_COARSEST_SPANS = 4
_MOST_LINKS_A_NODE = 16
_HELD_EVERY, _MOST_HELD = 8, 20_000
# A link of full weight counts 1.
_BENDING, _STRETCHING = 0.1, 0.002
_SWEEPS = 8


class Lattice(NamedTuple):
    """Level 0 is the finest, and each further one has twice the spacing."""

    origin: np.ndarray
    extent: np.ndarray
    spacing: float

    @classmethod
    def over(cls, points: np.ndarray) -> "Lattice":
        """With a few cells to a node where the tissue is, but no more nodes than cells."""
        origin, extent = points.min(axis=0), np.ptp(points, axis=0)
        even = (extent.max() or 1.0) / np.sqrt(len(points))
        row, column = ((points - origin) / (even * np.sqrt(_CELLS_A_BIN))).astype(int).T
        counts = np.bincount(row * (column.max() + 1) + column)
        crowding = counts @ counts / len(points) / _CELLS_A_BIN
        least = np.sqrt(np.prod(extent + even) / len(points))
        return cls(origin, extent, float(max(even * np.sqrt(_CELLS_A_NODE / crowding), least)))

    @property
    def coarsest(self) -> int:
        return int(np.log2(max(self.extent.max() / self.spacing / _COARSEST_SPANS, 1)))

    def shape(self, level: int) -> tuple[int, int]:
        rows, columns = (self.extent / self.spacing / 2**level).astype(int) + 2
        return int(rows), int(columns)


class Field(NamedTuple):
    lattice: Lattice
    level: int
    nodes: np.ndarray  # (rows, columns, 2)

    def at_level(self, level: int) -> "Field":
        """The same field, on a lattice that is at least as fine."""
        places = lattice(self.lattice.shape(level), (0, 0), 2.0 ** (level - self.level))
        return Field(self.lattice, level, read_linear(self.nodes, places, 0))

    def transform(self) -> Transform:
        spacing = self.lattice.spacing * 2**self.level
        return Transform.from_field(self.nodes, origin=self.lattice.origin, spacing=spacing)

    def places(self, points: np.ndarray) -> np.ndarray:
        return (points - self.lattice.origin) / (self.lattice.spacing * 2**self.level)

    def at(self, points: np.ndarray) -> np.ndarray:
        return read_linear(self.nodes, self.places(points), 0)

    def squared_errors(self, points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return ((shifts - self.at(points)) ** 2).sum(axis=1)


def fit_field(grid: Lattice, points: np.ndarray, shifts: np.ndarray) -> Field:
    """At the level that best predicts links that were held out. The (n, 2) `points` lie on the lattice."""
    every = max(_HELD_EVERY, len(points) // _MOST_HELD)
    held, others = (points[::every], shifts[::every]), np.flatnonzero(np.arange(len(points)) % every)
    field = Field(grid, grid.coarsest, np.zeros((*grid.shape(grid.coarsest), 2)))
    fields, errors, least = [field], [field.squared_errors(*held)], (1e-6 * grid.spacing) ** 2
    for level in range(grid.coarsest, -1, -1):
        rows = others[:: len(others) // (_MOST_LINKS_A_NODE * np.prod(grid.shape(level))) + 1]
        links = points.take(rows, axis=0), shifts.take(rows, axis=0)
        fields.append(field := _improved(field.at_level(level), *links, np.median(errors[-1]) + least))
        errors.append(field.squared_errors(*held))
    usual = np.median(errors, axis=1).min() + least
    best = int(np.log1p(np.array(errors) / (4 * usual)).mean(axis=1).argmin())
    return _improved(fields[best], points, shifts, usual)


def _improved(field: Field, points: np.ndarray, shifts: np.ndarray, usual: float) -> Field:
    """One round of reweighted least squares, from the `usual` squared error."""
    rows, columns, _ = field.nodes.shape
    nodes, sums = np.pad(field.nodes, [(2, 2), (2, 2), (0, 0)]), np.zeros((rows + 4, columns + 4, 7))
    _gather(field.places(points), shifts, 9 * usual, nodes, sums)
    _relax(sums, _roughness(rows), _roughness(columns), _SWEEPS, nodes)
    return field._replace(nodes=nodes[2:-2, 2:-2].copy())


def _roughness(count: int) -> np.ndarray:
    """(count, 5): the diagonals of R, where c'Rc is the cost of a line's first and second differences."""
    band = np.zeros((count, 5))
    for weight, taps in (_STRETCHING, (1, -1)), (_BENDING, (1, -2, 1)):
        for a, b in np.ndindex(len(taps), len(taps)):
            band[a : count - len(taps) + 1 + a, 2 + b - a] += weight * taps[a] * taps[b]
    return band


@helper
def _add_node(sums: np.ndarray, i: int, j: int, share: float, weight: float, dy: float, dx: float) -> None:
    sums[i, j, 0] += weight * share * share
    sums[i, j, 5] += weight * share * dy
    sums[i, j, 6] += weight * share * dx


@kernel
def _gather(
    places: np.ndarray, shifts: np.ndarray, scale: float, nodes: np.ndarray, sums: np.ndarray
) -> None:
    """The normal equations of the sum of w |field(place) - shift|², where w = 1 / (1 + error² / scale).

    `places`, in nodes, and `shifts` are (n, 2). The errors are those of `nodes`, (rows + 4, columns + 4, 2),
    which has a margin of two. So has `sums`, which holds seven numbers a node: its product with itself, and
    with the node to the right, below left, below and below right; and the right side in y and x.
    """
    for link in range(len(places)):
        i, j = int(places[link, 0]) + 2, int(places[link, 1]) + 2
        u, v = places[link, 0] + 2 - i, places[link, 1] + 2 - j
        a, b, c, d = (1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v
        dy, dx, squared = shifts[link, 0], shifts[link, 1], 0.0
        for axis in range(2):
            above = a * nodes[i, j, axis] + b * nodes[i, j + 1, axis]
            below = c * nodes[i + 1, j, axis] + d * nodes[i + 1, j + 1, axis]
            squared += (above + below - shifts[link, axis]) ** 2
        weight = 1 / (1 + squared / scale)
        _add_node(sums, i, j, a, weight, dy, dx)
        _add_node(sums, i, j + 1, b, weight, dy, dx)
        _add_node(sums, i + 1, j, c, weight, dy, dx)
        _add_node(sums, i + 1, j + 1, d, weight, dy, dx)
        sums[i, j, 1] += weight * a * b
        sums[i, j, 3] += weight * a * c
        sums[i, j, 4] += weight * a * d
        sums[i, j + 1, 2] += weight * b * c
        sums[i, j + 1, 3] += weight * b * d
        sums[i + 1, j, 1] += weight * c * d


@kernel
def _relax(sums: np.ndarray, down: np.ndarray, across: np.ndarray, sweeps: int, nodes: np.ndarray) -> None:
    """Gauss-Seidel sweeps on the equations of `_gather`, plus the roughness of every column and row.

    `down` is (rows, 5) and `across` (columns, 5), from `_roughness`.
    """
    for _ in range(sweeps):
        for i in range(2, len(down) + 2):
            for j in range(2, len(across) + 2):
                inverse = 1 / (sums[i, j, 0] + down[i - 2, 2] + across[j - 2, 2])
                for axis in range(2):
                    rest = sums[i, j, 5 + axis]
                    for k in range(-1, 2):
                        rest -= sums[i, j, 3 + k] * nodes[i + 1, j + k, axis]
                        rest -= sums[i - 1, j - k, 3 + k] * nodes[i - 1, j - k, axis]
                    for k in (-2, -1, 1, 2):
                        rest -= down[i - 2, 2 + k] * nodes[i + k, j, axis]
                    rest -= (
                        across[j - 2, 4] * nodes[i, j + 2, axis] + across[j - 2, 0] * nodes[i, j - 2, axis]
                    )
                    rest -= (sums[i, j, 1] + across[j - 2, 3]) * nodes[i, j + 1, axis]
                    rest -= (sums[i, j - 1, 1] + across[j - 2, 1]) * nodes[i, j - 1, axis]
                    nodes[i, j, axis] = rest * inverse
