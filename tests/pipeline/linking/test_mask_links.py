import numpy as np
import pytest
from scipy.spatial import KDTree

import cellweave
from bench.neurite_cases import count_errors, neurite_slices
from cellweave.engine import Cells
from cellweave.engine.solve.constraints import Constraints
from cellweave.evaluation.render import render_masks
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.features.packed.footprints import landings, score_poses, take_footprints
from cellweave.io.images.masks import open_masks
from cellweave.pipeline.linking import mask_tiles
from cellweave.pipeline.linking.pairs import link_pair


def mosaic(seeds, side=120):
    return KDTree(seeds).query(np.moveaxis(np.mgrid[:side, :side], 0, -1))[1].astype(np.uint16) + 1


def seeds(seed, count=50):
    return np.random.default_rng(seed).uniform(0, 120, (count, 2))


def test_points_lie_in_their_own_cells_and_estimate_overlap():
    first, second = mosaic(seeds(0)) * np.uint64(2**40), mosaic(seeds(1))
    ours, theirs = take_footprints(first), take_footprints(second)
    y, x = np.moveaxis(ours.points.astype(int), -1, 0)
    assert (first[y, x] == ours.label[:, None]).all()
    exact = [[np.mean(second[first == a] == b) for b in theirs.label] for a in ours.label]
    assert np.abs(landings(ours.points, theirs).toarray() / ours.points.shape[1] - exact).max() < 0.06


def test_pose_scores_match_their_definition():
    ours, theirs = take_footprints(mosaic(seeds(0))), take_footprints(mosaic(seeds(1)))
    pose, out = np.array([[0.8, -0.6, 30.3], [0.6, 0.8, -9.1]]), np.empty(1)
    score_poses(pose[None].copy(), ours.points, ours.area, theirs.raster, theirs.area, out)
    pixels = np.floor(ours.points @ pose[:, :2].T + pose[:, 2] + 0.5 + 1e-9).astype(int)
    hit = np.pad(theirs.raster, 200)[pixels[..., 0] + 200, pixels[..., 1] + 200]
    ratio = ours.area[:, None] / theirs.area[hit[:, 1:] - 1]
    together = ((hit[:, 1:] == hit[:, :-1]) & (hit[:, 1:] > 0)) * np.minimum(ratio, 1 / ratio)
    assert out[0] == pytest.approx(np.average(together.mean(axis=1), weights=ours.area**0.25), rel=0.02)


def test_packed_cells_in_pieces_are_linked_when_turned_and_mirrored():
    """Each cell is three patches far apart, so its centroid is unsteady."""
    places, owner = seeds(2, 90), np.append(0, np.arange(90) % 30 + 1).astype(np.uint16)
    moved = places + np.random.default_rng(3).normal(0, 1.5, places.shape)
    tracks = cellweave.link_sections([owner[mosaic(places)], owner[mosaic(moved)].T[::-1, ::-1]])
    assert "mask_overlap" in tracks.run["pairs"][0]
    assert tracks.links["source_label"].tolist() == tracks.links["target_label"].tolist() == [*range(1, 31)]


@pytest.fixture(scope="module")
def lobed():
    """Of 600 cells, a fifth lose a distant lobe, so that their centroids jump. The second mask is turned."""
    rng = np.random.default_rng(0)
    places = np.array(list(np.ndindex(25, 24))) * 16 + rng.uniform(0, 12, (600, 2))
    first, second = (mosaic(places + rng.normal(0, 0.7, places.shape), 400) for _ in range(2))
    for label in range(1, 600, 5):
        y, x = (places[label - 1] + [0, 45]).astype(int)
        first[y : y + 8, x : x + 8] = label
    return [first, np.rot90(second).copy()]


def right_links(tracks):
    return (tracks.links["source_label"] == tracks.links["target_label"]).sum()


@pytest.mark.parametrize("limit", [{"_MOST_PIXELS": 200**2}, {"_MOST_CELLS": 300}])
def test_large_masks_are_linked_by_overlap_too(lobed, monkeypatch, limit):
    monkeypatch.setattr(mask_tiles, *limit.copy().popitem())
    tracks = cellweave.link_sections(lobed, threads=1)
    assert right_links(tracks) > 590 > right_links(cellweave.link_sections(tracks.cells.iloc[:, :5])) + 20
    assert tracks.links.equals(cellweave.link_sections(lobed, threads=2).links)


def test_tiles_keep_forced_and_forbidden_links(lobed, monkeypatch):
    monkeypatch.setattr(mask_tiles, "_MOST_CELLS", 300)
    frames = cellweave.link_sections(lobed).cells.groupby("frame")
    cells = [Cells(own[["y", "x"]].to_numpy(), own["area"].to_numpy()) for _, own in frames]
    masks = tuple(map(open_masks(lobed).plane, range(2)))
    found = link_pair(*cells, None, None, masks, 1.0, Constraints(np.array([[1, 598]]), np.array([[2, 2]])))
    partner = dict(zip(found["source"], found["target"], strict=True))
    assert partner[1] == 598 and partner.get(2) != 2 and partner[3] == 3
    assert len(set(found["target"])) == len(partner) == len(found["source"])


def test_unrelated_packed_sections_give_no_links():
    assert cellweave.link_sections([mosaic(seeds(seed)) for seed in range(3)]).links.empty


def test_scattered_nuclei_are_linked_as_their_table_is():
    tracks = cellweave.link_sections(render_masks(simulate_tissue(150, 3, turn=True)))
    assert tracks.links.equals(cellweave.link_sections(tracks.cells.iloc[:, :5]).links)


@pytest.mark.parametrize("posed", [False, True])
def test_real_neurites(posed):
    masks, ids = neurite_slices(4, first=200, posed=posed)
    errors, true = count_errors(cellweave.link_sections(masks).links.to_numpy()[:, :4].astype(int), ids)
    assert errors < 0.07 * true
