"""Two different objects with one outline agree far beyond chance, along that outline. So look inside them."""

import numpy as np
from scipy import ndimage

from cellweave.registration.pose import significance
from cellweave.registration.pyramid import Pyramid, blur_known
from cellweave.registration.warp import Warp

# In pixels of a thumbnail: the blur past which an outline shows far inside itself, and the rim left out.
_FINE, _RIM = 3.0, 5
# The best pose of two simulated nuclei reaches a significance of 6. A small object cannot reach much
# more, but then its correlation tells.
_SIGNIFICANT, _ALIKE = 7.0, 0.7
# An interior has a pattern if it varies this much more than the background, and by this share of the edge.
# If it varies more than the edge does, the outline has not decided the match.
_OVER_NOISE, _OF_EDGE = 1.5, 0.06
_ROUNDING = 1e-5  # of the brightness: no more than this is no pattern


class _Brightness(Pyramid):
    def detail(self, level: int) -> np.ndarray:
        return self.image(level)


class Interior(Pyramid):
    """The pattern of one object on a plain ground, well inside its outline. NaN where it has none."""

    def detail(self, level: int) -> np.ndarray:
        if level not in self._details:
            image = self.image(level)
            depth = _depth(image)
            inner = np.where(depth > _RIM, image, np.float32(np.nan))
            fine = _unshared(blur_known(inner, 0.7) - blur_known(inner, _FINE) + 0 * inner, depth)
            plain = not np.any(abs(fine) > _ROUNDING * np.nanmax(abs(image)))
            self._details[level] = (np.nan * fine if plain else fine).astype(np.float32)
        return self._details[level]


def _unshared(detail: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Without what depends only on the depth below the outline, which any two such objects share."""
    known, ring = np.isfinite(detail), depth - depth.min()
    sums, counts = (np.bincount(ring[known], own, ring.max() + 1) for own in (detail[known], None))
    return detail - (sums / counts.clip(1))[ring]


def is_round(image: np.ndarray) -> bool:
    """Whether the image shows one object that is within a tenth of a disc."""
    depth = _depth(image)
    return bool(np.pi * depth.max() ** 2 > 0.9 * np.count_nonzero(depth > 0))


def only_outlines_match(target: np.ndarray, moving: Pyramid, warp: Warp, level: int) -> bool:
    """Whether one object on a plain ground has a pattern inside in both images, and the two differ.

    `target` is the reference's detail at that level.
    """
    depth = _depth(warp.pull(_Brightness(moving.image(0)), level))
    details = np.array([target, warp.pull(moving, level)])
    known = np.isfinite(details).all(axis=0)
    inside, outside, edge = (known & part for part in (depth > _RIM, depth < -_RIM, abs(depth) <= 2))
    if min(inside.sum(), edge.sum()) < 100:
        return False
    patterns = []
    for detail in details:
        fine = np.where(known, np.nan_to_num(detail - blur_known(detail, _FINE)), np.nan)
        pattern = _unshared(fine, depth)
        noise = pattern[outside].std() if outside.sum() > 100 else 0.0
        if (
            not max(_OVER_NOISE * noise, _OF_EDGE * fine[edge].std())
            < pattern[inside].std()
            < fine[edge].std()
        ):
            return False
        patterns.append(np.where(inside, pattern, np.nan))
    correlation = np.corrcoef([pattern[inside] for pattern in patterns])[0, 1]
    return abs(significance(*patterns)) < _SIGNIFICANT and abs(correlation) < _ALIKE


def _depth(image: np.ndarray) -> np.ndarray:
    """Whole pixels below the outline of the one object that differs from the image's rim, if there is one."""
    known = np.isfinite(image)
    rim = known & ~ndimage.binary_erosion(known)
    contrast = np.nan_to_num(abs(image - np.median(image[rim]))) if rim.any() else np.zeros(image.shape)
    strong = contrast[contrast > contrast.mean()]
    body = ndimage.binary_fill_holes(contrast > np.median(strong) / 2) if len(strong) else known
    pieces = np.bincount(ndimage.label(body)[0][body], minlength=1)
    if body[rim].sum() >= 0.5 * rim.sum() or pieces.max() < 0.8 * pieces.sum():
        return np.zeros(image.shape, int)
    return np.rint(ndimage.distance_transform_edt(body) - ndimage.distance_transform_edt(~body)).astype(int)
