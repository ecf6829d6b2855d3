"""A test of transforms from methods that cannot tell by themselves whether they succeeded."""

import numpy as np

from cellweave.registration.pairs import judge
from cellweave.registration.preprocessing import Picture, near_mask
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp
from cellweave.transforms import Transform

_FURTHEST = 0.05


class Verifier:
    """Takes frames in order, and compares each with the last one that it accepted."""

    def __init__(self, reference: Picture) -> None:
        self._last = Pyramid(near_mask(reference))

    def accepts(self, picture: Picture, transform: Transform) -> bool:
        """Whether the images match beyond chance, and near to where `transform` puts them."""
        shape = self._last.shape
        moved = Pyramid(transform.apply_to_image(near_mask(picture), shape, fill=np.nan))
        pose = judge(Warp.affine(shape, np.eye(2, 3)), [self._last.detail], [moved]).looked_into()
        shown = np.argwhere(np.isfinite(self._last.image(0)[::8, ::8])) * 8
        if not pose.convincing or np.median(
            np.hypot(*(pose.warp.transform()(shown) - shown).T)
        ) > _FURTHEST * max(shape):
            return False
        self._last = moved
        return True
