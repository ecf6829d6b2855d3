"""Link two sections by how their masks overlap, where profiles are packed and irregular.

The centroid of a neurite's profile says little about the next one. This aligns the masks, measures their
overlaps for the engine, and aligns them again by its links.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellweave.engine import Cells, Match, Overlaps, match
from cellweave.features.packed.borders import BorderFitter
from cellweave.features.packed.footprints import Footprints, landings
from cellweave.features.packed.poses import PoseScorer
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.fitting import fit_affine

Features = Sequence[dict[str, np.ndarray]]  # of both sections

_BLUR = 0.25  # in typical widths of a profile
_MOST_REFITS = 6
# A pose must beat chance by this many standard deviations. The best of a search is given more doubt.
_CONVINCING, _CONVINCING_IF_SEARCHED = 8.0, 12.5
# More of the centroids' links than this are a better guide to the alignment than any one pose.
FEW_LINKS = 200
# Sections that lie as they were given stay so, unless a warp raises their overlap by this factor.
_WORTH_WARPING = 1.1


class MaskLinks(NamedTuple):
    """Cells are rows of the two sections' footprints."""

    source: np.ndarray
    target: np.ndarray
    probability: np.ndarray
    overlap: np.ndarray  # shared pixels over the geometric mean of the two areas


class _Side(NamedTuple):
    cells: Footprints
    blurred: np.ndarray
    own: np.ndarray  # each cell's blurred overlap with itself
    contacts: Overlaps  # and with the others


def _side(cells: Footprints, spread: float) -> _Side:
    blurred = cells.blurred(spread)
    hits = landings(blurred, cells)
    near = _shared(hits, hits, cells, cells)
    near = near.tocoo()
    others = near.row != near.col
    return _Side(
        cells, blurred, near.diagonal(), Overlaps(near.row[others], near.col[others], near.data[others])
    )


def _shared(there: csr_array, back: csr_array, source: Footprints, target: Footprints) -> csr_array:
    """Shared pixels, from the points of both cells. Those of the smaller one lie closer and so count more."""
    both = csr_array(there + back.T)
    rows = np.repeat(np.arange(both.shape[0]), np.diff(both.indptr))
    ours, theirs = (side.points.shape[1] / side.area for side in (source, target))
    both.data = both.data / (ours[rows] + theirs[both.indices])
    return both


class _Linker:
    def __init__(
        self, source: Footprints, target: Footprints, features: Features, **constraints: Any
    ) -> None:
        self._constraints = constraints
        width = (source.typical_width + target.typical_width) / 2
        self._sides = [_side(cells, _BLUR * width) for cells in (source, target)]
        self._cells = [
            Cells(c.centroid, c.area, features=f) for c, f in zip((source, target), features, strict=True)
        ]

    def link(self, transform: Transform) -> MaskLinks:
        (a, b), cues = self._sides, list(self._cells[0].features)

        def shared(ours: np.ndarray, theirs: np.ndarray) -> csr_array:
            there, back = transform(ours, threads=1), transform.inverse()(theirs, threads=1)
            return _shared(landings(there, b.cells), landings(back, a.cells), a.cells, b.cells)

        sharp, blurred = shared(a.cells.points, b.cells.points), shared(a.blurred, b.blurred)
        source, target = (sharp + blurred).nonzero()
        likeness = np.minimum(_entries(blurred, source, target) / np.sqrt(a.own[source] * b.own[target]), 1)
        overlaps = Overlaps(
            source, target, _entries(sharp, source, target), likeness, (a.contacts, b.contacts)
        )
        prior = transform(a.cells.centroid, threads=1)
        found = match(*self._cells, prior=prior, overlaps=overlaps, cues=cues, threads=1, **self._constraints)
        mean_area = np.sqrt(a.cells.area[found.source] * b.cells.area[found.target])
        overlap = np.minimum(_entries(sharp, found.source, found.target) / mean_area, 1)
        return MaskLinks(found.source, found.target, found.probability, overlap)


def _entries(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[rows, columns] if len(rows) else np.empty(0)


def link_masks(
    source: Footprints,
    target: Footprints,
    features: Features,
    by_centroids: Match,
    packed: bool,
    **constraints: Any,
) -> MaskLinks | None:
    """None if no alignment is better than chance. `by_centroids` holds the engine's links, in the same rows.

    Only `packed` sections are searched for a pose: a few scattered cells fit one by luck.
    """
    transform = _first_alignment(source, target, by_centroids, packed)
    if transform is None:
        return None
    linker = _Linker(source, target, features, **constraints)
    first = links = linker.link(transform)
    # One smooth warp would close a tear.
    if transform.pieces > 1 or not packed:
        return links
    fitter, as_given = BorderFitter(source, target), not transform.steps
    for _ in range(_MOST_REFITS):
        transform = fitter.fit(transform, links.source, links.target)
        before, links = links, linker.link(transform)
        if as_given and links.overlap.sum() < _WORTH_WARPING * first.overlap.sum():
            return first
        if links.overlap.sum() < 1.005 * before.overlap.sum():
            break
    return links


def _first_alignment(source: Footprints, target: Footprints, links: Match, packed: bool) -> Transform | None:
    scorer, pose = PoseScorer(source, target), np.eye(2, 3)
    surprise = as_given = scorer.surprise(pose)
    start, end = source.centroid[links.source], target.centroid[links.target]
    if len(start) > FEW_LINKS:
        return fit_transform(start, end, weights=links.probability)
    if len(start) > 2:
        pose = fit_affine(start, end, links.probability)
        surprise = scorer.surprise(pose)
    if packed and max(surprise, as_given) < 2 * _CONVINCING_IF_SEARCHED:
        found = scorer.search()
        if scorer.surprise(found) > max(surprise, _CONVINCING_IF_SEARCHED):
            pose, surprise = found, scorer.surprise(found)
    if max(surprise, as_given) < _CONVINCING:
        return None
    return Transform() if as_given > 0.8 * surprise else Transform.from_matrix(pose)
