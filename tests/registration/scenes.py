"""Small scenes with known motion."""

import numpy as np
from scipy import ndimage

from cellweave.transforms import Transform
from cellweave.transforms.resampling import lattice

MARKS = lattice((4, 4), (40, 40), 16).reshape(-1, 2)


def tissue(seed, side=128):
    noise = np.random.default_rng(seed).normal(size=(side, side))
    texture = 2 * ndimage.gaussian_filter(noise, 2) + 3 * ndimage.gaussian_filter(noise, 6)
    return (texture - texture.min()) / np.ptp(texture)


def pose(angle, scale=1, mirror=False, centre=(64, 64), bend=1.5):
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear[:, 1] *= -1 if mirror else 1
    field = bend * np.sin(lattice((17, 17), spacing=8)[..., ::-1] / 25 + angle)
    return Transform.from_field(
        field, matrix=np.column_stack([linear, centre - linear @ [64, 64]]), spacing=8
    )


def miss(found, truth):
    return np.linalg.norm(found(truth(MARKS)) - MARKS, axis=1).mean()
