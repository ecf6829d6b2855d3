"""Align a stack from its links: place each section on the tracks so far, then remove the drift of all."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cellweave.pipeline.volume.drift import Sample, remove_drift
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.fitting import fit_affine, fit_rigid

_FEWEST_LINKS = 3
# The share of a track's place that its newest profile decides. The rest outlasts one bad section.
_NEWEST = 0.5


class StackAlignment(NamedTuple):
    """One entry a section."""

    transforms: list[Transform]
    block: np.ndarray  # sections that links join share a number; -1 for one that is joined to none
    mirrored: np.ndarray
    sample: Sample  # the cells that it was fitted to
    fitted: bool  # if not, the stack was aligned already


def align_stack(sample: Sample) -> StackAlignment:
    count = len(sample.bounds) - 1
    pairs = [link_misfit(*sample.links(k, k + 1)) for k in range(count - 1)]
    length, noise, misfit = np.reshape(pairs, (-1, 3)).T
    fitted = not is_aligned(length, noise)
    result = StackAlignment([Transform()] * count, np.full(count, -1), np.zeros(count, bool), sample, fitted)
    places = np.full((sample.track.max(initial=0) + 1, 2), np.nan)
    # A section that fits both neighbours with one affine map is whole, and so is a good start.
    for reference in np.argsort(
        np.append(misfit, np.inf) + np.append(np.inf, misfit), kind="stable"
    ).tolist():
        if result.block[reference] < 0:
            _Block(sample, reference, places, result).grow()
    if not fitted:
        return result
    for block in np.unique(result.block[result.block >= 0]):
        _settle_block(sample, np.flatnonzero(result.block == block), result)
    return result


def link_misfit(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The links' length, how neighbouring links differ, and the worst of an affine fit."""
    if len(start) < _FEWEST_LINKS:
        return np.full(3, np.inf)
    matrix, shift = fit_affine(start, end, np.ones(len(start))), end - start
    rest = end - start @ matrix[:, :2].T - matrix[:, 2]
    # An affine map would absorb the noise of a few links.
    own = rest if len(start) > 4 * _FEWEST_LINKS else shift
    distance, near = (part[:, 1] for part in KDTree(start).query(start, 2))
    lengths = np.linalg.norm([shift, (own - own[near]) / np.sqrt(2), rest], axis=2)
    length, noise = np.median(lengths[:2], axis=1)
    # Among a few links, a turn of the section must not pass for noise.
    noise = min(noise, np.inf if own is rest else 0.05 * np.median(distance))
    return np.array([length, noise, np.percentile(lengths[2], 90)])


def is_aligned(length: np.ndarray, noise: np.ndarray) -> bool:
    """Whether a fit would only follow the cells' own wandering, as in a block that was imaged whole."""
    length, noise = length[np.isfinite(length)], noise[np.isfinite(length)] + 1e-9
    return bool(
        len(length)
        and np.median(length / noise) < 1.25
        and (length < 3 * np.maximum(noise, np.median(noise))).all()
    )


@dataclass
class _Block:
    """Fits each section to where its tracks are so far. No transforms are chained, so each has one step."""

    sample: Sample
    reference: int
    places: np.ndarray  # one a track; NaN before and after
    result: StackAlignment

    def grow(self) -> None:
        """Place every section that links reach from the reference."""
        rows, block = self.sample.rows(self.reference), self.result.block
        if rows.start == rows.stop:
            return
        self.places[self.sample.track[rows]] = self.sample.points[rows]
        waiting = sorted(np.flatnonzero(block < 0).tolist(), key=lambda k: abs(k - self.reference))[1:]
        while placed := list(filter(self._place, waiting)):
            block[[self.reference, *placed]] = self.reference
            waiting = [section for section in waiting if block[section] < 0]
        self.places[:] = np.nan

    def _place(self, section: int) -> bool:
        rows, places = self.sample.rows(section), self.places
        points, track = self.sample.points[rows], self.sample.track[rows]
        known = ~np.isnan(places[track, 0])
        if known.sum() < _FEWEST_LINKS:
            return False
        if self.result.fitted:
            transform = fit_transform(points[known], places[track[known]])
            self.result.transforms[section] = transform
            self.result.mirrored[section] = np.linalg.det(transform.steps[0].matrices[0, :, :2]) < 0
            points = transform(points)
        places[track] = np.where(known[:, None], _NEWEST * points + (1 - _NEWEST) * places[track], points)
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
