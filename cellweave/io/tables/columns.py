"""Check a column's values, and name the place of a bad one."""

import numpy as np
import pandas as pd

from cellweave.errors import InputError


def numbers(table: pd.DataFrame, name: str, where: object, *, whole: bool = False) -> np.ndarray:
    """A column as finite floats or as integers. The first other value is refused, with its place."""
    column = table[name]
    if column.dtype.kind not in "iuf":
        column = pd.to_numeric(column.astype("string"), errors="coerce")
    if whole and column.dtype.kind in "iu" and not column.hasnans:
        refuse(table, name, where, column.to_numpy() > np.iinfo(np.int64).max, "a number below 2^63")
        return column.to_numpy(np.int64)
    values = column.to_numpy(np.float64, na_value=np.nan)
    refuse(table, name, where, ~np.isfinite(values), "a finite number")
    if not whole:
        return values
    refuse(table, name, where, (values != np.rint(values)) | (np.abs(values) > 2**53), "a whole number")
    return values.astype(np.int64)


def refuse(table: pd.DataFrame, name: str, where: object, bad: np.ndarray, expected: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = table[name].iloc[row]
        found = "an empty value or NaN" if pd.isna(value) or value == "" else repr(str(value)[:60])
        raise InputError(f"{where}, {place(table, row)}, column {name!r}: expected {expected}, got {found}")


def place(table: pd.DataFrame, row: int) -> str:
    return f"{'line' if table.index.name == 'line' else 'row'} {table.index[row]}"


def cell_order(frames: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """The rows in order of frame and label, or None if they are so already."""
    later, same = frames[1:] > frames[:-1], frames[1:] == frames[:-1]
    if (later | (same & (labels[1:] >= labels[:-1]))).all():
        return None
    low, high = int(labels.min()), int(labels.max())
    if (int(frames.max()) - int(frames.min()) + 1) * (high - low + 1) >= 2**63:
        return np.lexsort((labels, frames))
    # One key sorts several times faster than two.
    return np.argsort((frames - frames.min()) * (high - low + 1) + (labels - low))


def is_text(column: pd.Series) -> bool:
    """Whether a column holds names, and not numbers with a mistake among them."""
    if column.dtype.kind in "iuf" or column.empty:
        return False
    text = column.iloc[:1000].astype("string")
    # Ids too long for an integer are names too.
    return bool(pd.to_numeric(text, errors="coerce").isna().all() or text.str.fullmatch(r"\d{20,}").any())


def varies(column: pd.Series) -> bool:
    return len(column) > 0 and bool((column != column.iloc[0]).any())
