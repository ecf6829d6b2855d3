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
from cellweave.engine.cues.vacancy import Vacancy
from cellweave.engine.events.continuing import Continuing
from cellweave.engine.fit import Linker, fit
from cellweave.engine.graph import Cue, Stack
from cellweave.engine.links import Match
from cellweave.engine.modes.request import Request
from cellweave.engine.propose.alignment.candidates import candidate_graph
from cellweave.engine.propose.alignment.stages import find_alignment
from cellweave.engine.propose.prior import NearPrior

# The search leaves a good first guess, so most pairs settle in the first round. A prior may need many.
_PASSES, _PASSES_FROM_PRIOR = (1,) * 6, (1,) * 30
# Without a prior, so few cells are taken to lie where they did, as no search could tell.
_FEW_CELLS = 24
# A prior gives way only to an alignment that is as sure as this.
_SURE = 0.97


def match_sections(source: Cells, target: Cells, prior: Floats | None, request: Request) -> Match:
    """Neither section is empty."""
    constraints = request.constraints and request.constraints.shifted(0, -len(source))
    given = source, target, prior, constraints, request.threads, request.on_stage
    alignment, found = find_alignment(*given, any_scale=True, known=request.known)
    pair, model = alignment.pair, alignment.model
    cells = Stack((source, target), (pair.source.tree.row, pair.target.tree.row))
    if prior is None:
        in_place = not alignment.anchors and max(len(source), len(target)) <= _FEW_CELLS
    else:
        in_place = not alignment.anchors or (alignment.confidence < _SURE and not constraints)

    size = None
    if "size" not in request.without and pair.source.radius.any() and pair.target.radius.any():
        radius = np.concatenate([pair.source.radius, pair.target.radius], dtype=np.float32)[:, None]
        size = Trait("size", radius, 1.0, model.size_slope, max(model.size_noise, LEAST_SPREAD))
        # Fewer than in a time-lapse: of two pieces of a split outline, the larger is the partner.
        size.outliers = 0.025
    position, traits = Position(len(pair.shift), size), [size] if size else []
    reached = len(source) if in_place else int(np.count_nonzero(alignment.lists.noise))
    continuing = Continuing(reached)
    cues: dict[str, Cue] = {"position": position, "triplet": Triplet(pair.neighbours)}
    cues["continuing"] = continuing
    cues["vacancy"] = Vacancy(continuing, pair.packing, pair.source.squared_spacing)
    cues |= {trait.name: trait for trait in traits}
    if source.embedding is not None and target.embedding is not None:
        both = (source.embedding, source.log_variance), (target.embedding, target.log_variance)
        cues["embedding"] = Embedding(cells, lambda *_: both, traits, 1.0)

    if in_place:
        near = NearPrior(pair, cells, request.given_links(cells), corrected=prior is not None)
        linker = Linker(near, cues, [Given()], _PASSES_FROM_PRIOR)
    else:
        graph = candidate_graph(alignment, cells, request.given_links(cells))
        linker = Linker(lambda _: graph, cues, [Given()], _PASSES)
    # The maps and shortlists are most of a pair's memory.
    sureness = alignment.confidence
    del alignment
    beliefs = fit(request.adapt(linker, cells), request.on_stage)
    graph, probability = beliefs.graph, beliefs.link

    if len(graph):
        found |= {"position_noise": position.noise(graph) * pair.unit, "continuing_share": continuing.share}
        for trait in traits:
            found |= {"size_slope": trait.student.mean["value"], "size_noise": trait.noise}
    if in_place:
        confidence = near.confidence(graph)
        probability, found["confidence"] = probability * (confidence > 0), confidence or sureness
    return replace(request.decide(graph, probability, found["confidence"]), parameters=found)
