"""Which files an input names, in which order, and their hashes."""

import glob
import hashlib
import locale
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

TIFFS = (".tif", ".tiff", ".btf", ".svs", ".ndpi", ".qptiff")
GEOJSON = (".geojson", ".geojson.gz", ".json")
SUFFIXES = {
    "images": (*TIFFS, ".czi", ".nd2", ".lif", ".png", ".jpg", ".jpeg", ".bmp", ".npy", ".zarr"),
    "rois": (".zip", ".roi", *GEOJSON),
    "tables": (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".parquet", ".pq", ".csv.gz", ".tsv.gz", ".txt.gz"),
}
OVERLAY = "overlay.jpg"  # what `segment` writes beside its masks
_CLOCK_TICK = 2 * 10**9
_DIGITS = re.compile(r"([0-9]+)")
_CELLPOSE_SIDE = re.compile(r".+_(cp_output|outlines|flows|dP|cellprob)(_cp_masks)?")


class Ordered(list[Path]):
    """Files whose order is settled, whatever their names."""

    how = "as given"
    skipped: Sequence[Path] = ()  # what lay beside them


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
    """Whether a file manager or a spreadsheet left this file behind."""
    return name.startswith(("._", "~$")) or name.lower() in (".ds_store", "thumbs.db", "desktop.ini")


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in (".zarray", ".zgroup", "zarr.json"))


def kind_of(path: Path) -> str | None:
    if is_zarr(path):
        return "images"
    return next((kind for kind, suffixes in SUFFIXES.items() if path.name.lower().endswith(suffixes)), None)


def natural_key(name: object) -> tuple[list[Any], str]:
    """Sorts s2 before s10."""
    parts = _DIGITS.split(str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def list_files(paths: Sequence[Path], kinds: Iterable[str] = SUFFIXES, *, masks: bool = True) -> Ordered:
    """The files of one kind that `paths` name, in frame order.

    Where images lie beside Cellpose's masks, `masks` says which of the two are meant.
    """
    kinds, files = list(kinds), Ordered()
    if isinstance(paths, Ordered):
        files.how, files.skipped = paths.how, paths.skipped
    else:
        given = [
            path for path in paths if not is_litter(path.name) and (path.name != OVERLAY or len(paths) == 1)
        ]
        paths = sorted(given, key=natural_key) if _is_alphabetical(given) else given
        if paths != given:
            files.how = "in natural order, as the list was alphabetical (a sheet keeps any order)"
        if (expanded := [file for path in paths for file in _expand(path)]) != paths:
            files.how, paths = "in natural order", expanded
        if any(path.stem.endswith("_cp_masks") for path in paths):
            kept = set(_apart_from_cellpose(paths, masks, listed=True))
            files.skipped, paths = [p for p in paths if p not in kept], [p for p in paths if p in kept]
    if not paths:
        raise InputError("no input was given")
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        if path.is_dir() and not is_zarr(path):
            entries = [
                entry for entry in path.iterdir() if entry.name[0] != "." and not is_litter(entry.name)
            ]
            files += (chosen := _folder_files(path, entries, kinds, masks))
            files.how, files.skipped = (
                "in natural order",
                [*files.skipped, *sorted({*entries} - {*chosen, path / OVERLAY})],
            )
        else:
            files.append(path)
    for file in files:
        if kind_of(file) not in kinds:
            known = ", ".join(suffix for kind in kinds for suffix in SUFFIXES[kind])
            raise InputError(f"{file}: cannot read this type of file here; the types read are {known}")
        if kind_of(file) != kind_of(files[0]):
            raise InputError(f"{files[0]} and {file} are different kinds of input: give one kind")
    return files


def _is_alphabetical(paths: list[Path]) -> bool:
    """Whether this is the order of a shell's *, which puts s10 before s2."""
    names = [os.fsencode(path).decode(errors="replace").replace("\0", "") for path in paths]
    return any(names == sorted(names, key=key) for key in (str, str.casefold, locale.strxfrm))


def _expand(path: Path) -> list[Path]:
    """Windows leaves * and ? to the program."""
    if not {"*", "?"} & set(str(path)) or os.path.lexists(path):
        return [path]
    matches = map(Path, glob.glob(str(path).replace("[", "[[]")))  # noqa: PTH207
    return sorted((match for match in matches if not is_litter(match.name)), key=natural_key) or [path]


def _folder_files(folder: Path, entries: list[Path], kinds: list[str], masks: bool) -> list[Path]:
    visible = [file for file in entries if file.is_file() or is_zarr(file)]
    groups = {kind: [file for file in visible if kind_of(file) == kind] for kind in kinds}
    if groups.get("images"):
        groups["images"] = [file for file in groups["images"] if file.name != OVERLAY]
        groups["images"] = _apart_from_cellpose(groups["images"], masks)
        if any(file.stem.endswith("_cp_masks") for file in groups["images"]):
            groups["rois"] = [file for file in groups.get("rois", []) if not file.stem.endswith("_rois")]
    # Notes, and a lone file beside a series of another kind, are not frames.
    series = {
        kind: [file for file in files if file.suffix.lower() not in (".txt", ".json")]
        for kind, files in groups.items()
    }
    found = (
        [files for files in series.values() if len(files) > 1]
        or [files for files in series.values() if files]
        or [files for files in groups.values() if files and files[0].suffix.lower() != ".json"]
        or [files for files in groups.values() if files]
    )
    if not found:
        raise InputError(f"{folder} holds no {' or '.join(kinds)}")
    if len(found) > 1:
        patterns = " or ".join(str(folder / f"*{files[0].suffix}") for files in found)
        raise InputError(f"{folder} holds several kinds of input: name the files, as in {patterns}")
    tables = series.get("tables") if found[0] is groups.get("tables") else None
    files = sorted(tables or found[0], key=lambda file: natural_key(_stem(file)))
    for file, following in pairwise(files):
        if _stem(file) == _stem(following):
            raise InputError(
                f"{file} and {following.name} look like one frame twice: name the files of one type"
            )
    return files


def _stem(file: Path) -> str:
    return Path(file.stem).stem if file.suffix.lower() == ".gz" else file.stem


def _apart_from_cellpose(files: list[Path], masks: bool, listed: bool = False) -> list[Path]:
    """Cellpose saves its masks, its flows and pictures of them beside the images."""
    files = [file for file in files if not _CELLPOSE_SIDE.fullmatch(file.stem)]
    if listed:
        stems = {file.stem for file in files}
        twins = {stem for stem in stems if f"{stem}_cp_masks" in stems}
        unwanted = twins if masks else {f"{stem}_cp_masks" for stem in twins}
        return [file for file in files if file.stem not in unwanted]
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
