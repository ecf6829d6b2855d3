"""A table of cells, cut into frames as the engine takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellweave.engine import Cells, Links
from cellweave.errors import InputError


class FrameCells:
    """`table` is in order of frame. Frames are counted from 0, and have the given `numbers`.

    The columns named in `cues` become features of the cells, under the names in `self.cues`.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        numbers: Sequence[int],
        spacing: Sequence[float] = (1.0,),
        cues: Sequence[str] = (),
    ) -> None:
        self.numbers, self._spacing = numbers, spacing
        self.start = np.append(np.searchsorted(table["frame"], numbers), len(table))
        # Slicing a DataFrame costs more than linking a small frame.
        self._axes = [table[axis].to_numpy(np.float64) for axis in "zyx" if axis in table]
        self._size = table["area"].to_numpy(np.float64)
        self.cue_columns = [cues] if isinstance(cues, str) else list(cues)
        # The prefix keeps a column apart from the features that the engine knows by name.
        self._features = {f"column {name}": _cue_column(table, name) for name in self.cue_columns}
        self.cues = list(self._features)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.start)

    def rows(self, index: int) -> slice:
        return slice(*self.start[index : index + 2])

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
        points = np.column_stack([axis[self.rows(index)] for axis in self._axes]) * self._spacing
        features = {name: values[self.rows(index)] for name, values in self._features.items()}
        return Cells(points, self.size(index), embedding, log_variance, features | measured)

    def linked_shares(self, links: Links) -> np.ndarray:
        """For each frame but the last, the share of its cells that link to the next."""
        frame = np.repeat(np.arange(len(self), dtype=np.int32), self.counts)
        continues = np.zeros(len(frame), bool)
        continues[links.source[frame[links.target] - frame[links.source] == 1]] = True
        return (np.bincount(frame[continues], minlength=len(self)) / self.counts.clip(1))[:-1]


def _cue_column(table: pd.DataFrame, name: str) -> np.ndarray:
    """Numbers, with NaN where empty, or text. The name's letter case matters only if it must."""
    found = [name] if name in table else [c for c in table if str(c).casefold() == str(name).casefold()]
    if len(found) != 1:
        raise InputError(
            f"the cue {name!r} is not a column of the cells, which has {', '.join(map(repr, table))}"
        )
    column = table[found[0]]
    if pd.api.types.is_numeric_dtype(column := column.infer_objects()):
        return column.to_numpy(np.float64, na_value=np.nan)
    return column.astype("string").str.strip().to_numpy(str, na_value="")
