"""Align a result's sections: coarsely by a sample of its tracks, then by images, then finely by all links."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cellweave._blas import one_blas_thread
from cellweave.io.records import Chained, Held, Record, common_kinds, read
from cellweave.pipeline.graph.blocks import LENGTH, PREVIOUS, Blocks
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.volume.alignment import StackAlignment, align_stack, is_aligned, link_misfit
from cellweave.pipeline.volume.distant import join_blocks
from cellweave.pipeline.volume.drift import Sample
from cellweave.pipeline.volume.fine_warps import remove_fine_warps
from cellweave.pipeline.volume.layout import Layout
from cellweave.pipeline.volume.profiles import points_of
from cellweave.pipeline.work.runner import IN_THREADS, Runner
from cellweave.report.cells import in_sample
from cellweave.transforms import Transform

if TYPE_CHECKING:
    from cellweave.types import ImageInput

# The sample of the whole stack, and the fewest and the most in a section. More find a tear's edge better.
_SAMPLED_CELLS, _TRACKS_A_SECTION = 250_000, (2500, 40_000)


class AlignedStack(NamedTuple):
    transforms: Sequence[Transform]  # from each section's pixels to the volume's, which are square
    coarse: StackAlignment
    by_images: np.ndarray  # the sections that their images placed
    notes: list[str]


def align_sections(
    tracks: LinkedCells,
    layout: Layout,
    move: bool,
    images: "ImageInput | None",
    runner: Runner = IN_THREADS,
    centroids: np.ndarray | None = None,
) -> AlignedStack:
    """Unless they may `move`, sections are only scaled. With `centroids`, transforms start from the masks."""
    blocks, (_, linked, entering) = tracks.blocks, tracks.count(runner).frames
    if centroids is not None:
        cut = (centroids[own.rows.start : own.rows.stop].T for own in blocks.parts)
        blocks = blocks.beside(Held({"y": y, "x": x}) for y, x in cut)
        tracks = replace(tracks, run=tracks.run | {"input_kind": "masks", "measured_axes": ""})
    each = np.clip(_SAMPLED_CELLS / (np.count_nonzero(linked) or 1), *_TRACKS_A_SECTION)
    share = float(each / np.median(linked[linked > 0])) if linked.any() else 1.0
    parts = runner.run([partial(_sample, replace(blocks, parts=[own]), share) for own in blocks.parts])
    stretch = np.array(layout.pixel) / min(layout.pixel) / layout.magnification
    coarse = runner.one(_align_sample, Chained(parts, common_kinds(parts)), stretch)
    scalings = [
        Transform() if (own == 1).all() else Transform.from_matrix(np.eye(2, 3) * own[:, None])
        for own in stretch
    ]
    if not move:
        return AlignedStack(scalings, coarse, np.zeros(len(scalings), bool), [])
    transforms = list(map(Transform.then, scalings, coarse.transforms))
    transforms, by_images, notes = join_blocks(tracks, transforms, coarse.block, images)
    stack = AlignedStack(transforms, coarse, by_images, notes)
    if share >= 1 and linked.max() <= _TRACKS_A_SECTION[1]:
        return stack
    # To a sparse sample, a fine warp looks like the cells' own wandering.
    if not coarse.fitted and runner.one(_only_wander, blocks, int(entering.argmax()), stretch):
        return stack
    return stack._replace(transforms=remove_fine_warps(blocks, transforms, coarse.block, runner))


def _sample(blocks: Blocks, share: float) -> dict[str, np.ndarray]:
    """The cells of this share of the tracks. Unlinked cells say nothing, and are not among them."""
    own = read(blocks.parts[0].table, ["y", "x", "area", "track_id", LENGTH])
    rows = np.flatnonzero((own.pop(LENGTH) != 1) & in_sample(own["track_id"], share))
    return {name: column[rows] for name, column in own.items()} | {
        "section": blocks.frame(rows + blocks.parts[0].rows.start)
    }


def _align_sample(cells: Record, stretch: np.ndarray) -> StackAlignment:
    section, track = cells["section"], np.unique(cells["track_id"], return_inverse=True)[1]
    bounds = section.searchsorted(np.arange(len(stretch) + 1))
    points, area = points_of(cells, "yx") * stretch[section], np.asarray(cells["area"], np.float64)
    with one_blas_thread():
        return align_stack(Sample(points, bounds, track, area))


def _only_wander(blocks: Blocks, section: int, stretch: np.ndarray) -> bool:
    """Whether all the links into the middle of a section look aligned, as those of the sample did."""
    own = blocks.read_frame(section, ["y", "x", PREVIOUS])
    if not len(rows := np.flatnonzero(own[PREVIOUS] >= 0)):
        return True
    end = points_of(own, "yx")[rows] * stretch[section]
    near = np.abs(end - np.median(end, axis=0)).max(axis=1).argsort(kind="stable")[: _TRACKS_A_SECTION[1]]
    previous = own[PREVIOUS][rows[near]]
    start = points_of(blocks.take(previous, "yx"), "yx") * stretch[blocks.frame(previous)]
    return is_aligned(*link_misfit(start, end[near])[:2, None])
