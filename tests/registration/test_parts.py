"""Kernels against slow twins, the contour method, and the paper's errors."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from registration.scenes import pose, tissue
from scipy import ndimage

from cellweave.evaluation.landmarks import frechet_distance, registration_errors
from cellweave.evaluation.nucleus import simulate_nucleus
from cellweave.pipeline.warps.register import register
from cellweave.registration.contour import deform
from cellweave.registration.kernels import block_sums
from cellweave.registration.preprocessing import prepare
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp
from cellweave.transforms.filters import blur

sides = st.integers(1, 30)


@given(sides, sides, st.floats(0.3, 8))
def test_blur_matches_scipy(rows, columns, sigma):
    image = np.random.default_rng(0).random((rows, columns))
    expected = ndimage.gaussian_filter(image, sigma, mode="nearest", truncate=3)
    np.testing.assert_allclose(blur(image, sigma), expected, atol=1e-5)


@given(sides, sides)
def test_block_sums_match_numpy(rows, columns):
    f, m = np.random.default_rng(0).normal(size=(2, rows, columns)).astype(np.float32)
    f[f > 2], m[m > 2] = np.nan, np.nan
    y, x = (slope[1:-1, 1:-1] for slope in np.gradient(np.pad(f, 1, constant_values=np.nan)))
    terms = np.array([1 + 0 * f, f * f, m * m, f * m, y * f, x * f, y * m, x * m, y * y, y * x, x * x])
    terms[:, np.isnan(terms).any(axis=0)] = 0
    expected = np.add.reduceat(np.add.reduceat(terms, range(0, rows, 4), 1), range(0, columns, 4), 2)
    sums = np.empty_like(expected)
    block_sums(f, m, sums)
    np.testing.assert_allclose(sums, expected, atol=1e-4)


def test_a_warp_reads_the_frame_where_its_transform_says():
    warp, moving = Warp.near((120, 100), pose(1.0, bend=4)), Pyramid(tissue(0).astype(np.float32))
    expected = warp.transform().apply_to_image(moving.detail(0), (120, 100), fill=np.nan)
    difference = np.abs(warp.pull(moving, 0) - expected)
    assert np.nanmax(difference) < 1e-3 and np.isfinite(difference).mean() > 0.7


def test_a_warp_refuses_to_fold():
    warp = Warp.affine((64, 64), np.eye(2, 3)).with_knots(16)
    change = np.zeros_like(warp.coefficients)
    change[0, 3] = 40
    assert 0 < warp.moved(change).coefficients.max() < 40
    assert warp.moved(10 * change) is None


def test_the_corners_of_a_turned_image_are_left_out_but_a_dark_background_is_not():
    turned = pose(0.5, centre=(80, 80), bend=0).apply_to_image(tissue(0) + 1, (160, 160))
    assert np.isnan(prepare(turned).grey[turned == 0]).all()
    assert np.isfinite(prepare(np.pad(tissue(0) + 1, 20)).grey).all()


def test_the_elastic_sheet_matches_an_exact_solution():
    # Kolosov's formula with the potential z^2; kappa is 3 - 4 nu in plane strain.
    def exact(z):
        return z + 0.002 * ((3 - 4 * 0.4) * z**2 - 2 * z * z.conj())

    rim, inside = 50 * np.exp(2j * np.pi * np.arange(96) / 96), np.array([0, 20, 10 - 30j])
    np.testing.assert_allclose(deform(rim, exact(rim), inside), exact(inside), atol=0.1)


def test_the_contour_method_follows_the_outline_past_an_empty_mask():
    images, masks, points = simulate_nucleus(6, 128, strain=2, jitter=3)
    masks[2] = 0
    results = [register(images, masks=masks, method="contour", refine=refine) for refine in (False, True)]
    assert results[0].problems == ["", "", "its mask is empty", "", "", ""]
    points = points[points["frame"] != 2]
    before, after, refined = (
        registration_errors(t)["boundary"] for t in (points, *(r.carry(points) for r in results))
    )
    assert refined < after < before / 3


@given(st.integers(1, 6), st.integers(1, 6))
def test_frechet_matches_its_definition(n, m):
    first, second = np.split(np.random.default_rng(n * m).normal(size=(n + m, 2)), [n])

    @cache
    def leash(i, j):
        if i < 0 or j < 0:
            return 0 if i == j else np.inf
        return max(
            np.linalg.norm(first[i] - second[j]), min(leash(i - 1, j), leash(i, j - 1), leash(i - 1, j - 1))
        )

    assert frechet_distance(first, second) == pytest.approx(leash(n - 1, m - 1))


def test_errors_are_means_over_the_other_frames():
    rows = [(0, "inner", 0, 0, 0), (1, "inner", 0, 3, 4), (2, "inner", 0, 0, 1)]
    rows += [(0, "line", 0, 0, 0), (0, "line", 0, 0, 9), (1, "line", 0, 1, 0), (1, "line", 0, 2, 9)]
    assert registration_errors(pd.DataFrame(rows, columns=["frame", "kind", "id", "y", "x"])) == {
        "inner": 3,
        "line": 2,
    }
