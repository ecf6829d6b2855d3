import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opened import engine_cells

from cellweave.errors import InputError
from cellweave.io.tables.files import read_table, write_table
from cellweave.pipeline.inputs.opening import open_frames

CLEAN = "frame,label,y,x,area\n0,1,10.5,1200.25,30\n0,2,40,7.125,55.5\n1,1,11.5,1201,31\n1,2,41,8,54\n"
EXPECTED = pd.DataFrame(
    {
        "frame": [0, 0, 1, 1],
        "label": [1, 2, 1, 2],
        "y": [10.5, 40, 11.5, 41],
        "x": [1200.25, 7.125, 1201, 8],
        "area": [30, 55.5, 31, 54],
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "cells.csv").write_bytes(text.encode(encoding))
        return open_frames(tmp_path / "cells.csv").table()

    return read


SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200,", "1.200,").replace("1201", "1.201"),
    "english thousands": CLEAN.replace("1200.25", '"1,200.25"').replace("1201", '"1,201"'),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Nuclei, slide 4\n\n" + CLEAN,
    "padded title": "Nuclei;;;;\nSlide;4;;;\n;;;;\n" + GERMAN,
    "separator hint": "sep=;\n" + GERMAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.split()),
    "padded frames": HEADER + "\n" + "".join(f"00{line}\n" for line in BODY.split()),
    "float labels": CLEAN.replace("0,1,", "0.0,1.0,"),
    "shuffled": "\n".join([HEADER, *BODY.split()[::-1]]),
    "units": "Frame,ID,Y (µm),X [µm],Area µm^2\n" + BODY,
    "row of units": HEADER + "\n-,,µm,µm,(µm²)\n" + BODY,
    "regionprops": "frame,label,centroid-0,centroid-1,area\n" + BODY,
    "cellprofiler": "ImageNumber,ObjectNumber,Location_Center_Y,Location_Center_X,AreaShape_Area\n" + BODY,
    "cellprofiler, two headers": "Image,Nuclei,Nuclei,Nuclei,Nuclei\n"
    "ImageNumber,ObjectNumber,AreaShape_Center_Y,AreaShape_Center_X,AreaShape_Area\n" + BODY,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_clean_table(read, name):
    pd.testing.assert_frame_equal(read(SPELLINGS[name]), EXPECTED)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    text = "frame,y,Centroid X µm,note\n0,1,2,Müller\n1,1,2,é\n"
    assert read(text, encoding)["note"].tolist() == ["Müller", "é"]


def test_trackmate_spots(read):
    cells = read(
        "LABEL,ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME,AREA\n"
        "Label,Spot ID,Track ID,X,Y,Z,T,Frame,Area\nLabel,Spot ID,Track ID,X,Y,Z,T,Frame,Area\n"
        ",,,(micron),(micron),(micron),(sec),,(micron^2)\n"
        "ID0,0,,1.5,2.5,0.0,0.0,0,9\nID7,7,1,1.75,2.5,0.0,0.5,1,8\n"
    )
    assert cells.iloc[:, :5].to_numpy().tolist() == [[0, 0, 2.5, 1.5, 9], [1, 7, 2.5, 1.75, 8]]
    assert cells["LABEL"].tolist() == ["ID0", "ID7"]


def test_qupath_names_its_images(read):
    cells = read(
        "Image\tObject ID\tCentroid X µm\tCentroid Y µm\tNucleus: Area\n"
        "s10.tif\tab-1\t1\t2\t30\ns2.tif\tab-2\t3\t4\t31\ns2.tif\tab-3\t5\t6\t32\n"
    )
    assert cells.iloc[:, :5].to_numpy().tolist() == [[0, 1, 4, 3, 31], [0, 2, 6, 5, 32], [1, 1, 2, 1, 30]]
    assert cells["Object ID"].tolist() == ["ab-2", "ab-3", "ab-1"]


def test_imagej_results_are_one_frame_each_in_natural_order(tmp_path):
    for number, rows in ((10, "1,a:1,9,5,6,1\n"), (2, "1,b:1,9,1,2,1\n3,b:3,9,3,4,1\n"), (3, "")):
        (tmp_path / f"Results_{number}.csv").write_text(" ,Label,Area,X,Y,Slice\n" + rows)
    frames = open_frames(sorted(tmp_path.iterdir()))
    assert frames.numbers == [0, 1, 2]
    assert frames.table()[["frame", "label", "x"]].to_numpy().tolist() == [[0, 1, 1], [0, 3, 3], [2, 1, 5]]


def test_tables_keep_their_own_frame_numbers(tmp_path):
    tables = [EXPECTED.assign(frame=EXPECTED["frame"] * 2 + start) for start in (9, 4)]
    assert open_frames(tables).numbers == [4, 6, 9, 11]
    with pytest.raises(InputError, match="both hold frame 4"):
        open_frames([tables[1], tables[1]])


def test_other_columns_pass_through_and_the_callers_table_is_untouched():
    table = EXPECTED.assign(track_id=7, code="007").iloc[::-1]
    before = table.copy()
    frames = open_frames(table, spacing=(2, 1))
    assert list(frames[0].cells) == ["label", "y", "x", "area", "input_track_id", "code"]
    assert engine_cells(frames, 1).points.tolist() == [[23, 1201], [82, 8]]
    pd.testing.assert_frame_equal(table, before)


def test_frame_and_label_may_be_the_index_and_any_column_can_be_saved(tmp_path):
    extras = {"when": pd.Timestamp(0), "box": [[1, 2]] * 4, "kind": pd.Categorical([*"ab", None, "a"])}
    table = EXPECTED.assign(**extras, count=pd.array([1, None, 2, 3], "Int64"), ok=True)
    write_table(open_frames(table.set_index(["frame", "label"])).table(), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[2] == '0,2,40,7.125,55.5,"1970-01-01","[1, 2]","b",,true'


def test_depth_counts_only_if_it_varies_in_a_frame():
    table = pd.DataFrame({"frame": np.repeat([0, 1], 5), "y": np.arange(10), "x": 1})
    assert open_frames(table.assign(z=np.arange(10))).ndim == 3
    lone = [pd.DataFrame({f"centroid-{axis}": [5.0] for axis in range(3)})] * 2
    assert open_frames(lone).ndim == 3
    flat = open_frames(table.assign(z=table["frame"] * 4))
    assert flat.ndim == 2 and engine_cells(flat, 0).size is None and "input_z" in flat[0].cells


def test_parquet_and_point_arrays(tmp_path):
    EXPECTED.set_index(["frame", "label"]).to_parquet(tmp_path / "cells.parquet")
    pd.testing.assert_frame_equal(open_frames(tmp_path / "cells.parquet").table(), EXPECTED)
    points = np.array([[1.5, 2], [3, 4]])
    assert engine_cells(open_frames([points, points[:0], points]), 2).points.tolist() == points.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",x,", ",w,"), "has no column 'x'; its columns are: frame, label, y, w, area"),
        (CLEAN.replace("frame", "when"), "has no column 'frame'"),
        (CLEAN.replace(",40,", ",forty,"), "line 3, column 'y': expected a finite number, got 'forty'"),
        ("Title\n\n" + CLEAN.replace(",41,", ",NaN,"), "line 7, column 'y'.*NaN"),
        (CLEAN.replace(",41,", ",inf,"), "line 5, column 'y'.*'inf'"),
        (GERMAN.replace(";41;", ";n.d.;"), "line 5, column 'y'.*'n.d.'"),
        (CLEAN.replace("1,2,41", "1,1,41"), "line 5: duplicate label 1 in frame 1, first seen on line 4"),
        (CLEAN.replace("1,2,41", "1.5,2,41"), "line 5, column 'frame': expected a whole number, got '1.5'"),
        (CLEAN.replace("1,2,41", "1,b,41"), "line 5, column 'label'.*'b'"),
        (CLEAN.replace(",54", ",-54"), "line 5, column 'area': expected a size above 0"),
        (CLEAN[:-6], "line 5: '1,2,41' has 3 fields.*truncated"),
        (CLEAN.replace("area", "x"), "two columns named 'x'"),
        ("frame\ty\tx\n0\t1,234\t5\n", "line 2, column 'y'.*decimals or thousands"),
        (HEADER, "no cells"),
        (BODY, "no header line"),
        ("", "it is empty"),
    ],
)
def test_bad_tables_name_the_file_the_place_and_the_value(read, text, message):
    with pytest.raises(InputError, match="cells.csv.*" + message):
        read(text)


def test_text_stays_text_in_a_spreadsheet_and_comes_back(tmp_path):
    notes = ["=1+1", "@cmd", "-x", "'=a", 'say "a,b"\nc', "007"]
    table = pd.DataFrame({"=name": notes, "code": "007", "number": -1.5})
    write_table(table, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as stream:
        rows = list(csv.reader(stream))
    assert [row[0] for row in rows[:4]] == ["'=name", "'=1+1", "'@cmd", "'-x"]
    assert rows[1][2] == "-1.5"
    assert read_table(tmp_path / "out.csv").to_dict("list") == table.to_dict("list")


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8), st.sampled_from([(",", "."), (";", ",")]))
def test_numbers_survive_exactly(tmp_path_factory, values, style):
    path = tmp_path_factory.mktemp("numbers") / "table.csv"
    pd.DataFrame({"a": values, "b": 0.25}).to_csv(path, index=False, sep=style[0], decimal=style[1])
    assert read_table(path)["a"].tolist() == values
