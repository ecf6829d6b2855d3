"""The one transform type: a map of the plane that moves points, images and labels alike."""

from cellweave.transforms.fitting import fit_transform
from cellweave.transforms.transform import Transform

__all__ = ["Transform", "fit_transform"]
