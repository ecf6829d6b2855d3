"""A table of cells, cut into frames as the engine takes them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellweave.engine import Cells, Links
from cellweave.errors import InputError
from cellweave.io.tables.files import is_spelling


class FrameCells:
    """`table` is in order of frame. Frames are counted from 0, and have the given `numbers`.

    The columns named in `cues` become features of the cells, under the names in `self.cues`.
    """

    def __init__(
        self,
        table: pd.DataFrame | Mapping[str, Any],
        numbers: Sequence[int],
        spacing: Sequence[float] = (1.0,),
        cues: Sequence[str] = (),
    ) -> None:
        self.numbers, self._spacing = numbers, spacing
        self.start = np.append(np.searchsorted(table["frame"], numbers), len(table["frame"]))
        # Slicing a DataFrame costs more than linking a small frame.
        self._axes = [np.asarray(table[axis], np.float64) for axis in "zyx" if axis in table]
        self._size = np.asarray(table["area"], np.float64)
        self.cue_columns = [cues] if isinstance(cues, str) else list(cues)
        # The prefix keeps a column apart from the features that the engine knows by name.
        self._features = {
            f"column {name}": _cue_values(table[cue_column(list(table), name)]) for name in self.cue_columns
        }
        self.cues = list(self._features)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.start)

    def rows(self, index: int) -> slice:
        return slice(self.start[index], self.start[index + 1])

    def frame(self, rows: np.ndarray) -> np.ndarray:
        """The frame that holds each row."""
        return np.searchsorted(self.start, rows, "right") - 1

    def size(self, index: int) -> np.ndarray | None:
        """A frame's areas or volumes, if the input has them."""
        size = self._size[self.rows(index)]
        return None if np.isnan(size).any() else size

    def cells(
        self, index: int, embedding: Any = None, log_variance: Any = None, **measured: np.ndarray
    ) -> Cells:
        """Positions are scaled by the spacing. What is `measured` joins the features."""
        rows = self.rows(index)
        points = np.column_stack([axis[rows] for axis in self._axes]) * self._spacing
        features = {name: values[rows] for name, values in self._features.items()}
        return Cells(points, self.size(index), embedding, log_variance, features | measured)

    def linked_shares(self, links: Links) -> np.ndarray:
        """For each frame but the last, the share of its cells that link to the next."""
        frame = np.repeat(np.arange(len(self), dtype=np.int32), self.counts)
        continues = np.zeros(len(frame), bool)
        continues[links.source[frame[links.target] - frame[links.source] == 1]] = True
        return (np.bincount(frame[continues], minlength=len(self)) / self.counts.clip(1))[:-1]


def cue_column(columns: Collection[str], name: str) -> str:
    """The name's letter case matters only if it must."""
    found = [name] if name in columns else [c for c in columns if str(c).casefold() == str(name).casefold()]
    if len(found) != 1:
        shown = ", ".join(repr(own) for own in columns if not is_spelling(str(own)))
        raise InputError(f"the cue {name!r} is not a column of the cells, which has {shown}")
    return found[0]


def _cue_values(values: Any) -> np.ndarray:
    """Numbers, with NaN where empty, or text."""
    if pd.api.types.is_numeric_dtype(column := pd.Series(values, copy=False).infer_objects()):
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.astype("string").str.strip().to_numpy(str, na_value="")
