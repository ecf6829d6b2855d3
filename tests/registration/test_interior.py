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


def test_a_round_object_is_turned_by_its_faint_pattern():
    y, x = np.mgrid[-1:1:280j, -1:1:280j]
    body = ndimage.gaussian_filter(1.0 * (np.hypot(y, x) < 0.95), 1)
    pattern = ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 0.05, body.shape), 1)
    moved = ndimage.rotate(pattern, 25, reshape=False)
    found = register([body * (1 + pattern), body * (1 + moved) * (np.abs(np.arctan2(y, x)) > 0.3)])
    along = np.diff(found.transforms[1]([[140, 70], [140, 130]]), axis=0)[0]
    assert np.degrees(np.arctan2(*along)) == pytest.approx(25, abs=0.5)


def turned(degrees, contrast, width=0.75, mirrored=False, pattern=1):
    """A disc or an ellipse under noise, and the place in it of each pixel."""
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    place = (x + (-1j if mirrored else 1j) * y) * np.exp(1j * np.radians(degrees))
    body = np.clip(50 * (1 - np.hypot(place.real / 0.75, place.imag / width)), 0, 1)
    grain = ndimage.gaussian_filter(np.random.default_rng(pattern).normal(size=(200, 200)), 2)
    grain = ndimage.map_coordinates(grain / grain.std(), 100 + 64 * np.array([place.imag, place.real]))
    noise = np.random.default_rng([degrees, pattern]).normal(0, 0.003, body.shape)
    return ndimage.gaussian_filter(body, 1) * (1 + contrast * grain) + noise, place


@pytest.mark.parametrize("width", [0.75, 0.55])
def test_a_pattern_as_faint_as_the_noise_turns_each_section(width):
    images, places = zip(
        turned(0, 0.003, width), turned(25, 0.003, width), turned(180, 0.003, width, True), strict=True
    )
    result, marks = register(images), np.array([[40, 50], [80, 85]])
    assert all(result.aligned)
    for transform, place in zip(result.transforms, places, strict=True):
        found = ndimage.map_coordinates(places[0], transform(marks).T, order=1)
        assert 64 * np.abs(found - place[tuple(marks.T)]).max() < 0.7


@pytest.mark.parametrize(
    ("contrast", "width", "degrees"), [(0, 0.75, 25), (0, 0.55, 25), (0, 0.55, 180), (0.004, 0.75, 1)]
)
def test_a_turn_that_nothing_shows_is_undetermined(contrast, width, degrees):
    result = register([turned(0, contrast, width)[0], turned(degrees, contrast, width, pattern=2)[0]])
    assert "turn is undetermined" in result.problems[1]


@pytest.mark.parametrize(("width", "aligned"), [(0.55, True), (0.75, False)])
def test_a_plain_object_is_followed_through_a_movie_unless_it_is_round(width, aligned):
    assert register([turned(degrees, 0, width)[0] for degrees in range(3)]).aligned == [
        True,
        aligned,
        aligned,
    ]
