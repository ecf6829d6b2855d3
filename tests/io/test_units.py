"""A file's calibration, from each reader to each writer."""

import re

import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from roifile import ImagejRoi, roiwrite

from cellweave import InputError, link_sections, reconstruct, register
from cellweave.cli import main
from cellweave.io.images.sequence import open_images
from cellweave.io.units import MICROMETER, Calibration
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.warps.priors import as_priors

POINTS = np.random.default_rng(0).uniform(8, 120, (60, 2))


def ome(path, pixels, size=None, **metadata):
    sizes = {"PhysicalSizeY": size, "PhysicalSizeX": size} if size else {}
    metadata = {"axes": "TZYX"[-pixels.ndim :], **sizes, **metadata}
    tifffile.imwrite(path, pixels, ome=True, photometric="minisblack", metadata=metadata)
    return path


def table(frames=3, **columns):
    cells = pd.DataFrame(POINTS, columns=["y", "x"]).assign(**columns)
    return pd.concat([cells.assign(frame=frame) for frame in range(frames)], ignore_index=True)


def spots(tracks, folder, feature):
    tracks.export("trackmate", folder / "out.xml")
    return sorted(set(map(float, re.findall(f' {feature}="(.+?)"', (folder / "out.xml").read_text()))))


STATED = [
    (
        {"unit": "nm", "zunit": "um", "spacing": 2, "finterval": 3, "tunit": "min"},
        (2, 0.2, 0.2, MICROMETER, 180),
    ),
    ({"unit": "nm", "yunit": "mm"}, (1e-3, 2e5, 0.2, MICROMETER, None)),
    ({"unit": "pixel", "spacing": 3}, (3, 200, 200, None, None)),
    ({"PhysicalSizeX": 5000, "PhysicalSizeXUnit": "Å"}, (None, 0.5, 0.5, MICROMETER, None)),
    ({"PhysicalSizeX": 1, "PhysicalSizeXUnit": "pixel", "PhysicalSizeZ": 4}, (None, 1, 1, None, None)),
    ({"TimeIncrement": 500, "TimeIncrementUnit": "ms"}, (None, None, None, None, 0.5)),
    ({"Plane": {"DeltaT": [0.0, 1.0, 30.0, 31.0]}}, (None, None, None, None, 30)),
]


@pytest.mark.parametrize(("metadata", "expected"), STATED)
def test_what_a_tiff_states(tmp_path, metadata, expected):
    pixels, path = np.zeros((2, 2, 8, 8), np.uint8), tmp_path / "a.tif"
    if "unit" in metadata:
        tifffile.imwrite(
            path, pixels, imagej=True, resolution=(0.005,) * 2, metadata={"axes": "TZYX", **metadata}
        )
    else:
        ome(path, pixels, **metadata)
    assert open_images(path).calibration(1) == pytest.approx(Calibration(*expected))


def test_sections_of_different_pixel_sizes(tmp_path):
    mask = np.zeros((128, 128), np.uint16)
    for label, (y, x) in enumerate(POINTS.astype(int), 1):
        mask[y : y + 2, x : x + 2] = label
    zooms = (1, 5, 5)
    files = [ome(tmp_path / f"{k}.tif", mask.repeat(n, 0).repeat(n, 1), 1 / n) for k, n in enumerate(zooms)]
    tracks = link_sections(files)
    assert (tracks.links["source_label"] == tracks.links["target_label"]).sum() == 120
    assert tracks.cells.groupby("frame")["area"].median().tolist() == [4, 100, 100]
    assert reconstruct(tracks, thickness=2).markers["volume"].median() == pytest.approx(24)
    assert spots(tracks, tmp_path, "RADIUS")[-1] < 1.13


def test_segmenting_keeps_each_files_calibration(tmp_path):
    image = np.pad(np.full((6, 6), 900, np.uint16), 12)
    files = [ome(tmp_path / f"{n}.tif", image, 1 / n, PhysicalSizeZ=n, TimeIncrement=9) for n in (1, 2)]
    assert main(["segment", *map(str, files), "--method", "nuclei", "-o", str(tmp_path / "out")]) == 0
    scale = open_frames(tmp_path / "out").scale
    assert (scale.spacings, scale.thicknesses, scale.times) == ([(1, 1), (0.5, 0.5)], [1, 2], [0, 9])


@pytest.mark.parametrize(
    ("names", "volume", "x"),
    [
        ({"y": "Y µm", "x": "X µm"}, 600, 1),
        ({"y": "y_nm", "x": "x_nm", "area": "Area (µm²)"}, 600, 1e-3),
        ({"area": "Cell: Area µm^2"}, 600, 0.25),
        ({"y": "Y µm", "x": "X µm", "area": "Volume µm^3"}, 150, 1),
        ({}, 600 / 16, 0.25),
    ],
)
def test_a_length_is_scaled_once(make_tracks, links, names, volume, x):
    chain = pd.DataFrame([(0, 1, 1, 1), (1, 1, 2, 1)], columns=links.columns[:4])
    tracks = make_tracks(table(area=50).rename(columns=names), chain, spacing=(0.25, 0.25))
    cell = reconstruct(tracks, thickness=4, pixel_size=0.25, align=False).markers.iloc[0]
    assert (cell["volume"], cell["x"]) == pytest.approx((volume, POINTS[0, 1] * x))


def test_tables_in_different_units_are_refused():
    with pytest.raises(InputError, match="different units"):
        open_frames([table(1).rename(columns={"y": f"y_{unit}", "x": f"x_{unit}"}) for unit in ("px", "um")])


@pytest.mark.parametrize(
    ("columns", "numbers", "frames", "times"),
    [
        ({"Frame": [1, 2, 3]}, [1, 2, 3], [0, 1, 2], [0, 1, 2]),
        ({"Slice": [2, 3, 4]}, [2, 3, 4], [1, 2, 3], [1, 2, 3]),
        ({"frame_i": [1, 2, 3], "time_minutes": [2, 4, 6]}, [1, 2, 3], [1, 2, 3], [120, 240, 360]),
        ({"time": [0, 30, 60]}, [0, 30, 60], [0, 1, 2], [0, 30, 60]),
        ({"Time (s)": [0.1, 0.61, 1.6]}, [0, 1, 3], [0, 1, 3], [0.1, 0.61, 1.6]),
    ],
)
def test_frames_and_times_reach_trackmate(make_tracks, links, tmp_path, columns, numbers, frames, times):
    tracks = make_tracks(pd.DataFrame(columns).assign(y=1.0, x=2.0), links[:0])
    assert tracks.frames == numbers
    assert (spots(tracks, tmp_path, "FRAME"), spots(tracks, tmp_path, "POSITION_T")) == (frames, times)


def test_rois_take_their_images_calibration_to_every_export(make_tracks, links, masks, tmp_path):
    for index in range(2):
        roiwrite(tmp_path / f"{index}.zip", [ImagejRoi.frompoints([[2, 0], [5, 0], [5, 3], [2, 3]])])
    images = ome(tmp_path / "raw.tif", masks[:2], 0.5, axes="TYX", TimeIncrement=90)
    tracks = make_tracks(tmp_path / "*.zip", links[:0], images=images)
    tracks.run["mode"] = "timelapse"
    assert (spots(tracks, tmp_path, "POSITION_X"), spots(tracks, tmp_path, "POSITION_T")) == ([1.5], [0, 90])
    tracks.export("geff", tmp_path / "a.geff")
    assert [axis.scale for axis in geff.read(tmp_path / "a.geff")[1].axes] == [90, 0.5, 0.5]
    tracks.export("zarr", tmp_path / "a.zarr")
    assert open_images(tmp_path / "a.zarr").calibration(0) == (None, 0.5, 0.5, MICROMETER, 90)


def picture(zoom, shift):
    """Spots in a field of 128 µm, moved along x."""
    axis = (np.arange(128 * zoom) + 0.5) / zoom - 0.5
    y, x = np.random.default_rng(0).uniform(0, 128, (2, 200, 1))
    return (np.exp(-((axis - y) ** 2) / 6).T @ np.exp(-((axis - x - shift) ** 2) / 6)).astype(np.float32)


@pytest.fixture(scope="module")
def registration(tmp_path_factory):
    folder, named = tmp_path_factory.mktemp("images"), {"axes": "CYX", "Channel": {"Name": ["DAPI", "CD45"]}}
    frames = enumerate([(1, 0), (4, 3), (1, 6)])
    return register(
        [ome(folder / f"{k}.tif", np.stack([picture(n, x)] * 2), 1 / n, **named) for k, (n, x) in frames]
    )


def test_registration_follows_stated_sizes(registration, tmp_path):
    carried = registration.carry(pd.DataFrame({"frame": [1, 2], "y": [241.5, 60], "x": [253.5, 66]}))
    np.testing.assert_allclose(carried[["y", "x"]], 60, atol=0.3)
    lengths = pd.DataFrame({"frame": [0, 1, 2], "Y µm": 60.0, "X µm": [60, 63, 66]})
    np.testing.assert_allclose(registration.carry(lengths)["X µm"], 60, atol=0.6)
    priors = as_priors(registration, open_frames(lengths))
    np.testing.assert_allclose(priors(1, 2, np.array([[60.0, 63]])), [[60, 66]], atol=0.6)
    registration.save(tmp_path)
    written = open_images(tmp_path / "registered.tif")
    assert (written.channel_names(0), written.calibration(0).pixel_size) == (["DAPI", "CD45"], (1, 1))


def test_the_first_frame_of_points(registration):
    points = pd.DataFrame({"y": [60], "x": [60]})
    assert registration.carry(points.assign(Slice=1))["x"][0] == 60
    assert registration.carry(points.assign(frame=2))["x"][0] == pytest.approx(54, abs=0.3)
    with pytest.raises(InputError, match="from 0 or from 1"):
        registration.carry(points.assign(Frame=1))


def test_a_slides_label_and_macro_are_passed_over(tmp_path, masks):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=True) as tiff:
        tiff.write(np.zeros((6, 6, 3), np.uint8), photometric="rgb", metadata={"Name": "label image"})
        tiff.write(masks[0], metadata={"PhysicalSizeX": 0.25})
    images = open_images(tmp_path / "a.ome.tif")
    assert (images[0].shape, images.calibration(0).x) == ((24, 32, 1), 0.25)
