"""Join each section's measurements along the tracks, into one row a cell and one column a marker."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.features.stains import CHROMOGENS, HAEMATOXYLIN
from cellweave.io.notes import listed, unused
from cellweave.io.tables.names import RESERVED, plain_name
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.volume.layout import Layout
from cellweave.pipeline.volume.measurements import Source, levels, measurement_sources, section_table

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


class Section(NamedTuple):
    """What is known of a section's stains before its measurements are read."""

    place: int
    frame: int
    row: dict[str, Any]  # of the sheet
    channels: list[str]  # the names that its image states
    source: Source

    def absolute(self) -> "Section":
        """For a worker, which has another working folder."""
        return self._replace(source=self.source.absolute()) if isinstance(self.source, Path) else self


class Stains(NamedTuple):
    """What a section's measurements turned out to hold."""

    markers: dict[str, str]  # for each column that is used, its marker
    chosen: list[str]  # the columns that might have been
    columns: list[str]
    reading_notes: list[str]
    notes: list[str]


def stained_sections(
    tracks: LinkedCells, layout: Layout, measurements: Any
) -> tuple[list[Section], list[str]]:
    """With them comes what was assumed."""
    sources, notes = measurement_sources(layout, measurements)
    channels = tracks.run.get("channels") or [[]] * len(sources)
    rows = zip(tracks.frames, layout.sheet, channels, sources, strict=True)
    return [Section(place, *own) for place, own in enumerate(rows)], notes


def section_levels(
    section: Section, cells: pd.DataFrame, values: Sequence[str] | None, distinct: "RoundNames | None" = None
) -> tuple[Stains, list[np.ndarray]]:
    """Each marker's level in each of the cells, or NaN. Rounds come in order, and share one `distinct`."""
    table, row, notes = section_table(section.source, cells, section.place, section.frame), section.row, []
    named = _value_columns(table.values, row, values)
    unnamed = [column for column, name in named.items() if not name]
    # The images' channels name only what was measured in them.
    stated = section.channels if all(str(column).startswith("intensity") for column in unnamed) else []
    given = marker_names(row, stated, len(unnamed), section.frame, dyes=bool(distinct))
    stem = f"{'round' if distinct else 'section'}_{row.get('section', section.frame)}"
    apart = [stem if len(unnamed) == 1 else f"{stem}_{column}" for column in unnamed]
    if unnamed and given is None and not distinct:
        notes.append("Sections whose stain has no name keep separate columns: --markers joins them.")
    if not unnamed and (left := [name for name in row.get("marker", []) if name not in named.values()]):
        notes += unused("markers, as the columns have names of their own", left)
    names = named | dict(zip(unnamed, given or apart, strict=True))
    names = {column: name for column, name in names.items() if name}
    if distinct:
        names = {column: distinct(name, section.frame) for column, name in names.items()}
    else:
        # A chromogen shows another antibody in each section.
        names = {column: f"{stem}_{name}" if name in CHROMOGENS else name for column, name in names.items()}
    rings = {f"ring_{column}": f"{name}_ring" for column, name in names.items()}
    names |= {
        column: name for column, name in rings.items() if column in table.values and column not in names
    }
    stains = Stains(names, list(named), list(table.values), list(table.notes), notes)
    return stains, [levels(table.values, column, table.where) for column in names]


def name_markers(
    stains: list[Stains], values: Sequence[str] | None, notes: list[str]
) -> tuple[list[str], list[str]]:
    """The markers of all the sections, and what was assumed, with these `notes`."""
    if missing := [name for name in values or () if not any(name in own.chosen for own in stains)]:
        raise InputError(f"no section has a column {missing[0]!r}; the first has {stains[0].columns}")
    sources: dict[str, dict[str, None]] = {}
    for column, name in (pair for own in stains for pair in own.markers.items()):
        sources.setdefault(repr(column), {})[name] = None
    origins = (f"{listed(names)} from {column}" for column, names in sources.items())
    notes = [
        *notes,
        *(line for own in stains for line in own.reading_notes),
        *(line for own in stains for line in own.notes),
    ]
    names = dict.fromkeys(name for own in stains for name in own.markers.values())
    return list(names), [f"Markers: {listed(origins) or 'none were measured'}.", *dict.fromkeys(notes)]


class MarkerMeans:
    """Each cell's mean over the profiles in which a marker was measured, weighted by their areas."""

    def __init__(self, count: int) -> None:
        self._count, self._sums = count, dict[str, np.ndarray]()

    def add(self, name: str, cell: np.ndarray, area: np.ndarray, level: np.ndarray) -> None:
        if name not in self._sums:
            self._sums[name] = np.zeros((2, self._count))
        known, area = np.isfinite(level), np.nan_to_num(area, nan=1)
        np.add.at(self._sums[name][0], cell[known], (area * level)[known])
        np.add.at(self._sums[name][1], cell[known], area[known])

    def pop(self, name: str) -> np.ndarray:
        """NaN where it was not measured."""
        total, weight = self._sums.pop(name) if name in self._sums else np.zeros((2, self._count))
        return total / np.where(weight > 0, weight, np.nan)


def marker_means(
    tracks: LinkedCells,
    layout: Layout,
    cell: np.ndarray,
    measurements: Any,
    values: Sequence[str] | None,
    rounds: bool = False,
) -> tuple[dict[str, np.ndarray], list[str]]:
    """`MarkerMeans` of whole tables, where `cell` numbers each profile's cell from 0.

    In `rounds` nothing is averaged: each channel keeps a column. With the means comes what was assumed.
    """
    (sections, notes), stains = stained_sections(tracks, layout, measurements), []
    means, distinct = MarkerMeans(cell.max(initial=-1) + 1), RoundNames() if rounds else None
    for section in sections:
        cells = tracks.cells.iloc[rows := layout.rows(section.place)]
        own, found = section_levels(section, cells, values, distinct)
        stains.append(own)
        for name, level in zip(own.markers.values(), found, strict=True):
            means.add(name, cell[rows], layout.areas(cells["area"].to_numpy(), section.place), level)
    names, notes = name_markers(stains, values, notes)
    return {name: means.pop(name) for name in names}, notes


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
