"""`reconstruct`: from linked sections to one row a cell, in aligned 3D coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.atomic import output_folder
from cellweave.io.exports.anndata import write_anndata
from cellweave.io.paths import PathLike, as_paths
from cellweave.io.results import write_result
from cellweave.io.tables.names import unclashed
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks, result_images
from cellweave.pipeline.graph.pixels import RunPixels
from cellweave.pipeline.inputs.frame_cells import FrameCells
from cellweave.pipeline.volume.alignment import StackAlignment
from cellweave.pipeline.volume.branches import join_branches
from cellweave.pipeline.volume.distant import join_blocks, without_chance_links
from cellweave.pipeline.volume.flags import find_ruined, find_strays, find_swapped, find_torn
from cellweave.pipeline.volume.layout import Layout, lay_out
from cellweave.pipeline.volume.markers import cell_geometry, marker_means
from cellweave.pipeline.volume.rounds import align_rounds, round_columns, write_rounds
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
    # For rounds that have images: writes them as one file, to a path and with so many threads.
    write_image: Callable[[Path, int | None], None] | None = None

    def save(self, folder: PathLike, *, threads: int | None = None) -> None:
        """Write the tables and the transforms. They replace an earlier reconstruction and nothing else."""
        tables = {"markers": self.markers, "aligned": self.aligned, "sections": self.sections}
        with output_folder(folder, KIND, self.inputs) as stage:
            run = {"mode": KIND, "markers": self.marker_names, **self.units, "assumptions": self.assumptions}
            write_result(stage, tables, run | {"spaces": self._spaces()}, threads)
            if self.write_image:
                self.write_image(stage / "rounds.ome.tif", threads)
            (stage / "markers.parquet").write_bytes(self.markers.to_parquet(index=False))
            write_anndata(stage / "markers.h5ad", self.markers, self.marker_names)
            ids, pixels = self.aligned["cell_id"].to_numpy(), RunPixels(self.tracks)
            write_report(self.tracks, stage / "report.html", self.markers, cell_ids=ids, pixels=pixels)
            (stage / "transforms").mkdir()
            for frame, transform in zip(self.sections["frame"], self.transforms, strict=True):
                transform.save(stage / "transforms" / f"frame_{frame:04}.npz")

    def _spaces(self) -> list[dict[str, Any]]:
        """What `apply` needs to know of the coordinates that each transform starts from."""
        run, count = self.tracks.run, len(self.sections)
        files = [Path(file["path"]).name for file in run.get("images") or run.get("inputs", [])]
        shapes = run.get("shapes", [None] * count) if self.tracks.in_pixels else [None] * count
        sizes = run.get("spacings") or [self.tracks.spacing] * count
        return [
            {
                "name": files[k] if len(files) == count else None,
                "shape": shapes[k],
                "pixel_size": sizes[k] if run.get("unit") else None,
                "from_corner": run.get("input_kind") == "rois" or not self.tracks.in_pixels,
            }
            for k in range(count)
        ]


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
    images: Any = None,
    rounds: bool = False,
) -> Reconstruction:
    """Align linked sections, flag the doubtful ones, and join each cell's measurements.

    `sheet` is a section sheet, `measurements` one table a section and `values` the columns of those that
    hold markers. `thickness` and `pixel_size` are in micrometres. `branches` keeps profiles that branch or
    merge as one object, for which it reads the run's masks, or else `masks`. `markers` names the stain of
    each section, or of all; sections whose stain has no name keep separate columns. Where cells do not
    continue, sections are aligned by the run's images, or else by `images`.

    `rounds` takes the frames, 2D or 3D, for one tissue that was imaged again. They are laid on the first.
    """
    tracks = without_chance_links(LinkedCells.of(tracks))
    layout, ids = lay_out(tracks, sheet, thickness, pixel_size, markers, rounds=rounds), tracks.forest.track
    inputs = [*(as_paths(sheet) or ()), *(as_paths(measurements) or ())]
    if rounds:
        if thickness or branches:
            raise InputError("a thickness and branches belong to serial sections, and these are rounds")
        return _reconstruct_rounds(tracks, layout, (measurements, values), align, images, inputs)
    points = tracks.cells[["y", "x"]].to_numpy(np.float64)
    alignment, by_images, apart = layout.align(points, ids, align), np.zeros(len(layout.z), bool), list[str]()
    if align:
        transforms, by_images, apart = join_blocks(tracks, alignment.transforms, alignment.block, images)
        alignment = alignment._replace(transforms=transforms)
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
        _describe_sections(tracks, layout, alignment, aligned, by_images),
        alignment.transforms,
        {"pixel_size": min(layout.pixel), "unit": layout.unit, "depth_unit": layout.depth_unit},
        tracks,
        layout.assumptions() + notes + apart,
        inputs,
    )


def _reconstruct_rounds(
    tracks: LinkedCells,
    layout: Layout,
    measured: tuple[Any, Any],
    align: bool,
    images: Any,
    inputs: list[Path],
) -> Reconstruction:
    pictures, (transforms, block) = result_images(tracks, images), align_rounds(tracks, layout)
    apart: list[str] = []
    if not align:
        transforms = [transforms[0]] * len(block)
    elif (block < 0).any():
        # The first round is the one to lay the others on, even if it is alone.
        transforms, by_images, apart = join_blocks(tracks, transforms, block, pictures)
        if (lost := (block < 0) & ~by_images).any():
            raise InputError(
                f"frame {tracks.frames[lost.argmax()]} shares no cells with the rounds before it, and no "
                "image aligns it: check its masks, or link again without it"
            )
    points = tracks.cells[tracks.axes].to_numpy(np.float64)
    # Every round is now in the pixels of the first.
    stated = np.divide(tracks.spacing, tracks.magnification[0])
    step = stated if layout.pixel == tracks.spacing[-2:] else np.array([*stated[:-2], *layout.pixel])
    aligned = np.concatenate([move(points[layout.rows(k)]) for k, move in enumerate(transforms)]) * step
    cell, numbers = pd.factorize(tracks.forest.track, sort=True)
    columns = {"cell_id": numbers, **round_columns(tracks, aligned, cell, np.prod(step / stated))}
    means, notes = marker_means(tracks, layout, cell, *measured, rounds=True)
    names = unclashed(list(means), list(columns))
    places = {"cell_id": tracks.forest.track, **dict(zip(tracks.axes, aligned.T, strict=True))}
    unit = " x ".join(f"{side:.4g}" for side in step) + (" µm" if layout.unit else " (no unit)")
    return Reconstruction(
        pd.DataFrame(columns | dict(zip(names, means.values(), strict=True)), copy=False),
        names,
        tracks.cells[["frame", "label"]].assign(**places),
        pd.DataFrame({"frame": tracks.frames, **_link_columns(tracks, layout, aligned)}),
        transforms,
        {"pixel_size": float(step[-1]), "unit": layout.unit, "rounds": True},
        tracks,
        [
            f"Units: positions are those of frame {tracks.frames[0]}, in steps of {unit}.",
            *layout.notes,
            *notes,
            *apart,
        ],
        inputs,
        pictures
        and (lambda path, threads: write_rounds(path, tracks, layout, transforms, pictures, threads)),  # type: ignore[arg-type]
    )


def _link_columns(tracks: LinkedCells, layout: Layout, aligned: np.ndarray) -> dict[str, np.ndarray]:
    """One entry a frame: its cells, the share that have a link, and the links' median length once aligned."""
    section, counts = layout.section, np.diff(layout.bounds)
    has_link = np.zeros(len(section), bool)
    has_link[tracks.source] = has_link[tracks.target] = True
    lengths = pd.Series(np.linalg.norm(aligned[tracks.target] - aligned[tracks.source], axis=1))
    return {
        "cell_count": counts,
        "linked_share": np.bincount(section[has_link], minlength=len(counts)) / counts.clip(1),
        "residual": lengths.groupby(section[tracks.target]).median().reindex(range(len(counts))).to_numpy(),
    }


def _describe_sections(
    tracks: LinkedCells, layout: Layout, alignment: StackAlignment, aligned: np.ndarray, by_images: np.ndarray
) -> pd.DataFrame:
    links, count = _link_columns(tracks, layout, aligned), len(layout.z)
    lengths = pd.Series(np.hypot(*(aligned[tracks.target] - aligned[tracks.source]).T))
    ruined = find_ruined(links["cell_count"], links["linked_share"] * links["cell_count"])
    # Where no cells continue, a want of links says nothing against a section.
    ruined, misplaced = (
        ruined & (np.median(links["linked_share"]) > 0 or not by_images.any()) & bool(len(tracks.links)),
        np.zeros(count, bool),
    )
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
        **links,
        "block": pd.factorize(np.where(alignment.block < 0, np.nan, alignment.block))[0] + 1,
        "aligned_by_images": by_images,
    }
    flags = alignment.mirrored, find_torn(alignment.sample), ruined, misplaced
    return pd.DataFrame(columns | dict(zip(FLAGS, flags, strict=True)))
