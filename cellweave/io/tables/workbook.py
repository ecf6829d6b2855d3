"""An Excel workbook as text, so that it is read by the same rules as any table."""

import csv
import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

from cellweave.errors import InputError
from cellweave.io import limits


def read_workbook(path: Path) -> tuple[bytes, list[str]]:
    """The first filled worksheet as CSV, with formulas at their saved values, and the others' names."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
    limits.check_limit(path, "bytes once unpacked", size, limits.TABLE_BYTES)
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore", category=UserWarning):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        sheets = {sheet.title: rows for sheet in book.worksheets if any(rows := _rows(sheet))}
    first, *others = sheets or [""]
    rows = sheets.get(first, [])
    width = max(map(len, rows), default=0)
    header = next((row for row in rows if len(row) == width), None)
    for name in others:
        if header in sheets[name][:20]:
            raise InputError(f"{path} has tables in the worksheets {first!r} and {name!r}: save each alone")
    text = io.StringIO()
    csv.writer(text).writerows(row + [None] * (width - len(row)) for row in rows)
    return text.getvalue().encode(), others


def _rows(sheet: Any) -> list[list[Any]]:
    # Some programs state a wrong size.
    sheet.reset_dimensions()
    rows = [list(row) for row in sheet.values]
    for row in rows:
        while row and row[-1] is None:
            row.pop()
    return rows
