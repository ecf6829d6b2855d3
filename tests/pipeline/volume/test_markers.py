"""Which measurements are one marker, and which cell a row of them belongs to."""

import os

import numpy as np
import pandas as pd
import pytest

from cellweave import InputError, reconstruct
from cellweave.cli import main

RANDOM = np.random.default_rng(0)
CELLS = pd.DataFrame(
    {"y": np.arange(50) * 4.0, "x": RANDOM.uniform(0, 200, 50), "area": RANDOM.uniform(30, 90, 50)}
)
LINKS = [(0, label, 1, label) for label in range(1, 51)]


@pytest.mark.parametrize(
    ("column", "options", "expected"),
    [
        ("Mean", {}, {"section_0": 10, "section_1": 30}),
        ("Median", {}, {"section_0": 10, "section_1": 30}),
        ("IntDen", {"values": ["IntDen"]}, {"section_0": 10, "section_1": 30}),
        ("Cell: DAB OD mean", {}, {"section_0": 10, "section_1": 30}),
        ("Cell: Channel 1 mean", {"markers": ["CD3", "S100"]}, {"CD3": 10, "S100": 30}),
        ("Mean", {"markers": "DAPI"}, {"DAPI": 20}),
        (
            "Mean",
            {"sheet": pd.DataFrame({"Section #": [4, 7], "Marker name": ["a", ""]})},
            {"a": 10, "section_7": 30},
        ),
        ("Cell: CD3 (Opal 520) mean", {}, {"CD3 (Opal 520)": 20}),
        ("Dye 1 Nucleus Intensity", {}, {"section_0": 10, "section_1": 30}),
    ],
)
def test_only_a_name_joins_sections(with_links, column, options, expected):
    found = reconstruct(with_links([CELLS.assign(**{column: level}) for level in (10, 30)], LINKS), **options)
    assert found.markers.loc[0, found.marker_names].to_dict() == pytest.approx(expected)


def test_a_sheets_headers_are_understood_or_named(with_links):
    sheet = pd.DataFrame({"Thickness in nm": [500, 500], "Dye": "a"})
    found = reconstruct(with_links([CELLS] * 2, LINKS), sheet=sheet)
    assert found.sections["thickness"].tolist() == [0.5, 0.5]
    assert "Unused columns of the sheet: 'Dye'." in found.assumptions


@pytest.mark.parametrize("number", [" ", "label"])
@pytest.mark.parametrize(("columns", "message"), [(["area"], "areas differ"), (["y", "x"], "other places")])
def test_measurements_that_lost_a_row_are_refused(with_links, columns, message, number):
    tracks, whole = with_links([CELLS] * 2, LINKS), (CELLS[columns] * 0.3).assign(Mean=range(50))
    found = reconstruct(tracks, measurements=[whole.assign(**{number: range(1, 51)})] * 2)
    assert found.markers["section_1"].tolist() == pytest.approx(range(50))
    with pytest.raises(InputError, match=message):
        reconstruct(tracks, measurements=[whole.drop(index=45).assign(**{number: range(1, 50)})] * 2)
    kept = whole.assign(**{number: range(1, 51)}).drop(index=45)
    assert reconstruct(tracks, measurements=[kept] * 2).markers["section_0"].isna().to_numpy().nonzero() == (
        [45],
    )


def test_rows_that_nothing_identifies_must_all_be_there(with_links):
    with pytest.raises(InputError, match="49 rows for section 0's 50 cells"):
        reconstruct(
            with_links([CELLS] * 2, LINKS), measurements=[pd.DataFrame({" ": range(1, 50), "Mean": 1})] * 2
        )


def test_a_sheet_in_the_output_is_kept(with_links, tmp_path):
    tracks = with_links([CELLS] * 2, LINKS)
    reconstruct(tracks).save(tmp_path)
    with pytest.raises(InputError, match="would replace the input"):
        reconstruct(tracks, sheet=tmp_path / "sections.csv").save(tmp_path)


def test_names_that_are_not_utf_8(tmp_path):
    odd = tmp_path / os.fsdecode(b"\xdf")
    try:
        odd.mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    for index in range(2):
        (odd / f"{index}{odd.name}.parquet").write_bytes(CELLS.assign(Mean=1).to_parquet())
    assert main(["sections", str(odd), "-o", str(odd / "a")]) == 0
    assert main(["reconstruct", str(odd / "a"), "-o", str(odd / "b"), "--markers", odd.name]) == 0
    assert pd.read_csv(odd / "b/markers.csv")["?"].tolist() == [1] * 50
