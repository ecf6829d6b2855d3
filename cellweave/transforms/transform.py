"""`Transform`: a chain of steps, each an affine map plus a displacement field, in one or more pieces."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cellweave._runtime import run_chunks, thread_map
from cellweave.errors import InputError, check_format, reading
from cellweave.transforms import kernels
from cellweave.transforms.resampling import lattice, read_window

FORMAT_VERSION = 1
_TILE = 256
_FOLD_SAMPLES = 512


class Step(NamedTuple):
    """p -> A p + d(p), where A and d belong to the piece nearest to p; or the inverse of that."""

    matrices: np.ndarray  # (pieces, 2, 3)
    nodes: np.ndarray  # (pieces, rows, columns, 3): displacement y, x and the distance to the piece
    grid: np.ndarray  # the first node's y and x, and the spacing
    inverted: bool = False


def make_step(matrices: ArrayLike, nodes: ArrayLike, grid: ArrayLike, inverted: Any = False) -> Step:
    """Check and copy a step's arrays, since the kernels trust them."""
    step = Step(
        np.array(matrices, float, order="C"),
        np.array(nodes, np.float32, order="C"),
        np.array(grid, float),
        bool(inverted),
    )
    shape = step.nodes.shape
    if len(shape) != 4 or shape[0] < 1 or min(shape[1:3]) < 2 or shape[3] != 3:
        raise InputError(f"a field needs at least 2 x 2 nodes, got an array of shape {shape}")
    if step.matrices.shape != (shape[0], 2, 3):
        raise InputError(f"an affine matrix is 2 x 3, got {step.matrices.shape[1:]}")
    if not all(np.isfinite(array).all() for array in step[:3]):
        raise InputError("a transform's matrix and displacements must be finite")
    if step.grid.shape != (3,) or step.grid[2] <= 0:
        raise InputError("a field needs an origin (y, x) and a positive spacing")
    if (np.linalg.det(step.matrices[:, :, :2]) == 0).any():
        raise InputError("the affine matrix flattens the plane, so it cannot be inverted")
    return step


@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """A map of (y, x) positions, in which pixel centres are whole numbers. `Transform()` is the identity.

    Points, images and labels all move the same way: what lies at `p` ends up at `transform(p)`.
    """

    steps: tuple[Step, ...] = ()

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> "Transform":
        """p -> M[:2, :2] p + M[:2, 2], from a 2 x 3 or 3 x 3 matrix."""
        return cls.from_field(np.zeros((2, 2, 2)), matrix=matrix)

    @classmethod
    def from_field(
        cls,
        displacement: ArrayLike,
        *,
        matrix: ArrayLike | None = None,
        origin: Any = (0, 0),
        spacing: float = 1,
    ) -> "Transform":
        """p -> M p + d(p). `displacement` is (rows, columns, 2), bilinear, and constant beyond."""
        field = np.asarray(displacement)
        if field.ndim != 3 or field.shape[2] != 2:
            raise InputError(f"a displacement field is (rows, columns, 2), got {field.shape}")
        affine = np.eye(2, 3) if matrix is None else np.asarray(matrix, float)
        if affine.shape == (3, 3) and np.allclose(affine[2], (0, 0, 1)):
            affine = affine[:2]
        nodes = np.pad(field, ((0, 0), (0, 0), (0, 1)))
        return cls((make_step(affine[None], nodes[None], (*origin, spacing)),))

    def __repr__(self) -> str:
        return f"Transform(steps={len(self.steps)}, pieces={self.pieces})"

    @property
    def pieces(self) -> int:
        """The most pieces that any step has: above 1, the map is torn."""
        return max((len(step.nodes) for step in self.steps), default=1)

    def then(self, other: "Transform") -> "Transform":
        """This map followed by `other`. Nothing is resampled, so nothing is lost."""
        return Transform(self.steps + other.steps)

    def inverse(self) -> "Transform":
        """The map back, found piece by piece, so that a tear stays sharp."""
        return Transform(tuple(step._replace(inverted=not step.inverted) for step in reversed(self.steps)))

    def __call__(self, points: ArrayLike, *, threads: int | None = None) -> np.ndarray:
        """Move (..., 2) points. One in the gap of a tear follows the nearest piece; NaN stays NaN."""
        moved = np.array(points, float, order="C")
        if moved.shape[-1:] != (2,):
            raise InputError(f"points must be (..., 2) in y, x order, got {moved.shape}")
        return self._move(moved, False, threads)

    def _move(self, points: np.ndarray, gaps: bool, threads: int | None) -> np.ndarray:
        flat = points.reshape(-1, 2)
        for step in self.steps:
            function, extra = (kernels.pull, (gaps,)) if step.inverted else (kernels.push, ())
            run_chunks(function, len(flat), flat, *step[:3], *extra, threads=threads, grain=16384)
        return points

    def apply_to_image(
        self,
        image: Any,
        shape: tuple[int, ...] | None = None,
        *,
        origin: tuple[int, int] = (0, 0),
        fill: float = 0,
        threads: int | None = None,
    ) -> np.ndarray:
        """The window of the moved image that starts at `origin` and has `shape` (default: the image's).

        `image` is (rows, columns) or (rows, columns, channels): an array, or a Zarr or Dask array of
        which only the part under the window is read. Values are bilinear and keep their type.
        """
        return self._resample(image, shape, origin, fill, False, threads)

    def apply_to_labels(
        self,
        labels: Any,
        shape: tuple[int, ...] | None = None,
        *,
        origin: tuple[int, int] = (0, 0),
        threads: int | None = None,
    ) -> np.ndarray:
        """Like `apply_to_image`, but each pixel takes the nearest label, and 0 outside."""
        return self._resample(labels, shape, origin, 0, True, threads)

    def _resample(
        self, image: Any, shape: Any, origin: Any, fill: float, nearest: bool, threads: int | None
    ) -> np.ndarray:
        if len(image.shape) not in (2, 3):
            raise InputError(f"an image is (rows, columns) or (rows, columns, channels), got {image.shape}")
        rows, columns = (image.shape if shape is None else shape)[:2]
        out = np.empty((rows, columns, *image.shape[2:]), image.dtype)
        back = self.inverse()

        def fill_tile(corner: tuple[int, int]) -> None:
            tile = out[corner[0] : corner[0] + _TILE, corner[1] : corner[1] + _TILE]
            points = back._move(lattice(tile.shape, np.add(origin, corner)), True, 1)
            tile[...] = read_window(image, points, fill, nearest)

        list(thread_map(fill_tile, product(range(0, rows, _TILE), range(0, columns, _TILE)), threads))
        return out

    def folded_share(self, shape: tuple[int, ...], mask: np.ndarray | None = None) -> float:
        """The share of an image's pixels, or of those in `mask`, where the map turns the plane over.

        A mirrored map is not folded. Images over 512 pixels a side are sampled on a coarser grid.
        """
        stride = -(-max(shape[:2]) // _FOLD_SAMPLES)
        points = lattice((-(-shape[0] // stride), -(-shape[1] // stride)), (0.013, 0.017), stride)
        if mask is not None:
            points = points[np.asarray(mask)[::stride, ::stride] != 0]
        here = self(points)
        down, across = self(points + np.array([0.01, 0])) - here, self(points + np.array([0, 0.01])) - here
        area = down[..., 0] * across[..., 1] - down[..., 1] * across[..., 0]
        return float(min(np.mean(area <= 0), np.mean(area >= 0))) if area.size else 0.0

    def save(self, path: str | Path) -> None:
        """Write a NumPy .npz archive of plain arrays, with a format version."""
        arrays: dict[str, Any] = {
            f"{name}_{index}": value
            for index, step in enumerate(self.steps)
            for name, value in step._asdict().items()
        }
        with Path(path).open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, steps=len(self.steps), **arrays)

    @classmethod
    def load(cls, path: str | Path) -> "Transform":
        """Read what `save` wrote, in this release or an earlier one."""
        with reading(path, "a saved transform"), Path(path).open("rb") as file, np.load(file) as stored:
            check_format(path, int(stored["format_version"]), FORMAT_VERSION)
            steps = range(int(stored["steps"]))
            return cls(tuple(make_step(*(stored[f"{name}_{i}"] for name in Step._fields)) for i in steps))
