"""Align a stack from its links: place each section on the tracks so far, then remove the drift of all at once."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cellweave.pipeline.volume.drift import Sample, fit_rigid, remove_drift
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.fitting import fit_affine

_TRACKS_A_SECTION = 2500
_FEWEST_LINKS = 3
# The share of a track's place that its newest profile decides. The rest outlasts one bad section.
_NEWEST = 0.5


class StackAlignment(NamedTuple):
    """One entry a section."""

    transforms: list[Transform]
    block: np.ndarray  # sections that links join share a number; -1 for one that is joined to none
    mirrored: np.ndarray
    pieces: np.ndarray


def align_stack(points: np.ndarray, bounds: np.ndarray, track: np.ndarray) -> StackAlignment:
    """Section k holds rows `bounds[k]:bounds[k + 1]` of the (n, 2) points and of their track ids."""
    count, sample = len(bounds) - 1, _sample(points, bounds, track)
    result = StackAlignment(
        [Transform()] * count, np.full(count, -1), np.zeros(count, bool), np.ones(count, int)
    )
    as_given, fitted = _pair_misfits(sample)
    places = np.full((sample.track.max(initial=0) + 1, 2), np.nan)
    # A section that fits both neighbours with one affine map is whole, and so is a good start.
    for reference in np.argsort(
        np.append(fitted[:, 1], np.inf) + np.append(np.inf, fitted[:, 1]), kind="stable"
    ):
        if result.block[reference] < 0:
            _grow_block(sample, int(reference), places, result)
    if _is_aligned(as_given, fitted[:, 0]):
        return result._replace(transforms=[Transform()] * count, pieces=np.ones(count, int))
    for block in np.unique(result.block[result.block >= 0]):
        _settle_block(sample, np.flatnonzero(result.block == block), result)
    return result


def _sample(points: np.ndarray, bounds: np.ndarray, track: np.ndarray) -> Sample:
    """Whole tracks, a few thousand a section. Unlinked cells say nothing."""
    linked = np.bincount(track)[track] > 1
    counts = np.diff(np.append(0, np.cumsum(linked))[bounds])
    typical = np.median(counts[counts > 0]) if counts.any() else 1
    rows = np.flatnonzero(linked & (track * 0.6180339887498949 % 1 < _TRACKS_A_SECTION / typical))
    return Sample(points[rows], np.searchsorted(rows, bounds), np.unique(track[rows], return_inverse=True)[1])


def _pair_misfits(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, its links' median length as given, and their median and 90th percentile once affine."""
    as_given, fitted = np.full(len(sample.bounds) - 2, np.inf), np.full((len(sample.bounds) - 2, 2), np.inf)
    for pair, (ours, theirs) in enumerate(pairwise(map(sample.rows, range(len(sample.bounds) - 1)))):
        _, i, j = np.intersect1d(sample.track[ours], sample.track[theirs], True, return_indices=True)
        if len(i) >= _FEWEST_LINKS:
            start, end = sample.points[ours][i], sample.points[theirs][j]
            matrix = fit_affine(start, end, np.ones(len(i)))
            as_given[pair] = np.median(np.hypot(*(end - start).T))
            fitted[pair] = np.percentile(
                np.hypot(*(start @ matrix[:, :2].T + matrix[:, 2] - end).T), [50, 90]
            )
    return as_given, fitted


def _is_aligned(as_given: np.ndarray, fitted: np.ndarray) -> bool:
    """Whether a fit would only follow the cells' own wandering, as in a block that was imaged whole."""
    known = np.isfinite(as_given)
    ratio = (as_given[known] + 1e-9) / (fitted[known] + 1e-9)
    return bool(
        known.any()
        and np.median(ratio) < 1.4
        and as_given[known].max() <= 4 * np.median(fitted[known]) + 1e-9
    )


def _grow_block(sample: Sample, reference: int, places: np.ndarray, result: StackAlignment) -> None:
    """Fit each section to where its tracks are so far. No transforms are chained, so each has one step."""
    rows, placed = sample.rows(reference), [reference]
    places[sample.track[rows]] = sample.points[rows]
    waiting = [
        k
        for k in np.argsort(np.abs(np.arange(len(result.block)) - reference), kind="stable")[1:]
        if result.block[k] < 0
    ]
    while (
        rows.stop > rows.start
        and (left := [k for k in waiting if not _place(sample, k, places, result, placed)]) != waiting
    ):
        waiting = left
    result.block[placed] = reference if len(placed) > 1 else -1
    places[:] = np.nan


def _place(
    sample: Sample, section: int, places: np.ndarray, result: StackAlignment, placed: list[int]
) -> bool:
    points, track = sample.points[sample.rows(section)], sample.track[sample.rows(section)]
    known = ~np.isnan(places[track, 0])
    if known.sum() < _FEWEST_LINKS:
        return False
    result.transforms[section] = transform = fit_transform(points[known], places[track[known]])
    result.pieces[section] = transform.pieces
    result.mirrored[section] = np.linalg.det(transform.steps[0].matrices[0, :, :2]) < 0
    moved = transform(points)
    places[track] = np.where(known[:, None], _NEWEST * moved + (1 - _NEWEST) * places[track], moved)
    placed.append(section)
    return True


def _settle_block(sample: Sample, sections: np.ndarray, result: StackAlignment) -> None:
    """Remove the drift, and lay the block as most of its sections lay."""
    part = sample.of(sections)
    moved = np.concatenate([result.transforms[k](part.points[part.rows(i)]) for i, k in enumerate(sections)])
    corrections, moved = remove_drift(part, moved, result.mirrored[sections])
    flipped = bool(result.mirrored[sections].mean() + 1e-9 * (result.mirrored[sections[0]] - 0.5) > 0.5)
    result.mirrored[sections] ^= flipped
    usual = np.repeat(~result.mirrored[sections], np.diff(part.bounds))
    pose = fit_rigid(moved[usual], part.points[usual], flipped)
    for section, correction in zip(sections, corrections, strict=True):
        result.transforms[section] = (
            result.transforms[section].then(correction).then(Transform.from_matrix(pose))
        )
