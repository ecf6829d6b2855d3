"""Align two sections, with whatever the caller gave: a prior, embeddings, forced links."""

import math

import numpy as np

from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.cells import Cells
from cellweave.engine.links import Observer
from cellweave.engine.propose.alignment.forced import align_by_links, grow_from_forced, in_tree_order
from cellweave.engine.propose.alignment.guide import realign
from cellweave.engine.propose.alignment.pair import Pair, prepare
from cellweave.engine.propose.alignment.scales import describe_scale, likely_stretches, scale_of
from cellweave.engine.propose.alignment.search import align, attempts
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.solve.constraints import Constraints


def find_alignment(
    source: Cells,
    target: Cells,
    prior: Floats | None,
    constraints: Constraints | None,
    threads: int | None,
    on_stage: Observer,
    *,
    any_scale: bool = False,
    known: Indices | None = None,
) -> tuple[Alignment, dict[str, float]]:
    """Also gives what a run records of it. `constraints` and `known` links hold rows of the two sections."""

    def search(pair: Pair) -> Alignment:
        alignment = align(pair, attempts(pair, threads, prior is not None), threads)
        if source.embedding is None or target.embedding is None:
            return alignment
        embeddings = source.embedding[pair.source.tree.row], target.embedding[pair.target.tree.row]
        return realign(alignment, *embeddings, trusted=prior is not None)

    pair, factors, found = prepare(source, target, prior, threads), np.ones(1), {}
    on_stage("neighbours", {"cells": len(source) + len(target)})
    if not (alignment := known is not None and align_by_links(pair, in_tree_order(known, pair), threads)):
        alignment = search(pair)
        failed = any_scale and prior is None and not alignment.anchors and alignment.confidence
        for stretch in likely_stretches(source, target, pair, threads) if failed else ():
            if (rescaled := search(prepare(source, target, None, threads, stretch))).anchors:
                alignment, factors = rescaled, stretch[0] / stretch[1]
                break
        if any_scale and prior is None and alignment.anchors:
            found = describe_scale(scale_of(alignment) * factors)
    if constraints:
        grow_from_forced(in_tree_order(constraints.forced, alignment.pair), alignment)
    on_stage("seeds and growth", {"anchors": alignment.anchors})
    return alignment, found | {
        "confidence": alignment.confidence,
        "flexibility": math.sqrt(alignment.model.flexibility),
    }
