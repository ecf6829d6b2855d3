"""From raw images to label images."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.segmenters.cellpose import Cellpose
from cellweave.features.segmenters.nuclei import fit_nuclei, label_nuclei
from cellweave.features.segmenters.plausibility import objection
from cellweave.features.segmenters.seams import label_in_bands
from cellweave.features.stains import find_stains
from cellweave.io.atomic import output_folder
from cellweave.io.images.planes import Plane, Window
from cellweave.io.images.sequence import Images, open_images
from cellweave.io.images.tiff_output import in_bands, write_mask, write_tiled
from cellweave.io.notes import listed
from cellweave.io.paths import OVERLAY
from cellweave.pipeline.inputs.nuclear_channel import asked_channels, most_nuclear, named_nuclear
from cellweave.pipeline.inputs.overlay import outlined, write_panels
from cellweave.pipeline.work.progress import progress_bar
from cellweave.types import ImageInput

_MOST_PANELS = 9
_FAINTEST_STAINED = 0.35  # of a typical nucleus; cytoplasm takes up some haematoxylin too
_MARGIN = 6  # in radii
_CELLPOSE_RADIUS = 30.0  # in pixels; that of a large cell at the scale that it was trained on
_NUCLEI = "the weight-free nucleus segmenter"
_SPECKLES = "Bright spots were taken for speckles inside nuclei. If they are the nuclei, give --diameter."


class Segmentation(NamedTuple):
    masks: Iterator[np.ndarray]
    """One label image a frame, each made when it is asked for."""
    method: str
    """Which segmenter runs, in words."""


def segment(
    images: ImageInput,
    *,
    method: str | None = None,
    model: str | Path | None = None,
    channels: Sequence[int | str] | None = None,
    diameter: float | None = None,
    threads: int | None = None,
) -> Segmentation:
    """Make label images from raw images.

    Parameters
    ----------
    images
        2D or 3D frames. A slide is segmented in tiles.
    method
        "cellpose", or "nuclei", which needs no weights. The default is Cellpose, if it is installed and has
        weights.
    model
        A Cellpose model's name or file.
    channels
        Names, or numbers from 0. The default is the nuclear stain.
    diameter
        A cell's, in pixels. By default it is fitted.
    threads
        The most threads to use. The default is one a core.

    Returns
    -------
    Segmentation
        `masks`, which makes one label image a frame as it is iterated, and `method`, which says in words
        which segmenter runs.
    """
    segmenter = Segmenter(open_images(images), method, model, channels, diameter, threads)
    return Segmentation(segmenter.each_frame(segmenter.mask), segmenter.method)


class _Fitted(NamedTuple):
    """A segmenter that is ready for one frame."""

    plane: Plane
    channels: slice  # those that `label` takes
    label: Callable[[np.ndarray], np.ndarray]
    radius: float
    sample: np.ndarray  # the frame, or a window of a large one
    found: np.ndarray  # its labels

    def bands(self, threads: int | None) -> Iterator[np.ndarray]:
        def label(window: Window) -> np.ndarray:
            return self.label(self.plane.window(window, self.channels))

        return label_in_bands(label, self.plane.extent, int(_MARGIN * self.radius) + 8, threads)


class Segmenter:
    """Chooses each frame's channels, segments it, and refuses a result that cannot be nuclei."""

    def __init__(
        self,
        images: Images,
        method: str | None,
        model: str | Path | None,
        channels: Sequence[int | str] | None,
        diameter: float | None,
        threads: int | None,
    ) -> None:
        if diameter is not None and not 2 <= diameter < np.inf:
            raise InputError(f"the diameter must be at least 2 pixels, got {diameter}")
        self._images, self._asked, self._diameter = images, channels, diameter
        self._cellpose, self.method = _choose(method, model)
        # Torch has threads of its own.
        self._threads = 1 if self._cellpose else threads
        self.notes: list[str] = []
        self._panels: dict[int, np.ndarray] = {}
        # Frames with the same channels get the same choice, so it cannot change along a time-lapse.
        self._kinds = [(images.plane(k).channels, *images.channel_names(k)) for k in range(len(images))]
        self._choices = {
            kind: self._choose_channels(self._kinds.index(kind)) for kind in dict.fromkeys(self._kinds)
        }

    def each_frame(self, work: Callable[[int], Any]) -> Iterator[Any]:
        """A large frame takes all the threads for its tiles."""
        tiled = self._images.plane(0).tiled
        return thread_map(work, range(len(self._images)), 1 if tiled else self._threads)

    def mask(self, index: int) -> np.ndarray:
        return self._whole(self._fit(index))

    def save(self, folder: Path, progress: bool = False) -> list[int]:
        """Write one TIFF a frame and the overlay, and return each frame's count of cells."""
        images = self._images
        with output_folder(folder, "masks", images.paths) as stage:
            written = self.each_frame(partial(self._write, stage))
            counts = list(progress_bar(written, len(images), "Segmenting", progress))
            if empty := [images.where(index) for index, count in enumerate(counts) if not count]:
                if len(empty) == len(counts):
                    raise InputError(
                        f"no nuclei were found in {listed(empty)}: there is no tissue, or --channels "
                        "must name the nuclear stain"
                    )
                self.notes.append(f"No nuclei were found in {listed(empty)}.")
            panels = {f"{k}: {images.name(k)}": self._panels[k] for k in sorted(self._panels)}
            write_panels(stage / OVERLAY, panels)
        return counts

    def _write(self, folder: Path, index: int) -> int:
        fitted, calibration = self._fit(index), self._images.calibration(index)
        if index in np.linspace(0, len(self._images) - 1, _MOST_PANELS).round():
            self._panels[index] = outlined(fitted.sample, fitted.found)
        # The number in front keeps the frames in the order given, whatever their names.
        path = folder / f"{index:04}_{self._images.name(index)}.tif"
        if not fitted.plane.tiled or fitted.plane.ndim == 3:
            write_mask(path, mask := self._whole(fitted), calibration)
            return int(mask.max())
        highest = []

        def bands() -> Iterator[np.ndarray]:
            for band in fitted.bands(self._threads):
                highest.append(int(band.max()))
                yield band

        sizes = dict(zip("YX", fitted.plane.extent, strict=True))
        write_tiled(
            path,
            in_bands(bands()),
            sizes,
            np.dtype(np.uint32),
            calibration,
            labels=True,
            threads=self._threads,
        )
        return max(highest)

    def _whole(self, fitted: _Fitted) -> np.ndarray:
        mask = (
            np.concatenate(list(fitted.bands(self._threads)), axis=-2) if fitted.plane.tiled else fitted.found
        )
        return mask.astype(np.promote_types(np.min_scalar_type(mask.max()), np.uint16))

    def _choose_channels(self, index: int) -> tuple[list[int], str]:
        """The channels, and the reason for them."""
        plane, names = self._images.plane(index), self._images.channel_names(index)
        if self._asked is not None:
            return asked_channels(self._asked, names, plane.channels, plane.where), ""
        if plane.channels <= (3 if self._cellpose else 1):
            return list(range(plane.channels)), ""
        if len(names) == plane.channels and (named := named_nuclear(names)) is not None:
            return [named], f"Nuclei: channel {named}, by its name {names[named]!r}."
        spacing = self._images.calibration(index).spacing(plane.ndim)
        best = most_nuclear(plane.samples(self._threads), spacing, self._diameter)
        reason = "as it shows the most and none is named for a nuclear stain; --channels chooses another"
        return [best], f"Nuclei: channel {best}, {reason}."

    def _fit(self, index: int) -> _Fitted:
        plane, calibration = self._images.plane(index), self._images.calibration(index)
        samples, spacing = plane.samples(self._threads), calibration.spacing(plane.ndim)
        chosen, note = self._choices[self._kinds[index]]
        stains = (
            find_stains(samples)
            if self._images.is_rgb(index) and not (self._asked or self._cellpose)
            else None
        )
        if stains:
            chosen, note = [0, 1, 2], f"Nuclei: haematoxylin, parted from {stains.other} in brightfield."
        notes = [note, *(stains.doubts if stains else ())]
        span = slice(min(chosen), max(chosen) + 1)

        def signal(pixels: np.ndarray) -> np.ndarray:
            return stains.nuclear(pixels) if stains else pixels[..., np.subtract(chosen, span.start)]

        label: Callable[[np.ndarray], np.ndarray]
        if self._cellpose:
            radius = self._diameter / 2 if self._diameter else _CELLPOSE_RADIUS
            label = partial(self._cellpose, spacing=spacing, diameter=self._diameter)
        else:
            model = fit_nuclei(
                [signal(own[..., span]) for own in samples],
                spacing,
                self._diameter,
                **({"faintest": _FAINTEST_STAINED} if stains else {}),
            )
            radius, label = model.radius, partial(label_nuclei, model=model)
            notes += [_SPECKLES] * (model.ceiling < 1.2 and not self._diameter)
        self.notes += [own for own in notes if own and own not in self.notes]
        sample = samples[0][..., span]
        found = label(signal(sample))
        size = calibration.x if calibration.unit else None
        if not (self._cellpose or self._diameter) and (reason := objection(found, size)):
            raise InputError(
                f"{plane.where} does not show nuclei that this segmenter can find: {reason}. Use a finer "
                "scan or Cellpose, name the nuclear stain with --channels, or give --diameter to insist"
            )
        return _Fitted(plane, span, lambda pixels: label(signal(pixels)), radius, sample, found)


def _choose(method: str | None, model: str | Path | None) -> tuple[Cellpose | None, str]:
    if method not in (None, "cellpose", "nuclei"):
        raise InputError(f"the method must be cellpose or nuclei, got {method!r}")
    if method == "nuclei":
        if model is not None:
            raise InputError(f"{model} is for Cellpose: the method nuclei takes no model")
        return None, _NUCLEI
    insist = method is not None or model is not None
    if not insist and find_spec("cellpose") is None:
        return None, f"{_NUCLEI}, as Cellpose is not installed"
    try:
        cellpose = Cellpose(model)
    except InputError as error:
        if insist:
            raise
        return None, f"{_NUCLEI}, as Cellpose could not load its weights ({error.__cause__})"
    return cellpose, cellpose.name
