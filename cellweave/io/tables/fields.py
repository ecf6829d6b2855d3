"""Between the text of a table's fields and their values."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellweave.errors import InputError
from cellweave.io.tables.dialects import is_measurement

_MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "#N/A", "#DIV/0!", "#NUM!"]
_FORMULA = r"'*[=+\-@\t\r]"
_POINT = r"^[-+]?(\d{1,3}([, '’]\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?$"  # noqa: RUF001
_COMMA = r"^[-+]?(\d{1,3}([. '’]\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?$"  # noqa: RUF001


def escape_formulas(text: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    return pc.replace_substring_regex(text, f"^({_FORMULA})", r"'\1")


def unescape_formulas(text: Any) -> Any:
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1")


def parse_columns(
    fields: pa.Table, names: list[str], separator: str, first_line: int, path: Path
) -> tuple[pd.DataFrame, dict[int, Any]]:
    """Turn columns of numbers into numbers, and drop the empty rows and the empty, nameless columns.

    With the table comes, by position, the text of each column that its numbers may not give back.
    """
    texts = [pc.utf8_trim_whitespace(column) for column in fields.columns]
    del fields
    filled = np.zeros(len(texts[0]), bool)
    for text in texts:
        filled |= pc.not_equal(text, "").to_numpy()
    lines = np.flatnonzero(filled) + first_line
    if not filled.all():
        texts = [text.filter(filled) for text in texts]
    names = unescape_formulas(pa.array(names, pa.string())).to_pylist()
    kept = [
        index for index, name in enumerate(names) if name or pc.any(pc.not_equal(texts[index], "")).as_py()
    ]
    names, texts = [names[index] for index in kept], [texts[index] for index in kept]
    numbers = [_as_numbers(text) for text in texts]
    local = {index: _plain_signs(texts[index]) for index, values in enumerate(numbers) if values is None}
    local = {index: text for index, text in local.items() if _is_numeric(text)}
    if local:
        plain = {index: texts[index] for index, values in enumerate(numbers) if values is not None}
        mark = _decimal_mark(local, plain, separator, names, lines, path)
        for index, text in (local | plain if mark == "," else local).items():
            respelled = _with_point(text, mark)
            numbers[index] = _as_numbers(respelled)
            if numbers[index] is not None or is_measurement(names[index]):
                texts[index] = respelled
    spellings = {index: texts[index] for index, values in enumerate(numbers) if _loses_text(values)}
    columns = [unescape_formulas(text) if v is None else v for text, v in zip(texts, numbers, strict=True)]
    table = pa.table(columns, names=[str(index) for index in kept]).to_pandas(split_blocks=True)
    for index, values in enumerate(numbers):
        # pandas would make floats of ids with a blank among them.
        if values is not None and values.null_count and _has_long_integers(values):
            table.isetitem(index, values.to_pandas(types_mapper=lambda _: pd.Int64Dtype()))
    return table.set_axis(names, axis=1).set_axis(pd.Index(lines, name="line")), spellings


def as_written(values: Any, spelling: Any) -> Any:
    """A column of numbers as text. Those that are still what was read are spelled as they were."""
    known = _without_missing(spelling)
    read, now = known.cast(pa.float64()), values.cast(pa.float64(), safe=False)
    same = pc.coalesce(pc.equal(read, now), pc.and_(pc.is_null(known), pc.is_null(now)))
    kept = pc.if_else(same, spelling, None)
    return pc.coalesce(kept, values.cast(pa.string())) if kept.null_count else kept


def _loses_text(values: Any) -> bool:
    if values is None:
        return False
    return values.type != pa.int64() or values.null_count > 0 or _has_long_integers(values)


def _has_long_integers(values: Any) -> bool:
    return (
        values.type == pa.int64()
        and max(abs(end or 0) for end in pc.min_max(values).as_py().values()) > 2**53
    )


def _without_missing(text: Any) -> Any:
    missing = pc.is_in(text, pa.array(_MISSING))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def _as_numbers(text: Any) -> Any:
    """The column as integers or floats, or None. Codes such as 007, and ids past 64 bits, stay text."""
    if _any_match(
        text.filter(pc.and_not(pc.starts_with(text, "0"), pc.starts_with(text, "0."))), r"^0[0-9xX]"
    ):
        return None
    if _any_match(text[:100], r"^\d{20,}$") and not _any_match(text, r"[.eE]"):
        return None
    numbers = _cast(text)
    return _cast(_without_missing(text)) if numbers is None or pc.any(pc.is_nan(numbers)).as_py() else numbers


def _cast(text: Any) -> Any:
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow, so a few rows go first.
            text[:100].cast(kind)
            return text.cast(kind)
    return None


def _any_match(text: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _plain_signs(text: Any) -> Any:
    """Replace the minus sign and the fixed spaces of typesetting."""
    text = pc.replace_substring(_without_missing(text), "\N{MINUS SIGN}", "-")
    return pc.replace_substring_regex(text, "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]", " ")


def _is_numeric(text: Any) -> bool:
    """Whether most of a column is numbers in some spelling. A stray word is reported where it is used."""
    matches = pc.match_substring_regex(text, f"{_POINT}|{_COMMA}")
    return (pc.mean(matches).as_py() or 0) > 0.5 and not _any_match(text, r"^0\d+$")


def _decimal_mark(
    local: dict[int, Any],
    plain: dict[int, Any],
    separator: str,
    names: list[str],
    lines: np.ndarray,
    path: Path,
) -> str:
    """A comma or a point, by a value that can be read in only one way.

    Positions and sizes decide first, since another column may be a list such as 1,2.
    """

    def only(text: Any, pattern: str, other: str) -> bool:
        fits = pc.and_not(pc.match_substring_regex(text, pattern), pc.match_substring_regex(text, other))
        return bool(pc.any(fits).as_py())

    def commas(text: Any) -> bool:
        return only(text, _COMMA, _POINT) or _any_match(text, r"^-?0,\d")

    def points(text: Any) -> bool:
        # If points marked thousands, the smaller numbers would have none.
        return only(text, _POINT, _COMMA) or bool(
            pc.all(pc.match_substring(_without_missing(text), ".")).as_py()
        )

    measured = {index: text for index, text in (local | plain).items() if is_measurement(names[index])}
    if any(commas(text) for index, text in measured.items() if index in local):
        return ","
    if any(map(points, measured.values())):
        return "."
    if any(only(text, _POINT, _COMMA) for text in (local | plain).values()):
        return "."
    if separator != "," and any(map(commas, local.values())):
        for index, text in plain.items():
            if points(text):
                raise _ambiguous("point", path, lines[0], names[index], text[0])
        return ","
    for index, text in local.items():
        row = pc.index(pc.match_substring_regex(text, r"^[-+]?\d{1,3},\d{3}$"), True).as_py()
        if row >= 0 and separator == ";":
            return ","
        if row >= 0:
            raise _ambiguous("comma", path, lines[row], names[index], text[row])
    return "."


def _ambiguous(mark: str, path: Path, line: int, name: str, value: Any) -> InputError:
    return InputError(
        f"{path}, line {line}, column {name!r}: the {mark} in {value.as_py()!r} may mark decimals or "
        "thousands; save the table with decimal points and no thousands separator"
    )


def _with_point(text: Any, mark: str) -> Any:
    """Respell the numbers that fit the table's style. Others stay, for the message that names them."""
    pattern, grouping = (_COMMA, "[. '’]") if mark == "," else (_POINT, "[, '’]")  # noqa: RUF001
    fits = pc.match_substring_regex(text, pattern)
    if mark == "," and _any_match(text.filter(pc.invert(fits)), r"^[-+]?\d*\.\d+$"):
        # This column has decimal points of its own, so 1.234 is not a thousand.
        fits = pc.and_not(fits, pc.match_substring_regex(text, r"^[^,]*$"))
    respelled = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), ",", ".")
    return pc.if_else(fits, respelled, text)
