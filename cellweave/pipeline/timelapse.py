"""Link a time-lapse into lineages. Pixels are read once, a few frames at a time, and only measured."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from cellweave._runtime import thread_map
from cellweave.engine.cells import Cells
from cellweave.engine.motion.lineage import Lineage, track
from cellweave.engine.motion.timeline import Embeddings, Overlap, Priors, Snapshot
from cellweave.features.overlap import overlaps
from cellweave.pipeline.frames import Frame, Frames, open_frames
from cellweave.pipeline.progress import progress_bar
from cellweave.pipeline.tracks import Tracks

_LEAST_LINKED_SHARE = 0.1


def link_timelapse(
    cells: Any,
    *,
    images: Any = None,
    embed: Any = False,
    registration: Any = None,
    spacing: Sequence[float] | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Tracks:
    """Track moving and dividing cells, given as a table, label images or paths.

    `images` adds each cell's brightness as a cue, and `embed` a learnt appearance. `registration` says where
    the cells of one frame are expected in the next. `spacing` is a pixel's size along (z,) y, x.
    """
    frames = open_frames(cells, images=images, spacing=spacing)
    priors = None
    if registration is not None:
        from cellweave.pipeline.register import as_priors

        priors = as_priors(registration, frames)
    if embed:
        from cellweave.pipeline.embedding import link_with_embeddings

        return link_with_embeddings(
            link_frames, frames, embed, priors=priors, threads=threads, progress=progress
        )
    return link_frames(frames, priors=priors, threads=threads, progress=progress)


def link_frames(
    frames: Frames,
    *,
    embeddings: Embeddings | None = None,
    priors: Priors | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Tracks:
    """`link_timelapse` for frames that are already open."""
    start = time.perf_counter()
    if frames.kind == "table":
        cells = frames.table()
        snapshots = list(_table_snapshots(frames, cells))
    else:
        snapshots = list(progress_bar(_measure(frames, threads), len(frames), "Measuring", progress))
        cells = frames.table()
    measured = time.perf_counter()
    lineage = track(
        snapshots,
        priors=priors,
        embeddings=embeddings,
        threads=threads,
        watch=lambda stretches: progress_bar(stretches, len(stretches), "Linking", progress),
    )
    links = {
        f"{end}_{column}": cells[column].to_numpy()[rows]
        for end, rows in (("source", lineage.source), ("target", lineage.target))
        for column in ("frame", "label")
    }
    run = {
        "mode": "timelapse",
        **frames.describe(),
        "parameters": {"stretches": lineage.parameters},
        "pairs": _describe_pairs(frames.numbers, snapshots, lineage),
        "timings": {"measure": measured - start, "link": time.perf_counter() - measured},
    }
    return Tracks.from_links(cells, pd.DataFrame(links | {"probability": lineage.probability}), run)


def _table_snapshots(frames: Frames, cells: pd.DataFrame) -> Iterator[Snapshot]:
    """Converts the whole table at once: slicing a DataFrame costs more than linking a small frame."""
    whole = Frame(0, cells, spacing=frames.spacing)
    for number, rows in zip(frames.numbers, _frame_rows(frames.numbers, cells), strict=True):
        yield Snapshot(Cells(whole.points[rows], None if whole.size is None else whole.size[rows]), number)


def _frame_rows(numbers: list[int], cells: pd.DataFrame) -> list[slice]:
    return [slice(*ends) for ends in pairwise([*np.searchsorted(cells["frame"], numbers), len(cells)])]


def _measure(frames: Frames, threads: int | None) -> Iterator[Snapshot]:
    read = thread_map(frames.__getitem__, range(len(frames)), threads)
    return thread_map(_snapshot, pairwise(chain([None], read)), threads)


def _snapshot(pair: tuple[Frame | None, Any]) -> Snapshot:
    before, frame = pair
    snapshot = Snapshot(Cells(frame.points, frame.size), frame.number)
    if frame.image is not None:
        intensity = frame.cells.filter(regex=r"^intensity(_\d+)?$").to_numpy(np.float64)
        snapshot = snapshot._replace(intensity=intensity)
    if frame.regions is None:
        return snapshot
    # A pixel is a box, not a point, which matters for a cell that is one plane thick.
    covariance = frame.regions.covariance + np.eye(frame.mask.ndim) / 12
    snapshot = snapshot._replace(covariance=covariance * np.outer(frame.spacing, frame.spacing))
    if (
        before is None
        or before.mask is None
        or before.regions is None
        or before.mask.shape != frame.mask.shape
    ):
        return snapshot
    source, target, pixels = overlaps(before.mask, frame.mask, before.regions.label, frame.regions.label)
    return snapshot._replace(overlap=Overlap(source, target, pixels / frame.regions.area[target]))


def _describe_pairs(numbers: list[int], snapshots: list[Snapshot], lineage: Lineage) -> list[dict[str, Any]]:
    counts = np.array([len(snapshot.cells) for snapshot in snapshots])
    frame = np.repeat(np.arange(len(counts)), counts)
    continues = np.zeros(len(frame), np.bool_)
    continues[lineage.source[frame[lineage.target] == frame[lineage.source] + 1]] = True
    shares = np.bincount(frame[continues], minlength=len(counts)) / counts.clip(1)
    return [
        {
            "source_frame": source,
            "target_frame": target,
            "linked_share": share,
            "linked": share >= _LEAST_LINKED_SHARE,
        }
        for (source, target), share in zip(pairwise(numbers), shares.tolist(), strict=False)
    ]
