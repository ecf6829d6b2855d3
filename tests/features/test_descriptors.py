import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from skimage.segmentation import watershed

from bench.library_descriptors import describe_with_libraries
from cellweave.features.descriptors.table import describe
from cellweave.features.descriptors.texture import LEVELS


def blobs(shape, seed=0):
    """Irregular cells that touch one another and the border, on a noisy image with no tied values."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    mask = watershed(-field, mask=field > 0)
    core = ndimage.minimum_filter(mask, 3) == ndimage.maximum_filter(mask, 3)
    mask[~np.isin(mask, mask[core])] = 0
    image = (field - field.min()) * 1e7 + rng.random(shape) * 1e6
    return mask, image.astype(np.int32)


def assert_agree(table, expected, columns, family, **tolerance):
    found = table.filter(regex=columns).to_numpy()
    wanted = np.array([cell[family] for cell in expected]).reshape(len(table), -1)
    np.testing.assert_allclose(found, wanted, **{"atol": 1e-7} | tolerance)


@pytest.mark.parametrize("shape", [(90, 120), (14, 30, 34)])
def test_values_agree_with_the_libraries(shape):
    mask, image = blobs(shape)
    table, expected = describe(mask, image), describe_with_libraries(mask, image, LEVELS)
    assert len(table) > 3
    assert_agree(table, expected, "^haralick", "haralick")
    assert_agree(table, expected, "skeleton_length", "skeleton")
    assert_agree(table, expected, "morphology_area", "area")
    assert_agree(table, expected, "m..or_axis", "axes", atol=0.3)  # ours counts a pixel's own width
    if len(shape) == 2:
        assert_agree(table, expected, "perimeter", "perimeter")
        assert_agree(table, expected, "^zernike", "zernike")
        assert_agree(table, expected, "^fourier", "fourier")
        inner = ~table.index.isin(np.unique(mask[np.pad(np.zeros((86, 116), bool), 2, constant_values=True)]))
        assert_agree(table[inner], np.array(expected)[inner], "^lbp", "lbp")


def test_intensity_agrees_with_a_plain_loop():
    mask, image = blobs((60, 70))
    padded = np.pad(image, 2, "edge").astype(float)
    for label, row in describe(mask, image).iterrows():
        own, values = np.pad(mask == label, 2), image[mask == label]
        core = ndimage.binary_erosion(own)
        drops = [
            (np.roll(padded, step, axis) - np.roll(padded, -2 * step, axis))[own & ~np.roll(own, -step, axis)]
            for axis in (0, 1)
            for step in (1, -1)
        ]
        assert row.intensity_c0_std == pytest.approx(values.std())
        assert row.intensity_c0_max_z == pytest.approx((values.max() - values.mean()) / values.std())
        assert row.intensity_c0_curvature == pytest.approx(
            np.abs(ndimage.laplace(padded))[core].sum() / 4 / max(core.sum(), 1)
        )
        assert row.intensity_c0_edge_drop == pytest.approx(np.concatenate(drops).mean())


def test_turning_and_mirroring_change_only_the_directed_columns():
    mask, image = blobs((60, 70))
    before, after = describe(mask, image), describe(mask.T[::-1, ::-1], image.T[::-1, ::-1])
    fixed = before.columns[~before.columns.str.contains("layout|orientation|skeleton|signal")]
    pd.testing.assert_frame_equal(before[fixed], after[fixed], atol=1e-5)
    assert not np.allclose(before.filter(like="layout"), after.filter(like="layout"))


def awkward_mask():
    mask = np.zeros((40, 50), np.int64)
    mask[0, 0], mask[10:20, 45:], mask[30, 5:25] = 1, 2**40, 3
    mask[2:5, 4:7] = mask[33:40, 30:37] = mask[20, 20] = 4
    return mask


@pytest.mark.parametrize("kind", ["u1", "u2", ">u2", "f2", "f8", "bool", "rgb", "constant", "holes", "nan"])
def test_awkward_cells_and_images_give_finite_values(kind):
    image = np.random.default_rng(0).uniform(1, 200, (40, 50, 3))
    special = {
        "rgb": image.astype("u1"),
        "constant": np.full((40, 50), 0.1),
        "holes": np.where(image[..., 0] > 150, np.nan, image[..., 1]),
        "nan": np.full((40, 50), np.nan),
    }
    image = special[kind] if kind in special else image[..., 0].astype(kind)
    untouched = image.copy()
    table = describe(awkward_mask(), image)
    assert table.index.tolist() == [1, 3, 4, 2**40]
    assert np.isfinite(table.to_numpy()).all()
    assert ("intensity_c2_mean" in table) == (kind == "rgb")
    np.testing.assert_array_equal(image, untouched)
    if kind == "holes":
        assert table.intensity_c0_mean[2**40] == pytest.approx(100, abs=25)


def test_a_cell_in_pieces_has_its_largest_outline_and_all_its_skeletons():
    table = describe(awkward_mask())
    square = describe(np.pad(np.ones((7, 7), int), 1))
    np.testing.assert_allclose(
        table.filter(like="fourier").loc[4], square.filter(like="fourier").loc[1], atol=1e-9
    )
    assert table.skeleton_length[4] >= 3
    assert table.filter(like="skeleton").loc[3].tolist() == [20, 2, 0]


def test_a_ball_in_anisotropic_voxels_is_round():
    z, y, x = np.mgrid[-8:9, -22:23, -22:23]
    ball = describe((np.hypot(3 * z, np.hypot(y, x)) < 20).astype(int), spacing=(3, 1, 1)).iloc[0]
    assert ball.morphology_area == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.02)
    assert ball.morphology_roundness == pytest.approx(1, abs=0.03)
    assert ball.morphology_aspect_ratio == pytest.approx(1, abs=0.03)


def test_a_blank_mask_gives_no_rows():
    assert describe(np.zeros((5, 5), int), np.ones((5, 5))).empty
