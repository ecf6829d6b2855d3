"""`reconstruct`: from linked sections to one row a cell, in aligned 3D coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.io.atomic import output_folder
from cellweave.io.exports.anndata import write_anndata
from cellweave.io.paths import PathLike, as_paths
from cellweave.io.results import write_result
from cellweave.io.tables.names import unclashed
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks
from cellweave.pipeline.graph.pixels import RunPixels
from cellweave.pipeline.inputs.frame_cells import FrameCells
from cellweave.pipeline.volume.alignment import StackAlignment
from cellweave.pipeline.volume.branches import join_branches
from cellweave.pipeline.volume.flags import find_ruined, find_strays, find_swapped, find_torn
from cellweave.pipeline.volume.layout import Layout, lay_out
from cellweave.pipeline.volume.markers import cell_geometry, marker_means
from cellweave.report import write_report
from cellweave.transforms import Transform

KIND = "reconstruction"
FLAGS = ("mirrored", "torn", "ruined", "out_of_order")


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    markers: pd.DataFrame  # one row a cell
    marker_names: list[str]
    aligned: pd.DataFrame  # one row a profile, as in the result's cells
    sections: pd.DataFrame
    transforms: list[Transform]  # from each section's pixels to the volume's
    units: dict[str, Any]
    tracks: LinkedCells
    assumptions: list[str]
    inputs: list[Path]  # the sheet and the measurements

    def save(self, folder: PathLike, *, threads: int | None = None) -> None:
        """Write the tables and the transforms. They replace an earlier reconstruction and nothing else."""
        tables = {"markers": self.markers, "aligned": self.aligned, "sections": self.sections}
        with output_folder(folder, KIND, self.inputs) as stage:
            run = {"mode": KIND, "markers": self.marker_names, **self.units, "assumptions": self.assumptions}
            write_result(stage, tables, run, threads)
            (stage / "markers.parquet").write_bytes(self.markers.to_parquet(index=False))
            write_anndata(stage / "markers.h5ad", self.markers, self.marker_names)
            ids, pixels = self.aligned["cell_id"].to_numpy(), RunPixels(self.tracks)
            write_report(self.tracks, stage / "report.html", self.markers, cell_ids=ids, pixels=pixels)
            (stage / "transforms").mkdir()
            for frame, transform in zip(self.sections["frame"], self.transforms, strict=True):
                transform.save(stage / "transforms" / f"frame_{frame:04}.npz")


def reconstruct(
    tracks: LinkedCells | PathLike,
    *,
    sheet: Any = None,
    markers: str | Sequence[str] | None = None,
    measurements: Any = None,
    values: Sequence[str] | None = None,
    thickness: float | None = None,
    pixel_size: float | None = None,
    align: bool = True,
    branches: bool = False,
    masks: Any = None,
) -> Reconstruction:
    """Align linked sections, flag the doubtful ones, and join each cell's measurements.

    `sheet` is a section sheet, `measurements` one table a section and `values` the columns of those that
    hold markers. `thickness` and `pixel_size` are in micrometres. `branches` keeps profiles that branch or
    merge as one object, for which it reads the run's masks, or else `masks`. `markers` names the stain of
    each section, or of all; sections whose stain has no name keep separate columns.
    """
    tracks = LinkedCells.of(tracks)
    layout, ids = lay_out(tracks, sheet, thickness, pixel_size, markers), tracks.forest.track
    points = tracks.cells[["y", "x"]].to_numpy(np.float64)
    alignment = layout.align(points, ids, align)
    if branches:
        stored = ResultMasks(tracks, masks)
        in_masks = alignment if stored.measured else layout.align(stored.centroids(), ids, align)
        ids = join_branches(tracks, stored, in_masks)
    moved = [transform(points[layout.rows(k)]) for k, transform in enumerate(alignment.transforms)]
    aligned = np.concatenate(moved) * min(layout.pixel)
    cell, numbers = pd.factorize(ids, sort=True)
    columns = {"cell_id": numbers, **cell_geometry(tracks, layout, aligned, cell)}
    means, notes = marker_means(tracks, layout, cell, measurements, values)
    names = unclashed(list(means), list(columns))
    places = {"cell_id": ids, "z": layout.z[layout.section], "y": aligned[:, 0], "x": aligned[:, 1]}
    return Reconstruction(
        pd.DataFrame(columns | dict(zip(names, means.values(), strict=True)), copy=False),
        names,
        tracks.cells[["frame", "label"]].assign(**places),
        _describe_sections(tracks, layout, alignment, aligned),
        alignment.transforms,
        {"pixel_size": min(layout.pixel), "unit": layout.unit, "depth_unit": layout.depth_unit},
        tracks,
        layout.assumptions() + notes,
        [*(as_paths(sheet) or ()), *(as_paths(measurements) or ())],
    )


def _describe_sections(
    tracks: LinkedCells, layout: Layout, alignment: StackAlignment, aligned: np.ndarray
) -> pd.DataFrame:
    section, counts, count = layout.section, np.diff(layout.bounds), len(layout.z)
    has_link = np.zeros(len(section), bool)
    has_link[tracks.source] = has_link[tracks.target] = True
    linked = np.bincount(section[has_link], minlength=count)
    lengths = pd.Series(np.hypot(*(aligned[tracks.target] - aligned[tracks.source]).T))
    ruined, misplaced = find_ruined(counts, linked), np.zeros(count, bool)
    for block in np.unique(alignment.block[alignment.block >= 0]):
        members = np.flatnonzero((alignment.block == block) & ~ruined).tolist()
        misplaced[members] = find_swapped([aligned[layout.rows(k)] for k in members], lengths.median() + 1e-9)
    if ruined.any():
        stack = FrameCells(tracks.common_cells, tracks.frames, layout.pixel)
        strays = find_strays(list(map(stack.cells, range(count))), ruined, np.append(tracks.linked_shares, 0))
        ruined, misplaced = ruined & ~strays, misplaced | strays
    columns = {
        "frame": tracks.frames,
        "z": layout.z,
        "thickness": layout.thickness,
        "cell_count": counts,
        "linked_share": linked / counts.clip(1),
        "residual": lengths.groupby(section[tracks.target]).median().reindex(range(count)).to_numpy(),
        "block": pd.factorize(np.where(alignment.block < 0, np.nan, alignment.block))[0] + 1,
    }
    flags = alignment.mirrored, find_torn(alignment.sample), ruined, misplaced
    return pd.DataFrame(columns | dict(zip(FLAGS, flags, strict=True)))
