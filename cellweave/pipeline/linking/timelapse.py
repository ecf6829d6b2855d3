"""Link a time-lapse into lineages."""

import time
from collections.abc import Sequence
from itertools import pairwise

from cellweave.engine.motion.lineage import track
from cellweave.engine.motion.timeline import Embeddings, Priors
from cellweave.pipeline.inputs.frame_cells import FrameCells
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.linking.cues import measure_cues, with_cues
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.runner import IN_THREADS, Runner

_LEAST_LINKED_SHARE = 0.1


def link_frames(
    frames: Frames,
    runner: Runner = IN_THREADS,
    *,
    cues: Sequence[str] = (),
    embeddings: Embeddings | None = None,
    priors: Priors | None = None,
) -> Tracks:
    """`link_timelapse` for frames that are already open."""
    start = time.perf_counter()
    cues = list(runner.watch(measure_cues(frames, runner), len(frames), "Measuring"))
    cells = frames.table()
    stack = FrameCells(cells, frames.numbers, frames.spacing)
    snapshots = list(map(with_cues, stack.snapshots(range(len(stack))), cues))
    measured = time.perf_counter()
    lineage = track(
        snapshots,
        priors=priors,
        embeddings=embeddings,
        threads=runner.threads,
        watch=lambda stretches: runner.watch(stretches, len(stretches), "Linking"),
    )
    shares = zip(pairwise(frames.numbers), stack.linked_shares(lineage).tolist(), strict=True)
    run = {
        "mode": "timelapse",
        **frames.describe(),
        "parameters": {"stretches": lineage.parameters},
        "pairs": [
            {
                "source_frame": a,
                "target_frame": b,
                "linked_share": share,
                "linked": share >= _LEAST_LINKED_SHARE,
            }
            for (a, b), share in shares
        ],
        "timings": {"measure": measured - start, "link": time.perf_counter() - measured},
    }
    return Tracks.from_rows(cells, lineage, run)
