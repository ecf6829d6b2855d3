import numpy as np
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.color import rgb_from_hax, rgb_from_hed, rgb_from_hpx, rgb_from_rbd
from skimage.segmentation import watershed as flooded

from cellweave import link_sections, segment
from cellweave.features.measure import measure
from cellweave.features.rings import rings
from cellweave.features.segmenters.basins import depth, watershed
from cellweave.io.images.masks import open_masks
from cellweave.transforms.filters import blur

NUCLEI = ("--method", "nuclei")


def found_once(mask, points):
    centroids = measure(mask).centroid
    return len(centroids) == len(points) and KDTree(centroids).query(points)[0].max() < 1.5


@pytest.mark.parametrize("step", [(1, 1), (2.5, 1, 1)])
def test_the_kernels_agree_with_the_libraries(step):
    field = np.random.default_rng(0).normal(size=(12, 40, 50)[-len(step) :]).astype(np.float32)
    smooth = blur(field, sigma := 3 / np.array(step))
    assert np.allclose(smooth, ndimage.gaussian_filter(field, sigma, mode="nearest", truncate=3), atol=1e-5)
    inside = smooth > smooth.std()
    assert np.allclose(depth(inside, np.array(step)), ndimage.distance_transform_edt(inside, step))
    slow = flooded(-smooth, mask=inside, connectivity=len(step))
    index, basin = watershed(smooth, inside, 0)
    assert basin.max() + 1 == slow.max()
    assert (
        np.mean(
            np.bincount(basin, slow.ravel()[index])[basin] / np.bincount(basin)[basin] - slow.ravel()[index]
            < 1
        )
        > 0.9
    )
    labels, count = ndimage.label(inside, np.ones((3,) * len(step)))
    assert watershed(smooth, inside, np.inf)[1].max() + 1 == count
    distances = np.array([ndimage.distance_transform_edt(labels != k, step) for k in range(1, count + 1)])
    around, least = rings(labels, 4, step), distances.min(axis=0)
    assert np.array_equal(around > 0, (least > 0) & (least <= 4))
    assert np.allclose(distances[(around[around > 0] - 1, *around.nonzero())], least[around > 0])


def test_a_slide_is_segmented_in_tiles_by_its_named_channel(rounds, in_tiles, run, tmp_path):
    assert "by its name 'DAPI'" in run("segment", *rounds.files, *NUCLEI, "-o", tmp_path / "masks")
    masks = open_masks(tmp_path / "masks")
    assert len(masks) == 2 and (tmp_path / "masks/overlay.jpg").exists()
    assert found_once(masks[0], rounds.points[0]) and masks.calibration(0).pixel_size == (0.5, 0.5)


def test_an_unnamed_nuclear_channel_is_found(rounds):
    image = np.moveaxis(tifffile.imread(rounds.files[0])[::-1], 0, -1)
    assert found_once(next(segment([image], method="nuclei").masks), rounds.points[0])


@pytest.mark.parametrize(("other", "name"), [(1, "Eosin"), (2, "DAB")])
def test_brightfield_is_segmented_and_measured_by_its_stains(rounds, other, name):
    nuclei = (tifffile.imread(rounds.files[0])[0] > 450).astype(float)
    vectors = rgb_from_hed / np.linalg.norm(rgb_from_hed, axis=1, keepdims=True)
    tissue = np.hypot(*(np.indices(nuclei.shape) - 450)) < 460
    density = 0.7 * nuclei[..., None] * vectors[0] + 0.25 * tissue[..., None] * vectors[other]
    picture = np.rint(245 * 10**-density).astype(np.uint8)
    (mask,) = segment([picture], method="nuclei").masks
    assert found_once(mask, rounds.points[0])
    tracks = link_sections([mask] * 2, images=[picture] * 2, ring=4)
    means = tracks.cells.filter(like="intensity").median()
    assert tracks.run["channels"][0] == ["Haematoxylin", name]
    assert means.tolist() == pytest.approx([0.7, 0.25, 0, 0.25], abs=0.08)
    assert "other stains" not in str(tracks.run["assumptions"])


@pytest.mark.parametrize(
    ("colour", "share", "name", "said"),
    [
        (rgb_from_hax[1], 0.2, "AEC", "may be DAB"),
        (rgb_from_rbd[0], 0.2, "Fast red", "may be eosin"),
        (rgb_from_hpx[1], 0.2, "PAS", "may be eosin"),
        (rgb_from_hpx[1], 0.9, "Eosin", "may be PAS"),
        ([0.216, 0.801, 0.558], 0.9, "Eosin", "fast red or"),
    ],
)
def test_red_stains_are_named_and_kept_out_of_the_haematoxylin(colour, share, name, said):
    second, mask = np.arange(100)[:, None, None] < 100 * share, np.zeros((100, 60), np.uint8)
    mask[5:15, 5:15], mask[92:99, 20:30] = 1, 2
    blue, red = (np.array(own) / np.linalg.norm(own) for own in (rgb_from_hed[0], colour))
    picture = np.rint(255 * 10 ** -np.tile(0.24 * blue + 0.2 * second * red, (1, 60, 1))).astype(np.uint8)
    tracks = link_sections([mask] * 2, images=[picture] * 2)
    assert tracks.run["channels"][0] == ["Haematoxylin", name]
    assert np.allclose(tracks.cells.filter(like="intensity")[:2], [[0.24, 0.2], [0.24, 0]], atol=0.02)
    assert said in str(tracks.run["assumptions"]) and "other stains" not in str(tracks.run["assumptions"])


def test_a_trichrome_does_not_pass_for_haematoxylin_and_eosin():
    rng, blue_and_red = np.random.default_rng(0), np.array([[0.8, 0.59, 0.1], [0.1, 0.74, 0.67]])
    picture = 250 * 10 ** -(blue_and_red[rng.integers(2, size=(60, 60))] * rng.uniform(0, 0.6, (60, 60, 1)))
    mask = np.zeros((60, 60), np.uint8)
    mask[5:15, 5:15], mask[30:40, 20:30] = 1, 2
    tracks = link_sections([mask] * 2, images=[picture.astype(np.uint8)] * 2)
    assert sum("other stains" in note for note in tracks.run["assumptions"]) == 1


def test_rings_and_debris_are_the_same_in_tiles(rounds, request):
    masks = list(segment(rounds.files, method="nuclei").masks)
    masks[0][:2, :2] = 60000
    whole = link_sections(masks, images=rounds.files, ring=5, min_area=10).cells
    request.getfixturevalue("in_tiles")
    tiled = link_sections(masks, images=rounds.files, ring=5, min_area=10).cells
    assert np.allclose(tiled, whole) and 60000 not in set(whole.label)
    assert whole.ring_intensity_0.median() < 0.3 * whole.intensity_0.median()


def test_what_cannot_be_nuclei_is_refused(rounds, run, tmp_path):
    noise = np.random.default_rng(0).normal(size=(300, 300))
    tifffile.imwrite(tmp_path / "glass.tif", 100 + noise)
    tifffile.imwrite(tmp_path / "fibres.tif", ndimage.gaussian_filter(noise, (1.5, 40)).clip(0))
    output = (*NUCLEI, "-o", tmp_path / "masks")
    assert "no tissue" in run("segment", tmp_path / "glass.tif", *output, status=1)
    assert "does not show nuclei" in run("segment", tmp_path / "fibres.tif", *output, status=1)
    assert "(DAPI, Ki67)" in run("segment", *rounds.files, "--channels", "cd3", *output, status=1)
    assert not (tmp_path / "masks").exists()


def test_a_small_piece_of_tissue_is_found_on_its_glass(rounds, in_tiles, monkeypatch):
    monkeypatch.setattr("cellweave.io.images.planes._SAMPLE_SIDE", 128)
    slide = np.random.default_rng(0).normal(100, 12, (900, 900))
    slide[300:500, 300:500] = tifffile.imread(rounds.files[0])[0, 300:500, 300:500]
    assert next(segment([slide], method="nuclei").masks).max() > 20
