"""Link a stack of serial sections: each pair on its own, and then across gaps."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cellweave._runtime import thread_map
from cellweave.engine import Cells, Match, match
from cellweave.pipeline.bridges import Span, bridge_gaps, is_linked
from cellweave.pipeline.frames import Frame, Frames, open_frames
from cellweave.pipeline.progress import progress_bar
from cellweave.pipeline.tracks import Tracks


def link_sections(
    cells: Any,
    *,
    images: Any = None,
    embed: Any = False,
    registration: Any = None,
    spacing: Sequence[float] | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Tracks:
    """Link the cells of serial sections, given as a table, label images, ROI sets or paths.

    `images` adds each cell's brightness to the result, and `embed` a learnt appearance to the evidence.
    `registration` says where the cells of one section are expected in the next. `spacing` is a pixel's
    size along (z,) y, x.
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


@dataclass(frozen=True)
class PairLinker:
    """Links any two sections of a stack. The result depends on those two alone."""

    frames: Frames
    embeddings: Callable[..., Any] | None
    priors: Callable[..., Any] | None
    threads: int | None

    def __call__(self, span: Span) -> Match:
        looks = self.embeddings(*span) if self.embeddings else ((), ())
        tables = [Frame(index, self.frames.cells(index), spacing=self.frames.spacing) for index in span]
        source, target = (Cells(t.points, t.size, *look) for t, look in zip(tables, looks, strict=True))
        prior = self.priors(*span, source.points) if self.priors else None
        return match(source, target, prior=prior, threads=self.threads)


def link_frames(
    frames: Frames,
    *,
    embeddings: Callable[..., Any] | None = None,
    priors: Callable[..., Any] | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Tracks:
    """`link_sections` for frames that are already open."""
    linker = PairLinker(frames, embeddings, priors, threads)

    def link(spans: Sequence[Span], description: str = "Bridging") -> Iterable[Match]:
        # A lone pair keeps the threads for itself.
        found = thread_map(linker, spans, threads if len(spans) > 1 else 1)
        return progress_bar(found, len(spans), description, progress)

    start = time.perf_counter()
    counted = thread_map(lambda index: len(frames.cells(index)), range(len(frames)), threads)
    counts = list(progress_bar(counted, len(frames), "Reading", progress))
    read = time.perf_counter()
    spans = [(index, index + 1) for index in range(len(frames) - 1)]
    pairs = dict(zip(spans, link(spans, "Linking"), strict=True))
    linked = time.perf_counter()
    bridges = bridge_gaps(counts, pairs, link)
    timings = {"read": read - start, "link": linked - read, "bridge": time.perf_counter() - linked}

    cells = frames.table()
    run = {
        "mode": "sections",
        **frames.describe(),
        "pairs": [_describe(frames.numbers, counts, span, found) for span, found in pairs.items()],
        "timings": timings,
    }
    return Tracks.from_links(cells, _link_table(cells, counts, pairs | bridges), run)


def _describe(numbers: list[int], counts: list[int], span: Span, found: Match) -> dict[str, Any]:
    return {
        "source_frame": numbers[span[0]],
        "target_frame": numbers[span[1]],
        "linked_share": len(found.source) / max(counts[span[0]], 1),
        "linked": is_linked(counts, span, found),
        **found.parameters,
    }


def _link_table(cells: pd.DataFrame, counts: list[int], found: dict[Span, Match]) -> pd.DataFrame:
    first, columns = np.cumsum([0, *counts]), {}
    for side, end in enumerate(("source", "target")):
        rows = np.concatenate(
            [first[:0], *(getattr(m, end) + first[span[side]] for span, m in found.items())]
        )
        columns |= {f"{end}_{name}": cells[name].to_numpy()[rows] for name in ("frame", "label")}
    probability = np.concatenate([np.empty(0), *(m.probability for m in found.values())])
    return pd.DataFrame(columns | {"probability": probability}, copy=False)
