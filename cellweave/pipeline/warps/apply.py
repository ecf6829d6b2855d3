"""`apply`: carry images, masks, tables and shapes from one frame to another."""

import math
from pathlib import Path

import numpy as np

from cellweave.errors import InputError
from cellweave.io import limits
from cellweave.io.atomic import output_file, output_folder
from cellweave.io.geojson import move_geojson
from cellweave.io.images.planes import Plane
from cellweave.io.images.sequence import Images, open_images
from cellweave.io.paths import GEOJSON, PathLike, as_paths, kind_of, list_files
from cellweave.io.rois_output import move_rois
from cellweave.io.tables.columns import varies
from cellweave.io.tables.files import open_table, write_table
from cellweave.io.tables.roles import Roles
from cellweave.pipeline.warps.moved_files import write_moved
from cellweave.pipeline.warps.points import carry, locate_points
from cellweave.pipeline.warps.spaces import Space, choose_spaces
from cellweave.pipeline.warps.windows import outline, scaling, shifting
from cellweave.transforms import Transform
from cellweave.types import Paths

_SUFFIXES = {
    "images": (".ome.tif", ".tif", ".tiff"),
    "tables": (".csv",),
    "rois": (".zip", ".roi"),
    "geojson": GEOJSON,
}
_SAME_SIZE = 0.02


def apply(
    folder: PathLike,
    files: Paths,
    output: PathLike,
    *,
    source: int | str,
    target: int | str,
    scale: float | None = None,
    threads: int | None = None,
) -> list[str]:
    """Carry images, masks, tables, ROI sets and GeoJSON from one frame to another.

    Parameters
    ----------
    folder
        The output of `register` or `reconstruct`.
    files
        What to carry.
    output
        A folder or, for one file, a name with a suffix.
    source
        The frame that the files belong to, by its number or its name.
    target
        The frame to carry them to.
    scale
        How many of the files' pixels span one of the frame's. An image tells that by itself.
    threads
        The most threads to use. The default is one a core.

    Returns
    -------
    list[str]
        What was assumed.

    Raises
    ------
    InputError
        If an image does not cover the frame, a quarter of a file's places lie outside it, an outline crosses
        itself, or the frames were not aligned. Sizes cannot be checked for a reconstruction that had no
        images or masks, or that 0.1.0 wrote.
    """
    if scale is not None and not 0 < scale < math.inf:
        raise InputError(f"the scale must be a positive number, got {scale}")
    carrier = _Carrier(*choose_spaces(Path(folder), source, target), scale, threads)
    paths, output = [file for path in as_paths(files) or () for file in list_files([path])], Path(output)
    if len(paths) == 1 and kind_of(output) and not output.is_dir():
        if not output.name.lower().endswith(known := _SUFFIXES[_kind(paths[0])]):
            raise InputError(f"{paths[0]} can be written as {', '.join(known)}, but not as {output.name}")
        with output_file(output, "", paths) as stage:
            return carrier(paths[0], stage)
    names = list(map(_output_name, paths))
    if not names or len(set(names)) < len(names):
        raise InputError("give files whose names differ in more than their suffix or their folder")
    with output_folder(output, "carried files", paths) as stage:
        return [note for path, name in zip(paths, names, strict=True) for note in carrier(path, stage / name)]


def _kind(path: Path) -> str:
    return "geojson" if path.name.lower().endswith(GEOJSON) else str(kind_of(path))


def _output_name(path: Path) -> str:
    suffixes = _SUFFIXES[_kind(path)]
    return path.name if path.name.lower().endswith(suffixes) else path.stem.removesuffix(".csv") + suffixes[0]


class _Carrier:
    def __init__(self, start: Space, end: Space, scale: float | None, threads: int | None) -> None:
        self._start, self._end, self._scale, self._threads = start, end, scale, threads
        self._map = start.transform.then(end.transform.inverse()) if start is not end else Transform()
        self._ndim = len(start.shape) if start.shape else start.transform.ndim

    def __call__(self, path: Path, output: Path) -> list[str]:
        if (kind := _kind(path)) == "images":
            return self._image(path, output)
        if kind == "tables":
            return self._table(path, output)
        if self._ndim == 3:
            raise InputError(f"{path} holds 2D shapes, and the transforms are 3D")
        if (
            self._start.shape is None
            and self._start.pixel_size
            and self._start.from_corner
            and not self._scale
        ):
            raise InputError(
                f"{path} is in pixels, and the run knew no image: give its pixels per unit with --scale"
            )
        half = np.full(2, 0.5)
        transform = shifting(-half).then(self._in_pixels(self._zoom())).then(shifting(half))

        def move(places: np.ndarray) -> np.ndarray:
            self._check_inside(places[:, ::-1] / self._zoom(), path)
            return transform(places[:, ::-1])[:, ::-1]

        if kind == "geojson":
            move_geojson(path, output, move)
        elif left_out := move_rois(path, output, move):
            return [f"{path.name}: {left_out:,} ROIs of text or images were left out."]
        return []

    def _zoom(self) -> np.ndarray:
        return np.array([1, *[self._scale or 1.0] * 2])[-self._ndim :]

    def _in_pixels(self, zoom: np.ndarray) -> Transform:
        """Between images with `zoom` times as many pixels a side as their frames."""
        offset = np.full(self._ndim, 0.5 * self._start.from_corner)
        entering = scaling(1 / zoom).then(shifting(offset))
        return entering.then(self._map).then(entering.inverse())

    def _check_inside(self, pixels: np.ndarray, path: Path) -> None:
        if (shape := self._start.shape) and len(pixels):
            outside = (np.abs(pixels / shape - 0.5) > 0.55).any(axis=1).mean()
            if outside > 0.25:
                raise InputError(
                    f"{outside:.0%} of the places in {path} lie outside frame {self._start.number}, of shape "
                    f"{tuple(shape)}: they belong to another image, or to a finer one that needs --scale"
                )

    def _table(self, path: Path, output: Path) -> list[str]:
        table = open_table(path, path)
        if (column := (roles := Roles(table)).frame()) is not None and varies(table.values[column]):
            raise InputError(f"{path} holds several frames in column {column!r}: give the rows of one")
        points = locate_points(roles, np.zeros(len(table.values), int), [self._start.pixel_size], self._ndim)
        if points.scale is not None and not self._end.pixel_size:
            raise InputError(f"{path} is in micrometres, and frame {self._end.number} states no pixel size")
        zoom = self._zoom() if points.scale is None else np.ones(self._ndim)
        self._check_inside(points.pixels / zoom, path)
        transform = scaling(1 / zoom).then(self._map).then(scaling(zoom))
        write_table(
            carry(points, [transform], [True], self._end.pixel_size),
            output,
            table.spelled(skip=points.columns),
        )
        return [f"{path.name}: {points.note}", *table.notes]

    def _image(self, path: Path, output: Path) -> list[str]:
        images = open_images([path], ndim=self._ndim, count=1)
        if images.ndim != self._ndim:
            raise InputError(f"{path} is {images.ndim}D, and the transforms are {self._ndim}D")
        zoom, labels = self._resolution(images), _is_mask(images.plane(0))
        transform, stated = self._in_pixels(zoom), images.calibration(0)
        reach = (
            np.rint(zoom * self._end.shape)
            if self._end.shape
            else outline(images.extent(0), transform)[1] + 1
        )
        shape = tuple(np.maximum(reach, 1).astype(int).tolist())
        limits.check_limit(path, "pixels once moved", math.prod(shape), limits.TILED_FRAME_BYTES)
        if self._end.pixel_size:
            sizes = zip("ZYX"[-self._ndim :], (self._end.pixel_size / zoom).tolist(), strict=True)
            stated = stated.stated({axis: (size, "µm") for axis, size in sizes})._replace(
                interval=stated.interval
            )
        # A two-valued mask keeps its values, so masks are opened as plain images.
        write_moved(
            output,
            images,
            dict.fromkeys(range(len(images)), transform),
            shape,
            stated,
            labels=labels,
            threads=self._threads,
        )
        kind = "a mask, moved pixel by pixel" if labels else "an image, interpolated"
        return [f"{path.name}: {kind}, at {zoom[-1]:.4g} times the frame's resolution."]

    def _resolution(self, images: Images) -> np.ndarray:
        """How many of an image's pixels span one of the frame's. It must show the frame's whole field."""
        frame, extent, stated = self._start, np.array(images.extent(0)), images.calibration(0)
        by_size = (
            np.divide(frame.pixel_size, stated.spacing(self._ndim))
            if frame.pixel_size and stated.pixel_size
            else None
        )
        if not frame.shape:
            return self._zoom() if self._scale or by_size is None else by_size
        zoom = extent / frame.shape
        expected = self._zoom() if self._scale else by_size
        if expected is None:
            expected = np.array([zoom[0], *[zoom[-2:].mean()] * 2])[-self._ndim :]
        # A level of a pyramid is rounded to whole pixels, and a stated size to a few digits.
        slack = np.maximum(expected, 1) + (_SAME_SIZE * extent if by_size is not None else 0)
        if (np.abs(expected * frame.shape - extent) > slack).any():
            raise InputError(
                f"{images.where(0)}, of shape {images.extent(0)}, does not cover the field of frame "
                f"{frame.number}, of shape {tuple(frame.shape)}: the transform belongs to another image"
            )
        return zoom


def _is_mask(plane: Plane) -> bool:
    """Whether one channel of whole numbers has a background of 0, and is otherwise mostly flat."""
    pixels = plane.samples()[0]
    if plane.channels > 1 or pixels.all() or (pixels.dtype.kind == "f" and (pixels % 1).any()):
        return False
    left, right = pixels[..., :-1, 0], pixels[..., 1:, 0]
    both = (left != 0) & (right != 0)
    return bool(np.count_nonzero(both & (left == right)) >= 0.6 * np.count_nonzero(both))
