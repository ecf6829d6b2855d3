"""Which files an input names, in which order, and their hashes."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from cellweave.errors import InputError

PathLike = str | os.PathLike[str]

SUFFIXES = {
    "images": (".tif", ".tiff", ".btf", ".png", ".jpg", ".jpeg", ".bmp", ".npy", ".zarr"),
    "rois": (".zip", ".roi"),
    "tables": (".csv", ".tsv", ".txt", ".xls", ".parquet", ".pq"),
}
_CLOCK_TICK = 2 * 10**9
_DIGITS = re.compile(r"([0-9]+)")


class Ordered(list[Path]):
    """Files whose order is meant, whatever their names."""


def as_paths(inputs: Any) -> list[Path] | None:
    """`inputs` as a list, if it is one path or several."""
    if isinstance(inputs, Ordered):
        return inputs
    if isinstance(inputs, str | os.PathLike):
        return [Path(inputs)]
    if isinstance(inputs, list | tuple) and all(isinstance(item, str | os.PathLike) for item in inputs):
        return [Path(item) for item in inputs]
    return None


def is_litter(name: str) -> bool:
    """Whether a file manager left this file behind."""
    return name.startswith("._") or name.lower() in (".ds_store", "thumbs.db", "desktop.ini")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in (".zarray", ".zgroup", "zarr.json"))


def kind_of(path: Path) -> str | None:
    if is_zarr(path):
        return "images"
    return next((kind for kind, suffixes in SUFFIXES.items() if path.suffix.lower() in suffixes), None)


def natural_key(name: object) -> tuple[list[Any], str]:
    """Sorts s2 before s10."""
    parts = _DIGITS.split(str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def list_files(paths: Sequence[Path], kinds: Iterable[str] = SUFFIXES, *, masks: bool = True) -> list[Path]:
    """The files of one kind that `paths` name, in frame order.

    Where a folder holds images beside Cellpose's masks, `masks` says which of the two are meant.
    """
    kinds, ordered = list(kinds), isinstance(paths, Ordered)
    paths = [path for path in paths if not is_litter(path.name)]
    if not paths:
        raise InputError("no input was given")
    # A shell's * puts s10 before s2.
    if not ordered and len({_DIGITS.sub("0", str(path)) for path in paths}) == 1:
        paths = sorted(paths, key=natural_key)
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files += _folder_files(path, kinds, masks) if path.is_dir() and not is_zarr(path) else [path]
    for file in files:
        if kind_of(file) not in kinds:
            known = ", ".join(suffix for kind in kinds for suffix in SUFFIXES[kind])
            raise InputError(f"{file}: cannot read this type of file here; the types read are {known}")
        if kind_of(file) != kind_of(files[0]):
            raise InputError(f"{files[0]} and {file} are different kinds of input: give one kind")
    return files


def _folder_files(folder: Path, kinds: list[str], masks: bool) -> list[Path]:
    entries = [file for file in folder.iterdir() if not file.name.startswith(".")]
    visible = [file for file in entries if file.is_file() or is_zarr(file)]
    groups = {kind: [file for file in visible if kind_of(file) == kind] for kind in kinds}
    if groups.get("images"):
        groups["images"] = _apart_from_cellpose(groups["images"], masks)
    # Notes, and a lone file beside a series of another kind, are not frames.
    series = {
        kind: [file for file in files if file.suffix.lower() != ".txt"] for kind, files in groups.items()
    }
    found = (
        [files for files in series.values() if len(files) > 1]
        or [files for files in series.values() if files]
        or [files for files in groups.values() if files]
    )
    if not found:
        raise InputError(f"{folder} holds no {' or '.join(kinds)}")
    if len(found) > 1:
        patterns = " or ".join(str(folder / f"*{files[0].suffix}") for files in found)
        raise InputError(f"{folder} holds several kinds of input: name the files, as in {patterns}")
    tables = series.get("tables") if found[0] is groups.get("tables") else None
    files = sorted(tables or found[0], key=lambda file: natural_key(file.stem))
    for file, following in pairwise(files):
        if file.stem == following.stem:
            raise InputError(
                f"{file} and {following.name} look like one frame twice: name the files of one type"
            )
    return files


def _apart_from_cellpose(files: list[Path], masks: bool) -> list[Path]:
    """Cellpose saves its masks, and pictures of them, beside the images."""
    files = [file for file in files if not file.stem.endswith(("_cp_output", "_outlines", "_flows", "_dP"))]
    saved = [file for file in files if file.stem.endswith("_masks")]
    sessions = [file for file in files if file.name.endswith("_seg.npy")]
    if masks:
        return saved or sessions or files
    return sorted(set(files) - set(saved) - set(sessions)) or files


def describe_files(paths: Iterable[Path]) -> list[dict[str, Any]]:
    """Where each file is and what it holds, for a run's record."""
    return [
        {
            "path": str(path.resolve()),
            "bytes": sum(part[1] for part in file_state(path)),
            "sha256": file_digest(path),
        }
        for path in paths
    ]


def file_state(path: Path) -> tuple[tuple[str, int, int, int], ...]:
    """The name, size and times of a file, or of each file of a Zarr folder. Any write changes it."""
    files = sorted(file for file in path.rglob("*") if not is_litter(file.name)) if path.is_dir() else [path]
    states = ((file, file.stat()) for file in files if not file.is_dir())
    return tuple((str(f.relative_to(path)), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in states)


def file_digest(path: Path) -> str:
    """The SHA-256 of a file. For a Zarr folder, that of its files' names and hashes."""
    state = file_state(path)
    # A file's clock ticks too slowly to show that a fresh file was written again.
    fresh = any(time.time_ns() - part[3] < _CLOCK_TICK for part in state)
    return (_digest.__wrapped__ if fresh else _digest)(path.resolve(), state)


@lru_cache(4096)
def _digest(path: Path, state: tuple[tuple[str, int, int, int], ...]) -> str:
    if path.is_dir():
        parts = [(name, _digest.__wrapped__(path / name, ())) for name, *_ in state]
        return hashlib.sha256(repr(parts).encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
