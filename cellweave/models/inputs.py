"""From a frame's table of descriptors to a network's input. Needs no torch."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

_WIDEST_FAMILY = 96
_FLOOR = 0.2  # of a positive column's median: above it, ratios count and not differences


@dataclass(frozen=True)
class FeatureSpace:
    """Puts descriptors on one scale, with each frame's average taken out, so that stains can differ."""

    columns: list[str]
    floor: np.ndarray
    """Where each column turns logarithmic; 0 for one that never does."""
    scale: np.ndarray
    families: list[np.ndarray]
    """For each family of columns in turn, a matrix that gives its features."""
    whitening: list[np.ndarray]
    """For each family, a matrix under which usual features have unit variance; none for no novelty token."""

    @classmethod
    def fit(cls, tables: list[pd.DataFrame], families: dict[str, list[str]], plain: bool) -> "FeatureSpace":
        """Drop missing and constant columns. Unless `plain`, shorten wide families and add novelty."""
        cells = pd.concat(tables)
        useful = cells.std() > 1e-6 * cells.abs().mean()
        kept = [names for names in ([n for n in names if useful[n]] for names in families.values()) if names]
        columns = [name for names in kept for name in names]
        values = cells[columns].to_numpy(np.float64)
        positive = (values < 0).mean(0) < 0.02
        floor = positive * _FLOOR * np.nanmedian(np.abs(values), axis=0)
        space = cls(columns, floor, np.ones(len(columns)), [np.eye(len(names)) for names in kept], [])
        if not columns:
            return space
        deviations = np.abs(np.concatenate([space._centred(table, table) for table in tables]))
        scale = np.maximum(np.median(deviations, axis=0) * 1.48, deviations.mean(0) / 2)
        space = replace(space, scale=np.where(scale > 0, scale, 1))
        if plain:
            return space
        space = replace(space, families=[_shorten(part) for part in space._parts_of_all(tables)])
        return replace(space, whitening=[_whiten(part) for part in space._parts_of_all(tables)])

    @property
    def widths(self) -> list[int]:
        """The number of features in each token."""
        return [matrix.shape[1] for matrix in self.families] + [len(self.whitening)] * bool(self.whitening)

    def __call__(self, table: pd.DataFrame, frame: pd.DataFrame | None = None) -> np.ndarray:
        """(cells, features). `frame` gives the average, where `table` is an altered copy of it."""
        parts = self._parts(table, table if frame is None else frame)
        # How unusual a cell is in each family: a network would need many examples to work this out.
        novelty = [
            ((part @ matrix) ** 2).mean(1) for part, matrix in zip(parts, self.whitening, strict=False)
        ]
        return np.column_stack([*parts, *(2 * np.log(value + 0.1) for value in novelty)]).astype(np.float32)

    def _compressed(self, table: pd.DataFrame) -> np.ndarray:
        values = table.reindex(columns=self.columns).to_numpy(np.float64, copy=True)
        positive = self.floor > 0
        values[:, positive] = np.arcsinh(values[:, positive] / self.floor[positive])
        return values

    def _centred(self, table: pd.DataFrame, frame: pd.DataFrame) -> np.ndarray:
        """The average is a trimmed mean: outliers do not move it, and it is steady with few cells."""
        ordered = np.sort(self._compressed(frame.dropna(how="all")), axis=0)
        trim = len(ordered) // 8
        average = ordered[trim : len(ordered) - trim].sum(0) / max(len(ordered) - 2 * trim, 1)
        return np.nan_to_num(self._compressed(table) - average)

    def _parts(self, table: pd.DataFrame, frame: pd.DataFrame) -> list[np.ndarray]:
        values = 1.5 * np.arcsinh(self._centred(table, frame) / self.scale / 1.5)
        parts = np.split(values, np.cumsum([len(matrix) for matrix in self.families])[:-1], axis=1)
        return [part @ matrix for part, matrix in zip(parts, self.families, strict=True)]

    def _parts_of_all(self, tables: list[pd.DataFrame]) -> list[np.ndarray]:
        return [np.concatenate(parts) for parts in zip(*(self._parts(t, t) for t in tables), strict=True)]


def _shorten(values: np.ndarray) -> np.ndarray:
    """A wide family's leading principal components, half whitened."""
    if values.shape[1] <= _WIDEST_FAMILY:
        return np.eye(values.shape[1])
    variance, axes = np.linalg.eigh(values.T @ values / len(values))
    spread = np.sqrt(np.maximum(variance[-_WIDEST_FAMILY // 2 :], 1e-3))
    return axes[:, -_WIDEST_FAMILY // 2 :] / np.sqrt(spread * spread.mean())


def _whiten(values: np.ndarray) -> np.ndarray:
    weight = np.ones(len(values))
    for _ in range(3):
        variance, axes = np.linalg.eigh((values.T * weight) @ values / weight.sum())
        matrix = axes / np.sqrt(np.maximum(variance, 0) + 0.01)
        distance = ((values @ matrix) ** 2).sum(1)
        weight = (distance <= np.quantile(distance, 0.8)).astype(float)
    return matrix
