"""`match`: the engine's stages, in order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cellweave.engine.appearance import judge_appearance, lookalike_seeds, looks_of
from cellweave.engine.assignment import assign
from cellweave.engine.candidates import Proposal, propose
from cellweave.engine.cells import Cells, finite_array
from cellweave.engine.constraints import Constraints
from cellweave.engine.graph import Candidates, Factors, Floats
from cellweave.engine.messages import cap_by_swaps, propagate
from cellweave.engine.pair import prepare
from cellweave.engine.search import align
from cellweave.engine.triplets import triplet_factors

Observer = Callable[[str, dict[str, float]], None]

_TRIPLET_GAIN = 1.0
# What a true link usually gains from its triplets. Without this, they would make every link look likelier.
_USUAL_SUPPORT = 0.3
_DOUBT = 0.005
# Embeddings that part partners from strangers by this many standard deviations settle a lattice.
_TELLING = 2.0


@dataclass(frozen=True, eq=False)
class Links:
    """One entry a link, in order of source. Cells are row numbers in the inputs."""

    source: np.ndarray
    target: np.ndarray
    probability: Floats


@dataclass(frozen=True, eq=False)
class Match(Links):
    """The chosen links, what was fitted to the pair, and on request every candidate link."""

    parameters: dict[str, float] = field(default_factory=dict)
    candidates: Links | None = None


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
    report = on_stage or (lambda *_: None)
    if divisions:
        return _match_frames(source, target, expected, constraints, keep_candidates, threads, report)

    pair = prepare(source, target, expected, threads)
    rows = pair.source.tree.row, pair.target.tree.row
    ours, theirs = looks_of(source, rows[0]), looks_of(target, rows[1])
    constraints = constraints and constraints.in_tree_order(pair)
    report("neighbours", {"cells": len(source) + len(target)})

    hints = chain(
        constraints.seeds(pair) if constraints else (),
        lookalike_seeds(pair, ours, theirs) if ours and theirs else (),
    )
    alignment = align(pair, threads, hints=hints, trusted=expected is not None)
    if constraints and min(len(source), len(target)) > 3:
        constraints.mend(alignment)
    report("seeds and growth", {"anchors": alignment.anchors})

    proposal = propose(alignment)
    candidates = constraints.apply(proposal.candidates) if constraints else proposal.candidates
    first_order, weight, confidence = (
        propagate(candidates, rounds=2).link_probability,
        None,
        alignment.confidence,
    )
    parameters = _describe(proposal, pair.unit) if len(proposal.candidates.target) else {}
    if ours and theirs:
        score, weight, separation = judge_appearance(pair, ours, theirs, candidates, first_order)
        candidates, parameters["embedding_separation"] = (
            candidates._replace(score=candidates.score + score),
            separation,
        )
        confidence = 1.0 if separation > _TELLING else confidence
    report("candidates", {"candidates": len(candidates.target)})

    candidates, factors = _with_triplets(proposal, candidates, first_order, weight, threads)
    report("triplets", {"triplets": len(factors.start) - 1, "combinations": len(factors.gain)})

    beliefs = propagate(candidates, factors, weight=weight)
    messages = beliefs.rounds * (2 * len(candidates.target) + factors.links.size)
    report("messages", {"messages": messages, "rounds": beliefs.rounds, "last_change": beliefs.change})

    candidates = candidates._replace(score=candidates.score + beliefs.support)
    chosen = assign(candidates).chosen
    cap_by_swaps(candidates, chosen, beliefs.link_probability)
    cells, probability = candidates.source, beliefs.link_probability * confidence
    if constraints:
        probability[np.isin(cells, constraints.forced[:, 0])] = 1.0

    def in_rows(links: np.ndarray) -> tuple[np.ndarray, np.ndarray, Floats]:
        first = rows[0][cells[links]].astype(np.intp)
        order = (first << 32 | links).argsort()
        return (
            first[order],
            rows[1][candidates.target[links[order]]].astype(np.intp),
            probability[links[order]],
        )

    weighed = Links(*in_rows(np.arange(len(cells)))) if keep_candidates else None
    found = Match(*in_rows(chosen.nonzero()[0]), parameters | {"confidence": confidence}, weighed)
    report("assignment", {"links": len(found.source)})
    return found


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
    # Imported here because the tracker calls `match` for frames that have turned.
    from cellweave.engine.motion.lineage import track
    from cellweave.engine.motion.timeline import Snapshot

    looks: Any = (source.embedding, source.log_variance), (target.embedding, target.log_variance)
    offset = np.array([0, len(source)])
    lineage = track(
        [Snapshot(source, 0), Snapshot(target, 1)],
        priors=lambda *_: prior,
        embeddings=None if source.embedding is None or target.embedding is None else lambda *_: looks,
        forced=None if constraints is None else constraints.forced + offset,
        forbidden=None if constraints is None else constraints.forbidden + offset,
        keep_candidates=keep_candidates,
        threads=threads,
        on_stage=on_stage,
    )
    weighed = lineage.candidates
    candidates = weighed and Links(weighed.source, weighed.target - len(source), weighed.probability)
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


def _with_triplets(
    proposal: Proposal,
    candidates: Candidates,
    probability: Floats,
    weight: Floats | None,
    threads: int | None,
) -> tuple[Candidates, Factors]:
    """Triplets for the cells that are in doubt; they could not change the others' links."""
    source, doubtful = candidates.source, np.zeros(len(candidates.start) - 1, bool)
    doubtful[source[(probability > _DOUBT) & (probability < 1 - _DOUBT)]] = True
    factors = triplet_factors(proposal.shapes, candidates, _TRIPLET_GAIN, doubtful.nonzero()[0], threads)
    usual = _USUAL_SUPPORT * doubtful[source] * (1.0 if weight is None else weight)
    return candidates._replace(score=candidates.score - usual), factors


def _describe(proposal: Proposal, unit: float) -> dict[str, float]:
    model = proposal.model
    return {
        "position_noise": math.sqrt(model.noise) * unit,
        "continuing_share": model.continuing,
        "straying_share": model.straying,
        "flexibility": math.sqrt(model.flexibility),
        "size_slope": model.size_slope,
        "size_noise": model.size_noise,
    }
