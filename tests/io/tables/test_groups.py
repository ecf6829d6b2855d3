"""Stage positions and wells are linked apart."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from cellweave import InputError, Tracks, link_sections, segment
from cellweave.cli import main
from cellweave.io.images.ome_zarr import Space, create_levels
from cellweave.pipeline.inputs.opening import open_frames, open_groups

GREY = {"photometric": "minisblack"}


def field(frames=(0, 1), shift=0, **columns):
    points = np.random.default_rng(0).uniform(0, 100, (30, 2)) + shift
    cells = pd.DataFrame(points, columns=["y", "x"]).assign(label=range(1, 31), **columns)
    return pd.concat([cells.assign(frame=frame) for frame in frames])


def found(inputs, **options):
    return {frames.group: frames.numbers for frames in open_groups(inputs, **options)}


def test_known_and_named_columns():
    wells = [field(Metadata_Well="B2"), field((2, 3), Metadata_Well="B10")]
    assert found(wells) == found(pd.concat(wells)) == {"B2": [0, 1], "B10": [2, 3]}
    assert found(wells, group_by=[]) == {None: [0, 1, 2, 3]}
    assert list(found(pd.concat([field(dish=2), field(dish=1)]), group_by="Dish")) == ["dish_1", "dish_2"]
    assert list(found(pd.concat([field(Image="a.tif"), field(Image="b.tif")]))) == ["a.tif", "b.tif"]
    assert found(field(position=np.linspace(0, 1, 30))) == {None: [0, 1]}


def test_fields_are_apart_unless_they_tile_one_image():
    assert list(found(pd.concat([field(fov=1), field(fov=2)]))) == ["fov_1", "fov_2"]
    tiles = pd.concat([field(fov=1), field(shift=(0, 100), fov=2)])
    tiles.columns = ["CenterY_global_px", "CenterX_global_px", "cell_ID", "fov", "frame"]
    assert open_frames(tiles).cells(0)["label"].tolist() == list(range(1, 61))


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([field([0], well="A1"), field([1], well="A2")], {}, "has one frame"),
        ([field(well="A1"), field(well=None), field(well="A2")], {}, "name of a position or well"),
        ([field(dish=1), field(dish=2)], {}, "--group-by"),
        ([field(well="A1"), field(well="A2")], {"images": np.zeros((2, 9, 9))}, "its own images"),
    ],
)
def test_what_is_unclear_is_refused(tables, options, message):
    with pytest.raises(InputError, match=message):
        open_groups(pd.concat(tables), **options)


def test_each_group_has_a_result_of_its_own(tmp_path):
    groups = link_sections(pd.concat([field(well="../A1"), field(well="A2")]))
    assert [len(tracks.links) for tracks in groups.values()] == [30, 30]
    assert groups.cells.groupby("track_id")["group"].nunique().tolist() == [1] * 60
    for _ in range(2):
        groups.save(tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/groups.csv")["folder"].tolist() == ["A2", "well____A1"]
    assert Tracks.load(tmp_path / "out/A2").run["group"] == "A2"
    with pytest.raises(InputError, match="name a folder inside it"):
        Tracks.load(tmp_path / "out")


def write_series(path, movies, axes="TYX"):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for number, movie in enumerate(movies):
            tiff.write(
                movie, metadata={"axes": axes, "Name": f"Pos{number}", "PhysicalSizeX": number + 1}, **GREY
            )
    return path


def write_plate(path, movies):
    wells = [f"A/{number + 1}" for number in range(len(movies))]
    plate = zarr.open_group(
        path, zarr_format=2, attributes={"plate": {"wells": [{"path": w} for w in wells]}}
    )
    for name, movie in zip(wells, movies, strict=True):
        image = plate.create_group(name, attributes={"well": {"images": [{"path": "0"}]}}).create_group("0")
        space = Space("tyx", movie.shape, (1, 1, 1), (0, 0, 0), (None,) * 3)
        create_levels(image, space, movie.dtype, smooth=False)[0][:] = movie
    return path


def write_axis(path, movies):
    tifffile.imwrite(path, np.stack(movies, 1), metadata={"axes": "TRYX"}, compression="zlib", **GREY)
    return path


CONTAINERS = {
    "series": lambda folder, movies: write_series(folder / "a.ome.tif", movies),
    "a file a frame": lambda folder, movies: [
        write_series(folder / f"{index}.ome.tif", planes, "YX")
        for index, planes in enumerate(zip(*movies, strict=True))
    ],
    "an axis": lambda folder, movies: write_axis(folder / "a.tif", movies),
    "a plate": lambda folder, movies: write_plate(folder / "a.zarr", movies),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_positions_in_images(tmp_path, masks, name):
    inputs = CONTAINERS[name](tmp_path, [masks, masks * 10])
    first, second = open_groups(inputs, images=inputs)
    np.testing.assert_array_equal(
        [[frame.mask for frame in own] for own in (first, second)], [masks, masks * 10]
    )
    assert second.cells(0)["intensity"].tolist() == [50, 90]
    assert first.masks.plane(0).fingerprint() != second.masks.plane(0).fingerprint()
    with pytest.raises(InputError, match="holds 2 positions"):
        segment(inputs, method="nuclei")


def test_a_positions_result_finds_its_own_masks_and_size(tmp_path, masks, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_series("a.ome.tif", [masks, masks[:3, ::-1]])
    assert main(["sections", "a.ome.tif", "-o", "out"]) == 0
    tracks = Tracks.load("out/Pos1")
    tracks.export("ctc", "ctc")
    np.testing.assert_array_equal(tifffile.imread("ctc/mask002.tif") > 0, masks[2, ::-1] > 0)
    assert tracks.spacing == (2, 2)
