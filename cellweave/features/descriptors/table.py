"""Every descriptor of every cell in one frame."""

import numpy as np
import pandas as pd

from cellweave.features.descriptors.fourier import fourier
from cellweave.features.descriptors.intensity import intensity, standardise
from cellweave.features.descriptors.shape import morphology, skeleton
from cellweave.features.descriptors.texture import haralick, local_binary_patterns
from cellweave.features.descriptors.zernike import pattern_and_layout, zernike
from cellweave.features.pixels import Pixels


def describe(
    mask: np.ndarray, image: np.ndarray | None = None, spacing: tuple[float, ...] | None = None
) -> pd.DataFrame:
    """One row a label, in order. `image` has the mask's shape, with or without channels after it.

    Columns are named FAMILY_MEASURE, or FAMILY_cCHANNEL_MEASURE. A 3D mask gets the families that are
    defined there: morphology, skeleton, intensity and haralick.
    """
    pixels = Pixels(mask, spacing)
    if not pixels.count:
        return pd.DataFrame(index=pd.Index([], np.int64, name="label"))
    families = {"morphology": morphology(pixels), "skeleton": skeleton(pixels)}
    if mask.ndim == 2:
        families |= {"zernike": zernike(pixels), "fourier": fourier(pixels)}
    if image is not None:
        for number, channel in enumerate(np.moveaxis(image.reshape(*mask.shape, -1), -1, 0)):
            families |= {f"{name}_c{number}": found for name, found in _of_channel(pixels, channel).items()}
    names = [f"{family}_{name}" for family, columns in families.items() for name in columns]
    values = np.array([column for columns in families.values() for column in columns.values()])
    return pd.DataFrame(values.T, pd.Index(pixels.regions.label, name="label"), names, copy=False)


def family_of(column: str) -> str:
    return column.partition("_")[0]


def _of_channel(pixels: Pixels, channel: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    flat = pixels.flatten(channel)
    values = flat[pixels.index].astype(np.float64)
    mean, std, contrast = standardise(pixels, values)
    families = {
        "intensity": intensity(pixels, flat, mean, std, contrast),
        "haralick": haralick(pixels, values),
    }
    if pixels.ndim == 2:
        families["lbp"] = local_binary_patterns(pixels, flat)
        families["pattern"], families["layout"] = pattern_and_layout(pixels, contrast)
    return families
