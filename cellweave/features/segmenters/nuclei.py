"""Find nuclei with no trained weights: a local threshold, then a watershed that parts those that touch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage import filters
from skimage.measure import label

from cellweave.features.measure import measure
from cellweave.features.pixels import finite
from cellweave.features.runs import relabel
from cellweave.features.segmenters.basins import depth, watershed
from cellweave.features.segmenters.ellipses import mend_by_shape
from cellweave.features.segmenters.plausibility import compact_share
from cellweave.transforms.filters import blur

_NOISE_FLOOR = 5.0  # standard deviations of the smoothed background
_GRAIN = 1.0  # in pixels: the blur that removes their noise
_SHARPENING = 2.0  # deepens the valleys between nuclei, and takes away their glow
_EDGE = 0.45  # a nucleus ends where it falls to this share of its own brightness
_NECK = 0.03  # in radii: how much narrower than both halves a neck must be to part them
_DIMMING = 0.3  # in radii: the narrowing that counts as much as a fall in brightness by a factor e
_FAINTEST = 0.08  # of a typical nucleus's brightness
_DIM_EDGE = 0.8  # of the least brightness, which only a nucleus's peak must pass
_SMALLEST = 0.4  # in radii
_NEAR = 0.6  # in radii: how far from a pixel the brightness of its nucleus is looked for
_SPECKLE = 0.33  # in radii: what is bright and has a smaller radius than this is a speckle
_SPECKLED = 1.4  # a nucleus's peak over its body; plain ones stay under this
_WINDOW = 9  # in diameters: the width over which the background is taken
_MOST_BLOBS = 200
_SAMPLE = 1 << 18  # pixels that a statistic of the whole frame is taken from


class NucleusModel(NamedTuple):
    """What is fitted to a frame as a whole, so that all its tiles are segmented alike."""

    radius: float  # in pixels along x; 0 if nothing stands out
    floor: float  # the least brightness above the background
    sign: int  # -1 for nuclei that are darker than the background
    step: np.ndarray  # a pixel's length along each axis, against that along x
    ceiling: float = np.inf  # speckles are cut down to this many times the body round them


def segment_nuclei(
    image: np.ndarray, spacing: tuple[float, ...] | None = None, diameter: float | None = None
) -> np.ndarray:
    """Label the nuclei of a 2D or 3D frame, given with its channels last. `diameter` is in pixels along x."""
    return label_nuclei(image, fit_nuclei([image], spacing, diameter))


def fit_nuclei(
    samples: Sequence[np.ndarray],
    spacing: tuple[float, ...] | None = None,
    diameter: float | None = None,
    faintest: float = _FAINTEST,
) -> NucleusModel:
    """Find the nuclei's size and contrast in windows of one width, given with their channels last."""
    grey = np.concatenate([_grey(sample) for sample in samples], axis=-2)
    step = np.array(spacing or (1.0,) * grey.ndim) / (spacing[-1] if spacing else 1)
    smooth = blur(grey, _GRAIN / step)
    low, middle, high = np.percentile(_sample(smooth), [0.5, 50, 99.5]).tolist()
    sign = -1 if middle - low > 2 * (high - middle) else 1
    signal, floor = sign * (smooth - middle), _NOISE_FLOOR * _smoothed_noise(grey, _GRAIN / step)
    obvious = _foreground(signal, floor)
    if not obvious.any():
        return NucleusModel(0.0, floor, sign, step)
    radius = diameter / 2 if diameter else _typical_radius(obvious)
    ceiling = np.inf
    if _peak_over_body(signal, obvious, radius / step) > _SPECKLED:
        # The blobs may have been the speckles themselves, so the size is fitted again without them.
        wider = radius
        for _ in range(3):
            whole = _foreground(body := _body(signal, 1.4 * wider / step), floor)
            wider = radius if diameter else max(_typical_radius(whole), radius)
        # Small nuclei in a glowing tissue look the same, but for the tissue's outline.
        if wider < 1.2 * radius or compact_share(measure(label(whole))) > 0.5:
            signal, obvious, radius = body, whole, wider
        # The ceiling comes down gradually, so that masks do not flicker from frame to frame.
        if (excess := _peak_over_body(sign * (smooth - middle), obvious, radius / step) - _SPECKLED) > 0:
            ceiling = 1 + 0.05 / excess
    return NucleusModel(radius, max(floor, faintest * float(np.median(signal[obvious]))), sign, step, ceiling)


def label_nuclei(image: np.ndarray, model: NucleusModel) -> np.ndarray:
    """Labels from 1, for a frame or a tile with its channels last."""
    labels, (radius, floor, sign, step, ceiling) = np.zeros(image.shape[:-1], np.int32), model
    if not radius:
        return labels
    smooth = blur(_grey(image), np.hypot(_GRAIN, radius / 15) / step)
    smooth *= sign
    smooth -= _background(smooth, radius)
    if not (lit := smooth > _DIM_EDGE * floor).any():
        return labels
    if ceiling < np.inf:
        np.minimum(smooth, ceiling * _body(smooth, radius / step).clip(0), out=smooth)
    around, brightest = blur(smooth, 0.5 * radius / step), _maximum(smooth, _NEAR * radius / step)
    inside = _fill_holes(lit & (smooth + _SHARPENING * (smooth - around) > _EDGE * brightest), radius)
    height = blur(depth(inside, step), 0.15 * radius / step)
    height += _DIMMING * radius * np.log(np.maximum(around, floor + 1e-20))
    index, basin = watershed(height, inside, _NECK * radius)
    if inside.ndim == 2 and len(index):
        basin = mend_by_shape(index, basin, inside.shape, radius / np.sqrt(step[0]))
    # A nucleus is the brightest thing near its own centre; the glow round one nowhere is.
    kept = np.bincount(basin, smooth.ravel()[index] > np.maximum(0.8 * brightest.ravel()[index], floor)) > 0
    kept &= np.bincount(basin) > np.pi * np.prod(np.minimum(_SMALLEST * radius / step, inside.shape))
    labels.ravel()[index] = (np.cumsum(kept) * kept)[basin]
    return labels


def _grey(image: np.ndarray) -> np.ndarray:
    channels = [finite(channel) for channel in np.moveaxis(image, -1, 0)]
    return channels[0] if len(channels) == 1 else np.mean(channels, axis=0)


def _sample(image: np.ndarray) -> np.ndarray:
    stride = int(np.sqrt(image.size / _SAMPLE)) + 1
    return image[..., ::stride, ::stride].ravel()


def _maximum(image: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The largest value within `reach` along each axis. Each pass doubles the span that it covers."""
    for axis, wanted in enumerate(np.rint(reach).astype(int).tolist()):
        padded = np.pad(image, [(wanted * (own == axis),) * 2 for own in range(image.ndim)], "edge")
        lines, covered = np.moveaxis(padded, axis, 0), 1
        while shift := min(covered, 2 * wanted + 1 - covered):
            lines, covered = np.maximum(lines[shift:], lines[:-shift]), covered + shift
        image = np.moveaxis(lines, 0, axis)
    return image


def _body(image: np.ndarray, radius: np.ndarray, beyond: float = 0.0) -> np.ndarray:
    """The image without speckles, by an opening in each plane; then its maximum within `beyond` radii."""
    reach = _SPECKLE * radius * (np.arange(image.ndim) >= image.ndim - 2)
    return _maximum(-_maximum(-image, reach), np.rint(reach) + beyond * radius)


def _peak_over_body(signal: np.ndarray, inside: np.ndarray, radius: np.ndarray) -> float:
    """The median over the pixels of nuclei, on a grid that is just fine enough to show a speckle."""
    stride = max(int(radius[-1] / 4), 1)
    signal, inside = signal[..., ::stride, ::stride], inside[..., ::stride, ::stride]
    radius = np.append(radius[:-2], radius[-2:] / stride)
    peak, body = _maximum(signal, _NEAR * radius)[inside], _body(signal, radius, _NEAR)[inside]
    return float(np.median(peak / np.maximum(body, 0.01 * peak))) if len(peak) else 1.0


def _smoothed_noise(grey: np.ndarray, sigma: np.ndarray) -> float:
    """White noise's standard deviation after smoothing, from differences of neighbouring pixels."""
    squares = np.diff(grey[..., ::4, :], prepend=grey[..., ::4, :1]).astype(float) ** 2
    noise = np.sqrt(np.minimum(squares, np.percentile(squares, 98)).mean() / 2)
    return float(noise / np.sqrt(np.maximum(2 * np.sqrt(np.pi) * sigma, 1).prod()))


def _foreground(smooth: np.ndarray, floor: float) -> np.ndarray:
    """Otsu's threshold on a square-root scale, so that a few bright nuclei do not hide the dim ones."""
    signal = np.sqrt(np.maximum(_sample(smooth), floor))
    ceiling = np.percentile(signal[signal > signal.min()], 90) if np.ptp(signal) else signal.max()
    return smooth > max(filters.threshold_otsu(np.minimum(signal, ceiling)) ** 2, floor)


def _typical_radius(inside: np.ndarray) -> float:
    """The median over blobs, weighted by their width, of the largest disc that fits. 0 if all are specks."""
    planes = inside.reshape(-1, *inside.shape[-2:])
    blobs = label(planes[planes.sum((1, 2)).argmax()])
    boxes = list(enumerate(ndimage.find_objects(blobs), 1))
    boxes = [(own, box) for own, box in boxes if min(side.stop - side.start for side in box) > 2]
    radii = np.array([_widest(blobs[box] == own) for own, box in boxes[:: len(boxes) // _MOST_BLOBS + 1]])
    radii = radii[radii >= 2]
    return float(np.quantile(radii, 0.5, weights=radii, method="inverted_cdf")) if len(radii) else 0.0


def _widest(blob: np.ndarray) -> float:
    """The radius of the largest disc that fits once the holes are filled."""
    gaps = np.ones(np.add(blob.shape, 2), bool)
    gaps[1:-1, 1:-1] = ~blob
    return ndimage.distance_transform_edt(ndimage.label(gaps, np.ones((3, 3)))[0] != 1).max()


def _background(smooth: np.ndarray, radius: float) -> np.ndarray:
    """A low percentile over a window many nuclei wide, worked out on a coarse grid in each plane."""
    stride = max(int(2 * radius), 1)
    coarse = smooth[..., ::stride, ::stride]
    level = np.zeros_like(coarse)
    # On a slope the percentile lies too low, by about the same everywhere, which the next round takes away.
    # A frame that one window covers shows no slope.
    for _ in range(2 if max(coarse.shape[-2:]) > _WINDOW else 1):
        low = ndimage.percentile_filter(coarse - level, 15, _WINDOW, axes=(-2, -1))
        level += ndimage.gaussian_filter(low, 1.5, axes=(-2, -1))
    for axis in (-1, -2):
        before, rest = np.divmod(np.arange(smooth.shape[axis]), stride)
        share = (rest / stride).astype(np.float32).reshape(-1, *[1] * (-1 - axis))
        slope = np.diff(level, axis=axis, append=level.take([-1], axis))
        level = level.take(before, axis) + share * slope.take(before, axis)
    return level


def _fill_holes(inside: np.ndarray, radius: float) -> np.ndarray:
    """Nucleoli are dark in many stains. Gaps between nuclei that are larger than a nucleus stay."""
    for plane in inside.reshape(-1, *inside.shape[-2:]):
        regions = measure(gaps := ndimage.label(~plane)[0])
        plane |= relabel(gaps, regions.label, regions.area <= radius**2)
    return inside
