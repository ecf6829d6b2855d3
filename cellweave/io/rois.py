"""ImageJ ROI sets."""

import struct
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from roifile import ROI_TYPE, ImagejRoi

from cellweave.errors import InputError, reading
from cellweave.io import limits
from cellweave.io.paths import is_litter

_HEADER = struct.Struct(">4shBxhh4xH18xi10xH4xii")
_SUBPIXEL = 128
_POLYGONS = {ROI_TYPE.POLYGON.value, ROI_TYPE.FREEHAND.value, ROI_TYPE.TRACED.value}
_LINES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)


class Outline(NamedTuple):
    rings: list[np.ndarray]  # of (x, y) vertices; several if the ROI has pieces or holes
    position: int  # the slice or frame that ImageJ noted, from 1; 0 if none


class RoiSets:
    """One set a frame, or one set for a whole stack, in which ImageJ notes each ROI's slice."""

    ndim = 2

    def __init__(self, paths: list[Path]) -> None:
        single = [path for path in paths if path.suffix.lower() == ".roi"]
        if len(single) > 1:
            raise InputError(
                f"{single[0]} holds one ROI, not a section: save each section's ROIs as one .zip"
            )
        self.paths = paths
        self._stacked = _by_position(read_outlines(paths[0]), paths[0]) if len(paths) == 1 else []

    def __len__(self) -> int:
        return len(self._stacked or self.paths)

    def where(self, index: int) -> str:
        return f"{self.paths[0]}, frame {index}" if self._stacked else str(self.paths[index])

    def outlines(self, index: int) -> list[Outline]:
        return self._stacked[index] if self._stacked else read_outlines(self.paths[index])


class RoiMasks(RoiSets):
    """The sets as label images, just large enough for every outline."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(paths)
        corner = np.ones(2)
        for index in range(len(self)):
            rings = [ring for outline in self.outlines(index) for ring in outline.rings]
            corner = np.concatenate([corner[None], *rings]).max(axis=0)
        self._shape = (int(corner[1]) + 1, int(corner[0]) + 1)
        limits.check_limit(
            paths[0], "bytes in a frame", 4 * self._shape[0] * self._shape[1], limits.FRAME_BYTES
        )

    def __getitem__(self, index: int) -> np.ndarray:
        return paint_outlines(self.outlines(index), self._shape)


def _by_position(outlines: list[Outline], path: Path) -> list[list[Outline]]:
    last = max((outline.position for outline in outlines), default=1)
    limits.check_limit(path, "frames", last, limits.FRAMES)
    frames: list[list[Outline]] = [[] for _ in range(max(last, 1))]
    for outline in outlines:
        frames[max(outline.position, 1) - 1].append(outline)
    return frames


def read_outlines(path: Path) -> list[Outline]:
    """The ROIs of a .zip or .roi file, in stored order. Each point of a multi-point ROI counts as one."""
    with reading(path, "an ImageJ ROI set"):
        if path.suffix.lower() == ".roi":
            limits.check_limit(path, "bytes", path.stat().st_size, limits.ROI_BYTES)
            return _decode(path.read_bytes(), path, path.name)
        with zipfile.ZipFile(path) as archive:
            entries = [
                entry for entry in archive.infolist() if not is_litter(entry.filename.rpartition("/")[2])
            ]
            rois = [entry for entry in entries if entry.filename.lower().endswith(".roi")]
            if entries and not rois:
                raise InputError(f"{path} holds no ImageJ ROIs; its first entry is {entries[0].filename!r}")
            sizes = [entry.file_size for entry in rois]
            limits.check_limit(path, "bytes in one ROI", max(sizes, default=0), limits.ROI_BYTES)
            limits.check_limit(path, "bytes of ROIs", sum(sizes), limits.ROI_SET_BYTES)
            outlines = []
            for entry in rois:
                with archive.open(entry) as stream:
                    outlines += _decode(stream.read(entry.file_size), path, entry.filename)
            return outlines


def _decode(data: bytes, path: Path, name: str) -> list[Outline]:
    try:
        return _decode_polygon(data) or _decode_any(data)
    except Exception as error:
        raise InputError(f"{path}, ROI {name!r} cannot be read as a cell: {str(error)[:200]}") from error


def _position(position: int, depth: int, time: int) -> int:
    return time if time > 1 else position or depth or time


def _decode_polygon(data: bytes) -> list[Outline]:
    """Nearly every ROI is a plain polygon, and roifile takes five times as long to build its full record."""
    magic, version, kind, top, left, count, composite, options, position, more = _HEADER.unpack_from(data)
    # A negative corner may be a position past 32,767, which roifile knows how to read.
    if magic != b"Iout" or kind not in _POLYGONS or composite or not count or min(top, left) < 0:
        return []
    if options & _SUBPIXEL and version >= 222:
        vertices = np.frombuffer(data, ">f4", 2 * count, _HEADER.size + 4 * count).reshape(2, count).T
    else:
        vertices = np.frombuffer(data, ">u2", 2 * count, _HEADER.size).reshape(2, count).T + np.array(
            [left, top]
        )
    depth, time = struct.unpack_from(">ii", data, more + 8) if 0 < more <= len(data) - 16 else (0, 0)
    return [Outline([vertices], _position(position, depth, time))]


def _decode_any(data: bytes) -> list[Outline]:
    roi = ImagejRoi.frombytes(data)
    position = _position(roi.position, roi.z_position, roi.t_position)
    if roi.roitype in _LINES:
        raise ValueError("it is a line")
    rings = [_oval(roi)] if roi.roitype == ROI_TYPE.OVAL else roi.coordinates(multi=True)
    if not len(rings) or not all(len(ring) for ring in rings):
        raise ValueError("it has no points")
    if roi.roitype == ROI_TYPE.POINT:
        return [Outline([point[None]], position) for point in rings[0]]
    return [Outline(list(rings), position)]


def _oval(roi: ImagejRoi) -> np.ndarray:
    box = (roi.xd, roi.yd, roi.widthd, roi.heightd)
    left, top, width, height = (
        box if roi.widthd else (roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top)
    )
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)
    return np.column_stack([left + width / 2 * (1 + np.cos(angles)), top + height / 2 * (1 + np.sin(angles))])


def measure_outlines(outlines: list[Outline], where: object) -> pd.DataFrame:
    """Label, centroid and area of each outline, in ImageJ's coordinates (pixel centres at halves)."""
    rings = [ring for outline in outlines for ring in outline.rings]
    if not rings:
        return pd.DataFrame({"label": np.empty(0, np.int64), "y": [], "x": [], "area": []})
    lengths = np.array([len(ring) for ring in rings])
    starts = np.cumsum(lengths) - lengths
    owner = np.repeat(np.arange(len(outlines)), [len(outline.rings) for outline in outlines])
    vertices = np.concatenate(rings, dtype=np.float64)
    finite = np.logical_and.reduceat(np.isfinite(vertices).all(axis=1), starts)
    if not finite.all():
        raise InputError(f"{where}, ROI {owner[finite.argmin()] + 1}: a coordinate is NaN or infinite")
    following = np.arange(1, len(vertices) + 1)
    following[starts + lengths - 1] = starts
    after = vertices[following]
    cross = vertices[:, 0] * after[:, 1] - after[:, 0] * vertices[:, 1]
    ring_area = np.add.reduceat(cross, starts) / 2
    sign = np.sign(ring_area) * (np.concatenate([_fill_signs(outline) for outline in outlines]))
    moments = np.add.reduceat((vertices + after) * cross[:, None], starts) / 6 * sign[:, None]
    area = np.bincount(owner, ring_area * sign)
    middle = np.add.reduceat(vertices, starts)
    columns = {"label": np.arange(1, len(outlines) + 1)}
    for name, axis in (("y", 1), ("x", 0)):
        mean = np.bincount(owner, middle[:, axis]) / np.bincount(owner, lengths)
        columns[name] = np.divide(np.bincount(owner, moments[:, axis]), area, out=mean, where=area > 1e-6)
    # Points have no size. Among real outlines, a degenerate one counts as a pixel.
    columns["area"] = np.where(area > 1e-6, area, 1.0 if (area > 1e-6).any() else np.nan)
    return pd.DataFrame(columns)


def _fill_signs(outline: Outline) -> list[int]:
    """-1 for each ring that is a hole, which is one inside an odd number of others, else 1."""
    if len(outline.rings) == 1:
        return [1]
    from skimage.measure import points_in_poly

    probes = np.array([ring[:2].mean(axis=0) for ring in outline.rings])
    depth = np.zeros(len(probes), int)
    for index, ring in enumerate(outline.rings):
        depth += points_in_poly(probes, ring) & (np.arange(len(probes)) != index)
    return (1 - 2 * (depth % 2)).tolist()


def paint_outlines(outlines: list[Outline], shape: tuple[int, ...]) -> np.ndarray:
    """A label image in which outline k has label k + 1. Where outlines overlap, the later one shows."""
    from skimage.measure import grid_points_in_poly

    mask = np.zeros(shape, np.uint32)
    for label, outline in enumerate(outlines, 1):
        rings = [ring[:, ::-1] - 0.5 for ring in outline.rings]
        vertices = np.concatenate(rings)
        low = np.clip(np.floor(vertices.min(axis=0)), 0, shape).astype(int)
        high = np.clip(np.ceil(vertices.max(axis=0)) + 1, 0, shape).astype(int)
        window = mask[low[0] : high[0], low[1] : high[1]]
        inside = np.zeros(window.shape, bool)
        for ring in rings:
            inside ^= grid_points_in_poly(window.shape, ring - low)
        window[inside] = label
    return mask
