"""A table of cells, cut into frames as the engine takes them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cellweave.engine import Cells

if TYPE_CHECKING:
    from cellweave.engine.motion.timeline import Snapshot
    from cellweave.pipeline.result.tracks import Tracks


class FrameCells:
    """`table` is in order of frame. Frames are counted from 0, and have the given `numbers`."""

    def __init__(
        self, table: pd.DataFrame, numbers: Sequence[int], spacing: Sequence[float] = (1.0,)
    ) -> None:
        self.numbers = numbers
        self.start = np.append(np.searchsorted(table["frame"], numbers), len(table))
        self._table, self._spacing = table, spacing

    @classmethod
    def of(cls, tracks: "Tracks") -> "FrameCells":
        return cls(tracks.cells, tracks.frames, tracks.spacing)

    def __len__(self) -> int:
        return len(self.numbers)

    def cells(self, index: int) -> Cells:
        part = self._table.iloc[self.start[index] : self.start[index + 1]]
        size = part["area"].to_numpy(np.float64)
        points = part.filter(["z", "y", "x"]).to_numpy(np.float64) * self._spacing
        return Cells(points, None if np.isnan(size).any() else size)

    def snapshots(self, indices: range) -> list["Snapshot"]:
        from cellweave.engine.motion.timeline import Snapshot

        return [Snapshot(self.cells(index), self.numbers[index]) for index in indices]

    def frame(self, rows: np.ndarray) -> np.ndarray:
        """The frame that holds each row."""
        return np.searchsorted(self.start, rows, "right") - 1
