from xml.etree import ElementTree

import geff
import numpy as np
import pandas as pd
import pytest
import tifffile
from ctc_metrics import validate_sequence
from geff.convert import from_trackmate_xml_to_geff
from geff.validate.data import ValidationConfig
from roifile import ImagejRoi, roiwrite

from cellweave.errors import InputError

HOSTILE = ['../../<a href="x">&', "t", "T", "bell\a"]


def test_ctc_passes_its_validator(tracks, masks, tmp_path):
    tracks.export("ctc", tmp_path / "ctc")
    assert validate_sequence(str(tmp_path / "ctc"), threads=1) == {"Valid": 1}
    table = np.loadtxt(tmp_path / "ctc/res_track.txt", int).tolist()
    assert table == [[1, 0, 1, 0], [2, 0, 1, 0], [3, 2, 4, 1], [4, 2, 4, 1], [5, 3, 3, 0], [6, 3, 4, 2]]
    written = tifffile.imread(tmp_path / "ctc/mask003.tif")
    assert written.dtype == np.uint16
    np.testing.assert_array_equal(written, np.array([0, 3, 4, 5, 0, 0, 0, 0, 0, 6])[masks[3]])


def test_ctc_ids_past_16_bits_do_not_wrap(make_tracks, links, tmp_path):
    masks = np.arange(1, 80_001).reshape(2, 200, 200)
    make_tracks(masks, links[:0]).export("ctc", tmp_path, masks=masks)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "mask001.tif"), masks[1])


def test_ctc_from_a_table_with_a_frame_missing_and_from_rois(tracks, masks, links, make_tracks, tmp_path):
    table = tracks.cells.query("frame != 2")
    result = make_tracks(table, links.query("source_frame != 2 and target_frame != 2"))
    with pytest.raises(InputError, match="--masks"):
        result.export("ctc", tmp_path / "table")
    result.export("ctc", tmp_path / "table", masks=masks)
    assert not tifffile.imread(tmp_path / "table/mask002.tif").any()
    for index in range(2):
        roiwrite(tmp_path / f"{index}.zip", [ImagejRoi.frompoints([[index, 0], [9, 0], [9, 9]])])
    make_tracks(sorted(tmp_path.glob("*.zip")), links[:0]).export("ctc", tmp_path / "rois")
    assert validate_sequence(str(tmp_path / "rois"), threads=1) == {"Valid": 1}


def test_changed_masks_are_refused_and_moved_ones_accepted(tracks, masks, tmp_path):
    (tmp_path / "masks.tif").rename(tmp_path / "moved.tif")
    with pytest.raises(InputError, match="is gone"):
        tracks.export("ctc", tmp_path / "ctc")
    masks[4, 0, 0] = 9
    tifffile.imwrite(tmp_path / "masks.tif", masks)
    for given in (None, masks):
        with pytest.raises(InputError, match="changed since the run"):
            tracks.export("ctc", tmp_path / "ctc", masks=given)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["masks.tif", "moved.tif"]
    tracks.export("ctc", tmp_path / "ctc", masks=tmp_path / "moved.tif")


@pytest.mark.filterwarnings("error")
def test_geff_passes_its_validator(tracks, tmp_path):
    for _ in range(2):
        tracks.export("geff", tmp_path / "out.geff")
    geff.validate_structure(tmp_path / "out.geff")
    checks = ValidationConfig(graph=True, lineage=True, tracklet=True)
    graph, metadata = geff.read(tmp_path / "out.geff", data_validation=checks)
    axes = [(axis.name, axis.unit, axis.scale, axis.scaled_unit) for axis in metadata.axes]
    assert axes == [("t", "frame", None, None), *((axis, "pixel", 0.5, "micrometer") for axis in "yx")]
    cell = {node: (data["t"], data["label"]) for node, data in graph.nodes(data=True)}
    rows = sorted([*cell[a], *cell[b], p] for a, b, p in graph.edges(data="probability"))
    assert rows == tracks.links.to_numpy().tolist()


def test_column_names_stay_text(tracks, links, make_tracks, tmp_path):
    table = tracks.cells.assign(
        **dict.fromkeys(HOSTILE, np.inf), note=["a", None, *"bcdefghijkl"], area=np.nan
    )
    result = make_tracks(table, links)
    result.export("geff", tmp_path / "deep/out.geff")
    graph, metadata = geff.read(tmp_path / "deep/out.geff")
    assert {entry.name for entry in metadata.node_props_metadata.values()} >= set(HOSTILE)
    assert (graph.nodes[0]["note"], graph.nodes[0]["t"], "note" in graph.nodes[1]) == ("a", 0, False)
    result.export("trackmate", tmp_path / "out.xml")
    root = ElementTree.parse(tmp_path / "out.xml")
    keys = {feature.get("name"): feature.get("feature") for feature in root.iter("Feature")}
    assert root.find(".//Spot").get(keys[HOSTILE[0]]) == "Infinity"


def test_trackmate_has_what_its_reader_needs(tracks, tmp_path):
    """The elements and types are those that TmXmlReader.java reads."""
    tracks.export("trackmate", tmp_path / "out.xml")
    root = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert [child.tag for child in root] == ["Log", "Model", "Settings", "GUIState", "DisplaySettings"]
    for name in ("InitialSpotFilter", "SpotFilterCollection", "TrackFilterCollection", "AnalyzerCollection"):
        assert root.find(f"Settings/{name}") is not None
    assert root.find("Settings/ImageData").get("filename") == "masks.tif"
    assert root.find("Model").get("spatialunits") == "micron"

    def values(tag):
        declared = root.findall(f"Model/FeatureDeclarations/{tag}Features/Feature")
        assert all(set(f.attrib) == {"feature", "name", "shortname", "dimension", "isint"} for f in declared)
        types = {f.get("feature"): int if f.get("isint") == "true" else float for f in declared}
        types |= {"ID": int, "name": str, "ROI_N_POINTS": int}
        return pd.DataFrame({key: types[key](text) for key, text in e.items()} for e in root.iter(tag))

    spots, edges = values("Spot").set_index("ID"), values("Edge")
    np.testing.assert_array_equal(spots[["POSITION_Y", "POSITION_X"]], tracks.cells[["y", "x"]] / 2)
    np.testing.assert_allclose(np.pi * spots["RADIUS"] ** 2, tracks.cells["area"] / 4)
    ends = [spots.loc[edges[f"SPOT_{end}_ID"], ["FRAME", "CELLWEAVE_LABEL"]] for end in ("SOURCE", "TARGET")]
    assert (
        sorted(np.column_stack([*ends, edges["LINK_PROBABILITY"]]).tolist())
        == tracks.links.to_numpy().tolist()
    )
    assert values("Track")[["TRACK_ID", "NUMBER_SPOTS"]].to_numpy().tolist() == [[1, 8], [2, 4]]
    assert [entry.get("TRACK_ID") for entry in root.find("Model/FilteredTracks")] == ["1", "2"]


@pytest.mark.filterwarnings("ignore")
def test_an_independent_reader_finds_the_same_graph_in_the_xml(tracks, tmp_path):
    tracks.export("trackmate", tmp_path / "out.xml")
    from_trackmate_xml_to_geff(tmp_path / "out.xml", tmp_path / "out.geff")
    graph, _ = geff.read(tmp_path / "out.geff")
    assert len(graph) == len(tracks.cells)
    assert sorted(graph.edges) == list(zip(tracks.source, tracks.target, strict=True))


def test_what_a_format_cannot_hold_is_refused(tracks, masks, links, make_tracks, tmp_path):
    with pytest.raises(InputError, match="from -1 to 3"):
        make_tracks(tracks.cells.eval("frame = frame - 1"), links[:0]).export("trackmate", tmp_path / "a.xml")
    empty = make_tracks(masks * 0, links[:0])
    with pytest.raises(InputError, match="no cells"):
        empty.export("ctc", tmp_path / "ctc", masks=masks * 0)
    assert [file.name for file in tmp_path.iterdir()] == ["masks.tif"]
    empty.export("geff", tmp_path / "empty.geff")
    empty.export("trackmate", tmp_path / "empty.xml")
    assert not len(geff.read(tmp_path / "empty.geff")[0])
