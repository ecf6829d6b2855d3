from dataclasses import replace
from xml.etree import ElementTree

import imageio_ffmpeg
import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from cellweave import InputError, Tracks, evaluate, link_sections, link_timelapse
from cellweave.cli import main
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.exports.colours import lineage_colours


@pytest.fixture
def movie(tracks):
    return replace(
        tracks, run=tracks.run | {"mode": "timelapse", "times": [0, 60, 120, 180, 240], "time_unit": "second"}
    )


def test_tracks_are_measured_in_micrometres_and_seconds(movie):
    measures = movie.tracks.set_index("track_id")[["duration", "path_length", "displacement", "speed"]]
    assert measures.loc[2].tolist() == pytest.approx([240, 2, 2, 2 / 240])
    assert measures.loc[3].tolist() == [120, 0, 0, 0] and np.isnan(measures.loc[5, "speed"])
    assert not movie.tracks.complete_cycle.any()
    links = movie.links.copy()
    links.loc[len(links)] = [2, 1, 3, 3, 1]
    again = Tracks.from_links(
        movie.cells.drop(columns=["track_id", "lineage_id"]), links.astype(movie.links.dtypes), movie.run
    )
    assert again.tracks.query("complete_cycle").track_id.tolist() == [3]


def test_an_interval_and_a_least_area_reach_the_result(tracks, tmp_path):
    assert (
        main(
            [
                "timelapse",
                str(tmp_path / "masks.tif"),
                "--interval",
                "30",
                "--min-area",
                "15",
                "-o",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    found = Tracks.load(tmp_path / "out")
    assert 3 not in set(found.cells.label) and found.times[-1] == 120
    assert found.run["track_units"] == {"length": "micrometer", "time": "second"}
    found.export("ctc", tmp_path / "ctc")
    assert not tifffile.imread(tmp_path / "ctc/mask003.tif")[1:4, 26:30].any()
    assert len(link_timelapse(tracks.cells[["frame", "y", "x", "area"]], min_area=15).cells) == len(
        found.cells
    )


@pytest.mark.parametrize("format", ["ctc", "geff", "zarr", "geojson", "rois", "trackmate"])
def test_short_tracks_are_left_out_and_the_rest_keep_their_ids(movie, tmp_path, format):
    assert "2 tracks of under 3 frames" in movie.export(format, tmp_path / "out", min_length=3)[0]
    if format == "trackmate":
        assert {
            spot.get("CELLWEAVE_TRACK") for spot in ElementTree.parse(tmp_path / "out").iter("Spot")
        } == set("234")


def test_trackmate_gets_outlines_and_the_image(movie, tmp_path):
    movie.export("trackmate", tmp_path / "a.xml")
    root = ElementTree.parse(tmp_path / "a.xml")
    ring = np.array(root.find(".//Spot").text.split(), float).reshape(
        int(root.find(".//Spot").get("ROI_N_POINTS")), 2
    )
    assert shapely.Polygon(ring).bounds == (-2, -1.5, 2, 1.5)
    image = root.find(".//ImageData").attrib
    assert [image[key] for key in ("filename", "width", "height", "nframes")] == [
        "masks.tif",
        "32",
        "24",
        "5",
    ]


def test_a_movie_shows_images_outlines_and_a_scale_bar(movie, masks, tmp_path):
    for name in "a.gif", "a 100%d.mp4":
        movie.export("movie", tmp_path / name, images=(masks > 0) * 100)
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "a 100%d.mp4")[0] == 5
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 5 and gif.size == (640, 480)
        first = np.array(gif.convert("RGB"), int)
    assert (
        first[120, 130].min() > 250 and np.abs(first[80, 130] - lineage_colours(np.array([1]))[0]).max() < 10
    )
    # 2 µm are 4 pixels, shown 20 times as large.
    assert (first[466].min(axis=1) > 250).sum() == 80
    with pytest.raises(InputError, match="must end in"):
        movie.export("movie", tmp_path / "a.avi")


def test_a_movie_of_sections_is_aligned(tmp_path):
    link_sections(simulate_tissue(150, 2, turn=True).cells).export("movie", tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        first = np.array(gif.convert("L")) > 0
        gif.seek(1)
        second = np.array(gif.convert("L")) > 0
    # Tails between sections that lay as they were turned would cross the picture.
    assert first.sum() > 1000 and second.sum() < 1.5 * first.sum()


def test_a_border_is_left_out_of_the_scores(tracks, masks, tmp_path):
    tracks.export("ctc", tmp_path / "truth", min_length=2)
    assert evaluate(tracks, tmp_path / "truth")["DET"] < 1
    assert evaluate(tracks, tmp_path / "truth", border=4)["TRA"] == 1
    truth = tracks.links.query("source_label != 9")
    assert (
        evaluate(tracks, truth)["wrong_links"] == 2
        and evaluate(tracks, truth, border=6.5)["wrong_links"] == 0
    )
    with pytest.raises(InputError, match="no cells"):
        evaluate(tracks, truth, border=20)
