"""Pictures for the eye: an image as bytes, and outlines drawn on it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from skimage.segmentation import find_boundaries

PANEL_SIDE = 768
_TITLE = 18


def display_range(pixels: np.ndarray) -> np.ndarray:
    """(2, channels): the values to show as black and as white."""
    flat = np.nan_to_num(pixels.reshape(-1, pixels.shape[-1])[:: 1 + pixels.size // 500_000].astype(float))
    return np.percentile(flat, [0.5, 99.8], axis=0)


def as_rgb(pixels: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """A (y, x, channel) image in colour if it is RGB, and else as the brightest of its channels."""
    if pixels.shape[-1] == 3 and pixels.dtype == np.uint8:
        return pixels.copy()
    low, high = limits
    grey = np.nan_to_num((pixels - low) / np.where(high > low, high - low, 1)).max(axis=-1).clip(0, 1)
    return np.repeat(np.rint(255 * grey).astype(np.uint8)[..., None], 3, axis=-1)


def outlined(pixels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The middle of an image, or of its middle plane, with the cells' outlines in green."""
    middle = [slice(max((side - PANEL_SIDE) // 2, 0), (side + PANEL_SIDE) // 2) for side in labels.shape[-2:]]
    window = (*(depth // 2 for depth in labels.shape[:-2]), *middle)
    picture = as_rgb(pixels[window], display_range(pixels[window]))
    picture[find_boundaries(labels[window], mode="inner")] = (0, 255, 0)
    return picture


def write_panels(path: Path, panels: dict[str, np.ndarray]) -> None:
    """Pictures under their titles, three to a row."""
    height, width = np.max([picture.shape[:2] for picture in panels.values()], axis=0) + np.array([_TITLE, 4])
    sheet = Image.new("RGB", (width * min(len(panels), 3), height * -(-len(panels) // 3)))
    for place, (title, picture) in enumerate(panels.items()):
        left, top = place % 3 * width, place // 3 * height
        sheet.paste(Image.fromarray(picture), (left, top + _TITLE))
        ImageDraw.Draw(sheet).text((left + 4, top + 4), title.encode(errors="replace").decode())
    sheet.save(path, quality=92, subsampling=0)
