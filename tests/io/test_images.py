import pickle
import tracemalloc

import numpy as np
import pytest
import tifffile
from opened import engine_cells
from PIL import Image

from cellweave.errors import InputError
from cellweave.io.images.masks import open_masks
from cellweave.io.images.sequence import open_images
from cellweave.pipeline.inputs.opening import open_frames

GREY = {"photometric": "minisblack"}


def append_pages(path, stack):
    for plane in stack:
        tifffile.imwrite(path, plane, append=True)


STACKS = {
    "plain": lambda path, stack: tifffile.imwrite(path, stack),
    "compressed": lambda path, stack: tifffile.imwrite(path, stack, compression="zlib"),
    "tiled bigtiff": lambda path, stack: tifffile.imwrite(path, stack, bigtiff=True, tile=(16, 16)),
    "no metadata": lambda path, stack: tifffile.imwrite(path, stack, metadata=None, compression="lzw"),
    "big endian": lambda path, stack: tifffile.imwrite(path, stack, byteorder=">"),
    "imagej": lambda path, stack: tifffile.imwrite(path, stack, imagej=True),
    "imagej, one page": lambda path, stack: tifffile.imwrite(path, stack, imagej=True, truncate=True),
    "ome": lambda path, stack: tifffile.imwrite(path, stack, ome=True, metadata={"axes": "ZYX"}),
    "page by page": append_pages,
    "float": lambda path, stack: tifffile.imwrite(path, stack.astype(np.float32)),
    "as colour planes": lambda path, stack: tifffile.imwrite(
        path, stack, photometric="rgb", planarconfig="separate", compression="zlib"
    ),
    "time last": lambda path, stack: tifffile.imwrite(
        path, np.moveaxis(stack, 0, -1), metadata={"axes": "YXT"}, **GREY
    ),
    "time last, compressed": lambda path, stack: tifffile.imwrite(
        path, np.moveaxis(stack, 0, -1), metadata={"axes": "YXT"}, compression="zlib", **GREY
    ),
    "extra axes": lambda path, stack: tifffile.imwrite(path, stack[None, :, None, :, :, None], **GREY),
}


@pytest.mark.parametrize("name", STACKS)
def test_every_kind_of_stack_gives_the_same_masks(tmp_path, masks, name):
    STACKS[name](tmp_path / "stack.tif", masks)
    opened = pickle.loads(pickle.dumps(open_masks(tmp_path / "stack.tif")))
    np.testing.assert_array_equal(list(opened), masks)


def save_session(path, mask):
    np.save(path, {"masks": mask, "outlines": mask > 0, "diameter": np.float32(3), "flows": [mask]})


FILES = {
    "séction {}.TIF": tifffile.imwrite,
    "s{}.png": lambda path, mask: Image.fromarray(mask).save(path),
    "palette{}.png": lambda path, mask: Image.fromarray(mask.astype(np.uint8)).convert("P").save(path),
    "rgba{}.png": lambda path, mask: Image.fromarray(mask.astype(np.uint8)).convert("RGBA").save(path),
    "s{}.npy": np.save,
    "s{}_cp_masks.png": lambda path, mask: Image.fromarray(mask).save(path),
    "s{}_seg.npy": save_session,
}


@pytest.mark.parametrize("pattern", FILES)
def test_folders_are_read_in_natural_order_without_their_litter(tmp_path, masks, pattern):
    for number, mask in zip((1, 2, 9, 10, 100), masks, strict=True):
        FILES[pattern](tmp_path / pattern.format(number), mask)
        if "_" in pattern:
            tifffile.imwrite(tmp_path / f"s{number}.tif", mask + 100)
    for litter in ("._" + pattern.format(1), "Thumbs.db", ".DS_Store", "notes.txt"):
        (tmp_path / litter).write_bytes(b"\0")
    frames = open_frames(tmp_path, images=tmp_path)
    np.testing.assert_array_equal([frame.mask for frame in frames], masks)
    assert frames.cells(0).iloc[:, 4].tolist() == ([105, 109] if "_" in pattern else [5, 9])


def test_listed_files_keep_their_order_unless_it_is_alphabetical(tmp_path, masks):
    for name in ("b", "a", "s10", "s2"):
        tifffile.imwrite(tmp_path / f"{name}.tif", masks[0])
    assert open_images([tmp_path / "b.tif", tmp_path / "a.tif"]).names == ["b", "a"]
    by_hand = ["s10", "a", "s2"]
    assert open_images([tmp_path / f"{name}.tif" for name in by_hand]).names == by_hand
    by_shell = open_images(sorted(tmp_path.iterdir()))
    assert by_shell.names == ["a", "b", "s2", "s10"] and "alphabetical" in by_shell.notes("Order")[0]
    assert open_images(tmp_path / "s*.tif").names == ["s2", "s10"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("a.tif a.png", "one frame twice"),
        ("a.csv.gz a.parquet", "one frame twice"),
        ("a.tif b.tif a.csv b.csv", "several kinds of input"),
        ("a.roi b.roi", "holds one ROI"),
        ("a.oib", "holds no images"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, message):
    for name in names.split():
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        open_frames(tmp_path)


def test_a_cellpose_file_is_not_run(tmp_path, masks):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    np.save(tmp_path / "a_seg.npy", {"masks": masks[0], "other": Touch()})
    np.testing.assert_array_equal(open_masks(tmp_path / "a_seg.npy")[0], masks[0])
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("white", [True, np.uint8(1), np.uint8(255), np.float32(1)])
def test_binary_masks_are_split_into_cells(masks, white):
    frames = open_frames((masks > 0) * white)
    assert [frame.cells["label"].tolist() for frame in frames][2:4] == [[1, 2], [1, 2, 3, 4]]


def test_coloured_masks_are_read_and_photographs_refused(tmp_path, masks):
    random = np.random.default_rng(0)
    palette = random.integers(1, 255, (10, 3), np.uint8) * (np.arange(10) > 0)[:, None]
    palette[9] = palette[1]
    tifffile.imwrite(tmp_path / "colours.tif", palette[masks])
    assert sorted(open_frames(tmp_path / "colours.tif").cells(3)["area"]) == [12, 20, 24, 30]
    for shape in ((64, 64), (64, 64, 3)):
        Image.fromarray(random.integers(0, 255, shape, np.uint8)).save(tmp_path / "raw.png")
        with pytest.raises(InputError, match=r"raw\.png.*looks like a picture"):
            open_frames(tmp_path / "raw.png").table()


def test_a_lone_label_in_pieces_stays_one_cell(masks):
    masks[1][masks[1] > 0] = 1
    assert open_frames(masks)[1].cells["label"].tolist() == [1]


def test_huge_labels_and_empty_frames(masks):
    huge = np.where(masks > 0, masks.astype(np.uint64) + 2**62, 0)
    huge[[0, 2, 4]] = 0
    frames = open_frames(huge)
    assert frames.numbers == [0, 1, 2, 3, 4] and engine_cells(frames, 4).points.shape == (0, 2)
    assert (frames.table()["label"] - 2**62).tolist() == [5, 9, 1, 2, 3, 9]


def test_voxel_sizes_come_from_the_file_or_the_option(tmp_path, masks):
    volumes = np.stack([masks, masks])
    imagej = {"axes": "TZYX", "spacing": 3, "unit": "micron"}
    tifffile.imwrite(tmp_path / "a.tif", volumes, imagej=True, resolution=(2, 4), metadata=imagej)
    ome = {"PhysicalSizeZ": 3000, "PhysicalSizeZUnit": "nm", "PhysicalSizeY": 0.25, "PhysicalSizeX": 0.5}
    tifffile.imwrite(tmp_path / "b.ome.tif", volumes.swapaxes(0, 1), metadata=ome | {"axes": "ZTYX"})
    for name in ("a.tif", "b.ome.tif"):
        frames = open_frames(tmp_path / name)
        assert (len(frames), frames.spacing, frames.unit) == (2, (3, 0.25, 0.5), "micrometer")
        np.testing.assert_allclose(
            engine_cells(frames, 0).points, frames.cells(0)[["z", "y", "x"]] * [3, 0.25, 0.5]
        )
    assert open_frames(tmp_path / "a.tif", spacing=[2, 1, 1]).spacing == (2, 1, 1)
    with pytest.raises(InputError, match="3 positive numbers"):
        open_frames(volumes, spacing=[1, 1])


def test_channels_come_last(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (5, 12, 14, 3), np.uint8)
    planar = np.moveaxis(pixels, -1, 1)
    tifffile.imwrite(tmp_path / "rgb.tif", pixels)
    tifffile.imwrite(tmp_path / "channels.tif", planar, imagej=True, metadata={"axes": "TCYX"})
    for inputs in (pixels, list(pixels), tmp_path / "rgb.tif", tmp_path / "channels.tif"):
        np.testing.assert_array_equal(list(open_images(inputs)), pixels)
    for inputs in (planar, list(planar)):
        np.testing.assert_array_equal(list(open_images(inputs, ndim=2)), pixels)
    assert open_images(planar, ndim=3)[0].shape == (3, 12, 14, 1)
    Image.fromarray(pixels[0]).save(tmp_path / "a.jpg")
    Image.fromarray(pixels[0, :9, :, 0]).save(tmp_path / "b.png")
    assert [image.shape for image in open_images([tmp_path / "a.jpg", tmp_path / "b.png"])] == [
        (12, 14, 3),
        (9, 14, 1),
    ]


@pytest.mark.parametrize("wrap", [iter, lambda frames: frames])
def test_lazy_frames_need_the_memory_of_a_few(masks, wrap):
    class Lazy:
        def __len__(self):
            return 60

        def __getitem__(self, index):
            return np.pad(masks[range(60)[index] % 5], 300)

    open_frames(masks).table()
    open_frames(iter(masks))
    tracemalloc.start()
    assert len(open_frames(wrap(Lazy())).table()) == 12 * 13
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * Lazy()[0].nbytes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda masks: masks / 2, r"frame 0, pixel \(4, 4\).*got 2.5"),
        (lambda masks: np.where(masks == 3, np.nan, masks), r"frame 3, pixel \(1, 26\).*got nan"),
        (lambda masks: -masks.astype(int), "got -5"),
        (lambda masks: [masks[0], masks], "all 2D or all 3D"),
        (lambda masks: masks[0, 0], "not an image"),
        (lambda masks: masks[:0], "no frames"),
        (lambda masks: 3, "expected paths, a table or arrays"),
    ],
)
def test_bad_masks(masks, change, message):
    with pytest.raises(InputError, match=message):
        open_frames(change(masks)).table()


def test_images_must_fit_their_masks(masks):
    with pytest.raises(InputError, match=r"5 frames of cells \(0 to 4\) but 2 images"):
        open_frames(masks, images=masks[:2])
    with pytest.raises(InputError, match=r"shape \(20, 32\), but its mask .* has shape \(24, 32\)"):
        open_frames(masks, images=masks[:, :20])[0]


@pytest.mark.parametrize("name", STACKS)
def test_a_truncated_stack_is_refused_or_read_whole(tmp_path, masks, name):
    STACKS[name](tmp_path / "whole.tif", masks)
    data = (tmp_path / "whole.tif").read_bytes()
    for length in range(0, len(data), len(data) // 23):
        (tmp_path / "cut.tif").write_bytes(data[:length])
        try:
            read = list(open_masks(tmp_path / "cut.tif"))
        except InputError as error:
            assert "cut.tif" in str(error)
        else:
            np.testing.assert_array_equal(read, masks)


@pytest.mark.parametrize(("background", "cell"), [(255, 0), (1, 0), (1, 2), (2, 1), (128, 255)])
def test_either_of_two_values_may_be_the_background(masks, background, cell):
    masks[2] = 0
    frames = open_frames(np.where(masks > 0, cell, background).astype(np.uint8))
    assert [frame.cells["area"].tolist() for frame in frames][1:4] == [[48, 30], [], [12, 24, 20, 30]]
    assert f"{background} is the background" in " ".join(frames.assumptions())


def test_packed_white_cells_are_not_taken_for_a_background():
    packed = np.full((2, 40, 40), 255, np.uint8)
    packed[:, 10::10], packed[:, :, 10::10] = 0, 0
    assert len(open_frames(packed).cells(0)) == 16


def test_classes_of_pixels_are_refused():
    classes = np.tile(np.pad(np.pad([[1]], 1, constant_values=2), 2), (2, 6, 6))
    with pytest.raises(InputError, match="2 values in 72 patches"):
        open_frames(classes).table()


def test_cellposes_side_files_are_no_frames(tmp_path, masks):
    for index, mask in enumerate(masks):
        tifffile.imwrite(tmp_path / f"t{index}_cp_masks.tif", mask)
        for side in ("", "_dP_cp_masks", "_flows_cp_masks", "_cellprob_cp_masks", "_outlines_cp_masks"):
            tifffile.imwrite(tmp_path / f"t{index}{side}.tif", mask + 0.5)
        (tmp_path / f"t{index}_rois.zip").touch()
    for inputs in (tmp_path, sorted(tmp_path.glob("*.tif"))):
        frames = open_frames(inputs, images=inputs)
        assert frames.cells(0)["intensity"].tolist() == [5.5, 9.5] and len(frames) == 5
        assert any(line.startswith("Unused files") for line in frames.assumptions())


@pytest.mark.parametrize("count", [3, 5])
def test_time_on_an_unnamed_last_axis_is_named(tmp_path, masks, count):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(masks[:count], 0, -1))
    for inputs in (tmp_path / "a.tif", np.moveaxis(masks[:count], 0, -1)):
        with pytest.raises(InputError, match=r"last.* time"):
            open_frames(inputs).table()


def test_a_long_movie_of_a_narrow_channel_is_read(masks):
    assert len(open_frames(np.tile(masks[0, :, 2:13], (60, 1, 1)))) == 60


def test_a_mean_skips_nan_pixels(masks):
    image = np.where(masks == 3, np.nan, masks).astype(np.float32)
    image[:, ::2, ::3] = np.nan
    np.testing.assert_array_equal(open_frames(masks, images=image).cells(3)["intensity"], [1, 2, np.nan, 9])
