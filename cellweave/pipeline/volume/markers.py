"""Join each section's measurements along the tracks, into one row a cell and one column a marker."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.features.stains import HAEMATOXYLIN
from cellweave.io.notes import listed, unused
from cellweave.io.tables.names import RESERVED, plain_name
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.volume.layout import Layout
from cellweave.pipeline.volume.measurements import levels, section_tables

_CHANNEL = re.compile(r"(?:intensity|mean|meanintensity|intensitymean)(?:ch)?\d*")
# QuPath's and CellProfiler's names for a marker's mean.
_NAMED = re.compile(r"(?:Cell|Nucleus): (.+) mean|(.+): (?:Cell|Nucleus): Mean|Intensity_MeanIntensity_(.+)")
# These say how or where a stain was measured, and not what it shows.
_STATISTIC = re.compile(
    r"(?:intensity)?(?:median|mode|min|max|sum|total|stddev|(?:raw)?intden)(?:intensity)?\d*"
)
_NO_MARKER = re.compile(
    r"ch(?:annel)?[\s:_]*[\d:]+|\d+|[^(]*\b(?:dye|opal) ?\d+\b.*|(?:DAB|red|green|blue|gr[ae]y)(?: OD)?", re.I
)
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
    tracks: LinkedCells,
    layout: Layout,
    cell: np.ndarray,
    measurements: Any,
    values: Sequence[str] | None,
    rounds: bool = False,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each cell's mean over the profiles in which a marker was measured, weighted by their areas, or NaN.

    In `rounds` nothing is averaged: each channel keeps a column. With the means comes what was assumed.
    """
    tables, notes = section_tables(tracks, layout, measurements)
    chosen = [
        _value_columns(table.values, row, values) for table, row in zip(tables, layout.sheet, strict=True)
    ]
    if missing := [name for name in values or () if not any(name in own for own in chosen)]:
        raise InputError(f"no section has a column {missing[0]!r}; the first has {list(tables[0].values)}")
    area, sums = np.nan_to_num(layout.areas(tracks), nan=1), {}
    sources: dict[str, dict[str, None]] = {}
    distinct, word = RoundNames(), "round" if rounds else "section"
    channels = tracks.run.get("channels") or [[]] * len(tables)
    for section, (table, row, named) in enumerate(zip(tables, layout.sheet, chosen, strict=True)):
        rows, unnamed = layout.rows(section), [column for column, name in named.items() if not name]
        # The images' channels name only what was measured in them.
        stated = channels[section] if all(str(column).startswith("intensity") for column in unnamed) else []
        given = marker_names(row, stated, len(unnamed), tracks.frames[section], dyes=rounds)
        stem = f"{word}_{row.get('section', tracks.frames[section])}"
        apart = [stem if len(unnamed) == 1 else f"{stem}_{column}" for column in unnamed]
        if unnamed and given is None and not rounds:
            notes.append("Sections whose stain has no name keep separate columns: --markers joins them.")
        if not unnamed and (left := [name for name in row.get("marker", []) if name not in named.values()]):
            notes += unused("markers, as the columns have names of their own", left)
        names = named | dict(zip(unnamed, given or apart, strict=True))
        names = {column: name for column, name in names.items() if name}
        if rounds:
            names = {column: distinct(name, tracks.frames[section]) for column, name in names.items()}
        elif "DAB" in names.values():
            # DAB shows another antibody in each section.
            names = {column: f"{stem}_DAB" if name == "DAB" else name for column, name in names.items()}
        rings = {f"ring_{column}": f"{name}_ring" for column, name in names.items()}
        names |= {
            column: name for column, name in rings.items() if column in table.values and column not in names
        }
        for column, name in names.items():
            level = levels(table.values, column, table.where)
            known = np.isfinite(level)
            if name not in sums:
                sums[name] = np.zeros((2, cell.max(initial=-1) + 1))
            np.add.at(sums[name][0], cell[rows][known], (area[rows] * level)[known])
            np.add.at(sums[name][1], cell[rows][known], area[rows][known])
            sources.setdefault(repr(column), {})[name] = None
    origins = (f"{listed(names)} from {column}" for column, names in sources.items())
    means = {name: total / np.where(weight > 0, weight, np.nan) for name, (total, weight) in sums.items()}
    return means, [f"Markers: {listed(origins) or 'none were measured'}.", *dict.fromkeys(notes)]


class RoundNames:
    """A dye may show another marker in each round, so a name that comes again gets its round's number."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, name: str, frame: int) -> str:
        while name in self._taken:
            name = f"{name}_round_{frame}"
        self._taken.add(name)
        return name


def marker_names(
    row: dict[str, Any], stated: list[str], count: int, frame: int, dyes: bool = False
) -> list[str] | None:
    """A name for each of a section's `count` channels: those of its row in the sheet, or else its image's.

    With `dyes`, a channel's name serves even if it only says how it was imaged.
    """
    brightfield = count == len(stated) == 2 and stated[0] == HAEMATOXYLIN
    if brightfield and len(row.get("marker", ())) < 2:
        return [HAEMATOXYLIN, *row.get("marker", stated[1:])]
    if count and "marker" in row:
        if len(row["marker"]) != count:
            raise InputError(
                f"the sheet or the option names {len(row['marker'])} markers for frame {frame}, "
                f"which has {count} measured channels; --values chooses among a table's columns"
            )
        return row["marker"]
    meant = {name for name in stated if name and (dyes or not _NO_MARKER.fullmatch(name))}
    return stated if len(stated) == len(meant) == count else None


def _value_columns(table: pd.DataFrame, row: dict[str, Any], values: Sequence[str] | None) -> dict[str, str]:
    """The columns that hold markers, each with its marker's name if the column gives one."""
    filled = [name for name in table.columns if table[name].notna().any()]
    markers = row.get("marker", [])

    def own_name(column: str) -> str:
        found = _NAMED.fullmatch(str(column))
        name = found[found.lastindex or 0] if found else str(column)
        generic = _NO_MARKER.fullmatch(name) or any(
            kind.fullmatch(plain_name(name)) for kind in (_CHANNEL, _STATISTIC)
        )
        return "" if generic else name

    if values:
        renamed = len(values) == len(markers)
        return {name: "" if renamed or not own_name(name) else name for name in values if name in filled}
    if markers and all(name in filled for name in markers):
        return {name: name for name in markers}
    # Of the compartments in which a marker was measured, the first serves.
    named: dict[str, str] = {}
    for name in filled:
        if found := _NAMED.fullmatch(str(name)):
            named.setdefault(found[found.lastindex or 0], name)
    means = [name for name in filled if _CHANNEL.fullmatch(plain_name(name))]
    # Measured from images, and perhaps again by the program that wrote the table.
    means = [name for name in means if str(name).startswith("intensity")] or means
    others = [name for name in filled if table[name].dtype.kind in "iuf" and name not in _NOT_MARKERS]
    return {name: own_name(name) for name in means or list(named.values()) or others}
