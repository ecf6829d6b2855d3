import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from cellweave import InputError
from cellweave.cli import main
from cellweave.io.images import ome_zarr, planes
from cellweave.pipeline.exports import canvas
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.volume.reconstruction import reconstruct


@pytest.fixture
def tracks(tissue, rendering, mask_files, with_links):
    images = [file.parent.parent / f"{file.stem}_{'AB'[k % 2]}.tif" for k, file in enumerate(mask_files)]
    for file, image in zip(images, rendering.images, strict=True):
        tifffile.imwrite(file, image, compression="zlib", rowsperstrip=16)
    return with_links(mask_files, tissue.links, images=images)


@pytest.fixture
def volume(tracks, tmp_path):
    tracks.save(tmp_path / "result")
    options = ["--format", "zarr", "--thickness", "4", "--pixel-size", "0.5", "-o", str(tmp_path / "v.zarr")]
    options += ["--markers", *"ABABA"]
    assert main(["export", str(tmp_path / "result"), *options]) == 0
    return tmp_path / "v.zarr"


def test_labels_and_images_lie_at_the_aligned_positions(tracks, volume):
    root = zarr.open_group(volume, mode="r")
    scale, shift = root["labels/cells"].attrs["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    frames = open_frames(volume, images=volume)
    assert (frames.spacing, frames.scale.thickness, frames.unit) == ((0.5, 0.5), 4, "micrometer")
    assert frames.images.channel_names(0) == ["A", "B"]
    aligned = reconstruct(tracks, pixel_size=0.5).aligned.assign(intensity=tracks.cells["intensity"])
    expected, found = aligned.sort_values(["frame", "cell_id"]), frames.table()
    np.testing.assert_array_equal(found[["frame", "label"]], expected[["frame", "cell_id"]])
    places = found[["y", "x"]].to_numpy() * scale["scale"][1:] + shift["translation"][1:]
    assert np.abs(places - expected[["y", "x"]].to_numpy()).max() < 0.3
    assert found.groupby("label")["y"].std().median() < 1
    own = np.where(found["frame"] % 2, found["intensity_1"], found["intensity_0"])
    assert np.median(np.abs(own / expected["intensity"].to_numpy() - 1)) < 0.03
    assert not root["0"][1, 0].any()


def test_small_tiles_give_the_same_volume(tracks, volume, monkeypatch, tmp_path):
    monkeypatch.setattr(planes, "WHOLE_PIXELS", 100)
    monkeypatch.setattr(planes, "TILE_PIXELS", 200_000)
    for module in (canvas, ome_zarr):
        monkeypatch.setattr(module, "CHUNK", 160)
    tracks.export("zarr", tmp_path / "tiled.zarr", markers=list("ABABA"), thickness=4, pixel_size=0.5)
    whole, tiled = (zarr.open_group(path, mode="r") for path in (volume, tmp_path / "tiled.zarr"))
    for name in ("0", "1", "labels/cells/0", "labels/cells/1"):
        assert (whole[name][:] != tiled[name][:]).mean() < 1e-3
    assert len(tiled.attrs["multiscales"][0]["datasets"]) > 2


def test_the_formats_own_validator_and_reader(volume):
    models, reader = pytest.importorskip("ome_zarr_models.v04"), pytest.importorskip("ome_zarr.reader")
    from ome_zarr.io import parse_url

    group = zarr.open_group(volume, mode="r")
    assert models.Image.from_zarr(group).labels.attributes.labels == ["cells"]
    models.ImageLabel.from_zarr(group["labels/cells"])
    image, _, labels = reader.Reader(parse_url(volume))()
    assert image.metadata["channel_names"] == ["A", "B"]
    np.testing.assert_array_equal(labels.data[0].compute(), group["labels/cells/0"][:])


@pytest.fixture
def forked():
    """A trunk that parts into two, beside a cell whose label an unconnected one takes over."""
    masks = np.zeros((2, 30, 40), np.uint8)
    masks[0, 5:15, 5:25], masks[0, 20:25, 5:10] = 1, 2
    masks[1, 5:15, 5:16], masks[1, 5:15, 18:25], masks[1, 20:25, 30:35] = 1, 3, 2
    return masks


@pytest.mark.parametrize(("branches", "ids"), [(False, [1, 3, 4]), (True, [1, 3, 1])])
def test_branches_share_an_id_only_on_request(forked, with_links, tmp_path, branches, ids):
    tracks = with_links(forked, [(0, 1, 1, 1)])
    tracks.export("zarr", tmp_path / "v.zarr", masks=forked, branches=branches)
    labels = zarr.open_array(tmp_path / "v.zarr/labels/cells/0")[:]
    np.testing.assert_array_equal(labels, [forked[0], np.array([0, *ids])[forked[1]]])
    assert len(reconstruct(tracks, masks=forked, branches=branches).markers) == 4 - branches


def test_thick_and_lost_sections_keep_their_depth(forked, with_links, tmp_path):
    sheet = pd.DataFrame({"section": [1, 3], "thickness": [2, 4]})
    with_links(forked, []).export("zarr", tmp_path / "v.zarr", masks=forked, sheet=sheet)
    filled = (zarr.open_array(tmp_path / "v.zarr/0")[:] > 0).sum(axis=(1, 2))
    assert filled.tolist() == [225, 0, 205, 205]


@pytest.mark.parametrize("deep", [False, True])
def test_a_timelapse_is_written_as_it_was_imaged(forked, with_links, tmp_path, deep):
    masks = np.stack([forked] * 5, axis=1) if deep else forked
    images = np.stack([masks * 7, masks + 1], axis=-1)
    tracks = with_links(masks, [(0, 1, 1, 1)], "timelapse")
    tracks.export("zarr", tmp_path / "v.zarr", masks=masks, images=images)
    root = zarr.open_group(tmp_path / "v.zarr", mode="r")
    np.testing.assert_array_equal(root["0"][:], np.moveaxis(images, -1, 1))
    np.testing.assert_array_equal(root["labels/cells/0"][1], np.array([0, 1, 3, 4])[masks[1]])


def test_a_changed_mask_is_refused_and_the_old_volume_stays(tracks, volume, mask_files):
    before = zarr.open_array(volume / "labels/cells/0")[:]
    tifffile.imwrite(mask_files[2], tifffile.imread(mask_files[2])[::-1])
    with pytest.raises(InputError, match="has changed"):
        tracks.export("zarr", volume)
    np.testing.assert_array_equal(zarr.open_array(volume / "labels/cells/0")[:], before)
