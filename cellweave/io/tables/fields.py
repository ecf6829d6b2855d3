"""Between the text of a table's fields and their values."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cellweave.errors import InputError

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
) -> pd.DataFrame:
    """Turn columns of numbers into numbers, and drop the empty rows and the empty, nameless columns."""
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
        plain = [texts[index] for index, values in enumerate(numbers) if values is not None]
        mark = _decimal_mark(local, plain, separator, names, lines, path)
        for index, text in enumerate(texts):
            if index in local or (mark == "," and numbers[index] is not None):
                texts[index] = _with_point(local.get(index, text), mark)
                numbers[index] = _as_numbers(texts[index])
    columns = [unescape_formulas(text) if v is None else v for text, v in zip(texts, numbers, strict=True)]
    table = pa.table(columns, names=[str(index) for index in kept]).to_pandas(split_blocks=True)
    return table.set_axis(names, axis=1).set_axis(pd.Index(lines, name="line"))


def _without_missing(text: Any) -> Any:
    missing = pc.is_in(text, pa.array(_MISSING))
    return pc.if_else(missing, None, text) if pc.any(missing).as_py() else text


def _as_numbers(text: Any) -> Any:
    """The column as integers or floats, or None. Codes such as 007 stay text."""
    if _any_match(
        text.filter(pc.and_not(pc.starts_with(text, "0"), pc.starts_with(text, "0."))), r"^0[0-9xX]"
    ):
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
    local: dict[int, Any], plain: list[Any], separator: str, names: list[str], lines: np.ndarray, path: Path
) -> str:
    """A comma or a point, by a value that can be read in only one way."""

    def only(text: Any, pattern: str, other: str) -> bool:
        fits = pc.and_not(pc.match_substring_regex(text, pattern), pc.match_substring_regex(text, other))
        return bool(pc.any(fits).as_py())

    comma = any(only(text, _COMMA, _POINT) or _any_match(text, r"^-?0,\d") for text in local.values())
    if comma:
        return ","
    if any(only(text, _POINT, _COMMA) for text in [*local.values(), *plain]):
        return "."
    for index, text in local.items():
        row = pc.index(pc.match_substring_regex(text, r"^[-+]?\d{1,3},\d{3}$"), True).as_py()
        if row >= 0 and separator == ";":
            return ","
        if row >= 0:
            raise InputError(
                f"{path}, line {lines[row]}, column {names[index]!r}: the comma in {text[row].as_py()!r} may "
                "mark decimals or thousands; save the table with decimal points and no thousands separator"
            )
    return "."


def _with_point(text: Any, mark: str) -> Any:
    """Respell the numbers that fit the table's style. Others stay, for the message that names them."""
    pattern, grouping = (_COMMA, "[. '’]") if mark == "," else (_POINT, "[, '’]")  # noqa: RUF001
    fits = pc.match_substring_regex(text, pattern)
    if mark == "," and _any_match(text.filter(pc.invert(fits)), r"^[-+]?\d*\.\d+$"):
        # This column has decimal points of its own, so 1.234 is not a thousand.
        fits = pc.and_not(fits, pc.match_substring_regex(text, r"^[^,]*$"))
    respelled = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), ",", ".")
    return pc.if_else(fits, respelled, text)
