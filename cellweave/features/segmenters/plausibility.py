"""Whether the objects of a label image can be nuclei."""

import numpy as np

from cellweave.features.measure import Regions, measure

_FILLED = 0.85  # the share of its own ellipse that a nucleus fills at least
_LONGEST = 5.0  # its length over its width
_LEAST_COMPACT = 0.75  # the share of all the objects' area
_WIDTHS = (1.0, 80.0)  # in micrometres


def is_compact(regions: Regions) -> np.ndarray:
    """Which objects are near to ellipses or ellipsoids that are not too long."""
    ndim = regions.ndim
    axes = np.sqrt((ndim + 2) * np.linalg.eigvalsh(regions.solid_covariance(np.ones(ndim))))
    ellipse = np.pi * (1 if ndim == 2 else 4 / 3) * axes.prod(axis=1)
    return (regions.area > _FILLED ** (ndim - 1) * ellipse) & (axes[:, -1] < _LONGEST * axes[:, -2])


def compact_share(regions: Regions) -> float:
    """The share of the objects' area that lies in compact ones."""
    return float(regions.area[is_compact(regions)].sum() / max(regions.area.sum(), 1))


def objection(labels: np.ndarray, pixel_size: float | None) -> str:
    """Why these are not nuclei, or an empty string. `pixel_size` is in micrometres."""
    regions = measure(labels)
    if not len(regions.label):
        return ""
    share = compact_share(regions)
    # Among a few objects, one clump must not decide.
    if share < _LEAST_COMPACT * (1 - 1 / np.sqrt(len(regions.label))):
        return f"{1 - share:.0%} of what was found is ragged or drawn out"
    width = np.median((regions.high - regions.low)[:, -2:]) * (pixel_size or np.nan)
    return f"what was found is about {width:.3g} µm wide" if width < _WIDTHS[0] or width > _WIDTHS[1] else ""
