"""Link a stack of serial sections: each pair on its own, and then across gaps."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cellweave.engine import Links, Match
from cellweave.engine.propose.gaps import Span, bridge_gaps
from cellweave.engine.propose.stage_jumps import Priors
from cellweave.pipeline.inputs.frame_cells import FrameCells
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.linking.pairs import as_match, link_pair
from cellweave.pipeline.linking.stacked import part_stacked
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.runner import IN_THREADS, Runner

_LEAST_LINKED_SHARE = 0.05  # of the smaller section


def link_frames(
    frames: Frames,
    runner: Runner = IN_THREADS,
    *,
    cues: Sequence[str] = (),
    embeddings: Callable[..., Any] | None = None,
    priors: Priors | None = None,
) -> Tracks:
    """`link_sections` for frames that are already open."""

    def job(span: Span, known: np.ndarray | None) -> tuple[Any, ...]:
        looks = embeddings(*span) if embeddings else ((), ())
        source, target = (stack.cells(index, *look) for index, look in zip(span, looks, strict=True))
        prior = priors(*span, source.points) if priors else None
        masks = tuple(map(frames.masks.plane, span)) if frames.masks and frames.ndim == 2 else None
        return source, target, prior, known, masks, math.prod(frames.spacing)

    def link(spans: Mapping[Span, np.ndarray | None], description: str = "Bridging") -> Iterable[Match]:
        records = runner.map(link_pair, map(job, spans, spans.values()), len(spans))
        return runner.watch(map(as_match, records), len(spans), description)

    start = time.perf_counter()
    frames.measure(runner)
    cells = frames.table()
    stack = FrameCells(cells, frames.numbers, frames.spacing, cues)
    read = time.perf_counter()
    spans = [(index, index + 1) for index in range(len(frames) - 1)]
    pairs = dict(zip(spans, link(dict.fromkeys(spans), "Linking"), strict=True))
    linked = time.perf_counter()
    found = pairs | bridge_gaps(stack.counts.tolist(), pairs, link)
    sizes = [size for size in map(stack.size, range(len(stack))) if size is not None]
    if frames.ndim == 2 and len(sizes) == len(stack):
        found = part_stacked(sizes, found)
    timings = {"read": read - start, "link": linked - read, "bridge": time.perf_counter() - linked}
    run = {
        "mode": "sections",
        "cues": stack.cue_columns,
        **frames.describe(),
        "pairs": [_describe(stack, span, found[span]) for span in pairs],
        "timings": timings,
    }
    links = Links.join(match.shifted(*stack.start[list(span)]) for span, match in found.items())
    return Tracks.from_rows(cells, links, run)


def _describe(stack: FrameCells, span: Span, found: Match) -> dict[str, Any]:
    counts = np.diff(stack.start[span[0] : span[1] + 2]).tolist()
    return {
        "source_frame": stack.numbers[span[0]],
        "target_frame": stack.numbers[span[1]],
        "linked_share": len(found.source) / max(counts[0], 1),
        "linked": len(found.source) > _LEAST_LINKED_SHARE * min(counts),
        **found.parameters,
    }
