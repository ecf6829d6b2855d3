"""`embed=`: link, learn from the confident links how cells look, and link again."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from cellweave.errors import InputError, require_extra
from cellweave.io.atomic import check_file, output_file
from cellweave.pipeline.appearance.description import has_looks
from cellweave.pipeline.appearance.settings import EmbedSettings
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.result.tracks import Tracks


def link_with_embeddings(
    link: Callable[..., Tracks],
    frames: Frames,
    embed: Any,
    *,
    threads: int | None = None,
    progress: bool = False,
    **more: Any,
) -> Tracks:
    """Wrap a `link_frames`. The cells gain the column `log_variance`, and the run a record, `embedding`."""
    settings = EmbedSettings.of(embed)
    require_extra("deep", "torch", "safetensors")
    from cellweave.models.embedder import SIGNATURE, single_threaded_maths
    from cellweave.pipeline.appearance.learning import Learner, NothingToLearnError

    if settings.save:
        check_file(settings.save, SIGNATURE)
    link = partial(link, frames, threads=threads, progress=progress, **more)
    # Missing weights should show before the long work.
    learner = Learner(frames, settings, threads, progress)
    first = None if settings.model else link()
    start = time.perf_counter()
    try:
        if not has_looks(frames):
            raise NothingToLearnError("a table of positions holds no looks; add --images, or give masks")
        with single_threaded_maths():
            embedder, embeddings, summary = learner.learn(first) if first else learner.reuse()
    except NothingToLearnError as error:
        if first is None or settings.save:
            raise InputError(f"no embedding can be made: {error}") from None
        first.run["embedding"] = {"used": False, "summary": f"Linked with no embedding: {error}."}
        return first
    seconds = time.perf_counter() - start
    tracks = link(embeddings=embeddings)
    if settings.save:
        with output_file(settings.save, SIGNATURE) as stage:
            embedder.save(stage)
    tracks.run["embedding"] = {"used": True, "summary": summary, "seed": settings.seed, **embedder.recipe}
    tracks.run.setdefault("timings", {})["embed"] = seconds
    cells = tracks.cells.rename(columns={"log_variance": "input_log_variance"})
    return replace(tracks, cells=cells.assign(log_variance=embeddings.log_variance))
