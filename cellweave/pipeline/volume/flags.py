"""Which sections are torn or ruined, and which are probably in the wrong place."""

from collections.abc import Callable
from functools import cache
from itertools import starmap

import numpy as np

from cellweave.engine import Cells, match
from cellweave.pipeline.volume.drift import Sample
from cellweave.report.alignment import ShiftField, as_complex
from cellweave.transforms.fitting import fit_affine

_REACH = 5
_PATCHES = 5  # along each side
_FEWEST_TRACKS, _MOST_TRACKS = 30, 4000
# A gain that takes more tracks to show is as slight as those that staining makes.
_STANDARD_ERRORS, _TELLING_TRACKS = 5.0, 1000
# A section is ruined if its share of linked cells is this far below the usual one.
_RUINED = 0.35
_MOST_STRAYS, _HOLES = 4, 3

_Pairs = list[tuple[int, int]]


def find_ruined(counts: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """`linked` counts each section's cells that have a link."""
    share = linked / counts.clip(1)
    usual = np.median(share[counts > 0]) if counts.any() else 0
    few = counts < _RUINED * np.array([np.median(counts[max(k - 2, 0) : k + 3]) for k in range(len(counts))])
    return ((share <= _RUINED * usual) | few) & (len(counts) > 1)


def find_torn(sample: Sample) -> np.ndarray:
    """Sections in which the tissue parts or folds, as seen from most of the two sections on either side."""
    count = len(sample.bounds) - 1
    votes = np.zeros((count, 2))
    for first, second in ((k, k + step) for step in (1, 2) for k in range(count - step)):
        start, end = sample.links(first, second)
        if len(start) >= 30:
            votes[[first, second]] += _has_jump(start, end), 1
    return votes[:, 0] > 0.7 * np.maximum(votes[:, 1], 1)


def _has_jump(start: np.ndarray, end: np.ndarray) -> bool:
    matrix = fit_affine(start, end, np.ones(len(start)))
    shift = as_complex(end - start @ matrix[:, :2].T)
    # Cells on the two sides of a gap are neighbours only in the section that is whole.
    return any(len(ShiftField(as_complex(points), shift).tears()) for points in (start, end))


def find_swapped(sample: Sample) -> np.ndarray:
    """Sections that would fit between two others nearby clearly better than where they are.

    Either the cells' sizes would change more smoothly, or far more tracks would continue. A few more prove
    nothing, since sections that were stained alike show the same cells. Positions depend on the alignment.
    """
    count = len(sample.bounds) - 1

    @cache
    def shared(first: int, second: int) -> int:
        return len(sample.links(first, second)[0]) if first < second else shared(second, first)

    moves = []
    # An end section has one neighbour, so a noisy one would always seem to belong there.
    for k in range(1, count - 1):
        near = range(max(k - _REACH, 0), min(k + _REACH + 1, count))
        points, radii = _radii_around(sample, k, near)
        for slot in set(near[:-1]) - {k - 1, k}:
            now = [(k - 1, k), (k, k + 1), (slot, slot + 1)]
            then = [(k - 1, k + 1), (slot, k), (k, slot + 1)]
            before, after = (sum(starmap(shared, pairs)) for pairs in (now, then))
            if after > 2 * before + _FEWEST_TRACKS or _is_smoother(points, radii, now, then):
                moves.append((after - before, k, slot))
    swapped, explained = np.zeros((2, count), bool)
    for _, k, slot in sorted(moves, reverse=True):
        if not explained[k] and not explained[slot : slot + 2].all():
            explained[min(k, slot + 1) - 1 : max(k, slot) + 2] = swapped[k] = True
            # Two neighbours that traded places cannot be told apart.
            swapped[slot if slot > k else slot + 1] |= slot in (k - 2, k + 1)
    return swapped


def _radii_around(sample: Sample, section: int, near: range) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Some cells of a section, and their radii in each section `near`, or NaN."""
    rows = np.arange(*sample.bounds[section : section + 2])
    rows, radii = rows[:: len(rows) // _MOST_TRACKS + 1], {}
    for k in near:
        radii[k], theirs = np.full(len(rows), np.nan), sample.rows(k)
        _, i, j = np.intersect1d(sample.track[rows], sample.track[theirs], True, return_indices=True)
        radii[k][i] = np.sqrt(sample.area[theirs][j])
    return sample.points[rows], radii


def _is_smoother(points: np.ndarray, radii: dict[int, np.ndarray], now: _Pairs, then: _Pairs) -> bool:
    """Whether the radii differ less across the pairs `then`, on the tracks that all those sections show.

    Each section is in as many pairs of both kinds, so its own noise cancels.
    """
    sections = {k for pair in now for k in pair}
    if (seen := np.all([radii[k] > 0 for k in sections], axis=0)).sum() < _FEWEST_TRACKS:
        return False
    radius = {k: radii[k][seen] - radii[k][seen].mean() for k in sections}
    radius = {k: own / (own.std() + 1e-6 * radii[k][seen].mean()) for k, own in radius.items()}
    before, after = (np.sum([(radius[a] - radius[b]) ** 2 for a, b in own], axis=0) for own in (now, then))
    gain = before - after
    gain = gain.clip(*np.percentile(np.abs(gain), 90) * np.array([-1, 1]))
    # Where a section is folded or out of focus, whole patches err together, and each counts as one.
    places = points[seen] - points[seen].min(axis=0)
    row, column = (places / (places.max(axis=0) + 1e-9) * _PATCHES).astype(int).T
    patches = np.bincount(row * _PATCHES + column, gain - gain.mean()) / len(gain)
    variance = max(gain.var() / min(len(gain), _TELLING_TRACKS), patches @ patches)
    return bool(gain.mean() > _STANDARD_ERRORS * np.sqrt(variance) + 1e-9)


def find_strays(
    read: Callable[[int], Cells], counts: np.ndarray, ruined: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Ruined-looking sections that match well elsewhere: at an end, or at a hole that they may have left.

    `shares` is the share of each section's cells that link to the next.
    """
    strays, sound = np.zeros(len(counts), bool), np.flatnonzero(~ruined)
    if not len(sound):
        return strays
    holes = [k for k in np.argsort(shares[:-1], kind="stable") if not ruined[k : k + 2].any()][:_HOLES]
    places, usual = dict.fromkeys([sound[-1], sound[0], *holes]), np.median(shares[sound])
    for k in [k for k in np.flatnonzero(ruined).tolist() if counts[k] > 20][:_MOST_STRAYS]:
        found = (match(read(k), read(place)) for place in places if abs(place - k) > 1)
        strays[k] = any(links.probability.sum() > max(0.6 * usual, 0.1) * counts[k] for links in found)
    return strays
