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
from cellweave.io.images.masks import MaskPlane
from cellweave.io.images.planes import Plane
from cellweave.io.store import Record
from cellweave.pipeline.inputs.frames import Frame, Frames, MaskFrames, read_frame
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.linking.linker import run_linker
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.progress import progress_bar
from cellweave.pipeline.work.runner import Runner

_LEAST_LINKED_SHARE = 0.1


def link_timelapse(
    cells: Any,
    *,
    images: Any = None,
    embed: Any = False,
    registration: Any = None,
    spacing: Sequence[float] | None = None,
    threads: int | None = None,
    scheduler: Any = None,
    store: Any = None,
    progress: bool = False,
) -> Tracks:
    """Track moving and dividing cells, given as a table, label images or paths.

    `images` adds each cell's brightness as a cue, and `embed` a learnt appearance. `registration` says where
    the cells of one frame are expected in the next. `spacing` is a pixel's size along (z,) y, x.
    `scheduler` and `store` are as in `link_sections`, and serve the measuring of label images.
    """
    return run_linker(
        link_frames,
        open_frames(cells, images=images, spacing=spacing),
        embed=embed,
        registration=registration,
        threads=threads,
        scheduler=scheduler,
        store=store,
        progress=progress,
    )


def link_frames(
    frames: Frames,
    *,
    embeddings: Embeddings | None = None,
    priors: Priors | None = None,
    runner: Runner | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Tracks:
    """`link_timelapse` for frames that are already open."""
    start = time.perf_counter()
    if frames.kind == "table":
        cells = frames.table()
        snapshots = list(_table_snapshots(frames, cells))
    else:
        snapshots = list(
            progress_bar(_measure(frames, runner or Runner(threads)), len(frames), "Measuring", progress)
        )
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


def _measure(frames: Frames, runner: Runner) -> Iterator[Snapshot]:
    if isinstance(frames, MaskFrames) and (runner.cluster or runner.store):
        return _measure_apart(frames, runner)
    read = thread_map(frames.__getitem__, range(len(frames)), runner.threads)
    return thread_map(_snapshot, pairwise(chain([None], read)), runner.threads)


def _measure_apart(frames: MaskFrames, runner: Runner) -> Iterator[Snapshot]:
    """Each frame is a job of its own, which reads the mask before it a second time."""
    jobs = (
        (frames.masks.plane(index - 1) if index else None, *frames.planes(index), frames.spacing)
        for index in range(len(frames))
    )
    for index, record in enumerate(runner.map(measure_step, jobs, len(frames))):
        columns = {name: column for name, column in record.items() if not name.startswith("_")}
        frames.keep(index, columns)
        frame = Frame(index, frames.cells(index), spacing=frames.spacing)
        overlap = [record[key] for name in Overlap._fields if (key := f"_overlap_{name}") in record]
        extras: dict[str, Any] = {
            name: record[f"_{name}"] for name in Snapshot._fields if f"_{name}" in record
        }
        yield _snapshot((None, frame))._replace(overlap=Overlap(*overlap) if overlap else None, **extras)


def measure_step(
    before: MaskPlane | None,
    mask: MaskPlane,
    image: Plane | None,
    spacing: tuple[float, ...],
    *,
    threads: int | None,
) -> Record:
    """A frame's table, and under names that start with _ the arrays of its snapshot."""
    frame = read_frame(0, mask, image, spacing)
    snapshot = _snapshot((None if before is None else read_frame(0, before, None, spacing), frame))
    arrays = snapshot._asdict()
    if snapshot.overlap is not None:
        arrays |= {f"overlap_{name}": part for name, part in snapshot.overlap._asdict().items()}
    record = {name: column.to_numpy() for name, column in frame.cells.items()}
    return record | {f"_{name}": part for name, part in arrays.items() if isinstance(part, np.ndarray)}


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
