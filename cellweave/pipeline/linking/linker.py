"""`link_sections` and `link_timelapse`: open the input, and link its frames."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.linking import sections, timelapse
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.runner import open_runner


def link_sections(
    cells: Any,
    *,
    images: Any = None,
    cues: Sequence[str] = (),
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
    `cues` names columns of the table, such as a marker or a class, that help to tell cells apart.
    `registration` says where the cells of one section are expected in the next. `spacing` is a pixel's
    size along (z,) y, x. `scheduler` is a Dask client or an address. `store` is a folder that keeps each
    finished section and pair, so that another run computes only what is new.
    """
    return _run(
        sections.link_frames,
        open_frames(cells, images=images, spacing=spacing),
        cues=cues,
        embed=embed,
        registration=registration,
        threads=threads,
        scheduler=scheduler,
        store=store,
        progress=progress,
    )


def link_timelapse(
    cells: Any,
    *,
    images: Any = None,
    cues: Sequence[str] = (),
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
    `cues`, `scheduler` and `store` are as in `link_sections`; the last two serve the measuring of masks.
    """
    return _run(
        timelapse.link_frames,
        open_frames(cells, images=images, spacing=spacing),
        cues=cues,
        embed=embed,
        registration=registration,
        threads=threads,
        scheduler=scheduler,
        store=store,
        progress=progress,
    )


def _run(
    link_frames: Callable[..., Tracks],
    frames: Frames,
    *,
    cues: Sequence[str],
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
        link = partial(link_frames, frames, runner, cues=cues, priors=priors)
        if not embed:
            return link()
        from cellweave.pipeline.appearance.embedding import link_with_embeddings

        return link_with_embeddings(link, frames, embed, runner)
