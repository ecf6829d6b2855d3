"""The one transform type: a map in 2D or 3D that moves points, images and labels alike."""

from cellweave.transforms.fitting import fit_transform
from cellweave.transforms.transform import Transform

__all__ = ["Transform", "fit_transform"]
