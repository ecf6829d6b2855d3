"""`match`: the engine's stages, in order."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cellweave.engine.assignment import assign
from cellweave.engine.cells import Cells, finite_array
from cellweave.engine.contrast import Looks
from cellweave.engine.graph import Candidates, Factors, Floats
from cellweave.engine.messages import cap_by_swaps, propagate
from cellweave.engine.sections.alignment import Alignment
from cellweave.engine.sections.appearance import judge_appearance, lookalike_seeds, looks_of
from cellweave.engine.sections.candidates import Proposal, propose
from cellweave.engine.sections.constraints import Constraints
from cellweave.engine.sections.guide import realign
from cellweave.engine.sections.pair import Pair, prepare
from cellweave.engine.sections.search import align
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
    ours, theirs = looks_of(source, pair.source.tree.row), looks_of(target, pair.target.tree.row)
    looks = (ours, theirs) if ours and theirs else None
    constraints = constraints and constraints.in_tree_order(pair)
    report("neighbours", {"cells": len(source) + len(target)})
    alignment = _align(pair, looks, constraints, expected is not None, threads)
    report("seeds and growth", {"anchors": alignment.anchors})
    candidates, chosen, probability, parameters = _decide(alignment, looks, constraints, report)
    weighed = (
        Links(*_in_rows(pair, candidates, np.arange(len(chosen)), probability)) if keep_candidates else None
    )
    found = Match(*_in_rows(pair, candidates, chosen.nonzero()[0], probability), parameters, weighed)
    report("assignment", {"links": len(found.source)})
    return found


def _align(
    pair: Pair,
    looks: tuple[Looks, Looks] | None,
    constraints: Constraints | None,
    trusted: bool,
    threads: int | None,
) -> Alignment:
    alignment = align(pair, threads, hints=lookalike_seeds(pair, *looks) if looks else (), trusted=trusted)
    if constraints:
        # Forced links lead only where geometry cannot, so that one does not disturb links far away.
        if len(constraints.forced) and (alignment.confidence < 1 or not alignment.anchors):
            alignment = align(pair, threads, hints=constraints.seeds(pair), trusted=trusted)
        constraints.mend(alignment)
    elif looks:
        alignment = realign(alignment, *looks, trusted=trusted)
    return alignment


def _decide(
    alignment: Alignment, looks: tuple[Looks, Looks] | None, constraints: Constraints | None, report: Observer
) -> tuple[Candidates, np.ndarray, Floats, dict[str, float]]:
    """The candidates, which of them are chosen, their probabilities, and what was fitted."""
    proposal, weight = propose(alignment), None
    candidates = constraints.apply(proposal.candidates) if constraints else proposal.candidates
    first_order = propagate(candidates, rounds=2).link_probability
    parameters = _describe(proposal, alignment.pair.unit) | {"confidence": alignment.confidence}
    if looks:
        score, weight, separation = judge_appearance(alignment.pair, *looks, candidates, first_order)
        candidates = candidates._replace(score=candidates.score + score)
        parameters["embedding_separation"] = separation
        if separation > _TELLING:
            parameters["confidence"] = 1.0
    report("candidates", {"candidates": len(candidates.target)})

    candidates, factors = _with_triplets(proposal, candidates, first_order, weight, alignment.threads)
    report("triplets", {"triplets": len(factors.start) - 1, "combinations": len(factors.gain)})

    beliefs = propagate(candidates, factors, weight=weight)
    messages = beliefs.rounds * (2 * len(candidates.target) + factors.links.size)
    report("messages", {"messages": messages, "rounds": beliefs.rounds, "last_change": beliefs.change})

    candidates = candidates._replace(score=candidates.score + beliefs.support)
    chosen = assign(candidates).chosen
    cap_by_swaps(candidates, chosen, beliefs.link_probability)
    probability = beliefs.link_probability * parameters["confidence"]
    if constraints:
        probability[np.isin(candidates.source, constraints.forced[:, 0])] = 1.0
    return candidates, chosen, probability, parameters


def _in_rows(
    pair: Pair, candidates: Candidates, links: np.ndarray, probability: Floats
) -> tuple[np.ndarray, np.ndarray, Floats]:
    """From tree order back to the caller's."""
    source = pair.source.tree.row[candidates.source[links]].astype(np.intp)
    order = (source << 32 | links).argsort()
    target = pair.target.tree.row[candidates.target[links[order]]].astype(np.intp)
    return source[order], target, probability[links[order]]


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
    if not len(proposal.candidates.target):
        return {}
    return {
        "position_noise": math.sqrt(model.noise) * unit,
        "continuing_share": model.continuing,
        "straying_share": model.straying,
        "flexibility": math.sqrt(model.flexibility),
        "size_slope": model.size_slope,
        "size_noise": model.size_noise,
    }
