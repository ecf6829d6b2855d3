import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from cellweave.features.measure import measure, merge

LABELS = st.sampled_from([0, 0, 1, 2, 7, 2**31 + 5, 2**40])
MASKS = arrays(np.int64, array_shapes(min_dims=2, max_dims=3, max_side=9), elements=LABELS)


@given(MASKS)
def test_each_region_equals_its_pixels_measured_one_by_one(mask):
    image = np.random.default_rng(0).random((*mask.shape, 2))
    regions = measure(mask, image)
    assert regions.label.tolist() == sorted(set(mask.ravel()) - {0})
    for row, label in enumerate(regions.label):
        pixels, levels = np.argwhere(mask == label), image[mask == label]
        centred = pixels - pixels.mean(0)
        expected = {
            "area": len(pixels),
            "centroid": pixels.mean(0),
            "covariance": centred.T @ centred / len(pixels),
            "low": pixels.min(0),
            "high": pixels.max(0) + 1,
            "intensity_mean": levels.mean(0),
        }
        for name, value in expected.items():
            np.testing.assert_allclose(getattr(regions, name)[row], value, atol=1e-7, err_msg=name)


@given(MASKS, st.integers(0, 9), st.integers(0, 9))
def test_tiles_add_up_to_the_whole(mask, row, column):
    tiles = [
        measure(mask[..., top:bottom, left:right], origin=(top, left))
        for top, bottom in ((0, row), (row, None))
        for left, right in ((0, column), (column, None))
    ]
    for tiled, whole in zip(merge(tiles), measure(mask), strict=True):
        np.testing.assert_array_equal(tiled, whole)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.sampled_from([np.uint8, np.int64]))
def test_runs_of_every_length(lengths, dtype):
    row = np.repeat(np.arange(1, len(lengths) + 1, dtype=dtype), lengths)
    assert measure(row[None]).area.tolist() == lengths


def test_more_regions_than_one_table_holds():
    mask = np.tile(np.arange(1, 50_001).reshape(250, 200), (2, 1))
    regions = measure(mask)
    assert (regions.area == 2).all() and len(regions.label) == 50_000
    assert regions.centroid[-1].tolist() == [374, 199]
