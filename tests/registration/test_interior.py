import numpy as np
import pytest
from registration.scenes import tissue
from scipy import ndimage

from cellweave import register


def lobed(seed, contrast):
    y, x = np.mgrid[-1:1:160j, -1:1:160j]
    body = np.hypot(y / 0.6, x / 0.8) < 1 + 0.1 * np.sin(3 * np.arctan2(y, x))
    noise = np.random.default_rng(seed).normal(0, 0.01, body.shape)
    return ndimage.gaussian_filter(body * 1.0, 1.2) * (1 + contrast * (tissue(seed, 160) - 0.5)) + noise


@pytest.mark.parametrize(("contrast", "aligned"), [(0.8, False), (0.0, True)])
def test_another_object_with_the_same_outline_passes_only_if_both_are_plain(contrast, aligned):
    first = lobed(0, contrast)
    result = register([first, np.roll(first, 3, axis=0), lobed(1, contrast)])
    assert list(result.aligned) == [True, True, aligned]
