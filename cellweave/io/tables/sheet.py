"""The section sheet: a small table with one row a section, which names its file, marker and thickness."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.notes import unused
from cellweave.io.paths import kind_of
from cellweave.io.tables.columns import numbers, refuse
from cellweave.io.tables.files import open_table
from cellweave.io.tables.names import plain_name
from cellweave.io.tables.roles import Roles
from cellweave.io.units import micrometres

# One a section. Each has the keys of `_NAMES` that the sheet fills in; `marker` is a list.
Sheet = list[dict[str, Any]]

_LARGEST = 1 << 20
_NAMES = {
    "file": "file filename path filepath mask masks maskfile rois roifile",
    "section": "section order sectionnumber sectionno sectionindex slice slicenumber",
    "marker": "marker markers markername markernames stain stains channels antibody",
    "thickness": "thickness sectionthickness",
    "image": "image images imagefile",
    "measurements": "measurements results",
}
_FILES = ("file", "image", "measurements")


def is_sheet(path: Path, columns: Mapping[str, str] | None = None) -> bool:
    """Whether an input lists files instead of cells. `columns` are those named for a table of cells."""
    if kind_of(path) != "tables" or not path.is_file() or path.stat().st_size > _LARGEST:
        return False
    packed = path.suffix.lower() in (".xlsx", ".gz")
    if not packed and not re.search(rb"file|path|mask|roi", path.read_bytes().replace(b"\0", b"").lower()):
        return False
    table = open_table(path, path)
    named = any((columns or {}).get(axis) in table.values for axis in "yx")
    return "file" in _columns(table.values) and not named and not {"y", "x"} & set(Roles(table).axes)


def split_markers(text: str) -> list[str]:
    """One name a channel."""
    return [part.strip() for part in re.split("[;,|]", text)] if text else []


def read_sheet(source: Path | pd.DataFrame) -> tuple[Sheet, list[str]]:
    """The rows in order of section, and what was left unused. Files are found from the sheet's own folder."""
    table, where, _, units, notes = open_table(source, "the sheet")
    folder, columns = source.parent if isinstance(source, Path) else Path(), _columns(table)
    if not columns or table.empty:
        raise InputError(f"{where} needs one row a section, and some of the columns {', '.join(_NAMES)}")
    texts = {key: table[name].astype("string").fillna("").str.strip() for key, name in columns.items()}
    values: dict[str, list[Any]] = {}
    for key, name in columns.items():
        if key in _FILES:
            values[key] = [text and str((folder / text.replace("\\", "/")).resolve()) for text in texts[key]]
        elif key == "marker":
            values[key] = list(map(split_markers, texts[key]))
        elif key == "section":
            values[key] = numbers(table, name, where, whole=True).tolist()
        else:
            values[key] = _thickness(table, name, where, units.get(name, "")).tolist()
    if "marker" in columns:
        named = [list(filter(None, names)) for names in values["marker"]]
        repeated = np.array([len(set(names)) < len(names) for names in named])
        refuse(table, columns["marker"], where, repeated, "another name for each channel")
    for key in {"file", "section"} & set(columns):
        refuse(table, columns[key], where, (texts[key] == "").to_numpy(bool), "a value")
        refuse(table, columns[key], where, pd.Series(values[key]).duplicated().to_numpy(), f"each {key} once")
    rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    rows = [{key: value for key, value in row.items() if value not in ("", [])} for row in rows]
    others = [repr(name) for name in table.columns if name not in columns.values() and str(name).strip()]
    return sorted(rows, key=lambda row: row.get("section", 0)), [
        *notes,
        *unused("columns of the sheet", others),
    ]


def _columns(table: pd.DataFrame) -> dict[str, str]:
    # Whatever follows "thickness" is its unit, which `_thickness` knows or refuses.
    plain = {re.sub("(?<=thickness).*", "", plain_name(name)): name for name in table.columns[::-1]}
    found = {key: [plain[name] for name in names.split() if name in plain] for key, names in _NAMES.items()}
    return {key: names[0] for key, names in found.items() if names and table[names[0]].notna().any()}


def _thickness(table: pd.DataFrame, name: str, where: object, below: str) -> np.ndarray:
    """In micrometres, unless the header or the row `below` it names another unit."""
    thickness = numbers(table, name, where)
    refuse(table, name, where, thickness <= 0, "a thickness above 0")
    unit = re.sub(r"section|thickness|(?<![a-z])in(?![a-z])(?=.*\w)|[\W_]", "", f"{name} {below}".lower())
    # No section is metres thick: a bare m is a µm whose first letter an export has lost.
    if unit == "m" or (unit and not micrometres(unit)):
        raise InputError(f"{where}, column {name!r}: give the thickness in µm, nm or mm")
    return thickness * (micrometres(unit) or 1.0)
