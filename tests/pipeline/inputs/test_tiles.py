import pickle

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from cellweave import InputError
from cellweave.io.images import planes
from cellweave.io.images.masks import open_masks
from cellweave.io.images.sequence import open_images
from cellweave.pipeline.inputs.opening import open_frames

LAYOUTS = {
    "plain": {},
    "tiles": {"tile": (32, 48), "compression": "zlib"},
    "strips": {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
    "big": {"tile": (16, 16), "compression": "zstd", "bigtiff": True, "byteorder": ">"},
}


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(planes, "WHOLE_PIXELS", 100)
    monkeypatch.setattr(planes, "TILE_PIXELS", 1500)


@pytest.fixture(scope="module")
def stack():
    rng = np.random.default_rng(0)
    masks = rng.integers(0, 25, (3, 12, 13)).astype(np.uint16).repeat(9, 1).repeat(7, 2)
    images = rng.integers(0, 999, (*masks.shape, 2)).astype(np.uint16)
    return masks, images, open_frames(masks, images=images).table()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiff_tiles_measure_as_the_whole(stack, small_tiles, tmp_path, layout):
    masks, images, whole = stack
    tifffile.imwrite(tmp_path / "m.ome.tif", masks, metadata={"axes": "ZYX"}, **LAYOUTS[layout])
    channels_first = np.moveaxis(images, -1, 1)
    tifffile.imwrite(tmp_path / "i.ome.tif", channels_first, metadata={"axes": "ZCYX"}, **LAYOUTS["strips"])
    frames = open_frames(tmp_path / "m.ome.tif", images=tmp_path / "i.ome.tif")
    assert frames.masks.plane(0).tiled
    pd.testing.assert_frame_equal(frames.table(), whole, check_exact=True)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_a_window_of_a_colour_tiff(small_tiles, tmp_path, planar):
    image = np.random.default_rng(0).integers(0, 255, (70, 90, 3), np.uint8)
    stored = image if planar == "contig" else np.moveaxis(image, -1, 0)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=planar, **LAYOUTS["tiles"])
    plane = open_images(tmp_path / "a.tif", ndim=2, count=1).plane(0)
    assert plane.tiled
    np.testing.assert_array_equal(plane[slice(30, 99), slice(47, 50)], image[30:, 47:50])


@pytest.mark.parametrize("kind", ["npy", "zarr", "dask", "array"])
def test_lazy_arrays_measure_as_the_whole(stack, small_tiles, tmp_path, kind):
    masks, images, whole = stack
    if kind == "npy":
        np.save(masks := tmp_path / "m.npy", stack[0])
    elif kind == "zarr":
        zarr.create_array(masks := tmp_path / "m.zarr", data=stack[0], chunks=(1, 50, 50))
    elif kind == "dask":
        masks = pytest.importorskip("dask.array").from_array(masks, (1, 50, 50))
    pd.testing.assert_frame_equal(open_frames(masks, images=images).table(), whole, check_exact=True)


def test_a_large_frame_is_never_read_whole(stack, small_tiles):
    class Watched:
        shape, dtype, largest = stack[0].shape, stack[0].dtype, 0

        def __getitem__(self, index):
            self.largest = max(self.largest, stack[0][index].size)
            return stack[0][index]

    open_frames(watched := Watched()).table()
    assert 0 < watched.largest <= 1500


def test_a_large_binary_mask_is_labelled_across_tiles(small_tiles):
    mask = np.zeros((2, 100, 100), np.uint8)
    mask[:, 10:90, 10:50] = mask[:, 10:90, 60:70] = 255
    assert open_frames(mask).table()["area"].tolist() == [3200, 800] * 2


def test_a_plane_travels_without_its_stack():
    masks = np.random.default_rng(0).integers(0, 9, (60, 50, 50), np.uint8)
    packed = pickle.dumps(open_masks(masks).plane(7))
    assert len(packed) < masks.nbytes / 10
    np.testing.assert_array_equal(pickle.loads(packed).read(), masks[7])


def test_ome_zarr_of_version_5_with_units(stack, tmp_path):
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [40, 500, 500]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    group = zarr.create_group(tmp_path / "a.ome.zarr", attributes={"ome": ome})
    group.create_array("s0", data=stack[0])
    frames = open_frames(tmp_path / "a.ome.zarr")
    assert (frames.spacing, frames.unit, frames.scale.thickness) == ((0.5, 0.5), "micrometer", 0.04)
    pd.testing.assert_frame_equal(frames.table(), stack[2].iloc[:, :5])
    next(file for file in (tmp_path / "a.ome.zarr/s0/c").rglob("*") if file.is_file()).write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        open_frames(tmp_path / "a.ome.zarr").table()
