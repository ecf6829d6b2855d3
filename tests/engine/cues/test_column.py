import numpy as np
import pandas as pd
import pytest

import cellweave
from bench.timelapse_cases import LINK, jostling_points
from cellweave.cli import main


@pytest.fixture(scope="module")
def points():
    return jostling_points(0.25)


def errors(links, truth):
    return len(pd.concat([links[LINK], truth]).drop_duplicates(keep=False))


def errors_with(points, *cues, **columns):
    return errors(cellweave.link_timelapse(points[0].assign(**columns), cues=cues).links, points[1])


@pytest.mark.parametrize("column", ["marker", "kind"])
def test_a_persistent_column_mends_most_errors(points, column):
    assert errors_with(points, column) < 0.4 * errors_with(points)


def test_noise_costs_little_and_an_empty_column_nothing(points):
    assert errors_with(points, "noise") <= 1.05 * errors_with(points)
    assert errors_with(points, "empty", empty=np.nan) == errors_with(points)


def test_fading_repeated_and_partly_empty_columns_still_help(points):
    cells, plain = points[0], errors_with(points)
    assert errors_with(points, "faded", faded=cells.marker * 0.6**cells.frame) < 0.4 * plain
    assert errors_with(points, "marker", "again", again=2 * cells.marker) < 0.4 * plain
    assert errors_with(points, "some", some=cells.marker.where(cells.noise > 0.2)) < 0.8 * plain


def test_the_command_takes_a_column_and_names_a_missing_one(points, tmp_path, capsys):
    points[0].to_csv(tmp_path / "cells.csv", index=False)
    command = [str(tmp_path / "cells.csv"), "-o", str(tmp_path / "out"), "--cues"]
    assert main(["timelapse", *command, "Marker"]) == 0
    tracks = cellweave.Tracks.load(tmp_path / "out")
    assert errors(tracks.links, points[1]) == errors_with(points, "marker") and tracks.run["cues"] == [
        "Marker"
    ]
    for verb in "sections", "timelapse":
        assert main([verb, *command, "CD8"]) == 1
        assert "the cue 'CD8' is not a column" in capsys.readouterr().err
