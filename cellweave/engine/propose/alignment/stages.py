"""Align two sections, with whatever the caller gave: a prior, embeddings, forced links."""

import math

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cells import Cells
from cellweave.engine.links import Observer
from cellweave.engine.propose.alignment.forced import forced_seeds, grow_from_forced, in_tree_order
from cellweave.engine.propose.alignment.guide import realign
from cellweave.engine.propose.alignment.lookalikes import lookalike_seeds
from cellweave.engine.propose.alignment.pair import Pair, prepare, spacing_ratio
from cellweave.engine.propose.alignment.search import align
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.solve.constraints import Constraints

# With a lower share of anchors than this, the sections may differ in magnification.
_SCANT = 0.25


def find_alignment(
    source: Cells,
    target: Cells,
    prior: Floats | None,
    constraints: Constraints | None,
    threads: int | None,
    on_stage: Observer,
) -> tuple[Alignment, dict[str, float]]:
    """Also gives what a run records of it. `constraints` hold rows of the two sections."""
    pair, found = prepare(source, target, prior, threads), {}
    on_stage("neighbours", {"cells": len(source) + len(target)})
    alignment = _align(pair, source, target, constraints, prior is not None, threads)
    scant = alignment.anchors < _SCANT * min(len(source), len(target))
    if prior is None and scant and (ratio := spacing_ratio(pair)):
        magnified = prepare(source, target, source.points * ratio, threads)
        rescaled = _align(magnified, source, target, constraints, False, threads)
        if rescaled.anchors > 2 * alignment.anchors:
            # The spacings gave only a rough ratio.
            alignment, maps = rescaled, np.linalg.det(rescaled.maps.jacobian[rescaled.anchored()])
            found["magnification"] = ratio * float(np.median(np.abs(maps))) ** (1 / len(pair.shift))
    on_stage("seeds and growth", {"anchors": alignment.anchors})
    return alignment, found | {
        "confidence": alignment.confidence,
        "flexibility": math.sqrt(alignment.model.flexibility),
    }


def _align(
    pair: Pair,
    source: Cells,
    target: Cells,
    constraints: Constraints | None,
    trusted: bool,
    threads: int | None,
) -> Alignment:
    embeddings = None
    if source.embedding is not None and target.embedding is not None:
        embeddings = source.embedding[pair.source.tree.row], target.embedding[pair.target.tree.row]
    hints = lookalike_seeds(pair, *embeddings) if embeddings else ()
    alignment = align(pair, threads, hints=hints, trusted=trusted)
    if constraints:
        constraints = in_tree_order(constraints, pair)
        # Forced links lead only where geometry cannot, so that one does not disturb links far away.
        if len(constraints.forced) and (alignment.confidence < 1 or not alignment.anchors):
            alignment = align(pair, threads, hints=forced_seeds(constraints, pair), trusted=trusted)
        grow_from_forced(constraints, alignment)
    elif embeddings:
        alignment = realign(alignment, *embeddings, trusted=trusted)
    return alignment
