"""The Cell Tracking Challenge's format: one label image a frame, and a table of tracks."""

from pathlib import Path

import numpy as np
import tifffile

from cellweave.errors import InputError, reading


def write_mask(folder: Path, index: int, count: int, mask: np.ndarray) -> None:
    name = f"mask{index:0{max(3, len(str(count)))}}.tif"
    compression = {"compression": "zlib", "compressionargs": {"level": 1}, "maxworkers": 1}
    tifffile.imwrite(folder / name, mask, photometric="minisblack", **compression)  # type: ignore[arg-type]


def write_track_table(folder: Path, table: np.ndarray) -> None:
    """Rows of label, first frame, last frame and parent."""
    np.savetxt(folder / "res_track.txt", table, fmt="%d")


def find_track_table(folder: Path) -> Path:
    """The table of tracks in a folder of truth or of results. The masks lie beside it."""
    for name in ("TRA/man_track.txt", "man_track.txt", "res_track.txt"):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} is not a Cell Tracking Challenge folder: it has no man_track.txt")


def read_parents(path: Path) -> dict[int, int]:
    """Each track's parent, for those that have one."""
    parents = {}
    with reading(path, "a table of tracks"):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    for number, line in enumerate(lines, 1):
        fields = line.split()
        if fields and (
            len(fields) != 4 or not all(field.isdecimal() and len(field) < 19 for field in fields)
        ):
            raise InputError(
                f"{path}, line {number}: expected label, first, last and parent, got {line[:60]!r}"
            )
        if fields and int(fields[3]):
            parents[int(fields[0])] = int(fields[3])
    return parents
