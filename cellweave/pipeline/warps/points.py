"""A table of points in a sequence's frames, and carrying it into the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.tables.columns import numbers, refuse
from cellweave.io.tables.files import Table
from cellweave.io.tables.names import unclashed
from cellweave.io.tables.roles import Roles
from cellweave.transforms import Transform

PixelSizes = Sequence[tuple[float, ...] | None]  # in micrometres, one a frame


class Points(NamedTuple):
    table: Table
    frames: np.ndarray  # from 0
    pixels: np.ndarray  # (n, axes)
    columns: list[str]  # of (z,) y and x
    scale: np.ndarray | None  # the micrometres in their unit, unless they are in pixels
    note: str


def read_points(table: Table, sizes: PixelSizes, ndim: int = 2) -> Points:
    roles, values, where = Roles(table), table.values, table.where
    if (name := roles.frame()) is None:
        raise InputError(f"{where} has no column 'frame'")
    frames = numbers(values, name, where, whole=True)
    start = _first_frame(roles, name, frames, len(sizes))
    refuse(
        values,
        name,
        where,
        (frames < start) | (frames >= len(sizes) + start),
        f"a frame from {start} to {len(sizes) + start - 1}",
    )
    points = locate_points(roles, frames - start, sizes, ndim)
    return points._replace(note=f"{points.note.removesuffix('.')}; {name!r} counts frames from {start}.")


def locate_points(roles: Roles, frames: np.ndarray, sizes: PixelSizes, ndim: int) -> Points:
    """The rows of a table, in the pixels of their `frames`."""
    axes, where = "zyx"[-ndim:], roles.table.where
    for axis in axes:
        if len(roles.axes.get(axis, ())) != 1:
            raise InputError(f"{where} has no column {axis!r}")
    pixels = np.column_stack([roles.position(axis) for axis in axes])
    if scale := roles.axis_scale("x"):
        if None in sizes:
            raise InputError(
                f"{where} has positions in micrometres, and {_unstated(sizes)} states no pixel size: "
                "give the points in pixels"
            )
        pixels *= _units(roles, ndim) / np.array(sizes)[frames]
    columns = [roles.axes[axis][0] for axis in axes]
    named = " and ".join(f"{axis} = {name!r}" for axis, name in zip(axes, columns, strict=True))
    note = f"Points: {named}, in {'a unit of length' if scale else 'pixels'}."
    return Points(roles.table, frames, pixels, columns, _units(roles, ndim) if scale else None, note)


def _unstated(sizes: PixelSizes) -> str:
    return f"frame {sizes.index(None)}" if len(sizes) > 1 else "its frame"


def _units(roles: Roles, ndim: int) -> np.ndarray:
    return np.array([roles.axis_scale(axis) or roles.axis_scale("x") for axis in "zyx"[-ndim:]])


def _first_frame(roles: Roles, name: str, frames: np.ndarray, count: int) -> int:
    """0 or 1: as the numbers show, or else as the column's name says."""
    if not len(frames) or frames.min() < 1:
        return 0
    if (start := roles.first_frame(name)) is not None:
        return start
    if frames.max() == count:
        return 1
    if name == "frame" or frames.max() > count:
        return 0
    raise InputError(
        f"{roles.table.where}, column {name!r}: frames {frames.min()} to {frames.max()} of {count} may count "
        "from 0 or from 1. Rename the column 'frame' for 0, or 'slice' for 1"
    )


def carry(
    points: Points, transforms: list[Transform], sound: list[bool], size: tuple[float, ...] | None
) -> pd.DataFrame:
    """In the table's own unit. `size` is that of the reference's pixels."""
    positions = points.pixels.copy()
    for frame, rows in pd.Series(points.frames).groupby(points.frames).indices.items():
        positions[rows] = transforms[frame](positions[rows])
    if points.scale is not None and size:
        positions *= np.divide(size, points.scale)
    carried = points.table.values.assign(**dict(zip(points.columns, positions.T, strict=True)))
    aligned = np.array(sound)[points.frames]
    if not aligned.all():
        carried = carried.set_axis(unclashed(list(carried.columns), ["aligned"]), axis=1).assign(
            aligned=aligned
        )
    return carried
