"""What linking sections and linking a time-lapse have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.runner import open_runner


def run_linker(
    link_frames: Callable[..., Tracks],
    frames: Frames,
    *,
    embed: Any,
    registration: Any,
    threads: int | None,
    scheduler: Any,
    store: Any,
    progress: bool,
) -> Tracks:
    """Call a `link_frames` with the priors, the embeddings and the runner that the arguments ask for."""
    priors = None
    if registration is not None:
        from cellweave.pipeline.warps.priors import as_priors

        priors = as_priors(registration, frames)

    with open_runner(threads, scheduler, store, frames.check_unchanged, progress) as runner:
        link = partial(link_frames, frames, runner, priors=priors)
        if not embed:
            return link()
        from cellweave.pipeline.appearance.embedding import link_with_embeddings

        return link_with_embeddings(link, frames, embed, runner)
