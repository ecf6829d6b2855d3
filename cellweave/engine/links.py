"""The engine's output, and the links that a caller may force or forbid."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cellweave.engine.graph import Floats

# Called with a stage's name and counts as it ends.
Observer = Callable[[str, dict[str, float]], None]


@dataclass(frozen=True, eq=False)
class Links:
    """One entry a link. Cells are row numbers in the inputs."""

    source: np.ndarray
    target: np.ndarray
    probability: Floats

    @staticmethod
    def join(parts: Iterable["Links"]) -> "Links":
        columns = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
        columns += [(part.source, part.target, part.probability) for part in parts]
        return Links(*map(np.concatenate, zip(*columns, strict=True)))

    @property
    def pairs(self) -> np.ndarray:
        """(n, 2) sources and targets."""
        return np.column_stack([self.source, self.target])

    def take(self, which: np.ndarray | slice) -> "Links":
        return Links(self.source[which], self.target[which], self.probability[which])

    def shifted(self, source: int, target: int) -> "Links":
        """With the cells of each end counted from another row."""
        return Links(self.source + np.intp(source), self.target + np.intp(target), self.probability)


@dataclass(frozen=True, eq=False)
class Match(Links):
    """The chosen links in order of source, what was fitted to the pair, and on request every candidate."""

    parameters: dict[str, float] = field(default_factory=dict)
    candidates: Links | None = None


def link_keys(pairs: np.ndarray) -> np.ndarray:
    """One number for each of (n, 2) sources and targets, which sorts as they do."""
    return pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1]


def among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of (n, 2) sources and targets are rows of `others`."""
    return np.isin(link_keys(pairs), link_keys(others))


class Constraints(NamedTuple):
    """Each is (k, 2): a source cell and a target cell a row."""

    forced: np.ndarray
    forbidden: np.ndarray

    @classmethod
    def checked(
        cls,
        forced: ArrayLike | None,
        forbidden: ArrayLike | None,
        counts: tuple[int, int],
        most_targets: int,
    ) -> "Constraints":
        links = cls(_pairs("forced", forced, counts), _pairs("forbidden", forbidden, counts))
        for column, (end, most) in enumerate((("source", most_targets), ("target", 1))):
            cells, uses = np.unique(links.forced[:, column], return_counts=True)
            if (uses > most).any():
                raise ValueError(f"{end} cell {cells[uses.argmax()]} is in {uses.max()} forced links")
        if len(both := links.forced[among(*links)]):
            raise ValueError(f"the link from {both[0, 0]} to {both[0, 1]} is both forced and forbidden")
        return links

    def shifted(self, source: int, target: int) -> "Constraints":
        return Constraints(*(pairs + np.array([source, target]) for pairs in self))


def _pairs(name: str, given: ArrayLike | None, counts: tuple[int, int]) -> np.ndarray:
    links = np.asarray([] if given is None else given)
    if not links.size:
        return np.empty((0, 2), np.int32)
    if links.ndim != 2 or links.shape[1] != 2 or links.dtype.kind not in "iu":
        raise ValueError(f"{name} must be (k, 2) whole row numbers, got shape {links.shape} of {links.dtype}")
    if (outside := ((links < 0) | (links >= counts)).any(axis=1)).any():
        raise ValueError(f"{name} link {links[outside][0].tolist()} is outside the {counts} cells")
    return np.unique(links.astype(np.int32), axis=0)
