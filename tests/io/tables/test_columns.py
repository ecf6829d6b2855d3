"""Which column is which, in the exports of other programs, and what becomes of the rest."""

import gzip

import numpy as np
import pandas as pd
import pytest

from cellweave import InputError, Tracks, correct, link_sections
from cellweave.cli import main
from cellweave.pipeline.inputs.opening import open_frames

VALUES = {"L": [7, 3, 5], "X": [10.5, 80.25, 33], "Y": [60, 20.5, 41], "A": [30, 55.5, 31], "N": [1, 2, 3]}
VALUES |= {"-": [4, 4, 4], "<": [8.5, 78.25, 31], ">": [12.5, 82.25, 35]}
EXPECTED = [[3, 20.5, 80.25, 55.5], [5, 41, 33, 31], [7, 60, 10.5, 30]]

# Each column with the key of its values, and whether positions are in micrometres.
EXPORTS = {
    "R": ("N X|L label|X center_x|Y center_y|A area", False),
    "R, beside x": ("N X|L label|X x|Y y|A area", False),
    "R, beside a Y": ("N X|- Y|L label|X Centroid X|Y Centroid Y|A area", False),
    "both units": ("L id|X X (px)|N X (µm)|- Y (µm)|Y Y (px)|- Area µm^2|A Area px^2", False),
    "inForm": (
        "L Cell ID|X Cell X Position|Y Cell Y Position|- Entire Cell Area (%)|A Entire Cell Area (pixels)",
        False,
    ),
    "inForm, µm": ("L Cell ID|X Cell X Position|Y Cell Y Position|A Nucleus Area (square microns)", True),
    "HALO": ("L Object Id|< XMin|> XMax|Y YMin|Y YMax|A Cell Area (µm²)", False),
    "CosMx": (
        "L cell_ID|A Area|- CenterX_local_px|- CenterY_local_px|X CenterX_global_px|Y CenterY_global_px",
        False,
    ),
    "Xenium": ("L cell_id|X x_centroid|Y y_centroid|- transcript_counts|A cell_area|- nucleus_area", True),
    "MERSCOPE": ("L EntityID|N fov|A volume|X center_x|Y center_y|< min_x|> max_x", True),
    "steinbock": ("L Object|A area|Y centroid-0|X centroid-1", False),
    "ilastik": (
        "N object_id|L labelimage_oid|X Center of the object_0|Y Center of the object_1|A Size in pixels",
        False,
    ),
    "ilastik tracks": ("L labelimageId|X Object_Center_0|Y Object_Center_1|A Object_Area_0", False),
    "Cell-ACDC": ("- frame_i|L Cell_ID|X x_centroid|Y y_centroid|- cell_area_um2|A cell_area_pxl", False),
}


def export(columns):
    return pd.DataFrame({entry[2:]: VALUES[entry[0]] for entry in columns.split("|")})


@pytest.mark.parametrize("name", EXPORTS)
def test_each_programs_export(name):
    columns, in_micrometres = EXPORTS[name]
    frames = open_frames([export(columns)] * 2)
    assert frames.cells(1)[["label", "y", "x", "area"]].to_numpy().tolist() == EXPECTED
    assert frames.unit == ("micrometer" if in_micrometres else None)


@pytest.mark.parametrize("suffix", [".xlsx", ".csv.gz", ".tsv.gz"])
def test_workbooks_and_gzip(tmp_path, suffix):
    table, path = export("- frame|L label|X x|Y y|A area").assign(code="007"), tmp_path / f"cells{suffix}"
    if suffix == ".xlsx":
        with pd.ExcelWriter(path) as book:
            table.to_excel(book, index=False, startrow=2, startcol=1)
            pd.DataFrame({"by": ["me"]}).to_excel(book, sheet_name="Notes")
    else:
        path.write_bytes(gzip.compress(table.to_csv(index=False, sep="\t").encode()))
    frames = open_frames(tmp_path)
    assert frames.cells(0).to_numpy().tolist() == [[*row, "007"] for row in EXPECTED]
    assert ("Unused worksheets: Notes." in frames.assumptions()) == (suffix == ".xlsx")


def test_a_workbook_of_several_tables_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        for name in "ab":
            export("- frame|X x|Y y").to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match="worksheets 'a' and 'b'"):
        open_frames(tmp_path / "a.xlsx")


def test_columns_can_be_named_and_the_run_says_what_it_took(tmp_path, capsys):
    table = export("L no|X east|Y north|A size|- x|- y")
    pd.concat([table.assign(cut="s10"), table.assign(cut="s2", size=9)]).to_csv(
        tmp_path / "a.csv", index=False
    )
    names = ["x=east", "y=North", "frame=cut", "--column", "label=no", "area=size"]
    assert main(["sections", str(tmp_path / "a.csv"), "-o", str(tmp_path / "out"), "--column", *names]) == 0
    tracks = Tracks.load(tmp_path / "out")
    assert tracks.cells.query("frame == 1")[["label", "y", "x", "area"]].to_numpy().tolist() == EXPECTED
    assert "Unused for position or frame: 'y', 'x'." in tracks.run["assumptions"]
    assert capsys.readouterr().out.startswith("\n".join(tracks.run["assumptions"]))
    for columns, message in ({"x": "west"}, "no column 'west'"), ({"w": "east"}, "not for 'w'"):
        with pytest.raises(InputError, match=message):
            open_frames(table, columns=columns)


def test_qupaths_planes_and_annotations():
    cells = export("X Centroid X µm|Y Centroid Y µm").assign(Image="a.tif", **{"Object type": "Cell"})
    planes = pd.concat(
        [cells.assign(**{"Z index": z}) for z in (0, 1)] + [cells[:1].assign(**{"Object type": "Annotation"})]
    )
    flat = open_frames(planes)
    assert (flat.numbers, flat.ndim, len(flat.table())) == ([0, 1], 2, 6)
    deep = open_frames(
        pd.concat([planes.assign(**{"Time index": time}) for time in (0, 1, 2)]), spacing=(4, 9, 9)
    )
    assert (deep.numbers, deep.spacing) == ([0, 1, 2], (4, 1, 1))


def test_cellprofilers_first_object_is_the_cell(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Image,Nuclei,Nuclei,Cells,Cells,Cells\n"
        "ImageNumber,Location_Center_X,Location_Center_Y,AreaShape_Area,Location_Center_X,Location_Center_Y\n"
        "1,2,3,4,5,6\n"
    )
    cell = open_frames(tmp_path / "a.csv").table().iloc[0]
    assert (cell["x"], cell["Cells_Location_Center_X"], np.isnan(cell["area"])) == (2, 5, True)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_other_columns_change_no_number_and_keep_their_text(tmp_path, separator):
    ids = ["", *(str(864691135000000001 + row) for row in range(5))]
    others = {"list": "1,2", "sample": "1.10", "plate": "1E3", "root": ids, "low\nlevel": ["-0.50", "NA"] * 3}
    table = pd.concat([export("L label|X x|Y y").assign(frame=frame) for frame in (1, 0)]).assign(**others)
    table.to_csv(tmp_path / "a.csv", index=False, sep=separator, float_format="%.3f")
    tracks = link_sections(tmp_path / "a.csv")
    assert tracks.cells["x"].max() == 80.25 and tracks.cells["sample"].tolist() == [1.1] * 6
    tracks.save(tmp_path / "first")
    correct(tmp_path / "first").save(tmp_path / "second")
    written = pd.read_csv(tmp_path / "second/cells.csv", dtype=str, keep_default_na=False)
    assert written[list(others)].equals(
        table.sort_values(["frame", "label"])[list(others)].reset_index(drop=True)
    )
    tracks.cells.loc[0, "sample"] = 2
    tracks.save(tmp_path / "first")
    assert pd.read_csv(tmp_path / "first/cells.csv", dtype=str)["sample"].tolist()[:2] == ["2", "1.10"]


def test_a_row_longer_than_the_csv_modules_limit(tmp_path):
    (tmp_path / "a.csv").write_text(f"frame,y,x,a,b\n0,1,2,{'a' * 70_000},{'b' * 70_000}\n")
    assert open_frames(tmp_path / "a.csv").table()["x"].tolist() == [2]
