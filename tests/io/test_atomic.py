import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from cellweave.errors import InputError
from cellweave.io.atomic import MANIFEST, output_file, output_folder


def write(folder, files, kind="result", inputs=()):
    with output_folder(folder, kind, inputs) as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


def content(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and not file.name.endswith(MANIFEST))
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_a_rerun_replaces_our_files_and_keeps_the_users(tmp_path):
    out = tmp_path / "new" / "out"
    write(out, {"a": "1", "sub/stale": "1"})
    (out / "notes").write_text("mine")
    write(out, {"a": "2"})
    assert content(out) == {"a": "2", "notes": "mine"}
    assert sorted(entry.name for entry in out.iterdir()) == [MANIFEST, "a", "notes"]


def test_the_working_folder_can_be_the_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(".", {"a": "1"})
    write(".", {"a": "2"})
    assert Path("a").read_text() == "2"


@pytest.mark.parametrize(
    ("own", "options", "message"),
    [
        ("b", {}, "would be lost"),
        ("sub/mine", {}, "would be lost"),
        ("notes", {"kind": "masks"}, "not an earlier masks folder"),
        ("notes", {"inputs": ["a"]}, "would replace the input"),
    ],
)
def test_nothing_of_the_users_is_lost(tmp_path, monkeypatch, own, options, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"a": "1", "sub/x": "1"})
    (tmp_path / own).write_text("mine")
    with pytest.raises(InputError, match=message):
        write(tmp_path, {"a": "2", "b": "2"}, **options)
    assert content(tmp_path) == {"a": "1", "sub/x": "1", own: "mine"}


def test_a_foreign_folder_or_file_is_refused(tmp_path):
    (tmp_path / "run.json").write_text("{}")
    for target in (tmp_path, tmp_path / "run.json", tmp_path / "run.json" / "below"):
        with pytest.raises(InputError):
            write(target, {"run.json": "ours"})
    assert content(tmp_path) == {"run.json": "{}"}


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path / "deep" / "out", "result") as stage:
        (stage / "a").write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failing", range(6))
def test_a_failed_move_restores_the_earlier_result(tmp_path, monkeypatch, failing):
    write(tmp_path, {"a": "1", "b": "1"})
    rename, calls = Path.rename, iter(range(100))

    def flaky(source, target):
        if next(calls) == failing:
            raise OSError("disk full")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", flaky)
    with pytest.raises(OSError, match="disk full"):
        write(tmp_path, {"a": "2", "b": "2"})
    assert content(tmp_path) == {"a": "1", "b": "1"}


def test_a_file_replaces_only_its_own_kind(tmp_path):
    for text in ("ours 1", "ours 2"):
        with output_file(tmp_path / "a", "ours") as stage:
            stage.write_text(text)
    with pytest.raises(InputError, match="not an earlier output"), output_file(tmp_path / "a", "other"):
        pass
    assert content(tmp_path) == {"a": "ours 2"}


@pytest.mark.parametrize("name", ["a", "sub/x"])
def test_a_file_that_was_edited_is_not_replaced(tmp_path, name):
    write(tmp_path, {"a": "1", "sub/x": "1", "gone": "1"})
    (tmp_path / "gone").unlink()
    (tmp_path / name).write_text("2")
    with pytest.raises(InputError, match=f"{name} has changed since"):
        write(tmp_path, {"a": "3"})
    assert content(tmp_path)[name] == "2"
    (tmp_path / name).write_text("1")
    write(tmp_path, {"a": "3"})
    assert content(tmp_path) == {"a": "3"}


def test_a_manifest_without_hashes_goes_by_its_time(tmp_path):
    (tmp_path / "a").write_text("1")
    (tmp_path / MANIFEST).write_text(json.dumps({"kind": "result", "files": ["a"]}))
    os.utime(tmp_path / MANIFEST, (100, 100))
    with pytest.raises(InputError, match="has changed since"):
        write(tmp_path, {"a": "2"})
    os.utime(tmp_path / "a", (99, 99))
    write(tmp_path, {"a": "2"})
    assert content(tmp_path) == {"a": "2"}


def test_a_lone_file_that_was_edited_or_copied_is_not_replaced(tmp_path):
    with output_file(tmp_path / "a", "ours") as stage:
        stage.write_text("ours")
    for name, message in ("a", "has changed since"), ("b", "may have been edited"):
        (tmp_path / name).write_text("ours, marked")
        with pytest.raises(InputError, match=message), output_file(tmp_path / name, "ours"):
            pass
    assert content(tmp_path) == {"a": "ours, marked", "b": "ours, marked"}


def test_corrections_are_replaced_only_by_a_result_that_has_them(tracks, tmp_path):
    link = {"source_frame": 0, "source_label": 5, "target_frame": 1, "target_label": 9}
    corrected = replace(tracks, run=tracks.run | {"corrections": [link | {"action": "forbid"}]})
    corrected.save(tmp_path / "out")
    with pytest.raises(InputError, match="holds 1 corrections"):
        tracks.save(tmp_path / "out")
    corrected.run["corrections"][0]["action"] = "force"
    corrected.save(tmp_path / "out")
    assert '"force"' in (tmp_path / "out/run.json").read_text()
