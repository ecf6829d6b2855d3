"""A table of points in a sequence's frames, and carrying it into the reference."""

import numpy as np
import pandas as pd

from cellweave.io.tables.columns import frame_column, numbers, refuse, require_column, unclashed
from cellweave.transforms import Transform


def read_points(table: pd.DataFrame, count: int, where: object) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each row's frame among `count` and its position, and the names of the y and x columns."""
    name = frame_column(table) or require_column(table, "frame", where)
    frames, axes = (
        numbers(table, name, where, whole=True),
        [require_column(table, axis, where) for axis in "yx"],
    )
    # Frames count from 0, unless the table plainly counts from 1.
    if len(frames) and frames.min() == 1 and frames.max() == count and len(np.unique(frames)) == count:
        frames = frames - 1
    refuse(table, name, where, (frames < 0) | (frames >= count), f"a frame from 0 to {count - 1}")
    return frames, np.column_stack([numbers(table, axis, where) for axis in axes]), axes


def carry(points: pd.DataFrame, transforms: list[Transform], sound: list[bool]) -> pd.DataFrame:
    frames, positions, axes = read_points(points, len(transforms), "the points table")
    for frame, rows in pd.Series(frames).groupby(frames).indices.items():
        positions[rows] = transforms[frame](positions[rows])
    carried = points.assign(**dict(zip(axes, positions.T, strict=True)))
    aligned = np.array(sound)[frames]
    if not aligned.all():
        carried = carried.set_axis(unclashed(list(carried.columns), ["aligned"]), axis=1).assign(
            aligned=aligned
        )
    return carried
