import numpy as np
import pandas as pd
import pytest

import cellweave
from bench.data import data_folder
from bench.section_cases import ultraplex_case
from bench.volume import chain_pairs, position_error
from cellweave import InputError
from cellweave.cli import main
from cellweave.cli.summary import summary
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.volume.reconstruction import reconstruct
from cellweave.pipeline.volume.section_table import FLAGS

LINKS = [(0, 1, 1, 2), (1, 2, 2, 1), (0, 2, 2, 2)]
MARKERS = ["CD3", "CD3", "CD8"]


@pytest.fixture
def tables(tmp_path):
    """Cell A is in all three sections, B is missed in the middle one, and C is only there."""
    rows = [
        [(1, 10, 10, 4, 0), (2, 50, 50, 8, 7)],
        [(1, 90, 9, 2, 5), (2, 10, 10, 12, 8)],
        [(1, 10, 10, 4, 3), (2, 50, 50, 4, 6)],
    ]
    files = [tmp_path / f"b_s{index}_{marker}.csv" for index, marker in enumerate(MARKERS)]
    for file, cells in zip(files, rows, strict=True):
        pd.DataFrame(cells, columns=["label", "Y", "X", "Area", "Mean"]).to_csv(file, index=False)
    return files


def flagged(found):
    return {
        flag: np.flatnonzero(found.sections[flag]).tolist() for flag in FLAGS if found.sections[flag].any()
    }


def test_markers_are_joined_along_tracks(tables, with_links):
    found = reconstruct(with_links(tables, LINKS), markers=MARKERS, thickness=2, pixel_size=0.5)
    expected = {
        "cell_id": [1, 2, 3],
        "z": [2, 4 / 3, 2],
        "y": [5, 25, 45],
        "volume": [10, 9, 1],
        "min_probability": [0.9, 0.9, np.nan],
        "CD3": [6, 7, 5],
        "CD8": [3, 6, np.nan],
    }
    pd.testing.assert_frame_equal(found.markers[list(expected)], pd.DataFrame(expected), check_dtype=False)
    assert found.marker_names == ["CD3", "CD8"]


def test_a_sheet_gives_order_markers_and_thickness(tables, with_links, tmp_path):
    rows = [
        f"{file.name};{row}"
        for file, row in zip(tables, ["4;NeuN;500", "2;z;500", "1;NeuN;1500"], strict=True)
    ]
    (tmp_path / "sheet.csv").write_text("My stack\n\nFile;Section;Marker;Thickness (nm)\n" + "\n".join(rows))
    tracks = with_links(tmp_path / "sheet.csv", [(0, 1, 1, 2), (1, 2, 2, 1)])
    found = reconstruct(tracks)
    assert tracks.cells["Mean"].tolist() == [3, 6, 5, 8, 0, 7]
    assert found.sections["z"].tolist() == [0, 1, 2]
    assert found.markers.loc[0, found.marker_names].to_dict() == {"NeuN": 1.5, "input_z": 8}
    with pytest.raises(InputError, match="link again with the sheet"):
        reconstruct(with_links(tables, LINKS), sheet=tmp_path / "sheet.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheet": pd.DataFrame({"marker": ["a"]})}, "has 1 rows"),
        ({"sheet": pd.DataFrame({"marker": ["a", "a;b", "c"]})}, "names 2 markers for frame 1"),
        ({"sheet": pd.DataFrame({"marker": ["a", "a;a", "c"]})}, "another name for each channel"),
        ({"sheet": pd.DataFrame({"thickness": [1, 0, 1]})}, "thickness above 0"),
        ({"sheet": pd.DataFrame({"thickness (?m)": [1, 1, 1]})}, "give the thickness in µm, nm or mm"),
        ({"sheet": pd.DataFrame({"section": [1, 1, 2]})}, "each section once"),
        ({"measurements": [pd.DataFrame({"label": [9], "Mean": [1]})] * 3}, "label 9"),
        ({"measurements": [pd.DataFrame({"Mean": [1]})] * 3}, "has no labels"),
        ({"markers": ["a", "b"]}, "one for each of 3"),
        ({"values": ["Median"]}, "no section has a column 'Median'"),
        ({"thickness": float("nan")}, "positive number"),
    ],
)
def test_bad_settings_are_refused(tables, with_links, options, message):
    with pytest.raises(InputError, match=message):
        reconstruct(with_links(tables, LINKS), **options)


def test_the_three_formats_agree(tables, with_links, tmp_path):
    import h5py

    with_links(tables, LINKS).save(tmp_path / "result")
    out = tmp_path / "out"
    assert main(["reconstruct", str(tmp_path / "result"), "-o", str(out), "--markers", *MARKERS]) == 0
    table = pd.read_parquet(out / "markers.parquet")
    pd.testing.assert_frame_equal(pd.read_csv(out / "markers.csv"), table, check_dtype=False)
    with h5py.File(out / "markers.h5ad") as file:
        np.testing.assert_array_equal(file["X"][:], [[6, 3], [7, 6], [5, np.nan]])


def test_anndata_reads_the_table(tables, with_links, tmp_path):
    anndata = pytest.importorskip("anndata")
    found = reconstruct(with_links(tables, LINKS), markers=MARKERS)
    found.save(tmp_path / "out")
    data = anndata.read_h5ad(tmp_path / "out/markers.h5ad")
    np.testing.assert_array_equal(data.to_df()[["CD3", "CD8"]], found.markers[["CD3", "CD8"]])
    np.testing.assert_array_equal(data.obsm["spatial"], found.markers[["x", "y", "z"]])
    assert data.obs["volume"].tolist() == found.markers["volume"].tolist()


def test_ultraplex_file_names_are_no_markers():
    folder = data_folder("ultraplex")
    tracks, results = cellweave.link_sections(sorted(folder.glob("*.zip"))), sorted(folder.glob("Results_*"))
    found = reconstruct(tracks, measurements=results)
    assert found.marker_names == [f"section_{number}" for number in range(9)]
    assert found.markers["section_8"].count() == 1172
    assert found.markers.loc[0, "section_0"] == pytest.approx(62065.977)
    # The brightness and the shapes of the nuclei, which the flag does not read, put 7 before 6 as well.
    assert flagged(found) == {"torn": [0], "out_of_order": [6, 7]}
    with pytest.raises(InputError, match="other places"):
        reconstruct(tracks, measurements=[pd.read_csv(results[1])] * 9)


def test_drift_does_not_build_up(with_links):
    tissue = simulate_tissue(200, 50, turn=True, warp=1, mirror=0.3, thickness=0.1)
    tracks = with_links(tissue.cells, tissue.links)
    error = position_error(reconstruct(tracks).aligned[["y", "x"]].to_numpy(), tissue.aligned)
    assert error < 0.5 * position_error(chain_pairs(tracks, smooth=True), tissue.aligned)


def test_an_aligned_stack_stays_as_it_is(with_links):
    tissue = simulate_tissue(200, 6)
    found = reconstruct(with_links(tissue.cells, tissue.links))
    np.testing.assert_array_equal(found.aligned[["y", "x"]], tissue.points)
    assert not flagged(found)


def test_bad_sections_are_flagged_and_bend_no_others(with_links):
    tissue = simulate_tissue(400, 30, thickness=0.1, turn=True, seed=2)
    cells = tissue.cells.assign(identity=tissue.identity)
    cells.loc[cells["frame"] == 3, "x"] *= -1
    cells.loc[(cells["frame"] == 7) & (cells["x"] > cells["x"].median() + 80), ["y", "x"]] += np.array(
        [30, 60]
    )
    cells = cells[(cells["frame"] != 11) | (cells["label"] < 15)]
    order = [*range(15), 16, 15, *range(17, 29)]
    order.insert(5, 29)
    cells["frame"] = np.argsort(order)[cells["frame"]]
    cells["identity"] = cells["identity"].mask(cells["frame"].isin([5, 12]), -1 - cells.index.to_series())
    found = reconstruct(linked_by_identity(with_links, cells))
    assert flagged(found) == {"mirrored": [3], "torn": [8], "ruined": [12], "out_of_order": [5, 16, 17]}
    sound = ~found.aligned["frame"].isin([5, 12])
    true = tissue.aligned[cells.sort_values(["frame", "label"]).index]
    assert position_error(found.aligned.loc[sound, ["y", "x"]].to_numpy(), true[sound]) < 2


def test_stacked_nuclei_are_not_fused():
    rng = np.random.default_rng(0)
    places, radii = rng.uniform(0, 900, (150, 2)), rng.uniform(8, 12, 150)
    depth = np.linspace(-1, 1, 17)[1::2]
    frames = [
        pd.DataFrame(places + rng.normal(0, 0.2, places.shape), columns=["y", "x"]).assign(
            area=3 * radii**2 * (1 - z**2)
        )
        for z in np.tile(depth, 2)
    ]
    tracks = cellweave.link_sections(frames).tracks
    assert tracks.groupby(["first_frame", "last_frame"]).size().to_dict() == {(0, 7): 150, (8, 15): 150}


@pytest.mark.parametrize("counts", [[1, 0], [1, 1], [3, 0, 3], [0, 4, 4, 4, 0]])
def test_tiny_stacks(with_links, counts):
    points = np.array([[0.0, 0], [10, 0], [20, 0], [30, 0]])
    links = [(k, n + 1, k + 1, n + 1) for k in range(len(counts) - 1) for n in range(min(counts[k : k + 2]))]
    found = reconstruct(with_links([points[:count] + 7 * k for k, count in enumerate(counts)], links))
    assert len(found.markers) == sum(counts) - len(links)
    assert np.isfinite(found.markers[["z", "y", "x"]]).all(axis=None)


def test_a_section_at_another_magnification_changes_no_volume():
    cells = simulate_tissue(300, 5, turn=True).cells
    scale = np.where(cells["frame"] == 2, 2, 1)
    magnified = cellweave.link_sections(
        cells.assign(y=cells.y * scale, x=cells.x * scale, area=cells.area * scale**2)
    )
    plain, found = reconstruct(cellweave.link_sections(cells)), reconstruct(magnified)
    assert "The magnification changes from frame 1 to frame 2." in summary(magnified)
    assert found.markers["volume"].median() == pytest.approx(plain.markers["volume"].median(), rel=0.04)
    assert found.sections["residual"].max() < 1.1 * plain.sections["residual"].max()


def linked_by_identity(with_links, cells):
    path = cells.sort_values(["identity", "frame"])
    ends = path[["frame", "label"]].to_numpy()
    return with_links(cells, np.hstack([ends[:-1], ends[1:]])[np.diff(path["identity"]) == 0])


def test_stains_that_alternate_put_no_section_out_of_order(with_links):
    """Each shows its own 80% of the cells, so a section is most like the next but one."""
    tissue = simulate_tissue(2500, 6, turn=True)
    shown = np.random.default_rng(0).random((2, tissue.identity.max() + 1)) < 0.8
    cells = tissue.cells.assign(identity=tissue.identity)[shown[tissue.cells["frame"] % 2, tissue.identity]]
    assert not flagged(reconstruct(linked_by_identity(with_links, cells)))


def test_a_thick_section_that_shares_no_cells_with_its_neighbours_is_out_of_order(with_links):
    tissue = simulate_tissue(300, 10, thickness=0.3, turn=True)
    frame = np.argsort([0, 1, 3, 4, 5, 6, 2, 7, 8, 9])[tissue.cells["frame"]]
    cells = tissue.cells.assign(identity=tissue.identity, frame=frame).drop(columns="area")
    assert flagged(reconstruct(linked_by_identity(with_links, cells))) == {"out_of_order": [6]}


def test_real_sections_that_traded_places_are_out_of_order():
    cells = ultraplex_case("given", 0)[0]
    found = reconstruct(cellweave.link_sections(cells.replace({"frame": {2: 3, 3: 2, 6: 7, 7: 6}})))
    assert flagged(found)["out_of_order"] == [2, 3]


def test_a_large_section_is_aligned_as_closely_as_a_small_one():
    tracks = cellweave.link_sections(simulate_tissue(24_000, 3, warp=1, turn=True).cells)
    assert cellweave.reconstruct(tracks).sections["residual"].median() < 1.5
