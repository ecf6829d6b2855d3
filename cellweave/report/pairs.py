"""The pairs of frames that the page can lay over one another."""

from typing import Any, NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.arrays import sample
from cellweave.report.alignment import Pose, ShiftField, fit_pose
from cellweave.report.cells import Arrays, HeldCells, narrowed

Span = tuple[int, int]

# The pairs across gaps share this many cells, which are those around their listed links.
_CELLS_ACROSS_GAPS = 150_000
_MOST_TEAR_MARKS = 400


class Pair(NamedTuple):
    span: Span
    pose: Pose
    part: np.ndarray | None  # the earlier frame's cells that are placed, if not all
    shifts: np.ndarray  # of those cells, after the pose
    tears: np.ndarray  # in the later frame


def align_pairs(held: HeldCells, listed: np.ndarray, timelapse: bool, threads: int | None) -> list[Pair]:
    """Each frame with the next, and then the frames that the `listed` (n, 2) links join across a gap."""
    spans = held.frame(listed)
    skips = spans[:, 1] - spans[:, 0] > 1
    across: dict[Span, list[int]] = {}
    for (first, second), source in zip(spans[skips].tolist(), listed[skips, 0].tolist(), strict=True):
        across.setdefault((first, second), []).append(source)

    def align(span: Span) -> Pair:
        points = held.points[held.start[span[0]] : held.start[span[0] + 1]]
        source, end = _tracks_through(held, span)
        pose, part = fit_pose(points[source], end, timelapse), None
        if span in across:
            centres = held.points[across[span]]
            part = _around(points, centres, _CELLS_ACROSS_GAPS // int(skips.sum()))
        if part is not None:
            inside = np.isin(source, part)
            points, source, end = points[part], np.searchsorted(part, source[inside]), end[inside]
        return Pair(span, pose, part, *_shifts_and_tears(points, source, end, pose, timelapse))

    neighbours = [(index, index + 1) for index in range(len(held.start) - 2)]
    return list(thread_map(align, [*neighbours, *sorted(across)], threads))


def _shifts_and_tears(
    points: np.ndarray, source: np.ndarray, end: np.ndarray, pose: Pose, timelapse: bool
) -> tuple[np.ndarray, np.ndarray]:
    shifts, shift = np.zeros(len(points), complex), end - pose(points[source])
    if len(source) < 3:
        return shifts, end[:0]
    field, unlinked = ShiftField(points[source], shift), np.delete(np.arange(len(points)), source)
    shifts[source], shifts[unlinked] = field.at_links(), field.at(points[unlinked])
    if timelapse:
        return shifts, end[:0]
    # Cells on the two sides of a gap are neighbours only in the section that is whole.
    tears = np.concatenate([field.tears(), ShiftField(end, shift).tears()])
    return shifts, end[tears[sample(len(tears), _MOST_TEAR_MARKS)]].mean(axis=1)


def _tracks_through(held: HeldCells, span: Span) -> tuple[np.ndarray, np.ndarray]:
    """The earlier frame's cells whose tracks reach the later, and where they reach it."""
    begin, end = held.start[span[0] : span[0] + 2]
    origin = target = np.arange(*held.start[span[1] : span[1] + 2])
    while (later := origin >= end).any():
        origin = np.where(later, held.previous[origin], origin)
    source, first = np.unique(origin[origin >= begin] - begin, return_index=True)
    return source, held.points[target[origin >= begin][first]]


def _around(points: np.ndarray, centres: np.ndarray, each: int) -> np.ndarray | None:
    if len(points) <= each * len(centres):
        return None
    return np.unique([np.abs(points - centre).argpartition(each)[:each].copy() for centre in centres])


def pack_pairs(pairs: list[Pair]) -> tuple[list[dict[str, Any]], Arrays]:
    """Each pair's facts, which end with its stretch of each array."""
    facts: list[dict[str, Any]] = []
    parts: dict[str, list[np.ndarray]] = {"shifts": [], "part": [], "tears": []}
    ends = dict.fromkeys(parts, 0)
    for span, pose, part, shifts, tears in pairs:
        step = float(np.abs(shifts).max(initial=0)) / np.iinfo(np.int16).max or 1.0
        across, down = pose.turn + pose.flip, 1j * (pose.turn - pose.flip)
        own = {
            "first": span[0],
            "second": span[1],
            "matrix": [[float(value.real), float(value.imag)] for value in (across, down, pose.shift)],
            "mirrored": bool(pose.mirrored),
            "degrees": float(np.angle(pose.similarity, deg=True)),
            "scale": float(abs(pose.similarity)),
            "step": step,
        }
        arrays = {"shifts": np.rint(shifts.view(float) / step).astype(np.int16), "tears": tears.view(float)}
        for name, values in (arrays if part is None else arrays | {"part": part}).items():
            parts[name].append(values)
            own[name] = ends[name], ends[name] + len(values)
            ends[name] += len(values)
        facts.append(own)
    joined = {name: np.concatenate([np.empty(0, np.int16), *values]) for name, values in parts.items()}
    return facts, joined | {"part": narrowed(joined["part"])}
