"""Link masks of any size by their overlap: many cells in tiles, and large cells from every nth pixel.

The centroids' links say which window of the next section each tile needs. A tile is aligned on its own, so
it follows finer warps than one map of the whole section could.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine import Cells, Match
from cellweave.engine.links import among
from cellweave.features.measure import Regions
from cellweave.features.packed.footprints import Footprints, take_footprints
from cellweave.io.images.masks import MaskPlane
from cellweave.pipeline.inputs.measuring import measure_plane
from cellweave.pipeline.linking.mask_links import FEW_LINKS, MaskLinks, link_masks
from cellweave.transforms.fitting import fit_affine

_MOST_CELLS, _MOST_PIXELS = 4000, 1 << 24  # of one tile
_MARGIN = 3  # in typical widths of a cell
# In a tile where the centroids link this share of the cells, masks have little left to mend.
_WELL_LINKED = 0.98


class _Section(NamedTuple):
    mask: MaskPlane
    regions: Regions  # in order of label, as the section's table is
    features: dict[str, np.ndarray]

    def footprints(self, box: np.ndarray, step: int) -> tuple[Footprints, np.ndarray] | None:
        """Of every `step`th pixel from the box's first corner to its second, and the rows of those cells."""
        (top, left), (bottom, right) = box.tolist()
        if top >= bottom or left >= right:
            return None
        rows = step * max(_MOST_PIXELS // (step * (right - left)), 1)
        windows = ((slice(y, min(y + rows, bottom)), slice(left, right)) for y in range(top, bottom, rows))
        pixels = np.concatenate([self.mask[own][::step, ::step].copy() for own in windows])
        if not pixels.any():
            return None
        cells = take_footprints(pixels)
        return cells, self.regions.label.searchsorted(cells.label)


class _Tile(NamedTuple):
    core: np.ndarray  # the sources that it links
    boxes: np.ndarray  # (sections, corners, axes), with a margin


def link_by_masks(
    found: Match,
    cells: tuple[Cells, Cells],
    masks: tuple[MaskPlane, MaskPlane],
    packed: bool,
    constraints: dict[str, np.ndarray],
    threads: int | None,
) -> Match:
    """Replaces the centroids' links, `found`, wherever the masks can be aligned."""
    sections = [
        _Section(mask, measure_plane(mask, threads=threads), dict(own.features))
        for mask, own in zip(masks, cells, strict=True)
    ]

    def link(tile: _Tile) -> tuple[np.ndarray, MaskLinks] | None:
        return _link_tile(tile, sections, found, packed, constraints)

    if not (linked := list(filter(None, thread_map(link, _tiles(sections, found), threads)))):
        return found
    judged, parts = zip(*linked, strict=True)
    *links, overlap = map(np.concatenate, zip(*parts, strict=True))
    forced = constraints.get("forced", np.empty((0, 2), int))
    kept = among(np.column_stack([found.source, found.target]), forced)
    kept |= ~np.isin(found.source, np.concatenate(judged))
    source, target, probability = (
        np.append(own, old[kept])
        for own, old in zip(links, (found.source, found.target, found.probability), strict=True)
    )
    # Two tiles may claim one target. The likelier link keeps it.
    rows = np.lexsort((-probability, ~among(np.column_stack([source, target]), forced)))
    rows = rows[np.sort(np.unique(target[rows], return_index=True)[1])]
    rows = rows[np.unique(source[rows], return_index=True)[1]]
    parameters = found.parameters | {"confidence": 1.0, "mask_overlap": float(np.median(overlap))}
    return Match(source[rows], target[rows], probability[rows], parameters)


def _tiles(sections: list[_Section], found: Match) -> Iterator[_Tile]:
    source, target = sections
    points, frames = (
        source.regions.centroid,
        np.array([[(0, 0), own.mask.extent] for own in sections]),
    )
    if len(points) <= _MOST_CELLS or len(found.source) <= FEW_LINKS:
        yield _Tile(np.arange(len(points)), frames)
        return
    start, end = points[found.source], target.regions.centroid[found.target]
    width, linked = (
        np.sqrt(source.regions.area)[:, None],
        np.bincount(found.source, found.probability, len(points)),
    )
    margin = _MARGIN * np.median(width)
    for core in _halves(points, np.arange(len(points))):
        if linked[core].mean() >= _WELL_LINKED:
            continue
        low = (points[core] - width[core]).min(axis=0) - margin
        high = (points[core] + width[core]).max(axis=0) + margin
        outside = np.maximum(*np.maximum(low - start, start - high).T)
        near = outside <= max(np.partition(outside, FEW_LINKS)[FEW_LINKS], 0)
        matrix = fit_affine(start[near], end[near], found.probability[near] + 1e-9)
        around = points[core] @ matrix[:, :2].T + matrix[:, 2]
        # Beyond a tear, only the links themselves tell where the tissue went.
        around = np.concatenate([around, end[outside <= 0]])
        boxes = np.array([[low, high], [around.min(axis=0) - 2 * margin, around.max(axis=0) + 2 * margin]])
        yield _Tile(core, boxes.clip(0, frames[:, 1:]).astype(int))


def _halves(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The rows, halved across their longer side until they fit a tile."""
    if len(rows) <= _MOST_CELLS:
        yield rows
        return
    own = points[rows]
    for half in np.array_split(rows[np.lexsort(own.T[np.ptp(own, axis=0).argsort(kind="stable")])], 2):
        yield from _halves(points, half)


def _link_tile(
    tile: _Tile, sections: list[_Section], found: Match, packed: bool, constraints: dict[str, np.ndarray]
) -> tuple[np.ndarray, MaskLinks] | None:
    """The cells of its core that it saw, and their links, in the sections' rows."""
    step = math.ceil(math.sqrt(np.ptp(tile.boxes, axis=1).prod(axis=1).max() / _MOST_PIXELS)) or 1
    first, second = (own.footprints(box, step) for own, box in zip(sections, tile.boxes, strict=True))
    if first is None or second is None:
        return None
    rows = first[1], second[1]
    places = [np.full(len(own.regions.label), -1) for own in sections]
    for place, own in zip(places, rows, strict=True):
        place[own] = np.arange(len(own))

    def inside(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The links that the tile holds, as (k, 2) rows of its footprints, and which those are."""
        ends = np.column_stack([places[0][source], places[1][target]])
        held = np.flatnonzero((ends >= 0).all(axis=1))
        held = held[ends[held, 0].argsort(kind="stable")]
        return ends[held], held

    ends, held = inside(found.source, found.target)
    given = Match(ends[:, 0], ends[:, 1], found.probability[held])
    features = [
        {name: v[row] for name, v in own.features.items()} for own, row in zip(sections, rows, strict=True)
    ]
    bound = {name: inside(*own.T)[0] for name, own in constraints.items()}
    links = link_masks(first[0], second[0], features, given, packed, **bound)
    if links is None or not (core := np.isin(rows[0][links.source], tile.core)).any():
        return None
    links = MaskLinks(rows[0][links.source], rows[1][links.target], *links[2:])
    return np.intersect1d(tile.core, rows[0]), MaskLinks(*(column[core] for column in links))
