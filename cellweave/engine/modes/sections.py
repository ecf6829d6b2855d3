"""Two serial sections, which may be turned, mirrored, stretched or torn."""

from dataclasses import replace

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cells import Cells
from cellweave.engine.cues.embedding import Embedding
from cellweave.engine.cues.given import Given
from cellweave.engine.cues.position import Position
from cellweave.engine.cues.trait import LEAST_SPREAD, Trait
from cellweave.engine.cues.triplet import Triplet
from cellweave.engine.events.continuing import Continuing
from cellweave.engine.fit import Linker, fit
from cellweave.engine.graph import Cue, Stack
from cellweave.engine.links import Match
from cellweave.engine.modes.request import Request
from cellweave.engine.propose.alignment.candidates import candidate_graph
from cellweave.engine.propose.alignment.stages import find_alignment

# The search leaves a good first guess, so most pairs settle in the first of these rounds.
_PASSES = (1,) * 6
# Embeddings that gain this much log likelihood a link settle a lattice: two standard deviations apart.
_TELLING = 0.6


def match_sections(source: Cells, target: Cells, prior: Floats | None, request: Request) -> Match:
    """Neither section is empty."""
    constraints = request.constraints and request.constraints.shifted(0, -len(source))
    alignment, found = find_alignment(source, target, prior, constraints, request.threads, request.on_stage)
    pair, model = alignment.pair, alignment.model
    cells = Stack((source, target), (pair.source.tree.row, pair.target.tree.row))
    graph = candidate_graph(alignment, cells, request.given_links(cells))

    size = None
    if "size" not in request.without and pair.source.radius.any() and pair.target.radius.any():
        radius = np.concatenate([pair.source.radius, pair.target.radius], dtype=np.float32)[:, None]
        size = Trait("size", radius, 1.0, model.size_slope, max(model.size_noise, LEAST_SPREAD))
    position, traits = Position(len(pair.shift), size), [size] if size else []
    continuing = Continuing(np.count_nonzero(alignment.offers.variance))
    cues: dict[str, Cue] = {
        "position": position,
        "triplet": Triplet(pair.neighbours),
        "continuing": continuing,
    }
    cues |= {trait.name: trait for trait in traits}
    embedding = None
    if source.embedding is not None and target.embedding is not None:
        both = (source.embedding, source.log_variance), (target.embedding, target.log_variance)
        cues["embedding"] = embedding = Embedding(cells, lambda *_: both, traits, 1.0)
    beliefs = fit(request.adapt(Linker(lambda _: graph, cues, [Given()], _PASSES), cells), request.on_stage)

    if len(graph):
        found |= {"position_noise": position.noise(graph) * pair.unit, "continuing_share": continuing.share}
        for trait in traits:
            found |= {"size_slope": trait.student.mean["value"], "size_noise": trait.noise}
    if embedding and embedding.moved.gain > _TELLING:
        found["confidence"] = 1.0
    return replace(request.decide(graph, beliefs.link, found["confidence"]), parameters=found)
