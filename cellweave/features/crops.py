"""Cut each cell out of its image, for a convolutional network. A 3D cell gives the plane of its centre."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from cellweave.features.measure import Regions
from cellweave.features.pixels import finite

_BATCH_PIXELS = 1 << 18
_WINDOW = 3.6  # in root mean square radii; a round cell is 2.8 wide


def crops(
    mask: np.ndarray, image: np.ndarray, regions: Regions, size: int, boxes: bool
) -> Iterator[np.ndarray]:
    """Batches of (cells, size, size, 3) values, with 0 to 1 spanning the frame's cells.

    With `boxes`, a crop is the cell's bounding box, stretched. Otherwise it is a square that shows the cell
    alone, so that its neighbours do not count as its looks.
    """
    planes = _three_channels(mask, image)
    if boxes:
        middle, sides = (regions.low + regions.high - 1)[:, -2:] / 2, (regions.high - regions.low)[:, -2:]
    else:
        gyration = np.sqrt(np.trace(regions.covariance[:, -2:, -2:], axis1=1, axis2=2) + 1)
        middle, sides = regions.centroid[:, -2:], _WINDOW * np.column_stack([gyration, gyration])
    grid = (np.mgrid[:size, :size] + 0.5) / size - 0.5
    batch = max(_BATCH_PIXELS // size**2, 1)
    for begin in range(0, len(middle), batch):
        rows = slice(begin, begin + batch)
        place = middle[rows].T[..., None, None] + sides[rows].T[..., None, None] * grid[:, None]
        if mask.ndim == 3:
            depth = regions.centroid[rows, :1, None].round() + np.zeros_like(place[:1])
            place = np.concatenate([depth, place])
        values = np.stack([ndimage.map_coordinates(plane, place, order=1) for plane in planes], axis=-1)
        if not boxes:
            nearest = np.clip(np.moveaxis(place, 0, -1).round().astype(int), 0, np.array(mask.shape) - 1)
            label = mask[tuple(np.moveaxis(nearest, -1, 0))].astype(np.int64)
            values *= (label == regions.label[rows, None, None])[..., None]
        yield values[..., np.arange(3) % len(planes)]


def _three_channels(mask: np.ndarray, image: np.ndarray) -> list[np.ndarray]:
    """Up to three scaled planes. Further channels are averaged in, in turn."""
    scaled = []
    for channel in map(finite, np.moveaxis(image.reshape(*mask.shape, -1), -1, 0)):
        low, high = np.percentile(channel[..., ::4, ::4], 1), np.percentile(channel[mask != 0], 99)
        scaled.append(np.clip((channel - low) / (high - low if high > low else 1), 0, 2).astype(np.float32))
    return [np.mean(scaled[first::3], axis=0) for first in range(min(len(scaled), 3))]
