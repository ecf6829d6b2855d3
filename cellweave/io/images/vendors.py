"""Zeiss's CZI, Nikon's ND2 and Leica's LIF, through the readers of the extra `formats`."""

from abc import abstractmethod
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from cellweave.errors import InputError, reading, require_extra
from cellweave.io.images.stacks import choose_position
from cellweave.io.units import Calibration


class _PlaneFile:
    """A file that is read a plane at a time. Its axes end in YX or YXS. No file stays open between reads."""

    kind: str
    reader: str
    dtype: np.dtype

    def __init__(self, path: Path, position: int | None) -> None:
        require_extra("formats", self.reader)
        self.path = path.absolute()
        self.part: int | None = None
        self.channels: list[str] = []
        self.calibration = Calibration()
        self.chunks: tuple[int, ...] | None = None
        with reading(path, self.kind):
            sizes = self._open(position)
        self.axes, self.shape = "".join(sizes), tuple(sizes.values())

    @abstractmethod
    def _open(self, position: int | None) -> dict[str, int]:
        """Read the metadata, and return each axis's length."""

    @abstractmethod
    def _planes(self, places: list[dict[str, int]], rows: slice, columns: slice) -> list[np.ndarray]:
        """The same window of the plane at each place along the axes before Y."""

    def take(self, axis: int | None, index: int) -> np.ndarray:
        box = self.window(
            tuple(slice(index, index + 1) if own == axis else slice(None) for own in range(len(self.shape)))
        )
        return box if axis is None else box.squeeze(axis)

    def window(self, selection: tuple[slice, ...]) -> np.ndarray:
        outer = self.axes.index("Y")
        ranges = [range(length)[part] for length, part in zip(self.shape, selection, strict=True)]
        places = [dict(zip(self.axes, place, strict=False)) for place in product(*ranges[:outer])]
        with reading(self.path, self.kind):
            planes = self._planes(places, *(slice(own.start, own.stop) for own in ranges[outer : outer + 2]))
        box = np.reshape(planes, (*map(len, ranges[: outer + 2]), *self.shape[outer + 2 :]))
        return box[..., selection[-1]] if "S" in self.axes else box


class CziStack(_PlaneFile):
    """A mosaic is stitched as the stage placed it, and each scene is a position."""

    kind, reader = "a CZI file", "pylibCZIrw"
    _scene: int | None

    def _open(self, position: int | None) -> dict[str, int]:
        from pylibCZIrw.czi import open_czi

        with open_czi(str(self.path)) as file:
            scenes = sorted(file.scenes_bounding_rectangle_no_pyramid.items())
            if len(scenes) > 1:
                self.part = choose_position(self.path, [f"scene_{number}" for number, _ in scenes], position)
            self._scene, self._box = (
                scenes[self.part or 0] if scenes else (None, file.total_bounding_rectangle_no_pyramid)
            )
            bounds, metadata = file.total_bounding_box, ElementTree.fromstring(file.raw_metadata)
            self._first = {axis: bounds[axis][0] for axis in "TZC"}
            pixel = file.read((*self._box[:2], 1, 1), self._first, self._scene)
        self.dtype = pixel.dtype
        channels = metadata.findall(".//Information/Image/Dimensions/Channels/Channel")
        self.channels = [channel.get("Name", "") for channel in channels] if pixel.size == 1 else []
        steps = {
            own.get("Id"): own.findtext("Value") for own in metadata.findall(".//Scaling/Items/Distance")
        }
        interval = metadata.findtext(".//Dimensions/T/Positions/Interval/Increment")
        self.calibration = Calibration.stated(
            {axis: (steps.get(axis) or 0, "m") for axis in "ZYX"} | {"T": (interval or 0, "s")}
        )
        sizes = {axis: count for axis in "TZC" if (count := bounds[axis][1] - bounds[axis][0]) > 1}
        sizes |= {"Y": self._box.h, "X": self._box.w} | ({"S": 3} if pixel.size > 1 else {})
        self.chunks = tuple(1024 if axis in "YX" else 1 for axis in sizes)
        return sizes

    def _planes(self, places: list[dict[str, int]], rows: slice, columns: slice) -> list[np.ndarray]:
        from pylibCZIrw.czi import open_czi

        corner = self._box.x + columns.start, self._box.y + rows.start
        box = (*corner, columns.stop - columns.start, rows.stop - rows.start)
        planes = [
            {axis: first + place.get(axis, 0) for axis, first in self._first.items()} for place in places
        ]
        with open_czi(str(self.path)) as file:
            # Colours are stored as blue, green, red.
            return [file.read(box, plane, self._scene)[..., ::-1] for plane in planes]


class Nd2Stack(_PlaneFile):
    kind, reader = "an ND2 file", "nd2"

    def _open(self, position: int | None) -> dict[str, int]:
        from nd2 import ND2File

        with ND2File(self.path) as file:
            self.dtype, sizes = file.dtype, dict(file.sizes)
            channels = file.metadata.channels or []
            self.channels = [] if file.is_rgb else [own.channel.name for own in channels]
            known = channels[0].volume.axesCalibrated if channels else (False,) * 3
            steps = zip("XYZ", file.voxel_size(), known, strict=True)
            periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
        stated = {axis: (size, "µm") for axis, size, calibrated in steps if calibrated}
        self.calibration = Calibration.stated(stated | {"T": (sum(periods[:1]), "ms")})
        self._loops = {axis: count for axis, count in sizes.items() if axis not in "CYXS"}
        self.chunks = (1,) * len(sizes)
        return sizes

    def _planes(self, places: list[dict[str, int]], rows: slice, columns: slice) -> list[np.ndarray]:
        from nd2 import ND2File

        numbers = np.arange(np.prod([1, *self._loops.values()])).reshape(tuple(self._loops.values()))
        planes = []
        with ND2File(self.path) as file:
            for place in places:
                frame = file.read_frame(int(numbers[tuple(place[axis] for axis in self._loops)]))
                # A frame is a view of the open file.
                planes.append(np.array((frame[place["C"]] if "C" in place else frame)[rows, columns]))
        return planes


class LifStack(_PlaneFile):
    """Each image of the project is a position."""

    kind, reader = "a LIF file", "liffile"

    def _open(self, position: int | None) -> dict[str, int]:
        from liffile import LifFile

        with LifFile(self.path) as file:
            if len(file.images) > 1:
                self.part = choose_position(self.path, [image.name for image in file.images], position)
            image = file.images[self.part or 0]
            self.dtype, sizes = image.dtype, dict(image.sizes)
            steps = {axis: abs(at[1] - at[0]) for axis, at in image.coords.items() if len(at) > 1}
        if not "".join(sizes).removesuffix("S").endswith("YX") or max(map(len, sizes)) > 1:
            raise InputError(f"{self.path} has the axes {', '.join(sizes)}: export it as OME-TIFF")
        units = {"T": "s", "Z": "m", "Y": "m", "X": "m"}
        self.calibration = Calibration.stated({axis: (steps.get(axis, 0), units[axis]) for axis in units})
        return sizes

    def _planes(self, places: list[dict[str, int]], rows: slice, columns: slice) -> list[np.ndarray]:
        from liffile import LifFile

        with LifFile(self.path) as file:
            image: Any = file.images[self.part or 0]
            return [image.frame(**place)[rows, columns] for place in places]


READERS: dict[str, type[_PlaneFile]] = {".czi": CziStack, ".nd2": Nd2Stack, ".lif": LifStack}
