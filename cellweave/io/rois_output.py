"""Write ImageJ ROI sets, from geometries or from another set that is moved."""

import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import shapely
from roifile import ROI_TYPE, ImagejRoi

from cellweave.errors import reading
from cellweave.io.outlines import as_geometries, check_crossings, moved_geometries
from cellweave.io.rois import LINES, OVERLAYS, roi_entries, roi_outlines

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4  # Java's segments of a path
_KEPT = (
    "name",
    "position",
    "c_position",
    "z_position",
    "t_position",
    "group",
    "stroke_color",
    "fill_color",
    "props",
)


def as_roi(geometry: shapely.Geometry) -> ImagejRoi:
    """A polygon, a composite shape if it has holes or pieces, or else a line or points."""
    roi = ImagejRoi.frompoints(shapely.get_coordinates(geometry))
    if shapely.get_dimensions(geometry) < 2:
        roi.roitype = ROI_TYPE.POLYLINE if shapely.get_dimensions(geometry) else ROI_TYPE.POINT
        return roi
    rings = [shapely.get_coordinates(ring)[:-1] for ring in shapely.get_rings(shapely.get_parts(geometry))]
    if len(rings) == 1:
        roi = ImagejRoi.frompoints(rings[0])
        roi.roitype = ROI_TYPE.POLYGON
        return roi
    kinds = ([_MOVE_TO] + [_LINE_TO] * (len(ring) - 1) for ring in rings)
    path = np.concatenate([np.append(np.column_stack(own), _CLOSE) for own in zip(kinds, rings, strict=True)])
    box = {side: getattr(roi, side) for side in ("left", "top", "right", "bottom")}
    return ImagejRoi(
        roitype=ROI_TYPE.RECT, shape_roi_size=len(path), multi_coordinates=path.astype(np.float32), **box
    )


def write_rois(path: Path, rois: Iterable[tuple[str, ImagejRoi]]) -> None:
    """Each ROI comes with its name in the archive."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, roi in rois:
            archive.writestr(name, roi.tobytes())


def move_rois(path: Path, output: Path, move: Callable[[np.ndarray], np.ndarray]) -> int:
    """Copy a set with every ROI moved, and count the text and images left out. `move` takes (n, 2) x, y."""
    with reading(path, "an ImageJ ROI set"):
        every = [(name, ImagejRoi.frombytes(data)) for name, data in roi_entries(path)]
        rois = [(name, roi) for name, roi in every if roi.subtype not in OVERLAYS]
        geometries, areas = np.empty(len(rois), object), {}
        for row, (name, roi) in enumerate(rois):
            if roi.roitype in (*LINES, ROI_TYPE.POINT):
                geometries[row] = (shapely.linestrings if roi.roitype in LINES else shapely.multipoints)(
                    roi.coordinates()
                )
            else:
                (areas[row],) = roi_outlines(roi, name)
    check_crossings(list(areas.values()), path)
    geometries[list(areas)] = as_geometries(list(areas.values()))
    moved = []
    for (name, roi), geometry in zip(rois, moved_geometries(geometries, move), strict=True):
        moved.append((name, as_roi(geometry)))
        for field in _KEPT:
            setattr(moved[-1][1], field, getattr(roi, field))
    if output.suffix.lower() == ".roi" and len(moved) == 1:
        output.write_bytes(moved[0][1].tobytes())
    else:
        write_rois(output, moved)
    return len(every) - len(rois)
