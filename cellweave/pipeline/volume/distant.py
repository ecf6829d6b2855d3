"""Sections that lie too far apart to share cells: their images align them, and no cells are joined."""

from typing import Any

import numpy as np

from cellweave.errors import InputError
from cellweave.io.images.sequence import Images
from cellweave.io.notes import listed
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import result_images
from cellweave.pipeline.warps.register import register
from cellweave.pipeline.warps.windows import scaling, shifting
from cellweave.transforms import Transform


def without_chance_links(tracks: LinkedCells) -> LinkedCells:
    """Less the few links of pairs that the run did not count as linked, unless a user has corrected it."""
    frame = tracks.by_frame.frame
    apart = [k for k, pair in enumerate(tracks.run.get("pairs", [])) if not pair.get("linked", True)]
    chance = np.isin(frame(tracks.source), apart) & (frame(tracks.target) - frame(tracks.source) == 1)
    if not chance.any() or tracks.run.get("corrections"):
        return tracks
    cells = tracks.cells.drop(columns=["track_id", "lineage_id"])
    return type(tracks).from_rows(cells, tracks.link_rows.take(np.flatnonzero(~chance)), tracks.run)


def pixels_to_cells(tracks: LinkedCells, images: Images, index: int) -> Transform:
    """From an image's pixels to the coordinates of the run's cells."""
    if tracks.in_pixels:
        return shifting([0.5, 0.5]) if tracks.run.get("input_kind") == "rois" else Transform()
    if not (calibration := images.calibration(index)).pixel_size:
        raise InputError(f"the cells are in micrometres, and {images.where(index)} states no pixel size")
    zoom = np.divide(calibration.spacing(images.ndim), tracks.spacing)
    return scaling(zoom).then(shifting([0.5] * images.ndim))


def join_blocks(
    tracks: LinkedCells, transforms: list[Transform], block: np.ndarray, images: Any
) -> tuple[list[Transform], np.ndarray, list[str]]:
    """Lay blocks that no links join on the largest, by their images. `block` is -1 for a lone section.

    Gives the new transforms, which sections the images placed, and what to tell the user.
    """
    count, placed = len(block), np.zeros(len(block), bool)
    block = np.where(block < 0, count + np.arange(count), block)
    numbers, sizes = np.unique(block, return_counts=True)
    if len(numbers) == 1:
        return transforms, placed, []
    cuts = listed(f"{tracks.frames[k]} and {tracks.frames[k + 1]}" for k in np.flatnonzero(np.diff(block)))
    note = f"Cells do not continue between frames {cuts}, so none are joined there."
    if (pictures := result_images(tracks, images)) is None:
        return transforms, placed, [f"{note} With --images, the images would align them."]
    places = tracks.positions_among(len(pictures), "images").tolist()
    anchor = int(np.flatnonzero(block == numbers[sizes.argmax()])[0])
    found = register(pictures, reference=places[anchor])
    entering = [pixels_to_cells(tracks, pictures, place) for place in places]
    placed[block == block[anchor]], moved = True, list(transforms)
    for k in sorted(range(count), key=lambda k: abs(k - anchor)):
        if not placed[k] and found.aligned[places[k]]:
            laid = (
                entering[k]
                .inverse()
                .then(found.transforms[places[k]])
                .then(entering[anchor])
                .then(transforms[anchor])
            )
            for member in np.flatnonzero(block == block[k]):
                within = Transform() if member == k else transforms[member].then(transforms[k].inverse())
                moved[member], placed[member] = within.then(laid), True
    notes = [f"{note} They are aligned by their images."]
    if not placed.all():
        notes.append(
            f"The images of frames {listed(np.array(tracks.frames)[~placed])} match no other, and stay put."
        )
    placed[block == block[anchor]] = placed[block != block[anchor]].any()
    return moved, placed, notes
