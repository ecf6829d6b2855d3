"""Cubic B-splines over a box in 3D. They are few, so their equations are dense."""

import math

import numpy as np

from cellweave.transforms.spline import basis

_NODES = 33  # along the longest side


class SplineBox:
    """A basis over the box from `low` to `high`, with at most `spans` knot intervals a side."""

    def __init__(self, low: np.ndarray, high: np.ndarray, spans: int) -> None:
        self.origin, self.spacing = low, float((high - low).max()) / (_NODES - 1) or 1.0
        self.shape = tuple(np.ceil((high - low) / self.spacing).clip(1).astype(int) + 1)
        self._lengths = self.spacing * (np.array(self.shape) - 1)
        self._spans = np.ceil(spans * self._lengths / self._lengths.max() - 1e-9).astype(int).tolist()

    def design(self, points: np.ndarray) -> np.ndarray:
        """(n, functions): each function at each of the (n, 3) points."""
        place = (points - self.origin) / self._lengths * self._spans
        z, y, x = (
            basis(along, spans).astype(np.float32) for along, spans in zip(place.T, self._spans, strict=True)
        )
        return (z[:, :, None, None] * y[:, None, :, None] * x[:, None, None]).reshape(len(points), -1)

    def roughness(self) -> np.ndarray:
        """R, where c'Rc sums the coefficients' squared second differences, and a little of the first."""
        eyes = [np.eye(spans + 3) for spans in self._spans]
        total = 1e-6 * np.eye(math.prod(map(len, eyes)))
        for axis, eye in enumerate(eyes):
            first, second = np.diff(eye, 1, axis=0), np.diff(eye, 2, axis=0)
            along = second.T @ second + first.T @ first / 50
            z, y, x = (along if other == axis else own for other, own in enumerate(eyes))
            total += np.kron(np.kron(z, y), x)
        return total

    def nodes(self, coefficients: np.ndarray) -> np.ndarray:
        """The field of (functions, 3) coefficients, on the lattice of `shape`, `origin` and `spacing`."""
        z, y, x = (
            basis(np.linspace(0, n, count), n) for n, count in zip(self._spans, self.shape, strict=True)
        )
        grid = coefficients.reshape(z.shape[1], y.shape[1], x.shape[1], 3)
        return np.einsum("ai,bj,ck,ijkd->abcd", z, y, x, grid, optimize=True)
