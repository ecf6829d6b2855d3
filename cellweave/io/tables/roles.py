"""Choose the columns of a table that hold the frame, the label, the position and the size."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.tables.columns import is_text, numbers, varies
from cellweave.io.tables.dialects import DIALECTS, FIRST_FRAME, SHARED, Dialect
from cellweave.io.tables.files import Table
from cellweave.io.tables.names import plain_name, unit_in
from cellweave.io.units import micrometres

ROLES = ("frame", "time", "label", "z", "y", "x", "area")
PIXELS = 0.0  # the scale of a column that is said to be in pixels

# For each axis, its column or the two sides of a box.
Axes = dict[str, tuple[str, ...]]


class Roles:
    """The columns of one table. Those that are `given` are taken as they are; an empty name means none."""

    def __init__(self, table: Table, given: Mapping[str, str] | None = None) -> None:
        self.table, self._values = table, table.values
        self._named: dict[str, list[str]] = {}
        for name in self._values.columns:
            self._named.setdefault(plain_name(name), []).append(name)
        for role in given or {}:
            if role not in ROLES:
                raise InputError(f"a column can be named for {', '.join(ROLES)}, but not for {role!r}")
        self.given = {role: name and self.column(name) for role, name in (given or {}).items()}
        self._families = list(self._find_families())
        self.dialect, self.axes = self._choose_axes()

    def column(self, name: str) -> str:
        """The column that a user means by this name."""
        alike = [own for own in self._values.columns if str(own).lower() == str(name).strip().lower()]
        found = [name] if name in self._values else alike or self._named.get(plain_name(name), [])
        if len(found) != 1:
            raise InputError(f"{self.table.where} has no column {name!r}; {self._listing()}")
        return found[0]

    def missing(self, role: str) -> InputError:
        remedy = f"Name it with --column {role}=NAME"
        return InputError(f"{self.table.where} has no column {role!r}; {self._listing()}. {remedy}")

    def _listing(self) -> str:
        return "its columns are: " + ", ".join(str(name)[:40] for name in self._values.columns[:30])

    def named(self, names: str) -> list[str]:
        """The columns with these plain names, apart from those that were given a role."""
        found = (name for plain in names.split() for name in self._named.get(plain, ()))
        return list(dict.fromkeys(name for name in found if name not in self.given.values()))

    def candidates(self, role: str) -> list[str]:
        if role in self.given:
            return [self.given[role]] if self.given[role] else []
        own = getattr(self.dialect, role, "")
        return sorted(self.named(f"{own} {SHARED[role]}"), key=lambda name: name != role)

    def unit(self, name: str) -> str:
        return unit_in(name) or unit_in(f"({self.table.units.get(name, '')})")

    def scale(self, name: str, default: str = "") -> float | None:
        """Micrometres in the column's unit of length, PIXELS, or None if nothing says."""
        unit = self.unit(name) or default
        if unit in ("px", "pxl", "pixel", "pixels", "voxels"):
            return PIXELS
        # A bare m is as often a µm whose first letter an export has lost.
        return None if unit == "m" else micrometres(unit)

    def axis_scale(self, axis: str) -> float | None:
        own = self.scale(self.axes[axis][0], self.dialect.unit)
        if own is None and axis != "z":
            own = self.scale(self.axes["y" if axis == "x" else "x"][0])
        # inForm states its unit only for areas.
        if own is None and self.dialect.program == "inForm":
            own = next(map(self.scale, self.candidates("area")), None)
        return own

    def position(self, axis: str) -> np.ndarray:
        if axis not in self.axes:
            raise self.missing(axis)
        for name in self.axes[axis]:
            if f"{name}.1" in self._values and axis not in self.given:
                raise InputError(f"{self.table.where} has two columns named {name!r}: remove or rename one")
        first, *other = (numbers(self._values, name, self.table.where) for name in self.axes[axis])
        return (first + other[0]) / 2 if other else first

    def _find_families(self) -> Iterator[tuple[Dialect, Axes]]:
        """Each set of columns that a dialect has for x and y, with its z if that is there."""
        for dialect in DIALECTS:
            if dialect.signs and not self.named(dialect.signs):
                continue
            xs, ys, zs = (self._axis_columns(dialect, axis) for axis in "xyz")
            for x, y in product(xs, ys):
                if self.unit(x[0]) == self.unit(y[0]):
                    alike = [z for z in zs if self.unit(z[0]) == self.unit(x[0])] or zs
                    yield dialect, {"y": y, "x": x} | ({"z": alike[0]} if alike else {})

    def _axis_columns(self, dialect: Dialect, axis: str) -> list[tuple[str, ...]]:
        found = product(*map(self.named, dialect.axis(axis)))
        return sorted(found, key=lambda names: names != (axis,))

    def _choose_axes(self) -> tuple[Dialect, Axes]:
        """x and y come from one family. R calls its row numbers X, so such a family is the last resort."""
        suspects = {name for name in self.named("x") if self._counts_rows(name)}
        sound = (own for own in self._families if own[1]["x"][0] not in suspects)
        dialect, axes = next(sound, next(iter(self._families), (DIALECTS[0], {})))
        axes = {} if {"y", "x"} <= set(self.given) else dict(axes)
        dialect = dialect if axes else DIALECTS[0]
        for axis in "zyx":
            if axis in self.given:
                axes[axis] = (self.given[axis],)
            elif axis not in axes:
                # Without a partner of its own family, a column serves only if it has no rival.
                spelled = " ".join(own.axis(axis)[0] for own in DIALECTS if own.axes.count("{}") == 1)
                lone = self.named(f"{spelled} {SHARED.get(axis, '')}")
                lone = [name for name in lone if name == axis or name not in suspects]
                axes[axis] = (lone[0] if len(lone) == 1 else "",)
        return dialect, {axis: axes[axis] for axis in "zyx" if axes[axis][0] != ""}

    def _counts_rows(self, name: str) -> bool:
        """Whether a column rises all the way in whole numbers, as row numbers do even after a filter."""
        column = self._values[name]
        if column.dtype.kind not in "iuf" or len(column) < 3:
            return False
        values = column.to_numpy(np.float64, na_value=np.nan)
        if (values[:100] != np.rint(values[:100])).any() or not np.isfinite(values).all():
            return False
        # Sorted again, they are still every number up to the last.
        complete = values.min() in (0, 1) and np.ptp(values) == len(values) - 1 and column.is_unique
        return bool(complete or (np.diff(values) > 0).all())

    def frame(self, alone: bool = True) -> str | None:
        """The column that tells frames apart. In a table that is `alone`, QuPath's z planes may do so."""
        names = self.candidates("frame")
        if "frame" in self.given or "frame" in names:
            return next(iter(names), None)
        names = [self.given["time"]] if self.given.get("time") and not names else names
        names += self.named("zindex") if alone else []
        # ImageJ writes both Slice and Frame, of which one is all ones.
        return next((name for name in names if varies(self._values[name])), next(iter(names), None))

    def first_frame(self, name: str) -> int | None:
        """The number that the table's program gives to the first frame, if that is known."""
        return FIRST_FRAME.get(plain_name(name), self.dialect.first_frame)

    def label(self) -> str | None:
        for name in self.candidates("label"):
            if not is_text(self._values[name]):
                return name
        return None if "label" in self.given else self.row_number()

    def row_number(self) -> str | None:
        """ImageJ numbers its rows from 1, in a column with no name. pandas does so from 0."""
        for name in self._named.get("", ()):
            column = self._values[name]
            numbered = not str(name).strip() and column.dtype.kind in "iuf" and column.is_unique
            if numbered and ((column >= 1) & (column % 1 == 0)).all():
                return name
        return None

    def area(self) -> str | None:
        """A size in the unit of the positions comes first. One in pixels is no use beside micrometres."""
        scale = self.axis_scale("x") if "x" in self.axes and "y" in self.axes else None
        names = [name for name in self.candidates("area") if not _is_blank(self._values[name])]
        names = [name for name in names if self.unit(name) not in ("percent", "%")]
        names = [name for name in names if not (scale and self.scale(name) == PIXELS)]
        return next(
            (name for name in names if bool(self.scale(name)) == bool(scale)), next(iter(names), None)
        )

    def rivals(self, chosen: list[str]) -> list[str]:
        """Other columns that might have been the position or the frame."""
        positions = (name for _, axes in self._families for axis in "yx" for name in axes[axis])
        frames = (name for name in self.named(SHARED["frame"]) if varies(self._values[name]))
        return [name for name in dict.fromkeys([*positions, *frames]) if name not in chosen]


def _is_blank(column: pd.Series) -> bool:
    return bool((column.isna() | (column == 0)).all())
