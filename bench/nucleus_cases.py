"""Images of nuclei with true masks: real stills, and movies rendered from their nuclei along real tracks."""

from collections.abc import Iterator
from importlib.metadata import distribution
from typing import NamedTuple

import numpy as np
import pandas as pd
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import regionprops

from bench.lineage_cases import real_timelapse
from bench.scores import LINK

_BACKGROUND, _TYPICAL, _NOISE = 20.0, 45.0, 0.9  # as in the real still; the noise is times √brightness
_WIDTH = 22  # of a typical nucleus, in pixels
_SIDE = 72  # of the window that a nucleus is drawn in
_METAPHASE, _ANAPHASE = 250, 130  # areas of condensed chromatin; a resting nucleus has about 450
_MITOTIC = 140  # the real still's condensed nuclei are brighter than this


def real_nuclei(ndim: int = 2) -> list[np.ndarray]:
    """The mask and the image that the stardist wheel holds."""
    folder = distribution("stardist").locate_file("stardist/data/images")
    return [tifffile.imread(str(folder / f"{kind}{ndim}d.tif")) for kind in ("mask", "img")]


def speckled(mask: np.ndarray, image: np.ndarray, contrast: float, seed: int = 0) -> np.ndarray:
    """Adds ten spots a nucleus, each a seventh as wide as it and about `contrast` times as bright."""
    rng, spots = np.random.default_rng(seed), np.zeros(mask.shape)
    regions, ground = regionprops(mask, image), np.median(image[mask == 0])
    sigma = np.median([region.equivalent_diameter_area for region in regions]) / 7 / 2.355
    for region in regions:
        places = region.coords[rng.integers(len(region.coords), size=10)]
        spots[tuple(places.T)] = (contrast - 1) * (region.intensity_mean - ground) * rng.lognormal(0, 0.3, 10)
    return image + ndimage.gaussian_filter(spots, sigma) * (2 * np.pi * sigma**2) ** (mask.ndim / 2)


class _Crop(NamedTuple):
    """A real nucleus in the middle of a window."""

    depth: np.ndarray  # below its outline, and negative outside
    light: np.ndarray  # with a mean of 1 inside


def _crops() -> tuple[list[_Crop], list[_Crop]]:
    """The whole nuclei of the real still that touch no other, and its condensed ones."""
    mask, image = (np.pad(own, _SIDE) for own in real_nuclei())
    # The still's own noise must not become a fingerprint.
    light, resting, mitotic = ndimage.gaussian_filter(image - _BACKGROUND, 1), [], []
    for region in regionprops(mask, image):
        window = tuple(slice(int(at) - _SIDE // 2, int(at) + _SIDE // 2) for at in region.centroid)
        inside = mask[window] == region.label
        depth = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
        near = (depth > -3) & ~inside
        if not mask[window][near].any() and image[window][near].all():
            crop = _Crop(depth, light[window] / light[window][inside].mean())
            (mitotic if region.intensity_mean > _MITOTIC else resting).append(crop)
    return resting, mitotic


class _Look(NamedTuple):
    crop: int
    brightness: float  # a logarithm, as are the next two
    stretch: float
    size: float
    angle: float
    chromatin: np.ndarray  # unit noise on a coarse grid


def _next_look(last: _Look | None, born: bool, steps: int, crops: int, rng: np.random.Generator) -> _Look:
    """A look after `steps` frames of the source. A daughter keeps only much of her mother's brightness."""
    fresh = _Look(
        rng.integers(crops), *rng.normal(0, [0.35, 0.08, 0.06]), rng.uniform(0, 7), rng.normal(size=(18, 18))
    )
    if last is None:
        return fresh
    if born:
        return fresh._replace(brightness=0.9 * last.brightness + 0.44 * fresh.brightness, size=-0.25)

    def drift(name: str, keep: float) -> np.ndarray:
        return keep**steps * getattr(last, name) + np.sqrt(1 - keep ** (2 * steps)) * getattr(fresh, name)

    angle = last.angle + rng.normal(0, 0.2 * steps**0.5)
    changed = drift("brightness", 0.99), drift("stretch", 0.8), drift("size", 0.95)
    return _Look(last.crop, *changed, angle, drift("chromatin", 0.85))


def _draw(
    places: np.ndarray, crops: list[_Crop], looks: list[_Look], shape: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mask, numbered by row, and the light. Nuclei that meet give way along the line of equal depth."""
    mask, (deepest, light) = np.zeros(shape + 2 * _SIDE, np.uint16), np.zeros((2, *shape + 2 * _SIDE))
    for label, (place, crop, look) in enumerate(zip(places, crops, looks, strict=True), 1):
        window = tuple(slice(at, at + _SIDE) for at in place.astype(int) + _SIDE // 2)
        cos, sin = np.cos(look.angle), np.sin(look.angle)
        matrix = np.exp([[look.stretch], [-look.stretch]] - np.float64(look.size)) * [[cos, -sin], [sin, cos]]
        at = np.tensordot(matrix, np.indices(crop.depth.shape) - _SIDE / 2 - place[:, None, None] % 1, 1)
        at += _SIDE / 2
        depth = ndimage.map_coordinates(crop.depth, at, order=1, cval=-1)
        won = depth > deepest[window]
        own = ndimage.map_coordinates(crop.light, at[:, won], order=1)
        own *= np.exp(
            look.brightness + 0.15 * ndimage.map_coordinates(look.chromatin, at[:, won] / 4, order=1)
        )
        mask[window][won], deepest[window][won], light[window][won] = label, depth[won], own
    return mask[_SIDE:-_SIDE, _SIDE:-_SIDE], light[_SIDE:-_SIDE, _SIDE:-_SIDE]


def _frames(
    cells: pd.DataFrame, truth: pd.DataFrame, steps: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    resting, mitotic = _crops()
    links = truth[(truth.source_label > 0) & (truth.target_label > 0)]
    source = {(c, d): (a, b) for a, b, c, d in links[LINK].to_numpy().tolist()}
    mothers = set(links.groupby(LINK[:2]).size().loc[lambda count: count > 1].index)
    shape, looks = cells[["y", "x"]].max().to_numpy().astype(int) + 1, {}
    for frame, own in cells.groupby("frame"):
        crops, shown = [], []
        for cell in ((frame, label) for label in own.label):
            born = source.get(cell) in mothers
            look = looks[cell] = _next_look(looks.get(source.get(cell)), born, steps, len(resting), rng)
            # Mitosis is short, so a frame does not always catch it.
            if (born or cell in mothers) and hash(source[cell] if born else cell) % 3:
                crops.append(mitotic[rng.integers(len(mitotic))])
                area = (_ANAPHASE if born else _METAPHASE) * rng.lognormal(0, 0.15)
                size = np.log(area / (crops[-1].depth > 0).sum()) / 2
                shown.append(look._replace(brightness=look.brightness + 0.8, size=size))
            else:
                crops.append(resting[look.crop])
                shown.append(look)
        mask, light = _draw(own[["y", "x"]].to_numpy(), crops, shown, shape)
        light = 0.75 * ndimage.gaussian_filter(light, 1) + 0.25 * ndimage.gaussian_filter(light, 5)
        light = _BACKGROUND + _TYPICAL * 0.995**frame * light
        yield mask, rng.normal(light, _NOISE * np.sqrt(light)).clip(0).astype(np.uint16)


def rendered_movie(case: str, seed: int = 0) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The true masks, raw images and true links of NAME:K, every Kth frame of a set's real tracks.

    Each track is a real nucleus that turns, stretches and changes slowly, and is condensed and bright round
    two of three divisions. The tracks are scaled so that a sixth of the nuclei have another within a width.
    """
    cells, _, truth = real_timelapse(case)
    points = [own[["y", "x"]] for _, own in cells.groupby("frame")]
    nearest = np.concatenate([KDTree(own).query(own, 2)[0][:, 1] for own in points])
    cells[["y", "x"]] *= _WIDTH / np.quantile(nearest, 1 / 6)
    frames = _frames(cells, truth, int(case.split(":")[1]), np.random.default_rng(seed))
    masks, images = map(np.array, zip(*frames, strict=True))
    return masks, images, truth


def matches(found: np.ndarray, true: np.ndarray) -> dict[int, int]:
    """The found label of each true one that it overlaps with an intersection over union above 0.5."""
    both = (found > 0) & (true > 0)
    pairs, shared = np.unique(true[both].astype(np.int64) << 32 | found[both], return_counts=True)
    theirs, ours = pairs >> 32, pairs & 0xFFFFFFFF
    union = np.bincount(true.ravel())[theirs] + np.bincount(found.ravel())[ours] - shared
    return dict(zip(theirs[2 * shared > union].tolist(), ours[2 * shared > union].tolist(), strict=True))


def truth_of_found(found: np.ndarray, true: np.ndarray, truth: pd.DataFrame) -> pd.DataFrame:
    """Links each well-segmented nucleus to its nearest such ancestor, or to label 0, for `score_spoiled`."""
    source = {(c, d): (a, b) for a, b, c, d in truth[LINK].to_numpy().tolist() if b and d}
    sound, rows = list(map(matches, found, true)), []
    for frame, labels in enumerate(sound):
        for label, own in labels.items():
            cell = source.get((frame, label))
            while cell and cell[1] not in sound[cell[0]]:
                cell = source.get(cell)
            rows.append((*((cell[0], sound[cell[0]][cell[1]]) if cell else (frame - 1, 0)), frame, own))
    return pd.DataFrame(rows, columns=LINK)
