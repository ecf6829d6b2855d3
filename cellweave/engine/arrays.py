"""The one array layout: a row for each cell, link or division, and lists grouped by cell (CSR)."""

import numpy as np
from numpy.typing import NDArray

from cellweave._runtime import kernel

Indices = NDArray[np.signedinteger]  # int32 wherever a kernel reads them
Floats = NDArray[np.floating]


def starts(cells: Indices, count: int) -> Indices:
    """For a list in order of cell: the entries of cell i are `start[i]:start[i + 1]`."""
    start = np.zeros(count + 1, np.int32)
    np.bincount(cells, minlength=count).cumsum(out=start[1:])
    return start


def sum_by(group: Indices, values: np.ndarray, count: int) -> Floats:
    """The sum of the `values` in each `group`, of which there are `count`."""
    total = np.zeros(count)
    _add_at(group, values, total)
    return total


@kernel
def _add_at(group: Indices, values: np.ndarray, total: Floats) -> None:
    """total[group] += values, both (n,), with repeats counted. `np.bincount` would first convert both."""
    for k in range(len(group)):
        total[np.uintp(group[k])] += values[k]


def squared_length(vectors: np.ndarray) -> Floats:
    """Of each row."""
    return np.einsum("ij,ij->i", vectors, vectors)


def sample(count: int, most: int) -> slice:
    """An even sample. In tree order it is spread over the whole frame."""
    step = -(-count // most) or 1
    return slice(step // 2, None, step)
