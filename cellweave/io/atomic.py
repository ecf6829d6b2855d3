"""Outputs that appear whole or not at all, and replace nothing but an earlier output of their kind."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cellweave.errors import InputError
from cellweave.io.paths import PathLike, is_litter

# Lists the files that we wrote in a folder, so that the user's own can be told apart.
MANIFEST = ".cellweave"
# Holds the finished sections and pairs, which outlive a run that failed.
STORE = ".cellweave-store"
_SCRATCH = ".cellweave-partial-"


def check_folder(path: PathLike, kind: str, inputs: Iterable[PathLike] = ()) -> set[str]:
    """Refuse a folder that an output of this kind may not go to. Returns the entries it would replace."""
    folder = Path(path)
    _check_writable(folder if folder.is_dir() else folder.parent)
    if not os.path.lexists(folder):
        return set()
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, and the output is a folder: choose another name")
    if all(
        is_litter(entry.name) for entry in folder.iterdir() if not entry.name.startswith((_SCRATCH, STORE))
    ):
        return set()
    ours = _manifest(folder, kind)
    replaced = {name.split("/")[0] for name in ours} & {entry.name for entry in folder.iterdir()}
    for name in sorted(replaced):
        for file in _files(folder / name):
            if file.relative_to(folder).as_posix() not in ours and not is_litter(file.name):
                raise InputError(f"{file} is not ours and would be lost: move it, or choose another output")
    for source in inputs:
        if any(Path(source).resolve().is_relative_to(folder.resolve() / name) for name in replaced):
            raise InputError(f"the output would replace the input {source}: choose another output")
    return replaced


@contextmanager
def output_folder(path: PathLike, kind: str, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield an empty folder whose content moves to `path` if the block succeeds."""
    folder, inputs = Path(path), list(inputs)
    check_folder(folder, kind, inputs)
    # A folder that exists stays where it is: it may be a mount point, or the shell's own.
    with _scratch(folder if folder.is_dir() else folder.parent) as scratch:
        stage = scratch / "new"
        stage.mkdir()
        yield stage
        files = sorted(file.relative_to(stage).as_posix() for file in _files(stage))
        (stage / MANIFEST).write_text(json.dumps({"kind": kind, "files": files}))
        if folder.is_dir():
            _exchange(folder, check_folder(folder, kind, inputs) | {MANIFEST}, stage)
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stage.rename(folder)


def check_file(path: PathLike, signature: str, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse to replace a file, unless `signature` near its start shows it to be an earlier output."""
    file = Path(path)
    _check_writable(file.parent)
    if not file.exists():
        return
    if not file.is_file():
        raise InputError(f"{file} is a folder or a device, and the output is a file: choose another name")
    if file.resolve() in {Path(source).resolve() for source in inputs}:
        raise InputError(f"the output would replace the input {file}: choose another output")
    with file.open("rb") as stream:
        start = stream.read(1 << 16)
    if start and signature.encode() not in start:
        raise InputError(f"{file} exists and is not an earlier output: choose another name")


@contextmanager
def output_file(path: PathLike, signature: str, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a path to write, which moves to `path` if the block succeeds."""
    file = Path(path)
    check_file(file, signature, inputs)
    with _scratch(file.parent) as scratch:
        yield scratch / file.name
        file.parent.mkdir(parents=True, exist_ok=True)
        (scratch / file.name).replace(file)


def _nearest_existing(folder: Path) -> Path:
    return next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())


def _check_writable(folder: Path) -> None:
    parent = _nearest_existing(folder)
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write to {folder}: {parent} is not a writable folder")


@contextmanager
def _scratch(beside: Path) -> Iterator[Path]:
    """A hidden folder on the output's own disk, where a move is a rename."""
    scratch = _nearest_existing(beside) / f"{_SCRATCH}{uuid.uuid4().hex[:8]}"
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _files(entry: Path) -> Iterator[Path]:
    return (file for file in entry.rglob("*") if not file.is_dir()) if entry.is_dir() else iter([entry])


def _manifest(folder: Path, kind: str) -> set[str]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["kind"] == kind:
            return set(map(str, manifest["files"]))
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{folder} is not empty and is not an earlier {kind} folder: choose a new or empty one")


def _exchange(folder: Path, replaced: set[str], stage: Path) -> None:
    """Move the old entries out and then the new ones in, so that two runs are never mixed."""
    new = sorted(entry.name for entry in stage.iterdir())
    for name in new:
        if name not in replaced and os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not ours and would be lost: move it, or choose another output"
            )
    old = stage.with_name("old")
    old.mkdir()
    moves = [
        (folder / name, old / name) for name in sorted(replaced, reverse=True) if (folder / name).exists()
    ]
    moves += [(stage / name, folder / name) for name in new]
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise
