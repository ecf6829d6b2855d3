"""GeoJSON as QuPath reads and writes it: pixels from the image's corner, with measurements as properties."""

import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from cellweave.errors import reading
from cellweave.io import limits
from cellweave.io.outlines import Outline, check_crossings, moved_geometries

Feature = dict[str, Any]

_CELLS = ("cell", "detection", "PathCellObject", "PathDetectionObject")
_DEPTHS = {"Polygon": 1, "MultiPolygon": 2}  # how deep the rings lie in the coordinates


def _load(path: Path) -> Any:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        data = bytearray()
        while block := stream.read(1 << 24):
            data += block
            limits.check_limit(path, "bytes or more", len(data), limits.ROI_SET_BYTES)
    return json.loads(data)


def _features(node: Any) -> Iterator[Feature]:
    """QuPath writes a collection, a bare list or one feature, and may nest objects in their parents."""
    if isinstance(node, list) or "features" in node:
        for child in node if isinstance(node, list) else node["features"]:
            yield from _features(child)
        return
    if node.get("geometry"):
        yield node
    elif node["type"] != "Feature":
        yield {"geometry": node}
    yield from _features((node.get("properties") or {}).get("childObjects", []))


def _rings(geometry: dict[str, Any]) -> list[np.ndarray]:
    depth, coordinates = _DEPTHS.get(geometry["type"]), geometry.get("coordinates")
    rings = [ring for part in coordinates for ring in part] if depth == 2 else coordinates if depth else []  # type: ignore[union-attr]
    return [np.array(ring, float)[:, :2] for ring in rings]  # type: ignore[union-attr]


def _kind(feature: Feature) -> str:
    stated = feature.get("properties") or {}
    return stated.get("objectType") or stated.get("object_type") or str(feature.get("id"))


def _properties(feature: Feature) -> dict[str, Any]:
    stated = feature.get("properties") or {}
    measured = stated.get("measurements") or {}
    # Before QuPath 0.4 they were a list.
    pairs = (
        measured.items() if isinstance(measured, dict) else ((own["name"], own["value"]) for own in measured)
    )
    found: dict[str, Any] = {name: math.nan if value is None else float(value) for name, value in pairs}
    if kind := stated.get("classification"):
        found["classification"] = (
            str(kind) if not isinstance(kind, dict) else ": ".join(kind.get("names") or [kind["name"]])
        )
    return found | ({"object_id": str(feature["id"])} if feature.get("id") not in (None, *_CELLS) else {})


def read_detections(path: Path) -> tuple[list[Outline], list[str]]:
    """The cells in stored order, and the other objects' names. Without detections, any shape is a cell."""
    outlines, others = [], []
    with reading(path, "GeoJSON"):
        features = list(_features(_load(path)))
        detected = any(_kind(feature) in _CELLS for feature in features)
        for number, feature in enumerate(features, 1):
            geometry, plane = feature["geometry"], feature["geometry"].get("plane", {})
            place = int(plane.get("z", 0)) + 1, int(plane.get("t", 0)) + 1
            shapes = [rings] if (rings := _rings(geometry)) else []
            if geometry["type"] in ("Point", "MultiPoint"):
                shapes = [[point[None, :2]] for point in np.array(geometry["coordinates"], float, ndmin=2)]
            if shapes and (not detected or _kind(feature) in _CELLS):
                outlines += [Outline(own, *place, _properties(feature)) for own in shapes]
            else:
                others.append(f"object {number}")
    return outlines, others


def move_geojson(path: Path, output: Path, move: Callable[[np.ndarray], np.ndarray]) -> None:
    """Copy a file with every shape moved. `move` takes (n, 2) places as x, y."""
    with reading(path, "GeoJSON"):
        content = _load(path)
        shapes = [
            own[key] for own in _features(content) for key in ("geometry", "nucleusGeometry") if own.get(key)
        ]
        check_crossings([Outline(rings, 0, 0) for own in shapes if (rings := _rings(own))], path)
        geometries = np.array([shapely.geometry.shape(own) for own in shapes], object)
    for shape, text in zip(shapes, _as_text(moved_geometries(geometries, move)), strict=True):
        # QuPath would draw an ellipse upright in its new bounding box.
        shape.pop("isEllipse", None)
        shape.pop("bbox", None)
        shape.update(json.loads(text))
    data = json.dumps(content).encode()
    output.write_bytes(gzip.compress(data) if output.suffix.lower() == ".gz" else data)


def _as_text(geometries: np.ndarray) -> np.ndarray:
    """At QuPath's own precision, to which it would round a shape that might then be invalid."""
    return shapely.to_geojson(shapely.set_precision(geometries, 0.01))


def write_detections(
    path: Path, frames: Iterable[tuple[np.ndarray, Iterable[dict[str, Any]], dict[str, int]]]
) -> None:
    """Each frame is its Shapely geometries, their properties, and its plane in QuPath's image, if any."""
    with path.open("w", encoding="utf-8") as stream:
        stream.write('{"type":"FeatureCollection","features":[')
        separator = "\n"
        for geometries, properties, plane in frames:
            ending = (
                f',"plane":{json.dumps({"c": -1, "z": 0, "t": 0} | plane)}}}' if any(plane.values()) else "}"
            )
            for text, own in zip(_as_text(geometries), properties, strict=True):
                stated = json.dumps({"objectType": "detection", **own}, allow_nan=False)
                stream.write(
                    f'{separator}{{"type":"Feature","geometry":{text[:-1]}{ending},"properties":{stated}}}'
                )
                separator = ",\n"
        stream.write("\n]}\n")
