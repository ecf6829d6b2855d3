"""Link two sections by how their masks overlap, where profiles are packed and irregular.

The centroid of a neurite's profile says little about the next one. A candidate link is scored instead by
the overlap of the two profiles under the sections' alignment, by their overlap when blurred, and by how
many of their neighbours are linked to one another.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from cellweave.engine import Match
from cellweave.engine.assignment import assign
from cellweave.engine.graph import Candidates
from cellweave.engine.messages import propagate
from cellweave.features.packed.borders import BorderFitter
from cellweave.features.packed.footprints import Footprints, landings
from cellweave.features.packed.poses import PoseScorer
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.fitting import fit_affine

_BLUR = 0.25  # in typical widths of a profile
# Log odds of a link: a constant, any overlap, the overlap, and the logs of the blurred overlap and the size.
_WEIGHTS = np.array([1.0, 1.3, 2.2, 1.1, 0.5])
_NEIGHBOUR_WEIGHT = 3.8
_ROUNDS = 3
_MOST_REFITS = 6
# A pose must beat chance by this many standard deviations. The best of a search is given more doubt.
_CONVINCING, _CONVINCING_IF_SEARCHED = 8.0, 12.5
# With more cells than this, the centroids' links are a better guide to the alignment than any one pose.
_FEW_CELLS = 200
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
    touching: csr_array  # each row has length 1


def _side(cells: Footprints, spread: float) -> _Side:
    blurred = cells.blurred(spread)
    hits = landings(blurred, cells)
    near = _shared(hits, hits, cells, cells)
    own = near.diagonal()
    near.setdiag(0)
    near.eliminate_zeros()
    near.data = np.sqrt(near.data / np.repeat(near.sum(axis=1), np.diff(near.indptr)))
    return _Side(cells, blurred, own, near)


def _shared(there: csr_array, back: csr_array, source: Footprints, target: Footprints) -> csr_array:
    """Shared pixels, from the points of both cells. Those of the smaller one lie closer and so count more."""
    both = csr_array(there + back.T)
    rows = np.repeat(np.arange(both.shape[0]), np.diff(both.indptr))
    ours, theirs = (side.points.shape[1] / side.area for side in (source, target))
    both.data = both.data / (ours[rows] + theirs[both.indices])
    return both


class _Linker:
    def __init__(self, source: Footprints, target: Footprints) -> None:
        self._width = (source.typical_width + target.typical_width) / 2
        self._source, self._target = (_side(cells, _BLUR * self._width) for cells in (source, target))
        self._shape = len(source.area), len(target.area)

    def link(self, transform: Transform) -> MaskLinks:
        candidates, overlap = self._propose(transform)
        own = candidates.score
        candidates = candidates._replace(score=own + _NEIGHBOUR_WEIGHT / 2)
        for _ in range(_ROUNDS):
            linked = csr_array(
                (propagate(candidates).link_probability, candidates.target, candidates.start), self._shape
            )
            agreement = self._source.touching @ linked @ self._target.touching.T
            candidates = candidates._replace(score=own + _NEIGHBOUR_WEIGHT * _entries(agreement, candidates))
        chosen, probability = assign(candidates).chosen, propagate(candidates).link_probability
        return MaskLinks(
            candidates.source[chosen], candidates.target[chosen], probability[chosen], overlap[chosen]
        )

    def _propose(self, transform: Transform) -> tuple[Candidates, np.ndarray]:
        a, b = self._source, self._target

        def shared(ours: np.ndarray, theirs: np.ndarray) -> csr_array:
            there, back = transform(ours, threads=1), transform.inverse()(theirs, threads=1)
            return _shared(landings(there, b.cells), landings(back, a.cells), a.cells, b.cells)

        sharp, blurred = shared(a.cells.points, b.cells.points), shared(a.blurred, b.blurred)
        graph = csr_array(sharp + blurred).sorted_indices()
        found = Candidates(
            graph.indptr.astype(np.int32), graph.indices.astype(np.int32), graph.data, self._shape[1]
        )
        mean_area = np.sqrt(a.cells.area[found.source] * b.cells.area[found.target])
        overlap = np.minimum(_entries(sharp, found) / mean_area, 1)
        likeness = np.minimum(
            _entries(blurred, found) / np.sqrt(a.own[found.source] * b.own[found.target]), 1
        )
        size = np.log(mean_area / self._width**2).clip(-4, 3)
        cues = np.column_stack([np.ones(len(size)), overlap > 0, overlap, np.log(likeness + 0.01), size])
        return found._replace(score=cues @ _WEIGHTS), overlap


def _entries(matrix: csr_array, candidates: Candidates) -> np.ndarray:
    return matrix[candidates.source, candidates.target] if len(candidates.target) else np.empty(0)


def link_masks(source: Footprints, target: Footprints, by_centroids: Match, packed: bool) -> MaskLinks | None:
    """None if no alignment is better than chance. `by_centroids` holds the engine's links, in the same rows.

    Only `packed` sections are searched for a pose: a few scattered cells fit one by luck.
    """
    transform = _first_alignment(source, target, by_centroids, packed)
    if transform is None:
        return None
    linker = _Linker(source, target)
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
    if len(start) > _FEW_CELLS:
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
