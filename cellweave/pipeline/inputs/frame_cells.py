"""A table of cells, cut into frames as the engine takes them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from cellweave.engine import Cells, Links
from cellweave.engine.motion.timeline import Snapshot


class FrameCells:
    """`table` is in order of frame. Frames are counted from 0, and have the given `numbers`."""

    def __init__(
        self, table: pd.DataFrame, numbers: Sequence[int], spacing: Sequence[float] = (1.0,)
    ) -> None:
        self.numbers, self._spacing = numbers, spacing
        self.start = np.append(np.searchsorted(table["frame"], numbers), len(table))
        # Slicing a DataFrame costs more than linking a small frame.
        self._axes = [table[axis].to_numpy(np.float64) for axis in "zyx" if axis in table]
        self._size = table["area"].to_numpy(np.float64)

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

    def cells(self, index: int, *looks: np.ndarray) -> Cells:
        """Positions are scaled by the spacing. `looks` are the embeddings and their log variances."""
        points = np.column_stack([axis[self.rows(index)] for axis in self._axes]) * self._spacing
        return Cells(points, self.size(index), *looks)

    def snapshots(self, indices: Iterable[int]) -> list[Snapshot]:
        return [Snapshot(self.cells(index), self.numbers[index]) for index in indices]

    def linked_shares(self, links: Links) -> np.ndarray:
        """For each frame but the last, the share of its cells that link to the next."""
        frame = np.repeat(np.arange(len(self), dtype=np.int32), self.counts)
        continues = np.zeros(len(frame), bool)
        continues[links.source[frame[links.target] - frame[links.source] == 1]] = True
        return (np.bincount(frame[continues], minlength=len(self)) / self.counts.clip(1))[:-1]
