"""Discs that drift among bystanders, with a segmenter's faults drawn in for some frames."""

import networkx
import numpy as np
import pytest

from cellweave import link_timelapse

FRAMES = 18


def masks_of(spoil):
    """Labels 1 and 2 touch. `spoil(mask, frame)` edits a frame in place."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:260, :260]
    homes = [(130, 120), (130, 139), *((a, b) for a in range(20, 260, 44) for b in (20, 64, 196, 240))]
    places = homes + rng.normal(0, 0.4, (FRAMES, len(homes), 2)).cumsum(axis=0)
    radii, masks = rng.uniform(8, 9.5, len(homes)), np.zeros((FRAMES, 260, 260), np.uint8)
    for frame, mask in enumerate(masks):
        for label, ((a, b), radius) in enumerate(zip(places[frame], radii, strict=True), 1):
            mask[(y - a) ** 2 + (x - b) ** 2 < radius**2] = label
        spoil(mask, frame)
    return masks


def faults(tracks):
    marked = tracks.cells.dropna(subset="mask_fault")
    return set(zip(marked.frame, marked.label, marked.mask_fault, strict=True))


def assert_one_track_a_cell(tracks):
    assert not tracks.links.duplicated(["source_frame", "source_label"]).any()
    cells = tracks.cells[(tracks.cells.label < 99) & tracks.cells.mask_fault.isna()]
    assert (cells.groupby("label").track_id.nunique() == 1).all()


@pytest.mark.parametrize("length", [1, 3, 5, 12])
def test_both_tracks_come_through_a_merge(length):
    def merge(mask, frame):
        mask[(mask == 2) & (4 <= frame < 4 + length)] = 1

    tracks = link_timelapse(masks_of(merge))
    assert_one_track_a_cell(tracks)
    assert faults(tracks) == {(frame, 1, "merged") for frame in range(4, 4 + length)}


def test_two_cells_that_share_a_mask_from_the_first_frame_are_not_sisters():
    def merge(mask, frame):
        mask[(mask == 2) & (frame < 4)] = 1

    tracks = link_timelapse(masks_of(merge))
    assert_one_track_a_cell(tracks)
    assert faults(tracks) == {(frame, 1, "merged") for frame in range(4)}


@pytest.mark.parametrize("length", [1, 3, 5])
def test_a_cell_in_two_pieces_does_not_divide(length):
    def split(mask, frame):
        rows = np.nonzero(mask == 5)[0]
        mask[int(rows.mean()) + 2 :][(mask[int(rows.mean()) + 2 :] == 5) & (4 <= frame < 4 + length)] = 99

    tracks = link_timelapse(masks_of(split))
    assert_one_track_a_cell(tracks)
    assert faults(tracks) == {
        (frame, label, "fragment") for frame in range(4, 4 + length) for label in (5, 99)
    }


def test_a_speck_is_marked_and_sound_masks_are_not():
    def speck(mask, frame):
        mask[60:64, 128:132] = 99 * (frame in (6, 7))

    assert faults(link_timelapse(masks_of(speck))) == {(6, 99, "spurious"), (7, 99, "spurious")}
    assert faults(link_timelapse(masks_of(lambda *_: None))) == set()


def test_a_graph_of_cells_without_faults_can_be_written():
    graph = link_timelapse(masks_of(lambda *_: None)).to_networkx()
    assert len(networkx.parse_graphml("".join(networkx.generate_graphml(graph)))) == len(graph) > 0


def test_pieces_that_the_sequence_ends_on_are_judged_by_those_that_fused():
    def split(mask, frame):
        for label, first in (4, 2), (5, 3), (9, 5), (12, 7), (13, FRAMES - 2):
            if first <= frame < first + 3:
                below = mask[int(np.nonzero(mask == label)[0].mean()) + 2 :]
                below[below == label] = 100 + label

    tracks = link_timelapse(masks_of(split))
    assert_one_track_a_cell(tracks)
    assert {(FRAMES - 1, 13, "fragment"), (FRAMES - 1, 113, "fragment")} <= faults(tracks)
