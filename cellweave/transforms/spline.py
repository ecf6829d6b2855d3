"""Penalised least squares for a cubic B-spline displacement field, from data on a regular lattice.

The basis is a product of one along y and one along x, so the normal equations are two small matrix
products, and banded: their cost does not depend on how many pixels or points went into the lattice.
"""

from functools import lru_cache
from math import comb

import numpy as np
from scipy.linalg import solveh_banded

_OFFSETS = np.arange(-3, 4)


def basis(positions: np.ndarray, spans: int, derivative: int = 0) -> np.ndarray:
    """The (positions, spans + 3) cubic B-splines, or their derivatives, with knots at 0, 1, ... spans."""
    offset = np.clip(positions, 0, spans)[:, None] - np.arange(-1, spans + 2)
    outer, inner = np.maximum(2 - np.abs(offset), 0), np.maximum(1 - np.abs(offset), 0)
    power, factor = 3 - derivative, (1 / 6, -np.sign(offset) / 2, 1)[derivative]
    return factor * (outer**power - 4 * inner**power)


def _overlaps(values: np.ndarray) -> np.ndarray:
    """Each basis function times each of the seven that it overlaps: (positions, functions * 7)."""
    padded = np.pad(values, ((0, 0), (3, 3)))
    return (values[:, :, None] * np.lib.stride_tricks.sliding_window_view(padded, 7, axis=1)).reshape(
        len(values), -1
    )


def _gram(spans: int, derivative: int) -> np.ndarray:
    """Integrals of products of the basis's derivatives, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(4)
    values = basis((np.arange(spans)[:, None] + (nodes + 1) / 2).ravel(), spans, derivative)
    return values.T @ (np.tile(weights / 2, spans)[:, None] * values)


def _diagonals(matrix: np.ndarray) -> np.ndarray:
    rows = np.arange(len(matrix))[:, None]
    return np.pad(matrix, ((0, 0), (3, 3)))[rows, rows + _OFFSETS + 3].ravel()


@lru_cache(32)
def _penalty(spans: tuple[int, int], order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The integral of the squared derivatives of an order: factors down and across, and their stencil."""
    down = np.array([comb(order, k) * _gram(spans[0], k) for k in range(order + 1)])
    across = np.array([_gram(spans[1], order - k) for k in range(order + 1)])
    stencil = np.array([_diagonals(factor) for factor in down]).T @ [_diagonals(factor) for factor in across]
    return down, across, stencil


@lru_cache(16)
def _band_layout(rows: int, columns: int, tied: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Where entries of a (tied, tied, rows, 7, columns, 7) stencil go in LAPACK's lower band storage."""
    a, b, i, di, j, dj = np.meshgrid(
        range(tied), range(tied), range(rows), _OFFSETS, range(columns), _OFFSETS, indexing="ij", sparse=True
    )
    # Unknowns run along the shorter side first, which keeps the band narrow.
    down, across = (columns, 1) if columns <= rows else (1, rows)
    first, apart = tied * (i * down + j * across) + a, tied * (di * down + dj * across) + b - a
    kept = (apart >= 0) & (i + di >= 0) & (i + di < rows) & (j + dj >= 0) & (j + dj < columns)
    width = tied * (3 * (down + across) + 1)
    return np.flatnonzero(kept), (first * width + apart)[kept], width


class Spline:
    """A basis of `spans` (down, across) knot intervals, seen at lattice positions `y` and `x` in knot units.

    Coefficients are (2, rows, columns), and values on the lattice (2, len(y), len(x)).
    """

    def __init__(self, spans: tuple[int, int], y: np.ndarray, x: np.ndarray) -> None:
        self.spans = spans
        self.shape = (2, spans[0] + 3, spans[1] + 3)
        self.down, self.across = basis(y, spans[0]), basis(x, spans[1])
        self.first_across = np.clip(x, 0, spans[1] - 1).astype(np.int64)
        self._pairs_down, self._pairs_across = _overlaps(self.down), _overlaps(self.across)

    def __call__(self, coefficients: np.ndarray) -> np.ndarray:
        return self.down @ coefficients @ self.across.T

    def project(self, pull: np.ndarray) -> np.ndarray:
        """The transpose of evaluation: lattice values gathered onto the coefficients."""
        return self.down.T @ pull @ self.across

    def normal_matrix(self, precision: np.ndarray) -> np.ndarray:
        """The data's part of the normal equations of `step`, as a full matrix. For coarse splines only."""
        down, across = (
            (part[:, :, None] * part[:, None]).reshape(len(part), -1) for part in (self.down, self.across)
        )
        _, rows, columns = self.shape
        planes = (down.T @ precision @ across).reshape(3, rows, rows, columns, columns)
        yy, yx, xx = planes.swapaxes(2, 3).reshape(3, rows * columns, -1)
        return np.block([[yy, yx], [yx, xx]])

    def step(
        self,
        coefficients: np.ndarray,
        precision: np.ndarray,
        pull: np.ndarray,
        bending: float,
        stretching: float = 0,
    ) -> np.ndarray:
        """The change e that minimises the sum of e'Pe - 2 pull'e over the lattice, plus a penalty.

        `precision` is P as (3, len(y), len(x)): its yy, yx and xx entries. With one plane it is the same
        in all directions, and the axes share one much smaller solve. The penalty is the integral of the
        squared second derivatives times `bending`, and of the first times `stretching`.
        """
        stencil = self._pairs_down.T @ precision @ self._pairs_across
        right = self.project(pull)
        for derivative, weight in ((2, bending), (1, stretching)):
            down, across, penalty = _penalty(self.spans, derivative)
            stencil[::2] += weight * penalty
            right -= weight * (down @ coefficients[:, None] @ across).sum(axis=1)
        tied, planes = (2, [0, 1, 1, 2]) if len(precision) == 3 else (1, [0])
        taken, placed, width = _band_layout(*self.shape[1:], tied)
        band = np.zeros((right[0].size * tied, width))
        band.ravel()[placed] = stencil[planes].ravel()[taken]
        # Data that fix no direction at all, such as parallel stripes, leave the field as it is.
        band[:, 0] += 1e-9 * band[:, 0].max()
        order = (1, 2, 0) if self.shape[2] <= self.shape[1] else (2, 1, 0)
        right = right.transpose(order)
        change = solveh_banded(
            band.T, right.reshape(len(band), -1), overwrite_ab=True, lower=True, check_finite=False
        )
        return change.reshape(right.shape).transpose(np.argsort(order))
