"""Small pictures of the cells under review, with their outlines. A case's pictures are turned alike."""

import base64
import io
import math
from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np

from cellweave._runtime import thread_map
from cellweave.report.alignment import Pose
from cellweave.report.cases import Case
from cellweave.report.content import Result
from cellweave.report.pairs import Span

_SIDE = 112
_CELL_WIDTHS, _LEAST_WINDOW, _WIDEST_WINDOW, _UNSIZED_WIDTH = 4.5, 24, 2048, 14
# Reading frames again is the pictures' main cost. The cases that come first are served first.
_MOST_PIXELS_READ = 1 << 30
_CLEAR, _OTHER, _OTHER_EDGE, _OWN, _OWN_EDGE = range(5)
_EDGE_COLOURS = {"earlier": (77, 163, 255), "later": (255, 157, 59)}


class Pixels(Protocol):
    """A run's masks and images."""

    @property
    def notes(self) -> list[str]: ...
    @property
    def present(self) -> bool: ...

    def planes(self, index: int) -> tuple[Any, Any]:
        """A frame's mask and image, each None or indexed by a window in y and x."""

    def cost(self, index: int) -> tuple[int, int]:
        """The pixels that are read to open a frame, and for each window of it."""

    def located(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells' (z,) y and x, and their widths, in pixels."""


class _Tile(NamedTuple):
    frame: int  # its index
    centre: np.ndarray
    window: float
    pose: Pose  # from this frame to the one that the case is turned like
    side: str
    labels: np.ndarray
    rings: np.ndarray  # each cell's place and width, for when there is no mask


def draw_cases(
    result: Result,
    cases: dict[str, list[Case]],
    poses: dict[Span, Pose],
    pixels: Pixels,
    threads: int | None,
) -> dict[str, list[list[dict[str, Any]]]]:
    """For each case its pictures, which are none once the budget for reading is spent."""
    cutter, budget = _Cutter(result, poses, pixels), _MOST_PIXELS_READ
    drawn: dict[str, list[list[dict[str, Any]]]] = {kind: [[] for _ in own] for kind, own in cases.items()}
    jobs: dict[int, list[tuple[_Tile, dict[str, Any]]]] = {}
    ranked = zip_longest(*(zip(cases[kind], drawn[kind], strict=True) for kind in cases))
    for case, pictures in (entry for rank in ranked for entry in rank if entry):
        tiles = list(cutter.tiles(case))
        cost = sum(sum(pixels.cost(tile.frame)[tile.frame in jobs :]) for tile in tiles)
        if cost <= budget or not jobs:
            budget -= cost
            for tile in tiles:
                pictures.append({"frame": tile.frame})
                jobs.setdefault(tile.frame, []).append((tile, pictures[-1]))

    def draw_frame(index: int) -> None:
        mask, image = pixels.planes(index)
        for tile, picture in jobs[index]:
            picture["layers"] = _draw(tile, mask, image)

    list(thread_map(draw_frame, sorted(jobs), threads))
    return drawn


class _Cutter:
    def __init__(self, result: Result, poses: dict[Span, Pose], pixels: Pixels) -> None:
        self._result, self._poses, self._pixels = result, poses, pixels
        self._numbers, self._labels = (result.cells[name].to_numpy() for name in ("frame", "label"))
        self._index = {number: index for index, number in enumerate(result.frames)}

    def tiles(self, case: Case) -> Iterator[_Tile]:
        """One for each frame in which the case has a cell, turned like the last."""
        rows = np.unique([case.cell, *self._result.source[case.links], *self._result.target[case.links]])
        points, widths = self._pixels.located(rows)
        widths = np.nan_to_num(widths, nan=_UNSIZED_WIDTH)
        frames = np.array([self._index[number] for number in self._numbers[rows].tolist()])
        groups = {index: frames == index for index in frames.tolist()}
        apart = max(np.ptp(points[own, -2:], axis=0).max() for own in groups.values())
        window = max(_CELL_WIDTHS * widths.max(), apart + 2.5 * widths.max())
        window = min(max(window, _LEAST_WINDOW), _WIDEST_WINDOW)
        order, rings = list(groups), np.column_stack([points[:, -2:], widths])
        for place, (index, own) in enumerate(groups.items()):
            pose, side = self._pose(order[place:]), "later" if place else "earlier"
            yield _Tile(
                index, points[own].mean(axis=0), window, pose, side, self._labels[rows[own]], rings[own]
            )

    def _pose(self, frames: list[int]) -> Pose:
        """Through these frames. Two daughters in different frames have no pair of their own."""
        pose = Pose()
        for span in pairwise(frames):
            step = self._poses.get(span, Pose())
            terms = np.array([pose.turn, pose.flip])
            pose = Pose(*(step.turn * terms + step.flip * terms[::-1].conj()))
        return pose


def _draw(tile: _Tile, mask: Any, image: Any) -> list[str]:
    """Data URLs of the layers, from the bottom."""
    from PIL import Image

    steps = (np.arange(_SIDE) - (_SIDE - 1) / 2) * tile.window / _SIDE
    places = tile.pose.undo(steps + 1j * steps[:, None]) + complex(*tile.centre[:-3:-1])
    layers = []
    if image is not None:
        layers.append(
            _data_url(Image.fromarray(_contrasted(*_read(image, tile, places))), "jpeg", quality=80)
        )
    if mask is not None:
        labels = _read(mask, tile, places)[0]
        own = (labels[..., None] == tile.labels).any(axis=-1)
    else:
        labels = np.zeros(places.shape, int)
        for number, (y, x, width) in enumerate(tile.rings, 1):
            labels[np.abs(places - complex(x, y)) < 0.8 * width] = number
        own = labels > 0
    marks = np.where(own, _OWN, np.where(labels > 0, _OTHER, _CLEAR)).astype(np.uint8)
    marks += _edges(labels) & (labels > 0)
    # The cells in question get a line on both sides of their edge.
    marks[_edges(own)] = _OWN_EDGE
    fill, ink = 255 * (image is None), _EDGE_COLOURS[tile.side]
    colours = (0, 0, 0, 0), (70, 76, 84, fill), (190, 196, 204, 110), (*ink, fill // 2), (*ink, 255)
    outlines = Image.fromarray(marks)
    outlines.putpalette(bytes(value for colour in colours for value in colour), "RGBA")
    return [*layers, _data_url(outlines, "png", compress_level=3)]


def _edges(labels: np.ndarray) -> np.ndarray:
    edge = np.zeros(labels.shape, bool)
    for ours, theirs in (edge, labels), (edge.T, labels.T):
        differs = theirs[1:] != theirs[:-1]
        ours[1:] |= differs
        ours[:-1] |= differs
    return edge


def _read(plane: Any, tile: _Tile, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels nearest to `places`, which are 0 outside the frame, and which places are inside.

    Of a volume, the plane through the tile's centre.
    """
    *depth, height, width = plane.extent
    y, x = np.rint(places.imag).astype(int), np.rint(places.real).astype(int)
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    y, x = y.clip(0, height - 1), x.clip(0, width - 1)
    window = plane[slice(y.min(), y.max() + 1), slice(x.min(), x.max() + 1)]
    if depth:
        window = window[min(max(round(tile.centre[0]), 0), depth[0] - 1)]
    values = window[y - y.min(), x - x.min()]
    values[~inside] = 0
    return values, inside


def _contrasted(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Bytes. One channel is grey, two are magenta and green, and of more the first three are RGB."""
    values = np.nan_to_num(values[..., :3].astype(np.float32), posinf=0, neginf=0)
    seen = np.sort(values[::2, ::2][inside[::2, ::2]], axis=0)
    low, high = seen[[len(seen) // 100, -math.ceil(len(seen) / 500)]] if len(seen) else (0, 1)
    scaled = ((values - low) * (255 / np.where(high > low, high - low, 1))).clip(0, 255).astype(np.uint8)
    scaled[~inside] = 0
    return scaled[..., 0] if scaled.shape[-1] == 1 else scaled[..., np.arange(3) % scaled.shape[-1]]


def _data_url(picture: Any, kind: str, **options: Any) -> str:
    picture.save(stream := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
