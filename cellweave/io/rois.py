"""Sets of outlines: ImageJ's ROIs, and GeoJSON."""

import io
import re
import zipfile
from pathlib import Path

import numpy as np
from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from cellweave.errors import InputError, reading
from cellweave.io import limits
from cellweave.io.notes import listed, unused
from cellweave.io.outlines import Outline, paint_outlines
from cellweave.io.paths import GEOJSON, is_litter

LINES = {ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE}
OVERLAYS = {ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE}
# The ROI Manager names a ROI in a stack by its slice, y and x.
_SLICE_IN_NAME = re.compile(r"(\d{4,6})-\d{4,6}-\d{4,6}(-\d+)?\.roi")
_VERTICES = 128  # of a curve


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
        self._annotations: dict[Path, list[str]] = {}
        self._flattened: set[Path] = set()
        self._stacked = self._split(self._read(paths[0])) if len(paths) == 1 else []

    def __len__(self) -> int:
        return len(self._stacked or self.paths)

    def where(self, index: int) -> str:
        return f"{self.paths[0]}, frame {index}" if self._stacked else str(self.paths[index])

    def outlines(self, index: int) -> list[Outline]:
        if self._stacked:
            return self._stacked[index]
        outlines = self._read(path := self.paths[index])
        if len({outline.time for outline in outlines} - {0}) > 1:
            raise InputError(
                f"{path} holds ROIs of several time points, so it is not one frame: give it alone"
            )
        self._note_slices(outlines, path)
        return outlines

    def notes(self) -> list[str]:
        """What was passed over in the sets that have been read."""
        names = [f"{name} in {path.name}" for path in self.paths for name in self._annotations.get(path, [])]
        lines = unused(
            "annotations" if self.paths[0].name.lower().endswith(GEOJSON) else "lines, arrows and text", names
        )
        if flattened := [path.name for path in self.paths if path in self._flattened]:
            lines.append(f"Order: ROIs on several slices were taken as one frame in {listed(flattened)}.")
        return lines

    def _read(self, path: Path) -> list[Outline]:
        outlines, self._annotations[path] = read_outlines(path)
        return outlines

    def _note_slices(self, outlines: list[Outline], path: Path) -> None:
        if len({outline.slice for outline in outlines} - {0}) > 1:
            self._flattened.add(path)

    def _split(self, outlines: list[Outline]) -> list[list[Outline]]:
        """By time point, or by slice if there is only one."""
        timed = len({outline.time for outline in outlines} - {0}) > 1
        positions = [max(outline.time if timed else outline.slice, 1) for outline in outlines]
        limits.check_limit(self.paths[0], "frames", max(positions, default=1), limits.FRAMES)
        frames: list[list[Outline]] = [[] for _ in range(max(positions, default=1))]
        for outline, position in zip(outlines, positions, strict=True):
            frames[position - 1].append(outline)
        for frame in frames:
            self._note_slices(frame, self.paths[0])
        return frames


class RoiMasks(RoiSets):
    """The sets as label images, just large enough for every outline."""

    def __init__(self, paths: list[Path]) -> None:
        super().__init__(paths)
        corner = np.ones(2)
        for index in range(len(self)):
            rings = [ring for outline in self.outlines(index) for ring in outline.rings]
            corner = np.concatenate([corner[None], *rings]).max(axis=0)
        self._shape = (int(corner[1]) + 1, int(corner[0]) + 1)

    def extent(self, index: int) -> tuple[int, ...]:
        return self._shape

    def __getitem__(self, index: int) -> np.ndarray:
        limits.check_limit(
            self.paths[0], "bytes in a frame", 4 * self._shape[0] * self._shape[1], limits.FRAME_BYTES
        )
        return paint_outlines(self.outlines(index), self._shape)


def read_outlines(path: Path) -> tuple[list[Outline], list[str]]:
    """The cells of a .zip, .roi or GeoJSON file in stored order, and the names of its annotations."""
    if path.name.lower().endswith(GEOJSON):
        from cellweave.io.geojson import read_detections

        return read_detections(path)
    outlines, annotations = [], []
    for name, data in roi_entries(path):
        try:
            roi = ImagejRoi.frombytes(data)
            if roi.roitype in LINES or roi.subtype in OVERLAYS:
                annotations.append(name)
            else:
                outlines += roi_outlines(roi, name)
        except Exception as error:
            raise InputError(f"{path}, ROI {name!r} cannot be read as a cell: {str(error)[:200]}") from error
    return outlines, annotations


def roi_entries(path: Path) -> list[tuple[str, bytes]]:
    with reading(path, "an ImageJ ROI set"):
        if path.suffix.lower() == ".roi":
            limits.check_limit(path, "bytes", path.stat().st_size, limits.ROI_BYTES)
            return [(path.name, path.read_bytes())]
        limits.check_limit(path, "bytes of ROIs", path.stat().st_size, limits.ROI_SET_BYTES)
        with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
            entries = [
                entry for entry in archive.infolist() if not is_litter(entry.filename.rpartition("/")[2])
            ]
            rois = [entry for entry in entries if entry.filename.lower().endswith(".roi")]
            if entries and not rois:
                raise InputError(f"{path} holds no ImageJ ROIs; its first entry is {entries[0].filename!r}")
            sizes = [entry.file_size for entry in rois]
            limits.check_limit(path, "bytes in one ROI", max(sizes, default=0), limits.ROI_BYTES)
            limits.check_limit(path, "bytes of ROIs", sum(sizes), limits.ROI_SET_BYTES)
            return [(entry.filename, archive.open(entry).read(entry.file_size)) for entry in rois]


def roi_outlines(roi: ImagejRoi, name: str) -> list[Outline]:
    """One outline, or one for each point of a multi-point ROI."""
    noted = max(roi.position, 0) or roi.z_position
    if not noted and not roi.t_position and (named := _SLICE_IN_NAME.fullmatch(name)):
        noted = int(named[1])
    if roi.roitype in (ROI_TYPE.OVAL, ROI_TYPE.RECT) and not roi.composite:
        return [Outline([_rounded_box(roi)], noted, roi.t_position)]
    rings = list(roi.coordinates(multi=True))
    if not rings or not all(map(len, rings)):
        raise ValueError("it has no points")
    if roi.roitype == ROI_TYPE.POINT:
        slices = [0] * len(rings[0]) if roi.counter_positions is None else roi.counter_positions.tolist()
        points = zip(rings[0], slices, strict=True)
        return [Outline([point[None]], own or noted, roi.t_position) for point, own in points]
    if ROI_OPTIONS.SPLINE_FIT in roi.options and len(rings[0]) > 2:
        rings = [_spline(rings[0])]
    return [Outline(rings, noted, roi.t_position)]


def _rounded_box(roi: ImagejRoi) -> np.ndarray:
    """A rectangle whose corners are quarters of an ellipse. An oval is all corners."""
    # Past 60,000 pixels, only the fractional fields hold the box.
    whole = (roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top)
    corner, size = np.reshape((roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.widthd else whole, (2, 2))
    radii = (size if roi.roitype == ROI_TYPE.OVAL else np.minimum(size, roi.rounded_rect_arc_size)) / 2
    sides = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    centres = corner + size / 2 + sides * (size / 2 - radii)
    if not radii.any():
        return centres
    angles = (np.arange(4)[:, None] + np.linspace(0, 1, _VERTICES // 4 + 1)) * np.pi / 2
    return (centres[:, None] + radii * np.stack([np.cos(angles), np.sin(angles)], axis=-1)).reshape(-1, 2)


def _spline(nodes: np.ndarray) -> np.ndarray:
    """ImageJ stores only the nodes. Its closed cubic spline advances by the root of each side's length."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([nodes, nodes[:1]]).astype(np.float64)
    knots = np.append(0, np.sqrt(np.hypot(*np.diff(closed, axis=0).T)).clip(1e-3).cumsum())
    steps = np.linspace(0, knots[-1], max(_VERTICES, 2 * len(nodes)), endpoint=False)
    return CubicSpline(knots, closed, bc_type="periodic")(steps)
