"""The mix of each image's channels that the other image shares, by canonical correlation.

Two stains may agree in the counterstain and not at all in the marker, which grey values would add to it.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp

Details = Callable[[int], np.ndarray]


class _Mixture(Pyramid):
    def __init__(self, channels: Sequence[Pyramid], weights: np.ndarray) -> None:
        super().__init__(channels[0].image(0))
        self._channels, self._weights = channels, weights

    def image(self, level: int) -> np.ndarray:
        return _mix([channel.image(level) for channel in self._channels], self._weights)


def _mix(planes: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return np.tensordot(weights.astype(np.float32), planes, 1)


def _whitening(values: np.ndarray) -> np.ndarray:
    """The ridge keeps a channel that holds only rounding or compression noise from being amplified."""
    spread = values @ values.T / values.shape[1]
    return np.linalg.inv(np.linalg.cholesky(spread + (2e-4 * spread[0, 0] + 1e-20) * np.eye(len(spread))))


def shared_colours(
    warp: Warp, target: Sequence[Details], moving: Sequence[Pyramid], level: int
) -> tuple[Details, Pyramid]:
    """Each side is its grey image followed by any others. The mixes agree best at `level`, under `warp`."""
    fixed = np.array([detail(level).ravel() for detail in target], float)
    pulled = np.array([warp.pull(channel, level).ravel() for channel in moving], float)
    known = np.isfinite(fixed.sum(axis=0) + pulled.sum(axis=0))
    if not known.any():
        return target[0], moving[0]
    fixed, pulled = fixed[:, known], pulled[:, known]
    left, right = _whitening(fixed), _whitening(pulled)
    u, _, v = np.linalg.svd(left @ fixed @ pulled.T @ right.T)
    # Signed and scaled like the grey images.
    ours = np.copysign(fixed[0].std(), u[0, 0]) * u[:, 0] @ left
    theirs = np.copysign(pulled[0].std(), v[0, 0]) * v[0] @ right
    return lambda at: _mix([detail(at) for detail in target], ours), _Mixture(moving, theirs)
