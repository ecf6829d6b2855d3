"""The result of a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from cellweave.io.paths import PathLike
from cellweave.io.results import result_folder, write_run
from cellweave.pipeline.graph.blocks import Blocks, cell_table
from cellweave.pipeline.graph.excerpt import excerpt, report_on
from cellweave.pipeline.graph.linked import LinkedCells
from cellweave.pipeline.graph.parts import PARTS, write_index, write_part
from cellweave.pipeline.graph.pixels import Opened
from cellweave.pipeline.inputs.frame_records import cut_blocks
from cellweave.pipeline.work.runner import Runner
from cellweave.pipeline.work.writing import Piece, pieces_of, write_tables, writing_runner

if TYPE_CHECKING:
    import networkx

    from cellweave.pipeline.work.runner import Scheduler
    from cellweave.types import ExportOptions, ImageInput


@dataclass(frozen=True, eq=False, repr=False)
class Tracks(LinkedCells):
    """Cells, the links between them and the record of the run. Make one with `from_links` or `load`.

    A large result lies on disk. `frame` and `links_from` then read only what they give, and the whole tables
    are read when `cells` or `links` is first asked for.

    Attributes
    ----------
    cells
        One row a cell, as in cells.csv.
    links
        One row a link, as in links.csv.
    run
        The record of the run, as in run.json.
    """

    opened: Opened = (None, None)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the tables, and not the movie behind them."""
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"opened": (None, None)}

    def save(
        self, folder: PathLike, *, threads: int | None = None, scheduler: "Scheduler | None" = None
    ) -> None:
        """Write the result folder. It replaces an earlier result that is unchanged, and nothing else.

        Parameters
        ----------
        folder
            New, empty, or an earlier result.
        threads
            How many to use; by default, all cores.
        scheduler
            A Dask client or an address. Its workers then write the files, so they must see `folder`.
        """
        with self.saving(folder, threads=threads, scheduler=scheduler):
            pass

    @contextmanager
    def saving(
        self, folder: PathLike, *, threads: int | None = None, scheduler: "Scheduler | None" = None
    ) -> Iterator[Path]:
        """`save`, which ends when the block does.

        Parameters
        ----------
        folder, threads, scheduler
            As in `save`.

        Yields
        ------
        pathlib.Path
            A folder in which the caller may add files of its own.
        """
        digests: dict[str, str] = {}
        with result_folder(folder, self.run, digests) as stage:
            with writing_runner(stage, threads, scheduler, bool(self.stored)) as runner:
                digests |= self._write(stage.absolute(), runner)
            yield stage

    def _write(self, folder: Path, runner: Runner) -> dict[str, str]:
        """Gives the hashes of the larger files."""
        blocks = self.blocks if self.stored or len(cut_blocks(np.diff(self.bounds))) > 1 else None
        report = partial(
            report_on, excerpt(self, runner), folder / "report.html", self._arrays, runner.threads
        )
        parts = [partial(write_part, folder, *own) for own in enumerate(blocks.parts if blocks else ())]
        if parts:
            (folder / PARTS).mkdir()
        written = runner.run(parts)
        # Arrays of pixels stay in this process.
        apart = not (runner.cluster and any(self._arrays))
        digests = write_tables(runner, folder, self._pieces(), report if apart else None)
        if not apart:
            report()
        if blocks:
            write_index(folder, blocks, written, digests)
        write_run(folder, self.run)
        return digests

    @property
    def _arrays(self) -> Opened:
        """Those of `opened` that cannot be found again from the run's record."""
        masks, images = self.opened
        return None if self.run.get("inputs") else masks, None if self.run.get("images") else images

    def _pieces(self) -> dict[str, list[Piece]]:
        if not (blocks := self.stored):
            cells, links = pieces_of(self.cells, self.spellings), pieces_of(self.links)
        else:
            cells = [partial(cell_table, own.table) for own in blocks.parts]
            links = [partial(_links_of, blocks.around(own), own.rows) for own in blocks.parts]
        tracks = (
            self.track_pieces(blocks) if blocks and "tracks" not in vars(self) else pieces_of(self.tracks)
        )
        return {"cells.csv": cells, "links.csv": links, "tracks.csv": [*tracks]}

    def export(
        self,
        format: str,
        path: PathLike,
        *,
        masks: "ImageInput | None" = None,
        min_length: int = 1,
        progress: bool = False,
        **options: "Unpack[ExportOptions]",
    ) -> list[str]:
        """Write the result for another program.

        Parameters
        ----------
        format
            "ctc", "geff", "trackmate", "masks", "zarr", "geojson", "rois" or "movie".
        path
            The file or folder to write.
        masks
            Stand in for the run's own label images.
        min_length
            Tracks that span fewer frames are left out.
        progress
            Show progress on standard error.
        **options
            For the last four formats, those options of `reconstruct` that bear on them.

        Returns
        -------
        list of str
            What was assumed.

        Notes
        -----
        - The run's masks are refused if they have changed. Masks for a table must hold each of its labels.
        - In "geojson" and "rois", `probability` is that of the link into a cell or, at a track's start, out
          of it. A table's cells are points.
        - In "trackmate" and "geff", a column's key keeps only letters, digits and underscores. TrackMate
          takes no negative frames, and its origin lies half a pixel from that of ImageJ's ROIs.
        - "masks" parts a merged mask, joins a fragment to its cell and leaves out what is spurious. It does
          not draw missed cells. Past 65,535 tracks it has 32 bits, and so has "ctc", although the
          Challenge's own programs expect 16.
        - "zarr" has the coordinates of aligned.csv, less half a pixel for ROI sets. A plane is as deep as
          the thinnest section. A time-lapse is written as it was imaged, and needs one pixel size.
        """
        # The writers' libraries are slow to load.
        from cellweave.pipeline.exports.formats import export

        return export(self, format, Path(path), masks, min_length, progress, dict(options))

    def to_networkx(self) -> "networkx.DiGraph":
        """The result as a graph.

        Returns
        -------
        networkx.DiGraph
            Nodes are (frame, label) with the columns of `cells`. Edges point forward, with a probability.
        """
        import networkx

        nodes = list(zip(self.cells["frame"].tolist(), self.cells["label"].tolist(), strict=True))
        graph = networkx.DiGraph()
        # Writers of graphs refuse None.
        records = self.cells.fillna({"mask_fault": ""}).to_dict("records")
        graph.add_nodes_from(zip(nodes, records, strict=True))
        links = zip(
            self.source.tolist(), self.target.tolist(), self.links["probability"].tolist(), strict=True
        )
        graph.add_weighted_edges_from(((nodes[a], nodes[b], p) for a, b, p in links), weight="probability")
        return graph

    def to_napari(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The result as a tracks layer: `viewer.add_tracks(data, **options)`.

        Returns
        -------
        data : numpy.ndarray
            One row a cell: its track, its frame and its position.
        options : dict
            The lineages' graph, the cells' features and the scale.
        """
        order = np.argsort(self.forest.track, kind="stable")
        probability = np.ones(len(order))
        probability[self.target] = self.links["probability"]
        daughters = self.tracks.loc[self.tracks["parent_track_id"] > 0, ["track_id", "parent_track_id"]]
        options = {
            "graph": {track: [parent] for track, parent in daughters.to_numpy().tolist()},
            "features": {"lineage_id": self.forest.lineage[order], "probability": probability[order]},
            "scale": (1.0, *self.spacing),
        }
        return self.cells[["track_id", "frame", *self.axes]].to_numpy(np.float64)[order], options


def _links_of(blocks: Blocks, rows: range) -> pd.DataFrame:
    return blocks.link_table(blocks.links_from(rows))
