"""A host's table of cells, linked, with every cell still known by its row."""

from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.tables.columns import numbers
from cellweave.pipeline.linking.linker import link_sections, link_timelapse
from cellweave.pipeline.result.tracks import Tracks

Mode = Literal["timelapse", "sections"]


def as_cells(table: pd.DataFrame, coordinates: Sequence[str], frame: str, size: str | None) -> pd.DataFrame:
    """Our columns. A cell's label is its position in `table`."""
    if len(coordinates) not in (2, 3):
        raise InputError(f"two or three coordinate columns are needed, got {list(coordinates)}")
    names = {"frame": frame} | dict(zip("zyx"[-len(coordinates) :], coordinates, strict=True))
    names |= {} if size is None else {"area": size}
    for name in names.values():
        if name not in table:
            raise InputError(f"the table has no column {name!r}")
    columns = {ours: numbers(table, name, "the table", whole=ours == "frame") for ours, name in names.items()}
    return pd.DataFrame({"label": np.arange(len(table)), "area": np.nan} | columns)


def check_mode(mode: Any) -> None:
    if mode not in ("timelapse", "sections"):
        raise InputError(f"mode must be 'timelapse' or 'sections', got {mode!r}")


def link_cells(cells: pd.DataFrame, mode: Mode, threads: int | None) -> Tracks:
    check_mode(mode)
    link = link_sections if mode == "sections" else link_timelapse
    return cast(Tracks, link(cells, group_by=(), threads=threads))
