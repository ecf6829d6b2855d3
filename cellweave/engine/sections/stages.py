"""The stages that link two sections, in order."""

import math

import numpy as np

from cellweave.engine.assignment import assign
from cellweave.engine.cells import Cells
from cellweave.engine.contrast import Looks
from cellweave.engine.graph import Candidates, Factors, Floats
from cellweave.engine.links import Constraints, Links, Match, Observer
from cellweave.engine.messages import propagate, soften_swaps
from cellweave.engine.sections.alignment import Alignment
from cellweave.engine.sections.appearance import judge_appearance, lookalike_seeds, looks_of
from cellweave.engine.sections.candidates import Proposal, propose
from cellweave.engine.sections.constraints import constrain, forced_seeds, grow_from_forced, in_tree_order
from cellweave.engine.sections.guide import realign
from cellweave.engine.sections.pair import Pair, prepare, spacing_ratio
from cellweave.engine.sections.search import align
from cellweave.engine.triplets import triplet_factors

_TRIPLET_GAIN = 1.0
# What a true link usually gains from its triplets. Without this, they would make every link look likelier.
_USUAL_SUPPORT = 0.3
_DOUBT = 0.005
# With a lower share of anchors than this, the sections may differ in magnification.
_SCANT = 0.25
# Embeddings that part partners from strangers by this many standard deviations settle a lattice.
_TELLING = 2.0


def match_sections(
    source: Cells,
    target: Cells,
    prior: Floats | None = None,
    constraints: Constraints | None = None,
    keep_candidates: bool = False,
    threads: int | None = None,
    report: Observer = lambda name, counts: None,
) -> Match:
    """`match`, for arguments that are checked and sections that are not empty."""
    pair, scale = prepare(source, target, prior, threads), 1.0
    report("neighbours", {"cells": len(source) + len(target)})
    alignment, looks, ordered = _align(pair, source, target, constraints, prior is not None, threads)
    if (
        prior is None
        and alignment.anchors < _SCANT * min(len(source), len(target))
        and (ratio := spacing_ratio(pair))
    ):
        magnified = prepare(source, target, source.points * ratio, threads)
        rescaled = _align(magnified, source, target, constraints, False, threads)
        if rescaled[0].anchors > 2 * alignment.anchors:
            (alignment, looks, ordered), scale = rescaled, ratio
    pair = alignment.pair
    report("seeds and growth", {"anchors": alignment.anchors})
    candidates, chosen, probability, parameters = _decide(alignment, looks, ordered, report)
    if scale != 1:
        # The spacings gave only a rough ratio.
        maps = np.linalg.det(alignment.maps.jacobian[alignment.anchored()])
        parameters["magnification"] = scale * float(np.median(np.abs(maps))) ** (1 / len(pair.shift))
    weighed = (
        Links(*_in_rows(pair, candidates, np.arange(len(chosen)), probability)) if keep_candidates else None
    )
    found = Match(*_in_rows(pair, candidates, chosen.nonzero()[0], probability), parameters, weighed)
    report("assignment", {"links": len(found.source)})
    return found


def _align(
    pair: Pair,
    source: Cells,
    target: Cells,
    constraints: Constraints | None,
    trusted: bool,
    threads: int | None,
) -> tuple[Alignment, tuple[Looks, Looks] | None, Constraints | None]:
    """Also gives the embeddings and the constraints, in the pair's order of cells."""
    ours, theirs = looks_of(source, pair.source.tree.row), looks_of(target, pair.target.tree.row)
    looks = (ours, theirs) if ours and theirs else None
    constraints = constraints and in_tree_order(constraints, pair)
    alignment = align(pair, threads, hints=lookalike_seeds(pair, *looks) if looks else (), trusted=trusted)
    if constraints:
        # Forced links lead only where geometry cannot, so that one does not disturb links far away.
        if len(constraints.forced) and (alignment.confidence < 1 or not alignment.anchors):
            alignment = align(pair, threads, hints=forced_seeds(constraints, pair), trusted=trusted)
        grow_from_forced(constraints, alignment)
    elif looks:
        alignment = realign(alignment, *looks, trusted=trusted)
    return alignment, looks, constraints


def _decide(
    alignment: Alignment, looks: tuple[Looks, Looks] | None, constraints: Constraints | None, report: Observer
) -> tuple[Candidates, np.ndarray, Floats, dict[str, float]]:
    """The candidates, which of them are chosen, their probabilities, and what was fitted."""
    proposal, weight = propose(alignment), None
    candidates = constrain(constraints, proposal.candidates) if constraints else proposal.candidates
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
    soften_swaps(candidates, beliefs.link_probability)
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
