"""Find nuclei with no trained weights: a local threshold, then a watershed that parts those that touch."""

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage import filters, measure, morphology, segmentation, transform

from cellweave.features.pixels import finite

_NOISE_FLOOR = 5.0  # standard deviations of the smoothed background
_EDGE = 0.4  # a nucleus ends where it falls to this share of its own brightness
_NECK = 0.08  # in radii: how much narrower than both halves a neck must be to part them
_FAINTEST = 0.08  # of a typical nucleus's brightness
_SMALLEST = 0.2  # in radii
_MOST_BLOBS = 200
_SAMPLE = 1 << 18  # pixels that a statistic of the whole frame is taken from


def segment_nuclei(
    image: np.ndarray, spacing: tuple[float, ...] | None = None, diameter: float | None = None
) -> np.ndarray:
    """Label the nuclei of a 2D or 3D frame, given with its channels last. `diameter` is in pixels along x.

    Channels are averaged. Nuclei may be brighter or darker than the background.
    """
    grey = np.mean([finite(channel) for channel in np.moveaxis(image, -1, 0)], axis=0)
    step = np.array(spacing or (1.0,) * grey.ndim) / (spacing[-1] if spacing else 1)
    smooth = ndimage.gaussian_filter(grey, 1.2 / step)
    low, middle, high = np.percentile(_sample(smooth), [0.5, 50, 99.5]).tolist()
    if middle - low > 2 * (high - middle):
        grey, smooth, middle = -grey, -smooth, -middle
    floor = _NOISE_FLOOR * _smoothed_noise(grey, 1.2 / step)
    obvious = _foreground(smooth - middle, floor)
    radius = diameter / 2 if diameter else _typical_radius(obvious)
    if not radius or not obvious.any():
        return np.zeros(grey.shape, np.int32)
    smooth = ndimage.gaussian_filter(smooth, radius / 15 / step)
    smooth -= _background(smooth, radius / step)
    brightest = ndimage.maximum_filter(smooth, _window(0.6 * radius / step))
    inside = smooth > np.maximum(_EDGE * brightest, max(floor, _FAINTEST * np.median(smooth[obvious])))
    return _drop_halos(_part(_fill_holes(inside, radius), radius, step), smooth, brightest)


def _sample(image: np.ndarray) -> np.ndarray:
    stride = int(np.sqrt(image.size / _SAMPLE)) + 1
    return image[..., ::stride, ::stride].ravel()


def _window(reach: np.ndarray) -> tuple[int, ...]:
    return tuple(2 * np.round(reach).astype(int) + 1)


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
    blobs = measure.regionprops(measure.label(planes[planes.sum((1, 2)).argmax()]))
    blobs = [blob for blob in blobs if min(side.stop - side.start for side in blob.slice) > 2]
    filled = (np.pad(blob.image_filled, 1) for blob in blobs[:: len(blobs) // _MOST_BLOBS + 1])
    radii = np.array([ndimage.distance_transform_edt(blob).max() for blob in filled])
    radii = radii[radii >= 2]
    return float(np.quantile(radii, 0.5, weights=radii, method="inverted_cdf")) if len(radii) else 0.0


def _background(smooth: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """A low percentile over a window many nuclei wide, worked out on a coarse grid in each plane."""
    stride = max(int(1.5 * radius[-1]), 1)
    coarse = smooth[..., ::stride, ::stride]
    coarse = ndimage.gaussian_filter(
        ndimage.percentile_filter(coarse, 15, 11, axes=(-2, -1)), 2, axes=(-2, -1)
    )
    return transform.resize(coarse, smooth.shape, order=1, mode="edge")


def _fill_holes(inside: np.ndarray, radius: float) -> np.ndarray:
    """Nucleoli are dark in many stains. Gaps between nuclei that are larger than a nucleus stay."""
    planes = inside.reshape(-1, *inside.shape[-2:])
    filled = [morphology.remove_small_holes(plane, max_size=int(2 * radius**2)) for plane in planes]
    return np.reshape(filled, inside.shape)


def _depth(inside: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The distance to the background. SciPy would work it out for the background too, in double precision."""
    nearest = ndimage.distance_transform_edt(inside, step, return_distances=False, return_indices=True)
    depth, place = np.zeros(inside.shape, np.float32), inside.nonzero()
    depth[place] = np.sqrt(
        sum(((near[place] - own) * size) ** 2 for near, own, size in zip(nearest, place, step, strict=True))
    )
    return depth


def _part(inside: np.ndarray, radius: float, step: np.ndarray) -> np.ndarray:
    depth = ndimage.gaussian_filter(_depth(inside, step), radius / 8 / step)
    summits = (depth == ndimage.maximum_filter(depth, 3)) & (depth > _SMALLEST * radius) & inside
    basins = segmentation.watershed(-depth, measure.label(summits), mask=inside)
    return _join_basins(basins, depth, _NECK * radius)


def _drop_halos(labels: np.ndarray, smooth: np.ndarray, brightest: np.ndarray) -> np.ndarray:
    """A nucleus is the brightest thing near its own centre; the glow round one nowhere is."""
    kept = np.zeros(labels.max() + 1, bool)
    kept[labels[smooth > 0.9 * brightest]] = True
    kept[0] = False
    return (np.cumsum(kept) * kept)[labels]


def _join_basins(basins: np.ndarray, depth: np.ndarray, neck: float) -> np.ndarray:
    """Join neighbouring basins where the pass between them is nearly as high as the lower summit."""
    count = basins.max() + 1
    summit = np.zeros(count)
    np.maximum.at(summit, basins[basins > 0], depth[basins > 0])
    firsts, seconds = [], []
    for axis in range(basins.ndim):
        labels, height = np.moveaxis(basins, axis, 0), np.moveaxis(depth, axis, 0)
        meet = (labels[1:] != labels[:-1]) & (labels[1:] > 0) & (labels[:-1] > 0)
        a, b = labels[1:][meet], labels[:-1][meet]
        wide = np.minimum(summit[a], summit[b]) - np.maximum(height[1:][meet], height[:-1][meet]) < neck
        firsts.append(a[wide])
        seconds.append(b[wide])
    a, b = np.concatenate(firsts), np.concatenate(seconds)
    return connected_components(coo_array((np.ones(len(a)), (a, b)), (count, count)), directed=False)[1][
        basins
    ]
