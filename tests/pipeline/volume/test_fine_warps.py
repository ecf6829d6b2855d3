"""Warps that are too fine for the sample of the tracks. A small sample stands in for a large section."""

import numpy as np
import pytest
from small_blocks import shrink, tables_in

import cellweave
from bench.volume import position_error
from cellweave import Transform
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.volume import fine_field, stack
from cellweave.pipeline.volume.fine_field import Field, Lattice, fit_field


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(stack, "_TRACKS_A_SECTION", (100, 100))


def waves(points, rng):
    """Each is some fifteen cells long."""
    return 10 * np.sin(points @ np.linalg.qr(rng.normal(size=(2, 2)))[0] / 95 + rng.uniform(0, 7, 2))


def test_all_the_links_align_what_the_sample_cannot(with_links):
    tissue = simulate_tissue(3000, 8, warp=1, turn=True, mirror=0.3, missed=0.05)
    found = cellweave.reconstruct(with_links(tissue.cells, tissue.links))
    assert found.sections["residual"].max() < 1.1
    assert not found.sections["out_of_order"].any()


def test_sections_that_lie_in_place_take_their_mean_shape(with_links, monkeypatch):
    tissue, rng = simulate_tissue(3000, 12), np.random.default_rng(0)
    cells = tissue.cells.copy()
    for rows in map(tissue.rows, range(12)):
        cells.loc[cells.index[rows], ["y", "x"]] += waves(tissue.points[rows], rng)
    monkeypatch.setattr(stack, "_SAMPLED_CELLS", 0)
    monkeypatch.setattr(stack, "_TRACKS_A_SECTION", (25, 3000))
    found = cellweave.reconstruct(with_links(cells, tissue.links))
    assert found.sections["residual"].max() < 1.1
    before, after = (
        position_error(own[["y", "x"]].to_numpy(), tissue.aligned) for own in (cells, found.aligned)
    )
    assert after < 0.5 * before


def test_a_large_stack_that_is_aligned_stays_as_it_is(with_links):
    tissue = simulate_tissue(1000, 4)
    found = cellweave.reconstruct(with_links(tissue.cells, tissue.links))
    np.testing.assert_array_equal(found.aligned[["y", "x"]], tissue.points)


def test_fields_on_disk_give_the_same_across_a_blank_and_a_ruined_section(tmp_path, monkeypatch):
    cells = simulate_tissue(1500, 8, warp=1, turn=True, missed=0.05).cells
    cells = cells.query("frame != 2 and (frame != 5 or label < 4)")
    expected = cellweave.reconstruct(cellweave.link_sections(cells), threads=1)
    expected.save(tmp_path / "whole")
    assert expected.sections["residual"].drop(4).max() < 1.1
    shrink(monkeypatch, 1)
    tracks = cellweave.link_sections(cells, store=tmp_path / "store")
    cellweave.reconstruct(tracks, threads=2, store=tmp_path / "store").save(tmp_path / "blocks")
    assert tracks.stored and tables_in(tmp_path / "blocks") == tables_in(tmp_path / "whole")
    saved = Transform.load(tmp_path / "blocks/transforms/frame_0003.npz")
    points, placed = (
        own.query("frame == 3")[["y", "x"]].to_numpy() for own in (tracks.cells, expected.aligned)
    )
    np.testing.assert_allclose(saved(points), placed)
    np.testing.assert_allclose(saved.inverse()(placed), points, atol=0.1)


def test_a_field_follows_clustered_tissue_and_no_wrong_links():
    rng = np.random.default_rng(0)
    points = rng.uniform(0, 1500, (2, 1500, 2)) + np.array([0, 3000])[:, None, None]
    points = points.reshape(-1, 2)
    true = waves(points, rng)
    shifts = (
        true
        + rng.normal(0, 0.3, true.shape)
        + rng.normal(0, 500, true.shape) * (rng.random((3000, 1)) < 0.05)
    )
    assert np.median(fit_field(Lattice.over(points), points, shifts).squared_errors(points, true)) < 0.5**2


def test_the_kernels_solve_the_normal_equations(monkeypatch):
    monkeypatch.setattr(fine_field, "_SWEEPS", 500)
    rng = np.random.default_rng(0)
    points, shifts, start = (
        rng.uniform(0, 1, (60, 2)) * [3, 4],
        rng.normal(size=(60, 2)),
        rng.normal(size=(4, 5, 2)),
    )
    hats = np.maximum(1 - np.abs(points[:, None] - np.array(list(np.ndindex(4, 5)))), 0).prod(axis=2)
    weighted = hats.T / (1 + ((hats @ start.reshape(-1, 2) - shifts) ** 2).sum(axis=1) / 9)
    matrix = weighted @ hats
    for order, weight in (1, fine_field._STRETCHING), (2, fine_field._BENDING):
        for axis in range(2):
            differences = np.diff(np.eye(20).reshape(4, 5, 20), order, axis).reshape(-1, 20)
            matrix += weight * differences.T @ differences
    field = Field(Lattice(np.zeros(2), np.ptp(points, axis=0), 1.0), 0, start)
    found = fine_field._improved(field, points, shifts, 1.0).nodes.reshape(-1, 2)
    np.testing.assert_allclose(found, np.linalg.solve(matrix, weighted @ shifts), atol=1e-6)
