"""Every guide is followed as it stands, and must end with what it promises."""

import ast
import inspect
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest

import cellweave
from cellweave import Tracks, engine
from tools import guides
from tools.guides import ROOT
from tools.pictures import PICTURES

PUBLIC = {
    f"{home.__name__}.{name}": getattr(home, name) for home in (cellweave, engine) for name in home.__all__
}


@pytest.fixture
def follow(tmp_path):
    return lambda guide: guides.follow(f"guides/{guide}.md", tmp_path)


def test_every_guide_has_a_picture_and_a_test():
    for page in ROOT.glob("docs/guides/*.md"):
        assert page.stem in PICTURES and f"(../pictures/{page.stem}.png)" in page.read_text("utf-8")
        assert f'follow("{page.stem}")' in Path(__file__).read_text("utf-8")


def test_sections(follow):
    folder, names = follow("sections")
    assert cellweave.evaluate(folder / "linked", folder / "truth.csv")["link_f1"] > 0.99
    markers = pd.read_csv(folder / "cells/markers.csv")
    assert markers[["CaMKII", "NPY", "VIP", "SST"]].notna().all(axis=1).sum() > 200
    assert len(names["sure"]) > 250 and (folder / "volume.ome.zarr/labels/cells").is_dir()


def test_rounds(follow):
    folder, names = follow("rounds")
    assert len(names["cells"]) > 250 and 0.04 < len(names["double"]) / len(names["cells"]) < 0.15
    assert "Ki67_ring" in names["cells"] and len(list(folder.glob("qupath/*.geojson"))) == 3


def test_a_time_lapse(follow):
    folder, names = follow("timelapse")
    assert 30 <= len(names["daughters"]) <= 60 and 5 < names["speed"] * 3600 < 20
    assert (folder / "tracks.mp4").exists() and len(list(folder.glob("tracked_masks/*.tif"))) == 24


def test_3d(follow):
    folder, names = follow("3d")
    assert names["lineage"].run["spacing"] == [1, 0.5, 0.5]
    assert (names["lineage"].tracks["cell_count"] == 6).sum() > 20
    assert all(cellweave.Registration.load(folder / "steady").aligned)


def test_registration(follow):
    folder, _ = follow("registration")
    first = pd.read_csv(folder / "spots.csv").query("frame == 0")[["y", "x"]].to_numpy()
    before, after = (pd.read_csv(folder / name)[["y", "x"]] for name in ("last_spots.csv", "carried.csv"))
    assert np.abs(after - first).mean(axis=None) < 1 < np.abs(before - first).mean(axis=None)


def test_the_engine_in_a_tracker(follow):
    _, names = follow("own-tracker")
    found, lineage = names["found"], names["lineage"]
    assert (found.source == found.target).sum() > 445 and (
        lineage.target - lineage.source == 500
    ).sum() > 1900


def test_a_pair_that_does_not_link(follow):
    folder, _ = follow("unlinked")
    before, after = (Tracks.load(folder / name).links for name in ("linked", "corrected"))
    assert before.empty and (after["source_label"] == after["target_label"]).sum() == len(after) == 253
    assert (folder / "corrections.csv").read_text() in (ROOT / "docs/guides/unlinked.md").read_text("utf-8")


def test_the_simulators_example(tmp_path):
    assert guides.follow("reference/simulators.md", tmp_path)[1]["scores"]["link_f1"] > 0.99


def test_a_command_that_fails_fails_its_guide(tmp_path):
    (tmp_path / "page.md").write_text("```sh\ncellweave view nowhere\n```\n")
    with pytest.raises(RuntimeError, match="cellweave view nowhere"):
        guides.follow(str(tmp_path / "page.md"), tmp_path)


def test_editors_see_the_names_that_are_loaded():
    stub = ast.parse((ROOT / "cellweave/__init__.pyi").read_text())
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    seen = {name.asname: node.module.removeprefix("cellweave.") for node in imports for name in node.names}
    assert seen == cellweave._HOMES | {"__version__": "_version"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_in_the_reference_with_its_arguments_and_types(name):
    assert any(f"::: {name}\n" in page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
    if inspect.isfunction(call := PUBLIC[name]):
        signature = inspect.signature(call)
        described = ", ".join(
            re.findall(r"^\**(\w[\w, ]*?)(?: :.*)?\n    ", inspect.getdoc(call), re.MULTILINE)
        )
        assert set(signature.parameters) <= set(described.split(", "))
        types = {signature.return_annotation, *(own.annotation for own in signature.parameters.values())}
        assert not types & {Any, "Any", signature.empty}


def test_the_release_has_one_number():
    assert f"\n## {cellweave.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert f"\nversion: {cellweave.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
