"""The rows of sections.csv."""

import numpy as np
import pandas as pd

from cellweave.engine import Cells
from cellweave.pipeline.graph.blocks import Blocks
from cellweave.pipeline.volume.alignment import StackAlignment
from cellweave.pipeline.volume.flags import find_ruined, find_strays, find_swapped, find_torn
from cellweave.pipeline.volume.layout import Layout
from cellweave.pipeline.volume.profiles import points_of
from cellweave.report.content import Census

FLAGS = ("mirrored", "torn", "ruined", "out_of_order")


def link_columns(census: Census, residuals: np.ndarray | list[float]) -> dict[str, np.ndarray]:
    """One entry a frame: its cells, the share that have a link, and the links' median length once aligned."""
    counts, linked, _ = census.frames
    return {"cell_count": counts, "linked_share": linked / counts.clip(1), "residual": np.array(residuals)}


def describe_sections(
    profiles: Blocks,
    census: Census,
    layout: Layout,
    alignment: StackAlignment,
    by_images: np.ndarray,
    residuals: np.ndarray,
) -> pd.DataFrame:
    """Reads a few sections at a time."""

    def cells(section: int) -> Cells:
        own = profiles.read_frame(section, ["y", "x", "area"])
        size = np.asarray(own["area"], np.float64)
        return Cells(
            points_of(own, "yx") * layout.pixel / layout.magnification[section],
            None if np.isnan(size).any() else size,
        )

    links, (counts, linked, _) = link_columns(census, residuals), census.frames
    # Where no cells continue, a want of links says nothing against a section.
    judged = (np.median(links["linked_share"]) > 0 or not by_images.any()) and linked.any()
    ruined, misplaced = find_ruined(counts, linked) & judged, np.zeros(len(counts), bool)
    for block in np.unique(alignment.block[alignment.block >= 0]):
        members = np.flatnonzero((alignment.block == block) & ~ruined)
        if len(members) > 3:
            misplaced[members] = find_swapped(alignment.sample.of(members))
    if ruined.any():
        strays = find_strays(cells, counts, ruined, np.append(census.linked_shares, 0))
        ruined, misplaced = ruined & ~strays, misplaced | strays
    columns = {
        "frame": profiles.numbers,
        "z": layout.z,
        "thickness": layout.thickness,
        **links,
        "block": pd.factorize(np.where(alignment.block < 0, np.nan, alignment.block))[0] + 1,
        "aligned_by_images": by_images,
    }
    flags = alignment.mirrored, find_torn(alignment.sample), ruined, misplaced
    return pd.DataFrame(columns | dict(zip(FLAGS, flags, strict=True)))
