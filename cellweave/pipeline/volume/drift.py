"""Remove the drift that builds up along a stack, in one least-squares solve for all sections.

Links tie each section to its neighbours, but say nothing of a distortion that grows slowly along the stack.
What does is that sections are distorted independently, so that on average they have their true shape.
Each section gets a smooth correction, as a sum of modes. It should keep linked cells together, and leave
the section near its rigidly placed self, as closely in each mode as the sections are seen to agree in it.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from cellweave.transforms import Transform
from cellweave.transforms.fitting import fit_rigid
from cellweave.transforms.resampling import corner_weights

_NODES = 17
_MOST_MODES = 48
_LINKS_A_MODE = 12
_WIDEST_LINK = 4
_ROUNDS = 2


class Sample(NamedTuple):
    """Linked cells, section by section."""

    points: np.ndarray
    bounds: np.ndarray
    track: np.ndarray
    area: np.ndarray  # or NaN

    def rows(self, section: int) -> slice:
        return slice(*self.bounds[section : section + 2])

    def links(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the tracks that two sections share lie in each."""
        ours, theirs = self.rows(first), self.rows(second)
        _, i, j = np.intersect1d(self.track[ours], self.track[theirs], True, return_indices=True)
        return self.points[ours][i], self.points[theirs][j]

    def of(self, sections: np.ndarray) -> "Sample":
        rows = np.concatenate([np.arange(*self.bounds[k : k + 2]) for k in sections])
        bounds = np.append(0, np.cumsum(np.diff(self.bounds)[sections]))
        return Sample(self.points[rows], bounds, self.track[rows], self.area[rows])


def _trust(squared: np.ndarray) -> np.ndarray:
    return 1 / (1 + squared / (6 * np.median(squared) + 1e-12)) ** 2


class _Modes:
    """Fields on a grid, smoothest first, that are orthonormal over the tissue and level off beyond it."""

    def __init__(self, points: np.ndarray, count: int) -> None:
        self._origin, self._spacing = points.min(axis=0), (np.ptp(points, axis=0).max() or 1) / (_NODES - 1)
        spread = self._spread(points)
        gram = (spread.T @ spread).toarray() / len(points)
        eye = np.eye(_NODES)
        first, second = (np.diff(eye, order, axis=0).T @ np.diff(eye, order, axis=0) for order in (1, 2))
        along = second + 0.01 * first
        roughness = np.kron(along, eye) + np.kron(eye, along) + 2 * np.kron(first, first)
        shares, vectors = linalg.eigh(gram, gram + 0.01 * roughness)
        kept = np.flatnonzero(shares > 1e-3)[::-1][:count]
        self.nodes = vectors[:, kept] / np.sqrt(shares[kept])

    def _spread(self, points: np.ndarray) -> sparse.csr_array:
        """Each point's bilinear weights on the nodes."""
        place = ((points - self._origin) / self._spacing).clip(0, _NODES - 1.001)
        columns, weights = corner_weights(place, _NODES)
        starts = np.arange(0, weights.size + 1, 4)
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(points), _NODES**2))

    def at(self, points: np.ndarray) -> np.ndarray:
        return self._spread(points) @ self.nodes

    def transform(self, coefficients: np.ndarray) -> Transform:
        field = (self.nodes @ coefficients).reshape(_NODES, _NODES, 2)
        return Transform.from_field(field, origin=self._origin, spacing=self._spacing)


def remove_drift(
    sample: Sample, placed: np.ndarray, mirrored: np.ndarray
) -> tuple[list[Transform], np.ndarray]:
    """A correction for each section, whose points are `placed` so far, and the points once corrected."""
    count = len(mirrored)
    modes = _Modes(placed, int(np.clip(len(placed) / count / _LINKS_A_MODE, 3, _MOST_MODES)))
    matrix, pull = _link_equations(sample, placed, modes)
    moved = placed
    for _ in range(_ROUNDS):
        wanted = np.array([_to_rigid(sample, k, placed, moved, mirrored[k], modes) for k in range(count)])
        precision = _precision(wanted, np.ptp(placed))
        band = matrix.copy()
        band[0] += precision.ravel()
        right = (pull + precision[..., None] * wanted).reshape(-1, 2)
        solution = linalg.solveh_banded(band, right, overwrite_ab=True, lower=True).reshape(wanted.shape)
        corrections = [modes.transform(coefficients) for coefficients in solution]
        moved = np.concatenate([correct(placed[sample.rows(k)]) for k, correct in enumerate(corrections)])
    return corrections, moved


def _to_rigid(
    sample: Sample, section: int, placed: np.ndarray, moved: np.ndarray, mirrored: bool, modes: _Modes
) -> np.ndarray:
    """The correction that would give a section back its own shape, where it now lies."""
    rows = sample.rows(section)
    pose, basis = fit_rigid(sample.points[rows], moved[rows], mirrored), modes.at(placed[rows])
    shift = sample.points[rows] @ pose[:, :2].T + pose[:, 2] - placed[rows]
    return np.linalg.solve(basis.T @ basis + 0.01 * len(basis) * np.eye(basis.shape[1]), basis.T @ shift)


def _precision(wanted: np.ndarray, extent: float) -> np.ndarray:
    """(sections, modes): high where the sections agree, and low for a section that is unlike the rest."""
    squared = ((wanted - np.median(wanted, axis=0)) ** 2).mean(axis=2)
    variance = np.median(squared, axis=0) / np.log(2) + (1e-5 * extent) ** 2 + 1e-12
    # The first mode is a shift, of which a section's shape says nothing.
    variance[0] = extent**2 + 1
    return 1 / variance / np.maximum((squared / variance).mean(axis=1, keepdims=True) / 2, 1)


def _link_equations(sample: Sample, placed: np.ndarray, modes: _Modes) -> tuple[np.ndarray, np.ndarray]:
    """The links' normal equations: a lower band, and the right side as (sections, modes, 2)."""
    count, size = len(sample.bounds) - 1, modes.nodes.shape[1]
    section, order = (
        np.repeat(np.arange(count), np.diff(sample.bounds)),
        np.argsort(sample.track, kind="stable"),
    )
    source, target = order[:-1], order[1:]
    kept = (sample.track[source] == sample.track[target]) & (
        section[target] - section[source] <= _WIDEST_LINK
    )
    source, target = source[kept], target[kept]
    gap = placed[target] - placed[source]
    squared = (gap**2).sum(axis=1)
    noise = np.median(squared) / np.log(4) + (1e-5 * np.ptp(placed)) ** 2 + 1e-12 if len(gap) else 1
    weight = (_trust(squared) if len(gap) else squared) / noise
    pair = section[source] * count + section[target]
    band, pull = np.zeros(((_WIDEST_LINK + 1) * size, count * size)), np.zeros((count, size, 2))
    row, column = np.indices((size, size))
    lower, order = row >= column, np.argsort(pair, kind="stable")
    for links in np.split(order, np.flatnonzero(np.diff(pair[order])) + 1) if len(order) else ():
        first, second = divmod(pair[links[0]], count)
        # Both ends are read at the link's middle. Otherwise shrinking the stack would shorten every link.
        basis = modes.at(placed[source[links]] + gap[links] / 2)
        weighted = basis.T * weight[links]
        block, force = weighted @ basis, weighted @ gap[links]
        for end, sign in ((first, 1), (second, -1)):
            band[(row - column)[lower], end * size + column[lower]] += block[lower]
            pull[end] += sign * force
        band[(second - first) * size + row - column, first * size + column] -= block
    return band[: count * size], pull
