"""Solve part of a result again, with what its run saw: the cue columns, the masks and the brightness."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from cellweave._runtime import thread_map
from cellweave.engine import Match, link, match
from cellweave.engine.modes.stretch import DivisionMode
from cellweave.engine.propose.gaps import Span
from cellweave.engine.solve.constraints import Constraints
from cellweave.errors import InputError
from cellweave.features.measure import Regions, measure
from cellweave.features.runs import relabel
from cellweave.io.images.masks import MaskPlane
from cellweave.io.images.planes import Window
from cellweave.io.tables.names import unclashed
from cellweave.pipeline.graph.pixels import RunPixels
from cellweave.pipeline.inputs.frame_cells import FrameCells
from cellweave.pipeline.inputs.frames import Frame
from cellweave.pipeline.inputs.measuring import measure_plane
from cellweave.pipeline.linking.cues import brightness_of, features_of, frame_cues, overlaps_of
from cellweave.pipeline.linking.pairs import as_match, link_pair
from cellweave.pipeline.result.tracks import Tracks


class Evidence:
    """The cells in `rows` of a result, or all. `missing` says what the run had and is no longer there."""

    def __init__(self, tracks: Tracks, threads: int | None, rows: np.ndarray | None = None) -> None:
        run, self.threads, self._spacing = tracks.run, threads, tracks.spacing
        self.timelapse = run.get("mode") == "timelapse"
        self._table = tracks.common_cells if rows is None else tracks.common_cells.take(rows)
        named = unclashed(run.get("cues", []), ("track_id", "lineage_id"))
        columns = {str(name).casefold() for name in self._table}
        cues = [name for name in named if name.casefold() in columns]
        self.stack = FrameCells(self._table, tracks.frames, tracks.spacing, cues)
        self.missing = [f"The cells have no column {name!r} any more." for name in named if name not in cues]
        if run.get("embedding", {}).get("used"):
            self.missing.append("A result does not keep its run's embedding.")
        if run.get("registration"):
            self.missing.append("A result does not keep its run's registration.")
        # A few frames cannot tell that nothing divides, as the whole run could.
        found = {stretch.get("divisions") for stretch in run.get("parameters", {}).get("stretches", ())}
        self._divisions: DivisionMode = "none" if found and found <= {"none", "budding"} else "auto"
        # Frames of several pixel sizes were linked as tables. The images' part is in the cells' columns.
        self._measured = run.get("input_kind") in ("masks", "rois") and "spacings" not in run
        self._masks = None
        if self._measured and run["input_kind"] == "masks":
            pixels = RunPixels(tracks, tracks.opened, images=False)
            self._masks = pixels.masks
            self.missing += pixels.notes

    def movie(self, span: Span) -> Callable[..., Match]:
        """`link` for the frames of a time-lapse from the span's first to its last."""
        indices = range(span[0], span[1] + 1)
        records: list[dict[str, Any]] = [{} for _ in indices]
        if self._masks:
            read: Iterator[Any] = chain([None], thread_map(self._frame, indices, self.threads))
            records = [frame_cues(*pair) for pair in pairwise(read)]
        for index, record in zip(indices, records, strict=True) if self._measured else ():
            if (brightness := brightness_of(self._table.iloc[self.stack.rows(index)])).shape[1]:
                record["brightness"] = brightness
        overlaps = list(map(overlaps_of, records[1:]))
        return partial(
            link,
            [self.stack.cells(k, **features_of(record)) for k, record in zip(indices, records, strict=True)],
            times=self.stack.numbers[span[0] : span[1] + 1],
            divisions=self._divisions,
            cues=self.stack.cues,
            overlaps=overlaps if any(overlaps) else None,
            threads=self.threads,
        )

    def by_centroids(self, span: Span) -> Callable[..., Match]:
        """`match` for two sections."""
        return partial(match, *map(self.stack.cells, span), cues=self.stack.cues, threads=self.threads)

    def pair(self, span: Span, known: np.ndarray | None, constraints: Constraints | None = None) -> Match:
        """Two sections as a run links them, by their masks if they are packed."""
        source, target = map(self.stack.cells, span)
        flat = self._masks and len(self._spacing) == 2
        masks = (self._plane(span[0]), self._plane(span[1])) if flat else None
        area = math.prod(self._spacing)
        return as_match(
            link_pair(source, target, None, known, masks, area, constraints, threads=self.threads)
        )

    def _frame(self, index: int) -> Frame:
        mask, regions = self._plane(index).measured()
        return Frame(index, pd.DataFrame(), mask, None, regions, self._spacing)

    def _plane(self, index: int) -> "_KeptLabels":
        assert self._masks is not None
        return _KeptLabels(self._masks.plane(index), self._table["label"].to_numpy()[self.stack.rows(index)])


class _KeptLabels(MaskPlane):
    """A mask with only these labels, and so with no debris."""

    def __init__(self, plane: MaskPlane, labels: np.ndarray) -> None:
        self._plane, self._labels = plane, labels
        self.extent, self.chunks, self.where = plane.extent, plane.chunks, plane.where
        self.tiled = plane.tiled

    def read(self) -> np.ndarray:
        return self.measured()[0]

    def measured(self) -> tuple[np.ndarray, Regions]:
        regions = measure(mask := self._plane.read())
        if np.array_equal(regions.label, self._labels):
            return mask, regions
        mask = relabel(mask, self._among(regions), self._labels.astype(mask.dtype))
        return mask, measure(mask)

    def __getitem__(self, window: Window) -> np.ndarray:
        return relabel(mask := self._plane[window], self._checked, self._labels.astype(mask.dtype))

    @cached_property
    def _checked(self) -> np.ndarray:
        return self._among(measure_plane(self._plane))

    def _among(self, regions: Regions) -> np.ndarray:
        if len(gone := np.setdiff1d(self._labels, regions.label)):
            raise InputError(
                f"{self.where} has no label {gone[0]}, so it has changed since the run: link again"
            )
        return self._labels
