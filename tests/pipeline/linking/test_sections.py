import importlib
import json

import numpy as np
import pandas as pd
import pytest

from cellweave import evaluate, link_sections
from cellweave.cli import main
from cellweave.evaluation.tissue import simulate_tissue


@pytest.fixture(scope="module")
def cases(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(shared / "tools")
        return importlib.import_module("section_cases")


def spans(tracks):
    return tracks.links.groupby(["source_frame", "target_frame"]).size().to_dict()


def test_missed_cells_are_bridged():
    tissue = simulate_tissue(500, 5, turn=True, warp=0.5, missed=0.15, false=0.1)
    scores = evaluate(link_sections(tissue.cells), tissue.truth)
    assert scores["link_f1"] > 0.99 and scores["bridge_f1"] > 0.95


def test_ruined_sections_are_named_and_bridged():
    cells = simulate_tissue(150, 5, turn=True).cells
    ruined = cells.frame.isin([1, 2])
    cells.loc[ruined, ["y", "x"]] = np.random.default_rng(0).random((ruined.sum(), 2)) * 500
    tracks = link_sections(cells)
    assert [pair["linked"] for pair in tracks.run["pairs"]] == [False, False, False, True]
    assert set(spans(tracks)) == {(0, 3), (3, 4)} and spans(tracks)[0, 3] > 110


def test_any_number_of_blank_sections_are_bridged():
    points = np.random.default_rng(0).random((80, 2))
    blank = np.empty((0, 2))
    assert spans(link_sections([blank, points, *[blank] * 6, points[::-1], blank])) == {(1, 8): 80}


@pytest.mark.parametrize(
    ("case", "least"),
    [("given", 0.997), ("warped", 0.997), ("posed", 0.997), ("torn", 0.993), ("dirty", 0.97)],
)
def test_real_outlines(cases, case, least):
    cells, truth, _ = cases.make(case, seed=11)
    links = link_sections(cells).links
    scores, sure = cases.score(truth, links), cases.score(truth, links[links.probability >= 0.99])
    assert scores["f1"] >= least and sure["precision"] >= 0.995 and sure["recall"] >= 0.7
    assert case != "dirty" or scores["bridge_f1"] >= 0.9


@pytest.mark.parametrize("pattern", ["*_rois.zip", "Results_*.csv"])
def test_the_command_on_the_real_files(shared, cases, tmp_path, capsys, pattern):
    data, out = shared / "data/ultraplex", tmp_path / "out"
    assert not main(["sections", *map(str, sorted(data.glob(pattern))), "-o", str(out)])
    assert (
        cases.score(pd.read_csv(data / "reference_links.csv"), pd.read_csv(out / "links.csv"))["f1"] >= 0.997
    )
    assert (
        len(json.loads((out / "run.json").read_text())["pairs"])
        == capsys.readouterr().out.count("% linked")
        == 8
    )
