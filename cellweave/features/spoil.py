"""Damage cells on purpose, so that a model sees what an unreliable one looks like in this very data."""

import numpy as np
from scipy import ndimage

from cellweave.features.pixels import Pixels, finite

_BLUR, _GLARE, _NOISE, _CUT, _SLIP, _SWELL = range(6)


def spoil(
    mask: np.ndarray, image: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Copies in which each cell has one fault. The image, if any, has its channels last."""
    pixels = Pixels(mask)
    fault = rng.integers(_CUT if image is None else _BLUR, _SWELL + 1, pixels.count)
    direction = rng.normal(size=(mask.ndim, pixels.count))
    direction /= np.linalg.norm(direction, axis=0)
    if image is not None:
        channels = [
            _spoil_channel(pixels, finite(c), fault, direction, rng) for c in np.moveaxis(image, -1, 0)
        ]
        image = np.stack(channels, axis=-1)
    return _spoil_mask(pixels, mask, fault, direction, rng), image


def _spoil_channel(
    pixels: Pixels, channel: np.ndarray, fault: np.ndarray, direction: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    place, size = tuple(pixels.position), np.median(pixels.gyration)
    values, fault = channel[place], pixels.spread(fault)
    brightness = max(np.median(values) - np.percentile(channel[..., ::4, ::4], 5), values.std())
    offset = pixels.offset / pixels.spread(pixels.gyration) - pixels.spread(
        direction * rng.random(pixels.count)
    )
    width, strength = pixels.spread(np.exp(rng.uniform([[-1.2], [0.0]], [[0.5], [2.0]], (2, pixels.count))))
    values = values + (fault == _GLARE) * brightness * strength * np.exp(-(offset**2).sum(0) / width**2)
    values += (fault == _NOISE) * brightness * width / 3 * rng.normal(size=len(values))
    spoiled = channel.copy()
    spoiled[place] = values
    for sigma, chosen in ((size / 5, strength < np.e), (size / 2, strength >= np.e)):
        region = np.zeros(channel.shape, bool)
        region[place] = (fault == _BLUR) & chosen
        region = ndimage.maximum_filter(region, 5, axes=(-2, -1))
        spoiled[region] = ndimage.gaussian_filter(channel, sigma, axes=(-2, -1))[region]
    return spoiled


def _spoil_mask(
    pixels: Pixels, mask: np.ndarray, fault: np.ndarray, direction: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    strength = pixels.spread(rng.uniform(0.4, 1, pixels.count) * pixels.gyration)
    fault, direction = pixels.spread(fault), pixels.spread(direction)
    label, spoiled = pixels.spread(pixels.regions.label), mask.copy()
    cut = (fault == _CUT) & ((pixels.offset * direction).sum(0) > pixels.spread(pixels.gyration) - strength)
    spoiled[tuple(pixels.position[:, cut | (fault == _SLIP)])] = 0
    # A slipped outline moves; a swollen one takes in the moved copy as well, as if merged with something.
    moved = fault >= _SLIP
    place = pixels.position + (direction * strength * np.where(fault == _SWELL, 1.5, 1)).round().astype(int)
    moved &= ((place >= 0) & (place < np.array(mask.shape)[:, None])).all(0)
    moved[moved] = spoiled[tuple(place[:, moved])] == 0
    spoiled[tuple(place[:, moved])] = label[moved]
    return spoiled
