import json

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from scipy.spatial import KDTree

from cellweave import Tracks, link_sections, reconstruct
from cellweave.features.measure import measure
from cellweave.pipeline.inputs.opening import open_frames

BOW = [[0, 0], [20, 20], [20, 0], [0, 20], [0, 0]]


def feature(ring, kind="cell", **properties):
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind, **properties}}


def square(x, y, side=10):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


@pytest.fixture(scope="module")
def table(linked, tmp_path_factory):
    reconstruct(linked, rounds=True).save(folder := tmp_path_factory.mktemp("table"))
    return folder


def test_qupath_detections_come_with_their_measurements(tmp_path):
    old = feature(square(30, 0), measurements=[{"name": "Cell: CD3 mean", "value": "NaN"}])
    new = feature(square(0, 10), measurements={"Cell: CD3 mean": 5}, classification={"names": ["T", "CD8"]})
    (tmp_path / "a.geojson").write_text(
        json.dumps([feature(square(0, 0, 99), "annotation", childObjects=[new]), old])
    )
    cells = (frames := open_frames(tmp_path / "a.geojson")).table()
    assert cells[["y", "x", "area"]].to_numpy().tolist() == [[15, 5, 100], [5, 35, 100]]
    assert cells["Cell: CD3 mean"].fillna(-1).tolist() == [5, -1] and cells.classification[0] == "T: CD8"
    assert "Unused annotations: object 1 in a.geojson." in frames.assumptions()


@pytest.mark.parametrize(
    ("format", "name"), [("geojson", "out"), ("rois", "out"), ("geojson", "a.geojson"), ("rois", "a.zip")]
)
def test_exported_shapes_read_back_as_the_cells(linked, run, tmp_path, format, name):
    run("export", linked, "--format", format, "--rounds", "-o", tmp_path / name)
    cells, back = Tracks.load(linked).cells, open_frames(tmp_path / name).table()
    assert np.array_equal(back.frame, cells.frame) and np.allclose(back.area, cells.area, atol=1)
    assert np.allclose(back[["y", "x"]] - 0.5, cells[["y", "x"]], atol=0.05)
    if format == "geojson":
        assert np.array_equal(back.input_track_id, cells.track_id) and back.probability.median() > 0.9
        assert back.query("frame == 1").CD3.notna().all()
    elif name == "a.zip":
        assert {"track_id", "probability", "Ki67"} < set(roifile.roiread(tmp_path / name)[-1].properties)


@pytest.mark.parametrize("format", ["geojson", "rois"])
def test_holes_and_pieces_are_kept(tmp_path, format):
    mask = np.zeros((40, 40), np.uint8)
    mask[2:20, 2:20], mask[8:12, 5:9], mask[30:36, 30:36], mask[39, 0] = 1, 2, 1, 3
    link_sections([mask]).export(format, tmp_path / "out", masks=[mask])
    assert np.allclose(open_frames(tmp_path / "out").table().area, measure(mask).area, atol=1)


def test_everything_is_carried_to_another_frame(rounds, linked, table, run, tmp_path):
    for format in "geojson", "rois":
        Tracks.load(linked).export(format, tmp_path / format)
    first, second = rounds.points[:, rounds.survives]
    pd.DataFrame(second / 2, columns=["Y µm", "X µm"]).assign(note="007").to_csv(
        tmp_path / "spots.csv", index=False
    )
    tifffile.imwrite(tmp_path / "half.tif", tifffile.imread(rounds.files[1], level=1)[0])
    files = [
        max(folder.glob("0*"))
        for folder in (tmp_path / "geojson", tmp_path / "rois", linked.parent / "masks")
    ]
    said = run(
        "apply",
        table,
        *files,
        tmp_path / "spots.csv",
        tmp_path / "half.tif",
        "--from",
        "round_1",
        "--to",
        0,
        "-o",
        out := tmp_path / "out",
    )
    spots = pd.read_csv(out / "spots.csv", dtype={"note": str})
    assert np.abs(spots[["Y µm", "X µm"]] * 2 - first).mean(axis=None) < 0.2 and set(spots.note) == {"007"}
    for file, shift in zip(files, (0.5, 0.5, 0), strict=True):
        cells = open_frames(out / file.name).table()
        assert len(cells) == len(first) and KDTree(first).query(cells[["y", "x"]] - shift)[0].mean() < 0.3
    half = tifffile.imread(out / "half.tif")
    assert (
        half.shape == (450, 450) and half[*(first // 2).astype(int).T].min() > 500 and "at 0.5 times" in said
    )


def test_a_registration_carries_lines_and_volumes(run, tmp_path):
    volume = np.random.default_rng(0).random((2, 12, 40, 40)).astype(np.float32)
    volume[1] = np.roll(volume[0], (1, 2, 3), (0, 1, 2))
    tifffile.imwrite(tmp_path / "deep.tif", volume, metadata={"axes": "TZYX"}, photometric="minisblack")
    tifffile.imwrite(tmp_path / "flat.tif", volume.sum(axis=1), metadata={"axes": "TYX"})
    tifffile.imwrite(tmp_path / "one.tif", volume[1])
    line = roifile.ImagejRoi.frompoints([[10.0, 10.0], [20.0, 30.0]], name="cut")
    line.roitype = roifile.ROI_TYPE.POLYLINE
    line.tofile(tmp_path / "one.roi")
    for name, file in ("deep", "one.tif"), ("flat", "one.roi"):
        run("register", tmp_path / f"{name}.tif", "--rigid", "-o", tmp_path / name)
        run(
            "apply",
            tmp_path / name,
            tmp_path / file,
            "--from",
            1,
            "--to",
            0,
            "-o",
            tmp_path / f"moved_{file}",
        )
    assert np.abs(tifffile.imread(tmp_path / "moved_one.tif") - volume[0])[:-1, :-2, :-3].mean() < 0.1
    moved = roifile.roiread(tmp_path / "moved_one.roi")
    assert moved.name == "cut" and np.allclose(moved.coordinates(), [[7, 8], [17, 28]], atol=0.3)


def test_faults_are_named_and_leave_nothing(table, run, tmp_path):
    (tmp_path / "bow.geojson").write_text(json.dumps(feature(BOW)))
    (tmp_path / "far.geojson").write_text(json.dumps(feature(square(5000, 0))))
    tifffile.imwrite(tmp_path / "other.tif", np.ones((300, 500), np.uint8))
    out = ("-o", tmp_path / "out")
    for name, fault in (
        ("bow.geojson", "crosses itself"),
        ("far.geojson", "another image"),
        ("other.tif", "another image"),
    ):
        assert fault in run("apply", table, tmp_path / name, "--from", 1, "--to", 0, *out, status=1)
    assert "not one frame" in run(
        "apply", table, tmp_path / "other.tif", "--from", 7, "--to", 0, *out, status=1
    )
    assert "crosses itself" in run("sections", tmp_path / "bow.geojson", *out, status=1)
    assert len(list(tmp_path.iterdir())) == 3
