"""Find and check a cell table's columns, under the names that other programs give them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.paths import natural_key


def _position(axis: str) -> list[str]:
    spellings = "{} centroid{} {}centroid position{} locationcenter{} areashapecenter{} center{} pos{} {}m"
    return spellings.replace("{}", axis).split()


# In order of preference, in lower case and without punctuation or units.
_NAMES = {
    "frame": "frame frameid frameindex framenumber section slice t timepoint time imagenumber".split(),  # noqa: SIM905
    "label": "label id objectnumber cellid spotid objectid labelid".split(),  # noqa: SIM905
    "z": _position("z"),
    "y": _position("y"),
    "x": _position("x"),
    "area": "area volume areashapearea areashapevolume cellarea nucleusarea".split(),  # noqa: SIM905
}
_UNIT = re.compile(r"(\s*[(\[][^()\[\]]*[)\]]|[\s_]+([µμun]m|px|pixels?|microns?)(\^?[23²³])?)$")
RESERVED = ("frame", "label", "z", "y", "x", "area", "track_id", "lineage_id")


def plain_name(name: object) -> str:
    """A column's name in lower case, without its unit, spaces or punctuation."""
    return re.sub(r"[\s_.:\-]", "", _UNIT.sub("", str(name)[:200].strip().lower()))


def find_column(table: pd.DataFrame, role: str) -> str | None:
    """The column that holds frame, label, z, y, x or area, if there is one."""
    return next(iter(_candidates(table, role)), None)


def _candidates(table: pd.DataFrame, role: str) -> list[str]:
    plain = {name: plain_name(name) for name in table.columns}
    wanted = list(_NAMES[role])
    if role in "zyx":
        # scikit-image and napari number their axes.
        for stem in ("centroid", "axis"):
            axes = sum(f"{stem}{axis}" in plain.values() for axis in range(3))
            wanted.append(f"{stem}{axes - 3 + 'zyx'.index(role)}")
    found = [name for name in table.columns if plain[name] in wanted]
    return sorted(found, key=lambda name: (wanted.index(plain[name]), name != role))


def numbers(table: pd.DataFrame, name: str, where: object, *, whole: bool = False) -> np.ndarray:
    """A column as finite floats or as integers. The first other value is refused, with its place."""
    column = table[name]
    if column.dtype.kind not in "iuf":
        column = pd.to_numeric(column.astype("string"), errors="coerce")
    if whole and column.dtype.kind in "iu" and not column.hasnans:
        refuse(table, name, where, (column > np.iinfo(np.int64).max).to_numpy(bool), "a number below 2^63")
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
        raise InputError(f"{where}, {_place(table, row)}, column {name!r}: expected {expected}, got {found}")


def _place(table: pd.DataFrame, row: int) -> str:
    return f"{'line' if table.index.name == 'line' else 'row'} {table.index[row]}"


def require_column(table: pd.DataFrame, role: str, where: object) -> str:
    name = find_column(table, role)
    if name is None:
        listed = ", ".join(str(name)[:40] for name in table.columns[:30])
        raise InputError(f"{where} has no column {role!r}; its columns are: {listed}")
    twins = [other for other in table.columns if other in (name, f"{name}.1")]
    if len(twins) > 1:
        raise InputError(f"{where} has two columns named {name!r}: remove or rename one")
    return name


def cell_table(table: pd.DataFrame, where: object, *, frame: int | None = None) -> pd.DataFrame:
    """Columns frame, label, (z,) y, x, area and then the others, in order of frame and label.

    `frame` numbers a table that is one frame of several; without it the table must number its own.
    """
    used = {axis: require_column(table, axis, where) for axis in "yx"}
    frames = np.full(len(table), frame) if frame is not None else _frames(table, where, used)
    columns = {"frame": frames, "label": cell_labels(table, frames, where, used)}
    if (depth := find_column(table, "z")) and not _is_flat(table, depth, frames, where):
        used["z"] = depth
    columns |= {axis: numbers(table, used[axis], where) for axis in "zyx" if axis in used}
    columns["area"] = _areas(table, where, used)
    others = [name for name in table.columns if name not in used.values()]
    for name, new in zip(others, unclashed(others, RESERVED), strict=True):
        columns[new] = table[name].array
    cells = pd.DataFrame(columns, copy=False)
    order = cell_order(frames, columns["label"])
    if order is not None:
        cells = cells.take(order).reset_index(drop=True)
    repeated = np.flatnonzero((np.diff(cells["label"]) == 0) & (np.diff(cells["frame"]) == 0))
    if len(repeated):
        rows = repeated[0] + np.arange(2)
        first, second = (_place(table, row) for row in (rows if order is None else order[rows]))
        number, label = (cells[key].iloc[rows[0]] for key in ("frame", "label"))
        raise InputError(
            f"{where}, {second}: duplicate label {label} in frame {number}, first seen on {first}"
        )
    return cells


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


def unclashed(names: Sequence[object], reserved: Sequence[str]) -> list[str]:
    """The names, with input_ before any that is reserved."""
    taken, result = {*map(str, names), *reserved}, []
    for name in map(str, names):
        if name in reserved or not name.strip():
            name = name.strip() or "index"
            while (name := f"input_{name}") in taken:
                pass
            taken.add(name)
        result.append(name)
    return result


def frame_column(table: pd.DataFrame) -> str | None:
    """The column that tells frames apart. QuPath names each cell's image instead of numbering it."""
    names = _candidates(table, "frame") + [name for name in table.columns if plain_name(name) == "image"]
    # ImageJ writes both Slice and Frame, of which one is all ones.
    varying = (name for name in names if len(table) and (table[name] != table[name].iloc[0]).any())
    return "frame" if "frame" in names else next(varying, next(iter(names), None))


def _frames(table: pd.DataFrame, where: object, used: dict[str, str]) -> np.ndarray:
    name = frame_column(table) or require_column(table, "frame", where)
    if plain_name(name) in ("image", "section") and _is_text(table[name]):
        refuse(table, name, where, (table[name].fillna("") == "").to_numpy(bool), "a name")
        return pd.Index(sorted(table[name].unique(), key=natural_key)).get_indexer(table[name])
    used["frame"] = name
    return numbers(table, name, where, whole=True)


def _is_text(column: pd.Series) -> bool:
    """Whether a column holds names, and not numbers with a mistake among them."""
    if column.dtype.kind in "iuf" or column.empty:
        return False
    return bool(pd.to_numeric(column.iloc[:1000].astype("string"), errors="coerce").isna().all())


def cell_labels(table: pd.DataFrame, frames: np.ndarray, where: object, used: dict[str, str]) -> np.ndarray:
    """Each row's label. The column that they came from, if any, is noted in `used`."""
    for name in _candidates(table, "label"):
        if not _is_text(table[name]):
            used["label"] = name
            return numbers(table, name, where, whole=True)
    # ImageJ numbers its rows from 1, in a column with no name. pandas does so from 0.
    for name, column in table.items():
        numbered = not str(name).strip() and column.dtype.kind in "iuf" and column.is_unique
        if numbered and ((column >= 1) & (column % 1 == 0)).all():
            used["label"] = name
            return numbers(table, name, where, whole=True)
    return pd.Series(frames).groupby(frames).cumcount().to_numpy() + 1


def _is_flat(table: pd.DataFrame, name: str, frames: np.ndarray, where: object) -> bool:
    """Whether z is only a placeholder or the depth of each section, as in the 2D exports of many programs."""
    if table[name].isna().all() or (name != "z" and table[name].unique().tolist() in ([0], [1])):
        return True
    depths = pd.Series(numbers(table, name, where)).groupby(frames).agg(["min", "max"])
    return len(table) >= 4 * len(depths) > 0 and bool((depths["min"] == depths["max"]).all())


def _areas(table: pd.DataFrame, where: object, used: dict[str, str]) -> np.ndarray:
    for name in _candidates(table, "area"):
        if (table[name].isna() | (table[name] == 0)).all():
            if name == "area":
                used["area"] = name
            continue
        used["area"] = name
        areas = numbers(table, name, where)
        refuse(table, name, where, areas <= 0, "a size above 0")
        return areas
    return np.full(len(table), np.nan)


def identifiers(names: Sequence[str]) -> list[str]:
    """Names that are safe as XML attributes and as folders, and differ in more than letter case."""
    taken, result = set(), []
    for index, name in enumerate(names):
        key = re.sub(r"\W", "_", name[:100], flags=re.ASCII)
        key = key if key[:1].isalpha() else f"column_{key}"
        while key.lower() in taken:
            key = f"{key}_{index}"
        taken.add(key.lower())
        result.append(key)
    return result
