"""Two sections of packed, irregular profiles, such as neurites, whose centroids say little."""

from dataclasses import replace

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cells import Cells
from cellweave.engine.cues.contact import Contact
from cellweave.engine.cues.overlap import PackedOverlap
from cellweave.engine.cues.triplet import Triplet
from cellweave.engine.fit import Linker, fit
from cellweave.engine.graph import Cue, Stack
from cellweave.engine.links import Match
from cellweave.engine.modes.request import Request
from cellweave.engine.propose.overlap import Overlaps, overlap_graph
from cellweave.engine.tree import build_tree, neighbours

_PASSES = (1,) * 3


def match_packed(
    source: Cells, target: Cells, prior: Floats | None, overlaps: Overlaps, request: Request
) -> Match:
    """Neither section is empty. `prior` is where the alignment behind the overlaps carries the sources."""
    moved = source.points if prior is None else prior
    trees = build_tree(moved, source.tie_breakers()), build_tree(target.points, target.tie_breakers())
    cells = Stack((source, target), [tree.row for tree in trees])
    graph = overlap_graph(cells, overlaps, request.given_links(cells))
    offset = trees[1].points[graph.target - len(source)] - trees[0].points[graph.source]
    graph.measures["offset"] = offset.astype(np.float32)
    cues: dict[str, Cue] = {"masks": PackedOverlap(cells), "triplet": Triplet(neighbours(trees[0], 6).cell)}
    if overlaps.contacts:
        cues["contact"] = Contact(cells, overlaps.contacts)
    beliefs = fit(
        request.adapt(Linker(lambda _: graph, cues, [cues["masks"]], _PASSES), cells), request.on_stage
    )
    return replace(request.decide(graph, beliefs.link), parameters={"confidence": 1.0})
