"""The rows of one table as cells: label, position, size, and the columns that pass through."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cellweave.io.notes import unused
from cellweave.io.tables.columns import numbers, refuse
from cellweave.io.tables.files import Table
from cellweave.io.tables.names import RESERVED, plain_name, unclashed
from cellweave.io.tables.roles import Roles

_REGIONS = ("Annotation", "TMA core", "Tile")


class CellRows(NamedTuple):
    cells: pd.DataFrame  # label, (z,) y, x, area and the others, in the table's order
    spellings: pa.Table
    used: dict[str, str]  # for each role, where it came from
    scales: dict[str, float | None]  # for each axis and the area, as `Roles.scale` gives them


def without_regions(table: Table) -> Table:
    """QuPath lists annotations among the cells."""
    kinds = next((table.values[name] for name in table.values if plain_name(name) == "objecttype"), None)
    if kinds is None or (regions := kinds.isin(_REGIONS).to_numpy()).all() or not regions.any():
        return table
    return table._replace(
        values=table.values[~regions],
        spellings={name: text.filter(~regions) for name, text in table.spellings.items()},
        notes=[*table.notes, *unused("rows", [f"{regions.sum():,} annotations or tiles in {table.where}"])],
    )


def cell_rows(roles: Roles, frames: list[np.ndarray], frame_column: str | None, keep_frame: bool) -> CellRows:
    """Rows with the same values in all of `frames` are one frame of one position."""
    values, where = roles.table.values, roles.table.where
    positions = {axis: roles.position(axis) for axis in "yx"}
    if "z" in roles.axes and roles.axes["z"] != (frame_column,) and not _is_flat(roles, frames):
        positions = {"z": roles.position("z")} | positions
    used = {axis: " and ".join(map(str, roles.axes[axis])) for axis in positions}
    scales = {axis: roles.axis_scale(axis) for axis in positions}
    columns: dict[str, Any] = {"label": _labels(roles, frames, used), **positions, "area": np.nan}
    if (area := roles.area()) is not None:
        columns["area"] = numbers(values, area, where)
        refuse(values, area, where, columns["area"] <= 0, "a size above 0")
        used["area"], scales["area"] = area, roles.scale(area, roles.dialect.area_unit)
    gone = {*used.values(), None if keep_frame else frame_column}
    # An area of our own that is empty says only that there are no sizes.
    others = [name for name in values if name not in gone and (name != "area" or values[name].any())]
    renamed = dict(zip(others, unclashed(others, RESERVED), strict=True))
    columns |= {new: values[name].array for name, new in renamed.items()}
    texts = {renamed[name]: text for name, text in roles.table.spellings.items() if name in renamed}
    spellings = pa.table(texts or {"": pa.nulls(len(values))})
    return CellRows(pd.DataFrame(columns, copy=False), spellings, used, scales)


def _labels(roles: Roles, frames: list[np.ndarray], used: dict[str, str]) -> np.ndarray:
    values, name = roles.table.values, roles.label()
    if name is not None:
        labels = numbers(values, name, roles.table.where, whole=True)
        # CosMx starts its ids again in each field of view.
        restarts = roles.dialect.program == "CosMx" and "label" not in roles.given
        if not (restarts and pd.MultiIndex.from_arrays([*frames, labels]).has_duplicates):
            used["label"] = name
            return labels
    return pd.Series(frames[0]).groupby(frames).cumcount().to_numpy() + 1


def _is_flat(roles: Roles, frames: list[np.ndarray]) -> bool:
    """Whether z is only a placeholder or the depth of each section, as in the 2D exports of many programs."""
    name, values = roles.axes["z"][0], roles.table.values
    if "z" in roles.given:
        return False
    if values[name].isna().all() or (name != "z" and values[name].unique().tolist() in ([0], [1])):
        return True
    depths = pd.Series(roles.position("z")).groupby(frames)
    return len(values) >= 4 * depths.ngroups > 0 and np.array_equal(depths.min(), depths.max())
