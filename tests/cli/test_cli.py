import json
import subprocess
import sys

import pytest

from cellweave.cli import build_parser, main
from cellweave.cli.linking import link_and_save
from cellweave.cli.summary import summary
from cellweave.errors import InputError


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "cellweave", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(verb in done.stdout for verb in ("sections", "timelapse", "export", "evaluate"))
    assert not {line.split()[-1] for line in done.stderr.splitlines()} & {"numpy", "numba", "pandas", "torch"}


def test_export_and_evaluate(tracks, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tracks.save("out")
    assert main(["export", "out", "--format", "ctc", "-o", "ctc"]) == 0
    capsys.readouterr()
    assert main(["evaluate", "out", "--truth", "ctc"]) == 0
    assert json.loads(capsys.readouterr().out)["TRA"] == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export . --format geff -o graph", "is not a result folder"),
        ("export out --format geff -o out", "not an earlier GEFF folder"),
        ("export out --format trackmate -o masks.tif", "not an earlier output"),
        ("evaluate out --truth missing\x1b.csv", r"missing\x1b.csv does not exist"),
        ("evaluate out --truth out/cells.csv", "no column 'source_frame'"),
    ],
)
def test_faults_get_one_line_and_change_nothing(tracks, tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    tracks.save("out")
    capsys.readouterr()
    before = {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("cellweave: error: ") and message in line
    assert {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")} == before


def test_an_interrupt_is_quiet(monkeypatch, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("cellweave.cli.commands.export.run", interrupt)
    assert main(["export", "out", "--format", "geff", "-o", "graph"]) == 130
    assert capsys.readouterr().err == "cellweave: interrupted\n"


def test_the_output_is_checked_before_linking(tmp_path):
    (tmp_path / "thesis.txt").touch()
    arguments = build_parser().parse_args(["sections", "cells.csv", "-o", str(tmp_path)])
    with pytest.raises(InputError, match="not an earlier result"):
        link_and_save(lambda *_, **__: pytest.fail("linked first"), arguments)


def test_the_summary_names_a_pair_that_could_not_be_linked(tracks):
    tracks.run["inputs"] = [{"path": f"s{index}.tif"} for index in range(5)]
    tracks.run["pairs"] = [
        {"source_frame": 0, "target_frame": 1, "linked_share": 0.975, "linked": True},
        {"source_frame": 1, "target_frame": 2, "linked_share": 0, "linked": False},
    ]
    assert summary(tracks).splitlines() == [
        "Frames: 5. Cells: 13. Links: 10 (1 across gaps). Tracks: 5. Divisions: 1.",
        "  0 -> 1: 97.5% linked",
        "  1 -> 2: 0.0% linked",
        "Could not link frame 1 ('s1.tif') to frame 2 ('s2.tif').",
    ]
