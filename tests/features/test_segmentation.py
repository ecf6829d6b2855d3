from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from scipy.spatial import cKDTree
from skimage.draw import ellipse
from skimage.measure import regionprops

from bench.nucleus_cases import matches, speckled
from cellweave.cli import main
from cellweave.errors import InputError, MissingExtraError
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render
from cellweave.features.measure import measure
from cellweave.features.segmenters.ellipses import _misfit, _sums
from cellweave.features.segmenters.nuclei import segment_nuclei
from cellweave.io.images.masks import open_masks
from cellweave.pipeline.inputs import segmentation
from cellweave.pipeline.inputs.segmentation import segment


def found_share(mask, points):
    """F1 of centroids that lie within three pixels of a true one."""
    centroids = measure(mask).centroid
    return 2 * (cKDTree(centroids).query(points)[0] < 3).sum() / (len(points) + len(centroids))


@pytest.fixture(scope="module")
def culture():
    simulation = simulate_timelapse(60, 1)
    return simulation.points, render(simulation).images[0]


@pytest.mark.parametrize("kind", ["16-bit", "8-bit", "float with NaN", "dark on light RGB", "uneven light"])
def test_touching_nuclei_are_found(culture, kind):
    points, image = culture
    scaled = image / image.max()
    image = {
        "16-bit": image,
        "8-bit": (255 * scaled).astype(np.uint8),
        "float with NaN": np.where(np.random.default_rng(0).random(image.shape) < 0.01, np.nan, scaled),
        "dark on light RGB": (255 - scaled[..., None] * [200, 220, 90]).astype(np.uint8),
        "uneven light": image + np.linspace(0, 400, image.shape[1]),
    }[kind]
    (mask,) = segment([image], method="nuclei").masks
    assert found_share(mask, points) > 0.95


def ellipses(*extra):
    """Sixteen lone nuclei, and more from (y, x, radius, radius, angle)."""
    mask = np.zeros((240, 340), np.uint8)
    lone = [(30 + 60 * (k // 4), 30 + 60 * (k % 4), 12, 16, k) for k in range(16)]
    for label, (*shape, angle) in enumerate([*lone, *extra], 1):
        mask[ellipse(*shape, rotation=angle)] = label
    return mask


def photograph(light, noise=2):
    return np.random.default_rng(0).normal(20 + ndimage.gaussian_filter(light * 1.0, 1), noise)


@pytest.mark.parametrize("contrast", [3, 4])
def test_speckled_nuclei_are_found_whole(contrast, tmp_path, capsys):
    truth = ellipses()
    tifffile.imwrite(tmp_path / "mouse.tif", photograph(speckled(truth, 100.0 * (truth > 0), contrast)))
    assert (
        main(["segment", str(tmp_path / "mouse.tif"), "--method", "nuclei", "-o", str(tmp_path / "m")]) == 0
    )
    found = open_masks(tmp_path / "m")[0]
    assert len(matches(found, truth)) == found.max() == 16
    assert np.count_nonzero(found) == pytest.approx(np.count_nonzero(truth), rel=0.1)
    assert "speckles" in capsys.readouterr().out


def test_small_nuclei_in_a_glowing_tissue_are_no_speckles():
    y, x = np.indices((300, 300))
    tissue = np.abs(y - 150 - 80 * np.sin(x / 30)) < 45
    points = np.argwhere(ndimage.binary_erosion(tissue, iterations=5) & (y % 14 == 0) & (x % 14 == 0))
    near = cKDTree(points).query(np.dstack([y, x]))[0]
    image = photograph(15 * tissue + 200 * np.exp(-(near**2) / 12))
    assert found_share(segment_nuclei(image[..., None]), points) > 0.85


def test_two_nuclei_with_no_neck_are_parted_and_a_large_one_is_not():
    truth = ellipses((50, 280, 19, 11, 0.45), (50, 296, 19, 11, -0.45), (170, 290, 30, 17, 1))
    found = segment_nuclei(photograph(100 * (truth > 0))[..., None])
    assert len(matches(found, truth)) == found.max() == 19


def test_a_masks_misfit_is_what_it_lacks_of_its_own_ellipse():
    mask = ellipses((50, 280, 19, 11, 0.45))
    mask[100:140, 260:290] = 18
    y, x = np.nonzero(mask)
    found = _misfit(_sums(y * 1.0, x * 1.0, mask[y, x].astype(int), 19))[1:]
    slow = [np.pi * own.axis_major_length * own.axis_minor_length / 4 - own.area for own in regionprops(mask)]
    assert found == pytest.approx(slow, abs=1.5) and found[17] == pytest.approx(1200 * (np.pi / 3 - 1))


def test_a_long_nucleus_with_a_dim_waist_is_one():
    truth = ellipses((120, 290, 30, 9, 0))
    waist = 1 - 0.45 * np.exp(-((np.arange(240)[:, None] - 120) ** 2) / 100)
    found = segment_nuclei(photograph(100 * (truth > 0) * waist)[..., None])
    assert len(matches(found, truth)) == found.max() == 17


def test_a_nucleus_at_the_limit_of_detection_is_found_whole():
    truth = ellipses((120, 290, 12, 16, 0))
    found = segment_nuclei(photograph(np.where(truth == 17, 70, 1000 * (truth > 0)), 20)[..., None])
    assert np.mean(found[truth == 17] == found[120, 290]) > 0.7 and found[120, 290]


@pytest.mark.parametrize("shape", [(1, 1, 1), (200, 200, 1), (3, 50, 50, 2)])
def test_blank_and_noisy_frames_hold_no_nuclei(shape):
    for image in (np.ones(shape), np.random.default_rng(0).poisson(0.3, shape)):
        assert not segment_nuclei(image).any()


def test_command_keeps_order_depth_and_voxel_size(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(segmentation, "find_spec", lambda _: None)
    simulation = simulate_timelapse(20, 2, dimensions=3)
    paths = [tmp_path / "zebra.tif", tmp_path / "ant.tif"]
    for path, image in zip(paths, render(simulation).images, strict=True):
        metadata = {"axes": "ZYX", "spacing": 1.0, "unit": "um"}
        tifffile.imwrite(path, image[::2], imagej=True, resolution=(2, 2), metadata=metadata)
    assert main(["segment", *map(str, paths), "-o", str(tmp_path / "masks")]) == 0
    assert "weight-free" in capsys.readouterr().out
    masks = open_masks(tmp_path / "masks")
    assert masks.calibration(0).spacing(3) == (1.0, 0.5, 0.5)
    for frame in (0, 1):
        assert found_share(masks[frame], simulation.points[simulation.rows(frame)] / [2, 1, 1]) > 0.85


def test_bad_settings_name_the_cause(culture, monkeypatch):
    with pytest.raises(InputError, match="channels 0 to 0"):
        list(segment([culture[1]], method="nuclei", channels=[1]).masks)
    with pytest.raises(InputError, match="diameter"):
        segment([culture[1]], diameter=-3)
    monkeypatch.setattr("cellweave.errors.find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"\[cellpose\]"):
        segment([culture[1]], method="cellpose")


@pytest.fixture
def cellpose_models(monkeypatch):
    """Cellpose's real code, with a small encoder in place of its 300-million-weight one."""
    models = pytest.importorskip("cellpose.models")
    from cellpose import vit
    from segment_anything.modeling import ImageEncoderViT

    def small(_):
        return SimpleNamespace(image_encoder=ImageEncoderViT(embed_dim=64, depth=0, out_chans=128))

    monkeypatch.setitem(vit.sam_model_registry, "vit_l", small)
    return models


def test_cellpose_segments_with_a_users_weights(cellpose_models, tmp_path):
    import torch
    from cellpose import dynamics, vit

    centres = np.array([[44, 60], [100, 180], [172, 76], [196, 164]])
    distance = np.linalg.norm(np.moveaxis(np.mgrid[:256, :256], 0, -1)[:, :, None] - centres, axis=-1)
    truth = np.where(distance.min(-1) < 13, distance.argmin(-1) + 1, 0)
    image = np.maximum(1 - (distance.min(-1) / 14) ** 2, 0).astype(np.float32)
    # Fit the last layer to Cellpose's own flows for this image, by least squares.
    torch.manual_seed(0)
    net = vit.CPSAM().eval()
    seen = []
    net.out.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0].flatten(1).T))
    flows = dynamics.labels_to_flows([truth])[0][2:]
    wanted = torch.tensor(np.concatenate([5 * flows, [10.0 * (truth > 0) - 5]]), dtype=torch.float32)
    with torch.no_grad():
        net(torch.tensor(image / np.percentile(image, 99))[None, None].float())
        patches = torch.pixel_unshuffle(wanted, 8).flatten(1).T
        ridge = seen[0].double().T @ seen[0].double() + 0.1 * torch.eye(128)
        net.out.weight[..., 0, 0] = torch.linalg.solve(ridge, seen[0].double().T @ patches.double()).T
        net.out.bias[:] = 0
    net.save_model(tmp_path / "weights")

    masks, method = segment([image[8:-8, 8:-8]], model=tmp_path / "weights")
    assert method.startswith("Cellpose (weights")
    assert found_share(next(masks), centres - 8) == 1


def test_cellpose_without_weights_says_so(cellpose_models, culture, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(cellpose_models, "MODEL_DIR", tmp_path)
    monkeypatch.setattr(cellpose_models.utils, "download_url_to_file", offline)
    images = [culture[1]]
    assert "could not load its weights (no network)" in segment(images).method
    with pytest.raises(InputError, match="--method nuclei"):
        segment(images, method="cellpose")
    with pytest.raises(InputError, match="neither a file nor"):
        segment(images, model="cyto9")
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(InputError, match="could not load"):
        segment(images, model=tmp_path / "junk")
