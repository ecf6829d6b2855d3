"""Segment a large frame in overlapping tiles, so that a cell on a seam is one cell."""

from collections.abc import Callable, Iterator
from itertools import pairwise, product

import numpy as np

from cellweave._runtime import thread_map
from cellweave.features.measure import measure
from cellweave.features.runs import relabel

TILE = (1536, 2048)


def label_in_bands(
    label: Callable[[tuple[slice, slice]], np.ndarray],
    extent: tuple[int, ...],
    margin: int,
    threads: int | None,
) -> Iterator[np.ndarray]:
    """Bands of whole rows, top to bottom, with labels that run from 1 over the frame.

    `label` segments a window, which is a tile and a `margin` wider than a cell. A tile keeps the cells that
    reach into it, unless an earlier tile has already claimed most of their pixels.
    """
    *depth, height, width = extent
    rows = [0, *range(max(TILE[0], margin) + margin, height, max(TILE[0], margin)), height]
    columns = [*range(0, width, TILE[1]), width]

    def run(tile: tuple[tuple[int, int], ...]) -> tuple[np.ndarray, np.ndarray]:
        down, across = (
            slice(max(a - margin, 0), min(b + margin, n))
            for (a, b), n in zip(tile, (height, width), strict=True)
        )
        labels = label((down, across))
        ys, xs = (
            slice(a - own.start, b - own.start) for (a, b), own in zip(tile, (down, across), strict=True)
        )
        return labels, measure(labels[..., ys, xs]).label

    found = thread_map(run, product(pairwise(rows), pairwise(columns)), threads)
    count, pending = 0, np.zeros((*depth, 0, width), np.uint32)
    for top, bottom in pairwise(rows):
        start = max(top - margin, 0)
        band = np.zeros((*depth, min(bottom + margin, height) - start, width), np.uint32)
        band[..., : pending.shape[-2], :] = pending
        for left in columns[:-1]:
            labels, own = next(found)
            canvas = band[..., max(left - margin, 0) :][..., : labels.shape[-1]]
            count += _claim(canvas, labels, own, count)
        finished = band.shape[-2] if bottom == height else bottom - margin - start
        pending = band[..., finished:, :].copy()
        yield band[..., :finished, :]


def _claim(canvas: np.ndarray, labels: np.ndarray, own: np.ndarray, count: int) -> int:
    """Paint those of `own` labels that are new, numbered on from `count`, and say how many they are."""
    taken, regions = canvas > 0, measure(labels)
    covered = np.bincount(labels[taken], minlength=labels.max() + 1)[regions.label]
    new = np.intersect1d(own, regions.label[covered < regions.area / 2])
    numbers = np.arange(count + 1, count + 1 + len(new), dtype=np.uint32)
    np.copyto(canvas, relabel(labels, new, numbers), where=~taken)
    return len(new)
