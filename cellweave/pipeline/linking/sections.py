"""Link a stack of serial sections: each pair on its own, and then across gaps."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cellweave.engine import Cells, Match
from cellweave.pipeline.inputs.frames import Frame, Frames
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.linking.bridges import Span, bridge_gaps, is_linked
from cellweave.pipeline.linking.linker import run_linker
from cellweave.pipeline.linking.pairs import as_match, link_pair
from cellweave.pipeline.linking.stacked import part_stacked
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.progress import progress_bar
from cellweave.pipeline.work.runner import Runner


def link_sections(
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
    """Link the cells of serial sections, given as a table, label images, ROI sets or paths.

    `images` adds each cell's brightness to the result, and `embed` a learnt appearance to the evidence.
    `registration` says where the cells of one section are expected in the next. `spacing` is a pixel's
    size along (z,) y, x. `scheduler` is a Dask client or an address. `store` is a folder that keeps each
    finished section and pair, so that another run computes only what is new.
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
    embeddings: Callable[..., Any] | None = None,
    priors: Callable[..., Any] | None = None,
    runner: Runner | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Tracks:
    """`link_sections` for frames that are already open."""
    runner = runner or Runner(threads)

    def job(span: Span) -> tuple[Any, ...]:
        looks = embeddings(*span) if embeddings else ((), ())
        tables = [Frame(index, frames.cells(index), spacing=frames.spacing) for index in span]
        source, target = (Cells(t.points, t.size, *look) for t, look in zip(tables, looks, strict=True))
        prior = priors(*span, source.points) if priors else None
        masks = tuple(map(frames.masks.plane, span)) if frames.masks and frames.ndim == 2 else None
        return source, target, prior, masks, math.prod(frames.spacing)

    def link(spans: Sequence[Span], description: str = "Bridging") -> Iterable[Match]:
        records = runner.map(link_pair, map(job, spans), len(spans))
        return progress_bar(map(as_match, records), len(spans), description, progress)

    start = time.perf_counter()
    frames.measure(runner, progress)
    counts = [len(frames.cells(index)) for index in range(len(frames))]
    read = time.perf_counter()
    spans = [(index, index + 1) for index in range(len(frames) - 1)]
    pairs = dict(zip(spans, link(spans, "Linking"), strict=True))
    linked = time.perf_counter()
    bridges = bridge_gaps(counts, pairs, link)
    found = pairs | bridges
    sizes = [Frame(index, frames.cells(index)).size for index in range(len(frames))]
    if frames.ndim == 2 and all(size is not None for size in sizes):
        found = part_stacked(sizes, found)  # type: ignore[arg-type]
    timings = {"read": read - start, "link": linked - read, "bridge": time.perf_counter() - linked}

    cells = frames.table()
    run = {
        "mode": "sections",
        **frames.describe(),
        "pairs": [_describe(frames.numbers, counts, span, found[span]) for span in pairs],
        "timings": timings,
    }
    return Tracks.from_links(cells, _link_table(cells, counts, found), run)


def _describe(numbers: list[int], counts: list[int], span: Span, found: Match) -> dict[str, Any]:
    return {
        "source_frame": numbers[span[0]],
        "target_frame": numbers[span[1]],
        "linked_share": len(found.source) / max(counts[span[0]], 1),
        "linked": is_linked(counts, span, found),
        **found.parameters,
    }


def _link_table(cells: pd.DataFrame, counts: list[int], found: dict[Span, Match]) -> pd.DataFrame:
    first = np.cumsum([0, *counts])
    columns: dict[str, np.ndarray] = {}
    for side, end in enumerate(("source", "target")):
        rows = np.concatenate(
            [first[:0], *(getattr(m, end) + first[span[side]] for span, m in found.items())]
        )
        columns |= {f"{end}_{name}": cells[name].to_numpy()[rows] for name in ("frame", "label")}
    probability = np.concatenate([np.empty(0), *(m.probability for m in found.values())])
    return pd.DataFrame(columns | {"probability": probability}, copy=False)
