"""The section sheet: a small table with one row a section, which names its file, marker and thickness."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.paths import kind_of
from cellweave.io.tables.columns import find_column, numbers, plain_name, refuse
from cellweave.io.tables.files import read_table
from cellweave.io.units import MICROMETRES

# One a section. Each has the keys of `_NAMES` that the sheet fills in; `marker` is a list.
Sheet = list[dict[str, Any]]

_LARGEST = 1 << 20
_NAMES = {
    "file": ("file", "filename", "path", "mask", "masks", "rois"),
    "section": ("section", "order", "sectionnumber", "slice"),
    "marker": ("marker", "markers", "stain", "stains", "channels"),
    "thickness": ("thickness", "sectionthickness"),
    "image": ("image", "images"),
    "measurements": ("measurements", "results"),
}
_FILES = ("file", "image", "measurements")


def is_sheet(path: Path) -> bool:
    """Whether an input lists files instead of cells."""
    if kind_of(path) != "tables" or not path.is_file() or path.stat().st_size > _LARGEST:
        return False
    if not re.search(rb"file|path|mask|rois", path.read_bytes().replace(b"\0", b"").lower()):
        return False
    table = read_table(path)
    return "file" in _columns(table) and not find_column(table, "x") and not find_column(table, "y")


def read_sheet(source: Path | pd.DataFrame) -> Sheet:
    """The rows in order of section. Files are found from the sheet's own folder."""
    table, where, folder = (
        (read_table(source), source, source.parent)
        if isinstance(source, Path)
        else (source, "the sheet", Path())
    )
    columns = _columns(table)
    if not columns or table.empty:
        raise InputError(f"{where} needs one row a section, and some of the columns {', '.join(_NAMES)}")
    texts = {key: table[name].astype("string").fillna("").str.strip() for key, name in columns.items()}
    values: dict[str, list[Any]] = {}
    for key, name in columns.items():
        if key in _FILES:
            values[key] = [text and str((folder / text.replace("\\", "/")).resolve()) for text in texts[key]]
        elif key == "marker":
            values[key] = [
                [part.strip() for part in re.split("[;,|]", text)] * bool(text) for text in texts[key]
            ]
        elif key == "section":
            values[key] = numbers(table, name, where, whole=True).tolist()
        else:
            values[key] = _thickness(table, name, where).tolist()
    if "marker" in columns:
        named = [list(filter(None, names)) for names in values["marker"]]
        repeated = np.array([len(set(names)) < len(names) for names in named])
        refuse(table, columns["marker"], where, repeated, "another name for each channel")
    for key in {"file", "section"} & set(columns):
        refuse(table, columns[key], where, (texts[key] == "").to_numpy(bool), "a value")
        refuse(table, columns[key], where, pd.Series(values[key]).duplicated().to_numpy(), f"each {key} once")
    rows = [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
    rows = [{key: value for key, value in row.items() if value not in ("", [])} for row in rows]
    return sorted(rows, key=lambda row: row.get("section", 0))


def _columns(table: pd.DataFrame) -> dict[str, str]:
    plain = {plain_name(name): name for name in table.columns}
    found = {key: [plain[name] for name in names if name in plain] for key, names in _NAMES.items()}
    return {key: names[0] for key, names in found.items() if names and table[names[0]].notna().any()}


def _thickness(table: pd.DataFrame, name: str, where: object) -> np.ndarray:
    """In micrometres, unless the header names another unit."""
    thickness = numbers(table, name, where)
    refuse(table, name, where, thickness <= 0, "a thickness above 0")
    unit = re.sub(r"section|thickness|[\W_]", "", name.lower())
    # No section is metres thick: a bare m is a µm whose first letter an export has lost.
    if unit == "m" or (unit and unit not in MICROMETRES):
        raise InputError(f"{where}, column {name!r}: give the thickness in µm, nm or mm")
    return thickness * MICROMETRES.get(unit, 1.0)
