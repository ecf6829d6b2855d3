"""The map that is being fitted, from the reference to a frame: an affine matrix after a spline field."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from cellweave.registration.kernels import read_along_spline
from cellweave.registration.pyramid import Pyramid
from cellweave.transforms import Transform
from cellweave.transforms.resampling import lattice
from cellweave.transforms.spline import Spline, basis

_NODES_PER_SPAN = 8
_LEAST_AREA = 0.2


def _spans(shape: tuple[int, ...], knot: float) -> tuple[int, int]:
    return int(np.ceil(shape[0] / knot)), int(np.ceil(shape[1] / knot))


@lru_cache(64)
def spline_on(shape: tuple[int, ...], knot: float, counts: tuple[int, ...], step: float) -> Spline:
    """The basis for an image of `shape`, at the centres of `counts` squares that are `step` pixels wide."""
    y, x = ((np.arange(count) + 0.5) * step / knot for count in counts)
    return Spline(_spans(shape, knot), y, x)


@lru_cache(64)
def _conversion(length: int, old: float, new: float) -> np.ndarray:
    """Takes coefficients along one axis from one knot spacing to another, by least squares."""
    old_spans, new_spans = int(np.ceil(length / old)), int(np.ceil(length / new))
    at = np.linspace(0, new_spans * new, 8 * max(old_spans, new_spans))
    return np.linalg.pinv(basis(at / new, new_spans)) @ basis(at / old, old_spans)


@dataclass(frozen=True)
class Warp:
    """p -> matrix (p + field(p)), over a reference of `shape`, with a knot every `knot` pixels."""

    shape: tuple[int, ...]
    matrix: np.ndarray
    knot: float
    coefficients: np.ndarray

    @classmethod
    def affine(cls, shape: tuple[int, ...], matrix: np.ndarray) -> "Warp":
        return cls(shape, matrix, max(shape), np.zeros((2, 4, 4)))

    @classmethod
    def near(cls, shape: tuple[int, ...], transform: Transform) -> "Warp":
        """A smooth warp that is close to a transform from the frame to the reference."""
        identity = cls.affine(shape, np.eye(2, 3)).with_knots(max(shape) / 6)
        knots = identity._knots()
        return replace(
            identity, coefficients=np.moveaxis(transform.inverse()(knots) - knots, -1, 0)
        ).balanced()

    def with_knots(self, knot: float) -> "Warp":
        if knot == self.knot:
            return self
        down, across = (_conversion(length, self.knot, knot) for length in self.shape)
        return replace(self, knot=knot, coefficients=down @ self.coefficients @ across.T)

    def _controls(self) -> np.ndarray:
        """Where the spline's control points go: (rows, columns, 2). These alone determine the map."""
        moved = self._knots() + np.moveaxis(self.coefficients, 0, -1)
        return moved @ self.matrix[:, :2].T + self.matrix[:, 2]

    def balanced(self) -> "Warp":
        """The same map, with as much of it as possible in the matrix."""
        knots, controls = self._knots(), self._controls()
        design = np.column_stack([knots.reshape(-1, 2), np.ones(knots.size // 2)])
        matrix = np.linalg.lstsq(design, controls.reshape(-1, 2))[0].T
        field = (controls - matrix[:, 2]) @ np.linalg.pinv(matrix[:, :2]).T - knots
        return replace(self, matrix=matrix, coefficients=np.moveaxis(field, -1, 0))

    def _knots(self) -> np.ndarray:
        return lattice(self.coefficients.shape[1:], (-0.5 - self.knot,) * 2, self.knot)

    def _nodes(self) -> tuple[np.ndarray, float]:
        """The field on a grid that starts at the image's corner, and that grid's spacing."""
        spans = _spans(self.shape, self.knot)
        down, across = (basis(np.linspace(0, count, count * _NODES_PER_SPAN + 1), count) for count in spans)
        return down @ self.coefficients @ across.T, self.knot / _NODES_PER_SPAN

    def moved(self, change: np.ndarray) -> "Warp | None":
        """The warp after as much of a change to its coefficients as does not come near to folding it."""
        for share in (1, 0.5, 0.25):
            moved = replace(self, coefficients=self.coefficients + share * change)
            if moved._least_area() > _LEAST_AREA:
                return moved
        return None

    def _least_area(self) -> float:
        """The smallest factor by which the field scales an area. Below 0 it folds."""
        spans = _spans(self.shape, self.knot)
        counts = (3 * spans[0], 3 * spans[1])
        field = spline_on(self.shape, self.knot, counts, self.knot / 3)(self.coefficients) * 3 / self.knot
        down, across = np.diff(field, axis=1)[:, :, 1:], np.diff(field, axis=2)[:, 1:]
        return float(((1 + down[0]) * (1 + across[1]) - down[1] * across[0]).min())

    def pull(self, moving: Pyramid, level: int) -> np.ndarray:
        """The frame's detail at `level`, on the reference's pixels of that level."""
        step = 2**level
        counts = (self.shape[0] // step, self.shape[1] // step)
        source = moving.level_for(step * np.sqrt(abs(np.linalg.det(self.matrix[:, :2]))))
        controls = np.moveaxis((self._controls() + 0.5) / 2**source - 0.5, -1, 0)
        spline, out = spline_on(self.shape, self.knot, counts, step), np.empty(counts, np.float32)
        rows = np.ascontiguousarray(spline.down @ controls)
        read_along_spline(moving.detail(source)[..., None], rows, spline.across, spline.first_across, out)
        return out

    def transform(self) -> Transform:
        """From the frame to the reference."""
        field, spacing = self._nodes()
        shift = np.moveaxis(field, 0, -1) @ self.matrix[:, :2].T
        return Transform.from_field(shift, matrix=self.matrix, origin=(-0.5, -0.5), spacing=spacing).inverse()
