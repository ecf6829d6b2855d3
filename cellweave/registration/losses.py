"""The network's loss: local correlation, and the paper's penalties on a (batch, 2, rows, columns) field.

A field's channels are x then y, in pixels. Each penalty is a mean over the pixels.
"""

import torch
from torch import Tensor
from torch.nn import functional

_POISSON_RATIO = 0.4


def dissimilarity(fixed: Tensor, moved: Tensor) -> Tensor:
    """One minus the squared local correlation, at three window sizes: the wide ones catch large motion."""
    moments = torch.cat([fixed, moved, fixed * fixed, moved * moved, fixed * moved], dim=1)
    total = fixed.new_zeros(())
    for cells in (32, 16, 4):
        local = functional.avg_pool2d(functional.avg_pool2d(moments, fixed.shape[-1] // cells), 2, 1)
        f, m, ff, mm, fm = local.unbind(1)
        total = total + 1 - ((fm - f * m) ** 2 / ((ff - f * f + 1e-3) * (mm - m * m + 1e-3))).mean()
    return total / 3


def _slopes(field: Tensor) -> tuple[Tensor, Tensor]:
    return field.diff(dim=3)[:, :, :-1], field.diff(dim=2)[:, :, :, :-1]


def bending(field: Tensor) -> Tensor:
    """Equation 5."""
    across, down = _slopes(field)
    (xx, xy), yy = _slopes(across), _slopes(down)[1]
    return (xx**2 + yy**2 + 2 * xy**2).sum(1).mean()


def incompressibility(field: Tensor) -> Tensor:
    """Equation 10: the squared divergence."""
    across, down = _slopes(field)
    return ((across[:, 0] + down[:, 1]) ** 2).mean()


def elasticity(field: Tensor) -> Tensor:
    """The negative logarithm of equation 6, which as printed falls as deformation grows. Here mu is 1."""
    across, down = _slopes(field)
    lame = 2 * _POISSON_RATIO / (1 - 2 * _POISSON_RATIO)
    return ((across**2 + down**2).sum(1).mean() + (lame + 1) * incompressibility(field)) / 2


def total_variation(field: Tensor) -> Tensor:
    across, down = _slopes(field)
    return ((across**2 + down**2).sum(1) + 1e-6).sqrt().mean()


# Each with the weight that brings it to the order of the dissimilarity.
PENALTIES = {
    "bending": (bending, 3.0),
    "elasticity": (elasticity, 0.3),
    "incompressibility": (incompressibility, 3.0),
    "total-variation": (total_variation, 0.1),
}
