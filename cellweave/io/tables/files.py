"""CSV and Parquet tables, as programs and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from cellweave.errors import InputError, reading
from cellweave.io import limits
from cellweave.io.paths import PathLike
from cellweave.io.tables.fields import escape_formulas, parse_columns

_SEPARATORS = "\t;,| "
_HEAD_LINES = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_UNIT = re.compile(r"-?|[(\[].*[)\]]|([µμunm]m|px|pixels?|microns?)(\^?[23²³])?|s|min|h|%|a\.u\.")
_ROWS_AT_ONCE = 1 << 20


class _Header(NamedTuple):
    separator: str
    names: list[str]
    lines: int  # before the first row of data


def read_table(path: PathLike) -> pd.DataFrame:
    """Read a table. Its index is the line in the file, or the row of a Parquet file, counted from 1."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    limits.check_limit(path, "bytes", path.stat().st_size, limits.TABLE_BYTES)
    return _read_parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _read_text(path)


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    """Write CSV in which no text is taken for a formula by a spreadsheet."""
    header = io.StringIO()
    names = escape_formulas(pa.array([str(name) for name in table.columns], pa.string()))
    csv.writer(header, lineterminator="\r\n").writerow(names.to_pylist())
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=1 << 14)
    with Path(path).open("wb") as stream:
        stream.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
        for begin in range(0, len(table), _ROWS_AT_ONCE):
            columns = [_writable(column) for _, column in table.iloc[begin : begin + _ROWS_AT_ONCE].items()]
            pyarrow.csv.write_csv(pa.table(columns, names=names.to_pylist()), stream, options)


def with_index_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Bring back columns that pandas holds in the index, such as frame and label."""
    levels = [name for name in table.index.names if name is not None and name not in table.columns]
    return table.reset_index(levels) if levels else table


def _writable(column: pd.Series) -> Any:
    if column.dtype.kind in "biuf":
        return pa.array(column, from_pandas=True)
    return escape_formulas(pa.array(column.astype("string"), pa.string(), from_pandas=True))


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with reading(path, "a Parquet file"), pyarrow.parquet.ParquetFile(path) as file:
        values = file.metadata.num_rows * file.metadata.num_columns
        limits.check_limit(path, "bytes of values", 8 * values, limits.TABLE_BYTES)
        table = file.read(use_threads=False).to_pandas(
            split_blocks=True, self_destruct=True, use_threads=False
        )
    table = with_index_columns(table)
    table.index = pd.RangeIndex(1, len(table) + 1, name="row")
    return table


def _read_text(path: Path) -> pd.DataFrame:
    from bs4 import UnicodeDammit

    with reading(path, "a table"):
        data = (
            UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
        ).encode()
        header = _find_header(data, path)
        fields = _split(data, header, path)
    del data
    table = parse_columns(fields, header.names, header.separator, header.lines + 1, path)
    return table.set_axis(_distinct(list(table.columns)), axis=1)


def _find_header(data: bytes, path: Path) -> _Header:
    """The header is the first line with the most names, under the separator that splits the most lines."""
    head = list(islice(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline=""), _HEAD_LINES))
    best, best_score = None, (0, 0)
    for separator in _SEPARATORS:
        if separator == " " and best:
            break
        rows = [next(csv.reader([line], delimiter=separator), []) for line in head]
        widths = Counter(len(row) for row in rows if any(row))
        for line, names, words in _possible_headers(rows):
            if (score := (widths[len(names)], words)) > best_score:
                best, best_score = _Header(separator, names, line + 1 + _extra_headers(rows, line)), score
    if best is None:
        start = next((line.strip()[:60] for line in head if line.strip()), None)
        found = "it is empty" if start is None else f"it starts with {start!r}"
        raise InputError(f"{path} has no header line with column names such as frame, y and x: {found}")
    limits.check_limit(path, "columns", len(best.names), limits.TABLE_COLUMNS)
    return best


def _possible_headers(rows: list[list[str]]) -> Iterator[tuple[int, list[str], int]]:
    """The line, fields and distinct words of each row that has several, until the numbers begin."""
    numeric = 0
    for line, row in enumerate(rows):
        fields = [field.strip() for field in row]
        words = [field for field in fields if field and not _NUMBER.fullmatch(field)]
        if len(set(words)) > 1:
            yield line, fields, len(set(words))
        numeric += sum(map(bool, fields)) - len(words) > 1
        if numeric > 5:
            return


def _extra_headers(rows: list[list[str]], line: int) -> int:
    """A row of units may follow the header. TrackMate has long names and short names before it."""
    below = rows[line + 1 : line + 4]
    if "POSITION_X" in rows[line]:
        return sum(not any(map(_NUMBER.fullmatch, row)) for row in below)
    return int(bool(below) and all(map(_UNIT.fullmatch, below[0])))


def _split(data: bytes, header: _Header, path: Path) -> pa.Table:
    """Every field as text, one row a line."""
    start = 0
    for _ in range(header.lines):
        start = re.compile(rb"[^\r\n]*(\r\n|\r|\n|$)").match(data, start).end()  # type: ignore[union-attr]
    keys = [str(index) for index in range(len(header.names))]
    if start == len(data):
        return pa.table({key: pa.array([], pa.string()) for key in keys})
    ragged = []

    def judge(row: Any) -> str:
        if not row.text.strip(f' \t"{header.separator}'):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"{path}, line {header.lines + row.number}: {row.text[:80]!r} has {row.actual_columns} fields "
            f"where the header has {row.expected_columns}; the file may be truncated"
        ) from error


def _distinct(names: list[str]) -> list[str]:
    """Number repeated names as pandas does: x, x.1."""
    taken, distinct = set(names), []
    repeats: Counter[str] = Counter()
    for name in names:
        candidate = name
        while repeats[name] and candidate in taken:
            candidate = f"{name}.{repeats[name]}"
            repeats[name] += 1
        repeats[name] = max(repeats[name], 1)
        taken.add(candidate)
        distinct.append(candidate)
    return distinct
