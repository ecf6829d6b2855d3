"""`reconstruct`: from linked sections to one row a cell, in aligned 3D coordinates."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from cellweave.errors import InputError
from cellweave.io.atomic import output_folder, written
from cellweave.io.exports.anndata import write_anndata
from cellweave.io.paths import PathLike, as_paths, file_digest
from cellweave.io.records import (
    Chained,
    Chosen,
    Held,
    Record,
    Rows,
    as_record,
    common_kinds,
    layout_of,
    read,
    row_count,
)
from cellweave.io.results import write_run
from cellweave.io.store import Store
from cellweave.io.tables.names import unclashed
from cellweave.pipeline.graph.blocks import Blocks
from cellweave.pipeline.graph.excerpt import CELL_ID, Excerpt, excerpt
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.masks import ResultMasks, result_images
from cellweave.pipeline.graph.pixels import RunPixels
from cellweave.pipeline.volume.branches import join_branches
from cellweave.pipeline.volume.cell_table import GEOMETRY, MEASURED, counted, marker_pieces
from cellweave.pipeline.volume.distant import join_blocks, without_chance_links
from cellweave.pipeline.volume.layout import Layout, lay_out
from cellweave.pipeline.volume.markers import marker_means, name_markers, stained_sections
from cellweave.pipeline.volume.profiles import (
    PLACES,
    measure_links,
    median_lengths,
    place_profiles,
    with_ids,
)
from cellweave.pipeline.volume.rounds import align_rounds, round_columns, write_rounds
from cellweave.pipeline.volume.section_table import describe_sections, link_columns
from cellweave.pipeline.volume.stack import align_sections
from cellweave.pipeline.work.runner import Runner, open_runner
from cellweave.pipeline.work.writing import Piece, pieces_of, write_tables, writing_runner
from cellweave.report import write_report
from cellweave.report.cells import MOST_MARKER_VALUES
from cellweave.transforms import Transform

if TYPE_CHECKING:
    from cellweave.pipeline.work.runner import Scheduler
    from cellweave.types import ImageInput

KIND = "reconstruction"


class Units(TypedDict):
    """The size of the volume's pixels, and the units of that and of depth. Rounds have no depth."""

    pixel_size: float
    unit: str | None
    depth_unit: NotRequired[str | None]
    rounds: NotRequired[bool]


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """An aligned stack with one row a cell. Make one with `reconstruct`.

    Attributes
    ----------
    marker_names
        The columns of `markers` that hold markers.
    sections
        One row a section, as in sections.csv.
    transforms
        One a section, from its pixels to the volume's. That of a large section is read when it is asked for.
    units
        The size of the volume's pixels, and the units of that and of depth.
    tracks
        The result that it was made from.
    assumptions
        What the input was taken to mean.
    """

    marker_parts: list[Record]  # the rows of `markers`, in pieces
    marker_names: list[str]
    profiles: Blocks  # the result's cells, with their `PLACES`
    sections: pd.DataFrame
    transforms: Sequence[Transform]
    units: Units
    tracks: LinkedCells
    assumptions: list[str]
    inputs: list[Path]  # the sheet and the measurements
    # For rounds that have images: writes them as one file, to a path and with so many threads.
    write_image: Callable[[Path, int | None], None] | None = None

    @cached_property
    def markers(self) -> pd.DataFrame:
        """One row a cell, as in markers.csv. That of a large stack is read when it is first asked for."""
        return _table(Chained(self.marker_parts, common_kinds(self.marker_parts)))

    @cached_property
    def aligned(self) -> pd.DataFrame:
        """One row a profile, as in aligned.csv. That of a large stack is read when it is first asked for."""
        return _table(Chained(parts := self._aligned_parts(), common_kinds(parts)))

    def counts(self) -> tuple[int, list[int]]:
        """How many cells there are, and in how many each marker was measured, without reading `markers`."""
        measured = zip(*(own[MEASURED] for own in self.marker_parts), strict=True)
        return sum(map(row_count, self.marker_parts)), list(map(sum, measured))

    def _aligned_parts(self) -> list[Record]:
        names = {"frame": "frame", "label": "label", "cell_id": CELL_ID}
        names |= {axis: name for axis, name in PLACES.items() if name in self.profiles.parts[0].table}
        return [Chosen(block.table, names) for block in self.profiles.parts]

    def save(
        self, folder: PathLike, *, threads: int | None = None, scheduler: "Scheduler | None" = None
    ) -> None:
        """Write the tables and the transforms. They replace an earlier reconstruction and nothing else.

        Parameters
        ----------
        folder
            New, empty, or an earlier reconstruction.
        threads
            How many to use; by default, all cores.
        scheduler
            A Dask client or an address. Its workers then write the files, so they must see `folder`.
        """
        digests: dict[str, str] = {}
        with output_folder(folder, KIND, self.inputs, digests) as stage:
            with writing_runner(stage, threads, scheduler, bool(self.tracks.stored)) as runner:
                digests |= self._write_tables(stage.absolute(), runner)
            run = {"mode": KIND, "markers": self.marker_names, **self.units, "assumptions": self.assumptions}
            write_run(stage, run | {"spaces": self._spaces()})
            if self.write_image:
                self.write_image(stage / "rounds.ome.tif", threads)
            (stage / "transforms").mkdir()
            for frame, transform in zip(self.sections["frame"], self.transforms, strict=True):
                transform.save(stage / "transforms" / f"frame_{frame:04}.npz")

    def _write_tables(self, folder: Path, runner: Runner) -> dict[str, str]:
        """Gives their hashes. A whole table that has been read may have been changed, so it stands."""
        markers = [as_record(self.markers)] if "markers" in vars(self) else self.marker_parts
        aligned = (
            pieces_of(self.aligned)
            if "aligned" in vars(self)
            else [partial(_table, own) for own in self._aligned_parts()]
        )
        tables: dict[str, Sequence[Piece]] = {
            "aligned.csv": aligned,
            "markers.csv": [partial(_table, own) for own in markers],
            "sections.csv": pieces_of(self.sections),
        }
        others: dict[str, Callable[[Path], str]] = {
            "markers.h5ad": partial(_write_anndata, markers, self.marker_names),
            "markers.parquet": partial(_write_parquet, markers),
        }
        part = excerpt(self.tracks, runner, self.profiles)
        report = partial(_write_report, folder / "report.html", part, markers, runner.threads)
        return write_tables(runner, folder, tables, report, others)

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


def _table(record: Record) -> pd.DataFrame:
    return pd.DataFrame(read(record), copy=False)


def _write_report(path: Path, part: Excerpt, markers: Sequence[Record], threads: int | None) -> None:
    (tracks, ids), rows, shown = part(), 0, list[pd.DataFrame]()
    for own in markers:
        # Of a large table, the page holds only the first rows of its own cells.
        if not shown or rows * len(layout_of(own)) < 2 * MOST_MARKER_VALUES:
            shown.append(_table(own)[pd.Index(own["cell_id"]).isin(ids)])
            rows += len(shown[-1])
    count = sum(map(row_count, markers))
    table, pixels = pd.concat(shown), RunPixels(tracks)
    write_report(tracks, path, table, cell_ids=ids, marker_rows=count, pixels=pixels, threads=threads)


def _write_anndata(markers: Sequence[Record], names: list[str], path: Path) -> str:
    write_anndata(path, map(_table, markers), sum(map(row_count, markers)), names)
    return file_digest(path)


def _write_parquet(markers: Sequence[Record], path: Path) -> str:
    from pyarrow.parquet import ParquetWriter

    with written(path) as partial, partial.open("wb") as stream, ExitStack() as stack:
        writer = None
        for own in markers:
            table = pa.Table.from_pandas(_table(own), preserve_index=False, nthreads=1)
            writer = writer or stack.enter_context(ParquetWriter(stream, table.schema))
            writer.write_table(table)
    return file_digest(path)


def reconstruct(
    tracks: LinkedCells | PathLike,
    *,
    sheet: PathLike | pd.DataFrame | None = None,
    markers: str | Sequence[str] | None = None,
    measurements: PathLike | Sequence[PathLike] | Sequence[pd.DataFrame] | None = None,
    values: Sequence[str] | None = None,
    thickness: float | None = None,
    pixel_size: float | None = None,
    align: bool = True,
    branches: bool = False,
    masks: "ImageInput | None" = None,
    images: "ImageInput | None" = None,
    rounds: bool = False,
    threads: int | None = None,
    scheduler: "Scheduler | None" = None,
    store: PathLike | Store | None = None,
) -> Reconstruction:
    """Align linked sections, flag the doubtful ones, and join each cell's measurements.

    Parameters
    ----------
    tracks
        A result of `link_sections`, or its folder.
    sheet
        A section sheet; by default, the one that the run had.
    markers
        The stain of each section, or of all. Sections whose stain has no name keep separate columns.
    measurements
        One table a section; by default, the result's own columns.
    values
        The columns of those that hold markers.
    thickness, pixel_size
        In micrometres.
    align
        False leaves the sections as they lie.
    branches
        Keep profiles that branch or merge as one object. This reads the masks, and the whole result.
    masks, images
        Stand in for the run's own. Where cells do not continue, sections are aligned by their images.
    rounds
        Take the frames, 2D or 3D, for one tissue that was imaged again, and lay them on the first. This reads
        the whole result.
    threads
        How many to use; by default, all cores.
    scheduler
        A Dask client or an address. Its workers must see the result's folder and the `store`.
    store
        A folder in which the tables of a large result that is on disk stay, for as long as they are in use.

    Returns
    -------
    Reconstruction
        The tables and the transforms.
    """
    tracks, inputs = LinkedCells.of(tracks), [*(as_paths(sheet) or ()), *(as_paths(measurements) or ())]
    layout = lay_out(tracks, sheet, thickness, pixel_size, markers, rounds=rounds)
    if rounds:
        if thickness or branches:
            raise InputError("a thickness and branches belong to serial sections, and these are rounds")
        return _reconstruct_rounds(
            without_chance_links(tracks), layout, (measurements, values), align, images, inputs
        )
    # What is in memory is not worth sending or storing.
    with open_runner(threads, *((scheduler, store) if tracks.stored else (None, None))) as runner:
        tracks = without_chance_links(tracks, runner)
        blocks, census = tracks.blocks, tracks.count(runner)
        stack, ids = align_sections(tracks, layout, align, images, runner), None
        if branches:
            stored, in_masks = ResultMasks(tracks, masks), stack
            if not stored.measured:
                in_masks = align_sections(tracks, layout, align, images, centroids=stored.centroids())
            ids = join_branches(tracks, stored, in_masks.transforms)
        sections, notes = stained_sections(tracks, layout, measurements)
        profiles, stains = place_profiles(
            with_ids(blocks, ids), layout, stack.transforms, sections, values, runner
        )
        names, notes = name_markers(stains, values, notes)
        profiles, residuals = measure_links(profiles, layout, runner)
        describe = partial(
            describe_sections, profiles, census, layout, stack.coarse, stack.by_images, residuals
        )
        table, *parts = runner.run([describe, *marker_pieces(profiles, layout, stains, names)])
    units = Units(pixel_size=min(layout.pixel), unit=layout.unit, depth_unit=layout.depth_unit)
    names, notes = unclashed(names, GEOMETRY), layout.assumptions() + notes + stack.notes
    return Reconstruction(parts, names, profiles, table, stack.transforms, units, tracks, notes, inputs)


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
    places = Held(
        {
            CELL_ID: tracks.forest.track,
            **{PLACES[a]: at for a, at in zip(tracks.axes, aligned.T, strict=True)},
        }
    )
    blocks, lengths = tracks.blocks, np.linalg.norm(aligned[tracks.target] - aligned[tracks.source], axis=1)
    residuals = median_lengths(lengths, layout.section[tracks.target], range(len(block)))
    unit = " x ".join(f"{side:.4g}" for side in step) + (" µm" if layout.unit else " (no unit)")
    return Reconstruction(
        [counted(columns | dict(zip(names, means.values(), strict=True)), names)],
        names,
        blocks.beside(Rows(places, own.rows) for own in blocks.parts),
        pd.DataFrame({"frame": tracks.frames, **link_columns(tracks.census, residuals)}),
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
