"""The turn and shift in a fitted map, without what the cells did on their own."""

import numpy as np

from cellweave.registration.preprocessing import Picture, near_mask
from cellweave.registration.pyramid import Pyramid, level_under
from cellweave.transforms import Transform
from cellweave.transforms.filters import blur
from cellweave.transforms.fitting import fit_affine, fit_rigid
from cellweave.transforms.resampling import lattice

_SIDE = 128


class RigidPart:
    """A map is only a guess where the reference is plain, so it is read where that has detail."""

    def __init__(self, reference: Picture) -> None:
        level = level_under(reference.grey.shape, _SIDE)
        energy = blur(np.nan_to_num(Pyramid(near_mask(reference)).detail(level)) ** 2, 1)
        points = lattice(energy.shape, ((2**level - 1) / 2,) * 2, 2**level)
        self._points = points[energy >= np.quantile(energy, 0.7)]

    def __call__(self, transform: Transform, shape: tuple[int, ...]) -> Transform:
        """`transform` leads to the reference from a frame of `shape`."""
        own = transform.inverse()(self._points)
        shared = ((own >= 0) & (own <= shape)).all(axis=1)
        shared |= shared.sum() < 3
        own, points = own[shared], self._points[shared]
        mirrored = np.linalg.det(fit_affine(own, points, np.ones(len(own)), rounds=1)[:, :2]) < 0
        return Transform.from_matrix(fit_rigid(own, points, bool(mirrored)))
