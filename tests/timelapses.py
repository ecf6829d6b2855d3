"""Time-lapses as the engine takes them."""

import pandas as pd

from bench.timelapse_cases import LINK
from cellweave.engine import Cells, link


def frames_of(cells):
    return [Cells(table[["y", "x"]], table.get("area")) for _, table in cells.groupby("frame")]


def engine_errors(cells, truth, **options):
    """Wrong plus missed links, for a table in order of frame."""
    found, names = link(frames_of(cells), **options), cells[["frame", "label"]].to_numpy()
    links = pd.DataFrame(names[found.pairs].reshape(-1, 4), columns=LINK)
    return len(pd.concat([links, truth[LINK]]).drop_duplicates(keep=False))
