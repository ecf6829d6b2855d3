"""`match`: check the arguments, and link two sections or two frames."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cellweave.engine.cells import Cells, finite_array
from cellweave.engine.graph import Floats
from cellweave.engine.links import Constraints, Links, Match, Observer
from cellweave.engine.motion.lineage import track
from cellweave.engine.motion.timeline import Snapshot
from cellweave.engine.sections.stages import match_sections


def match(
    source: Cells,
    target: Cells,
    *,
    prior: ArrayLike | None = None,
    forced: ArrayLike | None = None,
    forbidden: ArrayLike | None = None,
    divisions: bool = False,
    keep_candidates: bool = False,
    threads: int | None = None,
    on_stage: Observer | None = None,
) -> Match:
    """Link the cells of two sections, which may be turned, mirrored, stretched or torn.

    prior: where each source cell is expected in the target, in the shape of `source.points`.
    forced, forbidden: (k, 2) rows of source and target.
    divisions: treat the pair as two frames of a time-lapse, in which cells move on their own and divide.
    keep_candidates: also return the links that were weighed, as `candidates`.
    on_stage: called with a stage's name and counts as it ends.
    """
    expected = _checked(source, target, prior)
    constraints = None
    if forced is not None or forbidden is not None:
        constraints = Constraints.checked(forced, forbidden, (len(source), len(target)), 1 + divisions)
    if not len(source) or not len(target):
        nothing = np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
        return Match(*nothing, candidates=Links(*nothing) if keep_candidates else None)
    link = _match_frames if divisions else match_sections
    return link(
        source, target, expected, constraints, keep_candidates, threads, on_stage or (lambda *_: None)
    )


def _match_frames(
    source: Cells,
    target: Cells,
    prior: Floats | None,
    constraints: Constraints | None,
    keep_candidates: bool,
    threads: int | None,
    on_stage: Observer,
) -> Match:
    """A time-lapse of two frames, which numbers its cells through both."""
    looks: Any = (source.embedding, source.log_variance), (target.embedding, target.log_variance)
    lineage = track(
        [Snapshot(source, 0), Snapshot(target, 1)],
        priors=lambda *_: prior,
        embeddings=None if source.embedding is None or target.embedding is None else lambda *_: looks,
        constraints=constraints and constraints.shifted(0, len(source)),
        keep_candidates=keep_candidates,
        threads=threads,
        on_stage=on_stage,
    )
    candidates = lineage.candidates and lineage.candidates.shifted(0, -len(source))
    return Match(lineage.source, lineage.target - len(source), lineage.probability, candidates=candidates)


def _checked(source: Cells, target: Cells, prior: ArrayLike | None) -> Floats | None:
    if not isinstance(source, Cells) or not isinstance(target, Cells):
        raise TypeError(f"match takes two Cells, got {type(source).__name__} and {type(target).__name__}")
    for name in ("points", "embedding"):
        ours, theirs = getattr(source, name), getattr(target, name)
        if ours is not None and theirs is not None and ours.shape[1] != theirs.shape[1]:
            raise ValueError(
                f"the source's {name} have {ours.shape[1]} dimensions, the target's {theirs.shape[1]}"
            )
    expected = None if prior is None else finite_array("prior", prior)
    if expected is not None and expected.shape != source.points.shape:
        raise ValueError(
            f"prior must have the shape of the source's points, {source.points.shape}, got {expected.shape}"
        )
    return expected
