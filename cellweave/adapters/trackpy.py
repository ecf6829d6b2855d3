"""In place of `trackpy.link`: the same table in and out, with no search range to choose."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cellweave.adapters.table import Mode, as_cells, link_cells


def link(
    features: pd.DataFrame,
    *,
    pos_columns: Sequence[str] | None = None,
    t_column: str = "frame",
    size_column: str | None = None,
    mode: Mode = "timelapse",
    threads: int | None = None,
) -> pd.DataFrame:
    """A copy of `features` in order of frame, with the column `particle`. Each daughter is a new particle.

    `size_column` names anything that a particle keeps and that is above 0, such as trackpy's "mass".
    """
    coordinates = pos_columns or (["z", "y", "x"] if "z" in features else ["y", "x"])
    cells = as_cells(features, coordinates, t_column, size_column)
    if features.empty:
        return features.assign(particle=np.empty(0, np.int64))
    linked = link_cells(cells, mode, threads).cells
    return features.iloc[linked["label"]].assign(
        **{t_column: linked["frame"].to_numpy(), "particle": linked["track_id"].to_numpy() - 1}
    )
