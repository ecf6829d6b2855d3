"""Join each section's measurements along the tracks, into one row a cell and one column a marker."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.paths import as_paths, list_files
from cellweave.io.tables.columns import RESERVED, cell_labels, find_column, numbers, plain_name
from cellweave.io.tables.files import read_table
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.volume.layout import Layout, marker_names

_CHANNEL = re.compile(r"(?:intensity|mean|meanintensity|intensitymean)(?:ch)?\d*")
# QuPath's and CellProfiler's names for a marker's mean.
_NAMED = re.compile(r"(?:Cell|Nucleus): (.+) mean|(.+): (?:Cell|Nucleus): Mean|Intensity_MeanIntensity_(.+)")
_NOT_MARKERS = (*RESERVED, "log_variance")


def cell_geometry(
    tracks: LinkedCells, layout: Layout, aligned: np.ndarray, cell: np.ndarray
) -> dict[str, np.ndarray]:
    """Position, volume and link confidence. `cell` numbers each profile's cell from 0."""
    section, area = layout.section, layout.areas(tracks) * np.prod(layout.pixel)
    volume, source, target = area * layout.thickness[section], tracks.source, tracks.target
    weight = np.where(np.isnan(volume), 1, volume)
    position = {"z": layout.z[section], "y": aligned[:, 0], "x": aligned[:, 1]}
    columns = {
        axis: np.bincount(cell, weight * at) / np.bincount(cell, weight) for axis, at in position.items()
    }
    # Where a link crosses a gap, the cell is taken to fill it.
    first, second, count = section[source], section[target], len(columns["z"])
    gap = layout.z[second] - layout.z[first] - (layout.thickness[first] + layout.thickness[second]) / 2
    filled = np.bincount(cell[source], gap * (area[source] + area[target]) / 2, count)
    ends = pd.Series(tracks.cells["frame"].to_numpy()).groupby(cell).agg(["min", "max", "size"])
    lowest = np.full(count, np.nan)
    np.fmin.at(lowest, cell[source], tracks.links["probability"].to_numpy())
    return columns | {
        "volume": np.bincount(cell, volume) + filled,
        "first_frame": ends["min"].to_numpy(),
        "last_frame": ends["max"].to_numpy(),
        "section_count": ends["size"].to_numpy(),
        "min_probability": lowest,
    }


def marker_means(
    tracks: LinkedCells, layout: Layout, cell: np.ndarray, measurements: Any, values: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """Each cell's mean over the profiles in which a marker was measured, weighted by their areas, or NaN."""
    tables, files = _section_tables(tracks, layout, measurements)
    chosen = [_value_columns(table, row, values) for table, row in zip(tables, layout.sheet, strict=True)]
    if missing := [name for name in values or () if not any(name in own for own in chosen)]:
        raise InputError(f"no section has a column {missing[0]!r}; the first has {list(tables[0].columns)}")
    unnamed = [[column for column, name in own.items() if not name] for own in chosen]
    names = marker_names(tracks, layout.sheet, list(map(len, unnamed)), files)
    area, sums = np.nan_to_num(layout.areas(tracks), nan=1), {}
    for section, table in enumerate(tables):
        rows = layout.rows(section)
        for column, name in (
            chosen[section] | dict(zip(unnamed[section], names[section], strict=True))
        ).items():
            level = _levels(table, column, files[section] if files else f"frame {tracks.frames[section]}")
            known = np.isfinite(level)
            if name and name not in sums:
                sums[name] = np.zeros((2, cell.max(initial=-1) + 1))
            if name:
                np.add.at(sums[name][0], cell[rows][known], (area[rows] * level)[known])
                np.add.at(sums[name][1], cell[rows][known], area[rows][known])
    return {name: total / np.where(weight > 0, weight, np.nan) for name, (total, weight) in sums.items()}


def _levels(table: pd.DataFrame, column: str, where: str) -> np.ndarray:
    if table[column].dtype.kind in "biuf":
        return table[column].to_numpy(np.float64, na_value=np.nan)
    filled, level = (table[column].fillna("") != "").to_numpy(bool), np.full(len(table), np.nan)
    level[filled] = numbers(table[filled], column, where)
    return level


def _value_columns(table: pd.DataFrame, row: dict[str, Any], values: Sequence[str] | None) -> dict[str, str]:
    """The columns that hold markers, each with its marker's name if the column gives one."""
    filled = [name for name in table.columns if table[name].notna().any()]
    markers = row.get("marker", [])
    if values:
        renamed = len(values) == len(markers)
        return {n: "" if renamed or _CHANNEL.fullmatch(plain_name(n)) else n for n in values if n in filled}
    if markers and all(name in filled for name in markers):
        return {name: name for name in markers}
    named: dict[str, str] = {}
    for name in filled:
        if found := _NAMED.fullmatch(str(name)):
            named.setdefault(found[found.lastindex or 0], name)
    means = [name for name in filled if _CHANNEL.fullmatch(plain_name(name))]
    # Measured from images, and perhaps again by the program that wrote the table.
    means = [name for name in means if str(name).startswith("intensity")] or means
    others = [name for name in filled if table[name].dtype.kind in "iuf" and name not in _NOT_MARKERS]
    return (
        dict.fromkeys(means, "")
        or {column: name for name, column in named.items()}
        or {n: str(n) for n in others}
    )


def _section_tables(
    tracks: LinkedCells, layout: Layout, measurements: Any
) -> tuple[list[pd.DataFrame], list[str]]:
    """Each section's measurements in the rows of its cells, and the files that they came from."""
    own = [tracks.cells.iloc[layout.rows(section)] for section in range(len(layout.z))]
    if measurements is None:
        sources = [Path(row["measurements"]) if "measurements" in row else None for row in layout.sheet]
    else:
        paths = as_paths(measurements)
        sources = list(measurements) if paths is None else list(list_files(paths, ["tables"]))
    if len(sources) != len(own):
        raise InputError(f"there are {len(own)} sections but {len(sources)} tables of measurements")
    files = [str(source) for source in sources] if all(isinstance(s, Path) for s in sources) else []
    return list(_joined(own, sources)), files


def _joined(sections: list[pd.DataFrame], sources: list[Any]) -> Iterator[pd.DataFrame]:
    for index, (cells, source) in enumerate(zip(sections, sources, strict=True)):
        if source is None:
            yield cells
            continue
        table, where = (
            (read_table(source), source) if isinstance(source, Path) else (source, f"table {index}")
        )
        used = {role: name for role in ("frame", "z", "y", "x", "area") if (name := find_column(table, role))}
        labels = pd.Index(cell_labels(table, np.zeros(len(table), int), where, used))
        if not labels.is_unique or not labels.isin(cells["label"]).all():
            label = labels[labels.duplicated() | ~labels.isin(cells["label"])][0]
            raise InputError(
                f"{where} does not fit section {index}: label {label} is repeated or is no cell there"
            )
        if "label" not in used and len(table) != len(cells):
            raise InputError(
                f"{where} has no labels, and {len(table)} rows for section {index}'s {len(cells)} cells"
            )
        table = table.set_axis(labels).reindex(cells["label"])
        for axis in {"y", "x"} & set(used):
            # A correlation holds in any unit.
            if (
                len(labels) > 5
                and pd.Series(_levels(table, used[axis], str(where))).corr(cells[axis].reset_index(drop=True))
                < 0.99
            ):
                raise InputError(f"{where} does not fit section {index}: its cells are in other places")
        yield table.drop(columns=list(used.values()))
