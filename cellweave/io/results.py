"""The files of a result folder."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave._runtime import thread_map
from cellweave._version import __version__
from cellweave.errors import InputError, check_format, reading
from cellweave.io.tables.columns import numbers, plain_name
from cellweave.io.tables.files import read_table, write_table

FORMAT_VERSION = 1
LINK_COLUMNS = ["source_frame", "source_label", "target_frame", "target_label", "probability"]


def write_result(
    folder: Path, tables: dict[str, pd.DataFrame], run: dict[str, Any], threads: int | None
) -> None:
    list(thread_map(lambda name: write_table(tables[name], folder / f"{name}.csv"), tables, threads))
    record = {"format_version": FORMAT_VERSION, "cellweave_version": __version__} | _plain(run)
    (folder / "run.json").write_text(json.dumps(record, indent=1) + "\n")


def _plain(value: Any) -> Any:
    """As strict JSON can hold it: no NumPy types, and null for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_run(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a result folder: it has no run.json")
    with reading(path, "the record of a run"):
        run = json.loads(path.read_bytes())
        check_format(path, run["format_version"], FORMAT_VERSION)
    return run


def read_result(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """The cells, the links and the record of the run."""
    run, path, links = read_run(folder), folder / "cells.csv", folder / "links.csv"
    if not path.exists():
        raise InputError(f"{folder} has no cells.csv: name the folder that `sections` or `timelapse` wrote")
    cells, table = thread_map(read_table, (path, links))
    for name in ("frame", "label", "y", "x", "area"):
        if name not in cells:
            raise InputError(f"{path} has no column {name!r}")
    for name in cells.columns.intersection(["frame", "label", "z", "y", "x"]):
        cells[name] = numbers(cells, name, path, whole=name in ("frame", "label"))
    cells["area"] = np.nan if cells["area"].isna().all() else numbers(cells, "area", path)
    return cells, link_table(table, links), run


def link_table(table: pd.DataFrame, where: object) -> pd.DataFrame:
    """The checked columns of a table of links. Without a probability column, every link is certain."""
    names = {plain_name(name): name for name in table.columns}
    links = {}
    for key in LINK_COLUMNS:
        if (name := names.get(plain_name(key))) is not None:
            links[key] = numbers(table, name, where, whole=key != "probability")
        elif key == "probability":
            links[key] = np.ones(len(table))
        else:
            raise InputError(
                f"{where} has no column {key!r}; a links table has {', '.join(LINK_COLUMNS[:4])}"
            )
    return pd.DataFrame(links, index=table.index, copy=False)
