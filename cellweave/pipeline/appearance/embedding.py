"""`embed=`: link, learn from the confident links how cells look, and link again."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cellweave._blas import one_blas_thread
from cellweave.errors import InputError, require_extra
from cellweave.io.atomic import check_file, output_file
from cellweave.pipeline.appearance.description import has_looks
from cellweave.pipeline.appearance.settings import EmbedSettings
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.runner import Runner


def link_with_embeddings(link: Callable[..., Tracks], frames: Frames, embed: Any, runner: Runner) -> Tracks:
    """Call `link` without embeddings and then with. The cells gain the column `log_variance`."""
    settings = EmbedSettings.of(embed)
    require_extra("deep", "torch", "safetensors")
    from cellweave._torch import torch_threads
    from cellweave.models.embedder import SIGNATURE
    from cellweave.pipeline.appearance.learning import Learner, NothingToLearnError

    if settings.save:
        check_file(settings.save, SIGNATURE)
    # Missing weights should show before the long work.
    learner = Learner(frames, settings, runner)
    first = None if settings.model else link()
    start = time.perf_counter()
    try:
        if not has_looks(frames):
            raise NothingToLearnError("a table of positions holds no looks; add --images, or give masks")
        # These networks are too small to share out; frames and folds run side by side instead.
        with torch_threads(1), one_blas_thread():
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
