"""OME-Zarr: any image or plain Zarr array is read, and multiscale images with labels are written."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

from cellweave.errors import InputError
from cellweave.io.paths import reading
from cellweave.io.stacks import ArrayStack

CHUNK = 1024
_VERSION = "0.4"
_MICROMETRES = {"angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3, "meter": 1e6}
_KINDS = {"t": "time", "c": "channel"}
_COLOURS = ("00FF00", "FF00FF", "00FFFF", "FF0000", "FFFF00", "0080FF")


class ZarrStack(ArrayStack):
    """The finest level of an image. With `labels`, that of its label image if it has one."""

    path: Path

    def __init__(self, path: Path, labels: bool) -> None:
        with reading(path, "an OME-Zarr image"):
            node = zarr.open(path.resolve(), mode="r")
            if isinstance(node, zarr.Array):
                super().__init__(node)
            else:
                self._open_image(_find_image(node, path, labels))
        self.path = path

    def _open_image(self, group: Any) -> None:
        metadata = _metadata(group)
        pyramid = metadata["multiscales"][0]
        finest = pyramid["datasets"][0]
        super().__init__(group[finest["path"]])
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
        letters = {"time": "T", "channel": "C"}
        names = [letters.get(axis.get("type", ""), axis["name"].upper()) for axis in axes]
        self.axes = "".join(name if name in set("TCZYX") else "Q" for name in names)
        scale = np.ones(len(self.shape))
        for step in finest.get("coordinateTransformations", []) + pyramid.get(
            "coordinateTransformations", []
        ):
            scale *= step.get("scale", 1)
        for letter, axis, size in zip(self.axes, axes, scale.tolist(), strict=True):
            self.spacing[letter] = size * _MICROMETRES.get(axis.get("unit", ""), 1.0)
        self.unit = "micrometer" if axes[-1].get("unit") in _MICROMETRES else None
        self.channels = [str(c.get("label") or "") for c in metadata.get("omero", {}).get("channels", [])]

    def take(self, axis: int | None, index: int) -> np.ndarray:
        with reading(self.path, "an OME-Zarr image"):
            return super().take(axis, index)

    def window(self, selection: tuple[slice, ...]) -> np.ndarray:
        with reading(self.path, "an OME-Zarr image"):
            return super().window(selection)


def _metadata(group: Any) -> dict[str, Any]:
    attributes = dict(group.attrs)
    return attributes.get("ome", attributes)


def _find_image(group: Any, path: Path, labels: bool) -> Any:
    if "bioformats2raw.layout" in _metadata(group) and "1" not in group:
        group = group["0"]
    if labels and "labels" in group:
        names = _metadata(group["labels"])["labels"]
        if len(names) > 1:
            raise InputError(f"{path} has the label images {names}: name one, as in {path}/labels/{names[0]}")
        group = group["labels"][names[0]] if names else group
    if "multiscales" not in _metadata(group):
        raise InputError(f"{path} is not one OME-Zarr image: name the image or array inside it")
    return group


def create_image(path: Path, channels: list[str], ranges: list[tuple[float, float]] | None = None) -> Any:
    """The root group. `ranges` are the values that a viewer should show as black and as white."""
    group = zarr.open_group(path, mode="a", zarr_format=2)
    colours = _COLOURS if len(channels) > 1 else ("FFFFFF",)
    shown = [
        {
            "label": name,
            "active": True,
            "color": colours[index % len(colours)],
            "window": {"min": low, "start": low, "end": high, "max": high},
        }
        for index, (name, (low, high)) in enumerate(zip(channels, ranges or [], strict=False))
    ]
    group.attrs["omero"] = {"version": _VERSION, "channels": shown, "rdefs": {"model": "color"}}
    return group


def create_labels(image: Any, name: str) -> Any:
    parent = image.create_group("labels", attributes={"labels": [name]})
    return parent.create_group(
        name, attributes={"image-label": {"version": _VERSION, "source": {"image": "../../"}}}
    )


def create_levels(
    group: Any,
    axes: str,
    shape: tuple[int, ...],
    dtype: Any,
    scale: list[float],
    unit: str | None,
    smooth: bool,
) -> list[Any]:
    """Empty arrays, each half the last in y and x, down to one chunk. `smooth` levels are means of four."""
    levels, datasets = [], []
    while len(levels) < 2 or max(levels[-1].shape[-2:]) > CHUNK:
        factor = 2 ** len(levels)
        size = (*shape[:-2], *(-(-length // factor) for length in shape[-2:]))
        steps = [{"type": "scale", "scale": [*scale[:-2], *(factor * length for length in scale[-2:])]}]
        # A mean lies between the pixels that it was taken from.
        shift = [0.0] * (len(axes) - 2) + [smooth * (factor - 1) / 2 * length for length in scale[-2:]]
        steps.append({"type": "translation", "translation": shift})
        datasets.append({"path": str(len(levels)), "coordinateTransformations": steps})
        levels.append(create_array(group.store_path / str(len(levels)), size, dtype, (CHUNK, CHUNK)))
    described = [
        {"name": axis, "type": _KINDS.get(axis, "space")} | ({"unit": unit} if unit and axis in "zyx" else {})
        for axis in axes
    ]
    name = group.basename or "volume"
    group.attrs["multiscales"] = [
        {"version": _VERSION, "name": name, "axes": described, "datasets": datasets}
    ]
    return levels


def create_array(place: Any, shape: tuple[int, ...], dtype: Any, chunk: tuple[int, int]) -> Any:
    """An array of zeros, in chunks that each lie in one plane."""
    return zarr.create_array(
        place,
        shape=shape,
        dtype=dtype,
        chunks=(1,) * (len(shape) - 2) + tuple(map(min, chunk, shape[-2:])),
        compressors={"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1},
        chunk_key_encoding={"name": "v2", "separator": "/"},
        fill_value=0,
        zarr_format=2,
    )
