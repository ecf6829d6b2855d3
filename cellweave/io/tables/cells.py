"""One table of cells from one or several tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io import limits
from cellweave.io.tables.columns import cell_order, cell_table, frame_column, plain_name
from cellweave.io.tables.files import read_table, with_index_columns


def read_cells(
    sources: Sequence[Path | pd.DataFrame], in_order: bool = False
) -> tuple[pd.DataFrame, list[int]]:
    """The cells in order of frame and label, and the frame numbers.

    Several tables are frames 0, 1, ..., unless they number their own frames and are not `in_order`.
    """
    tables = [read_table(source) if isinstance(source, Path) else _given(source) for source in sources]
    names = [str(s) if isinstance(s, Path) else f"table {index}" for index, s in enumerate(sources)]
    if len(tables) == 1 and not in_order:
        cells = cell_table(tables.pop(), names[0] if isinstance(sources[0], Path) else "the table")
        numbers = cells["frame"].unique().tolist()
    elif not in_order and _number_their_frames(tables):
        parts = [cell_table(table, name) for table, name in zip(tables, names, strict=True) if len(table)]
        cells = _join(parts, [name for table, name in zip(tables, names, strict=True) if len(table)], True)
        numbers = cells["frame"].unique().tolist()
    else:
        parts = [cell_table(table, names[index], frame=index) for index, table in enumerate(tables)]
        cells, numbers = _join(parts, names, False), list(range(len(parts)))
    if not numbers:
        raise InputError(f"{names[0]} has a header but no cells")
    limits.check_limit(names[0], "frames", len(numbers), limits.FRAMES)
    return cells, numbers


def _given(table: pd.DataFrame) -> pd.DataFrame:
    if not table.columns.is_unique:
        raise InputError(f"the table has two columns named {table.columns[table.columns.duplicated()][0]!r}")
    # The index of a table from `read_table` only places its rows.
    return table if table.index.name in ("line", "row") else with_index_columns(table)


def _number_their_frames(tables: list[pd.DataFrame]) -> bool:
    """False too if every table gives the same number, as ImageJ's Slice does for single images."""
    filled = [table for table in tables if len(table)]
    columns = [frame_column(table) for table in filled]
    if None in columns:
        return False
    values = [table[name].unique() for table, name in zip(filled, columns, strict=True)]
    if all(len(own) == 1 for own in values):
        named = any(
            plain_name(name) == "image" or isinstance(own[0], str)
            for name, own in zip(columns, values, strict=True)
        )
        return not named and len({own[0] for own in values}) > 1
    return True


def _join(parts: list[pd.DataFrame], names: list[str], numbered: bool) -> pd.DataFrame:
    filled = [(part, name) for part, name in zip(parts, names, strict=True) if len(part)]
    seen: dict[int, str] = {}
    for part, name in filled:
        if ("z" in part) != ("z" in filled[0][0]):
            deep, flat = (name, filled[0][1]) if "z" in part else (filled[0][1], name)
            raise InputError(
                f"frames must be all 2D or all 3D, but {deep} has z positions and {flat} has none"
            )
        for number in np.unique(part["frame"]).tolist() if numbered else ():
            if number in seen:
                raise InputError(f"{seen[number]} and {name} both hold frame {number}: give each frame once")
            seen[number] = name
    cells = pd.concat([part for part, _ in filled] or parts[:1], ignore_index=True)
    order = cell_order(cells["frame"].to_numpy(), cells["label"].to_numpy())
    return cells if order is None else cells.take(order).reset_index(drop=True)
