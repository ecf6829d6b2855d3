"""Find a text table's separator and its header, among titles and rows of units."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cellweave.errors import InputError
from cellweave.io import limits

_SEPARATORS = "\t;,| "
_HEAD_LINES = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_UNIT = re.compile(r"-?|[(\[].*[)\]]|([µμunm]m|px|pixels?|microns?)(\^?[23²³])?|m?s|sec|min|h|%|a\.u\.")


class Header(NamedTuple):
    separator: str
    names: list[str]
    lines: int  # before the first row of data
    units: dict[str, str]


def find_header(data: bytes, path: Path) -> Header:
    """The header is the first row with the most names, under the separator that splits the most rows."""
    head = list(islice(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline=""), _HEAD_LINES))
    best, best_score = None, (0, 0)
    for separator in _SEPARATORS:
        if separator == " " and best:
            break
        rows, ends = _split(head, separator)
        widths = Counter(len(row) for row in rows if any(row))
        for number, words in _possible_headers(rows):
            if (score := (widths[len(rows[number])], words)) > best_score:
                best, best_score = (separator, rows, ends, number), score
    if best is None:
        start = next((line.strip()[:60] for line in head if line.strip()), None)
        found = "it is empty" if start is None else f"it starts with {start!r}"
        raise InputError(f"{path} has no header line with column names such as frame, y and x: {found}")
    separator, rows, ends, number = best
    limits.check_limit(path, "columns", len(rows[number]), limits.TABLE_COLUMNS)
    names, last = _names(rows, number), number + _extra_headers(rows, number)
    units = dict(zip(names, rows[last], strict=False)) if last > number else {}
    return Header(separator, names, ends[last], {name: unit.strip("()[] ") for name, unit in units.items()})


def _split(head: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each ends: a quoted field may hold line breaks."""
    reader, rows, ends = csv.reader(head, delimiter=separator), [], []
    # Under the wrong separator a long line is one field, which is past the module's limit.
    with suppress(csv.Error):
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
    return rows, ends


def _possible_headers(rows: list[list[str]]) -> Iterator[tuple[int, int]]:
    """The number and the count of distinct words of each row that has several, until the numbers begin."""
    numeric = 0
    for number, row in enumerate(rows):
        if len(row) < 2:
            continue
        fields = [field.strip() for field in row]
        words = [field for field in fields if field and not _NUMBER.fullmatch(field)]
        if len(set(words)) > 1:
            yield number, len(set(words))
        numeric += sum(map(bool, fields)) - len(words) > 1
        if numeric > 5:
            return


def _names(rows: list[list[str]], number: int) -> list[str]:
    """CellProfiler names each column's object in the row above. The first with a centre is the cell."""
    names, above = [field.strip() for field in rows[number]], rows[number - 1] if number else []
    if "ImageNumber" not in names or len(above) != len(names) or not all(above):
        return names
    owners = list(zip(above, names, strict=True))
    cell = next((owner for owner, name in owners if name.endswith("_Center_X")), None)
    return [name if owner in ("Image", cell) else f"{owner}_{name}" for owner, name in owners]


def _extra_headers(rows: list[list[str]], number: int) -> int:
    """A row of units may follow the header. TrackMate has long names and short names before it."""
    below = rows[number + 1 : number + 4]
    if "POSITION_X" in rows[number]:
        return sum(not any(map(_NUMBER.fullmatch, row)) for row in below)
    return int(bool(below) and all(_UNIT.fullmatch(field.strip()) for field in below[0]))
