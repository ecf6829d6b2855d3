"""What a caller may ask of any kind of linking, and the steps that all kinds then share."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cellweave.engine.arrays import Floats
from cellweave.engine.cues.column import Columns
from cellweave.engine.cues.outside import Outside
from cellweave.engine.cues.trait import Trait
from cellweave.engine.fit import Linker, choose, in_callers_rows
from cellweave.engine.graph import Cue, Graph, Stack
from cellweave.engine.links import Links, Match, Observer, ignore_stage
from cellweave.engine.solve.constraints import Constraints


@dataclass(frozen=True)
class Request:
    """Cells are numbered through all frames, in the caller's order."""

    cues: Sequence[str | Cue] = ()
    without: Collection[str] = ()
    candidates: np.ndarray | None = None  # (k, 2), in place of those that would be proposed
    constraints: Constraints | None = None
    keep_candidates: bool = False
    threads: int | None = None
    on_stage: Observer = ignore_stage
    known: np.ndarray | None = None  # (k, 2) rows of two sections that are on one track; they align the two

    def adapt(self, linker: Linker, cells: Stack) -> Linker:
        """The linker with the caller's cues and constraints, and without the cues that are not wanted."""
        cues = {name: cue for name, cue in linker.cues.items() if name not in self.without}
        if names := [cue for cue in self.cues if isinstance(cue, str)]:
            cues["columns"] = Columns(cells, names, [cue for cue in cues.values() if isinstance(cue, Trait)])
        cues |= {f"cue {k}": Outside(cue) for k, cue in enumerate(self.cues) if not isinstance(cue, str)}
        if self.constraints:
            cues["constraints"] = self.constraints
        left_out = [linker.cues[name] for name in self.without if name in linker.cues]
        return replace(linker, cues=cues, opening=[cue for cue in linker.opening if cue not in left_out])

    def between(self, sources: range, targets: range) -> "Request":
        """For two frames alone, whose cells are numbered through both."""
        first, last = (sources.start, targets.start), (sources.stop, targets.stop)

        def within(pairs: np.ndarray) -> np.ndarray:
            return pairs[((pairs >= first) & (pairs < last)).all(axis=1)] - first + (0, len(sources))

        candidates = None if self.candidates is None else within(self.candidates)
        constraints = self.constraints and Constraints(*map(within, self.constraints))
        return replace(self, candidates=candidates, constraints=constraints)

    def given_links(self, cells: Stack) -> np.ndarray | None:
        """The caller's candidates among these cells, as (2, k) places in them, in order of source."""
        if self.candidates is None:
            return None
        order = cells.row.argsort()
        places = order[np.searchsorted(cells.row[order], self.candidates).clip(max=len(order) - 1)]
        present = (cells.row[places] == self.candidates).all(axis=1)
        return np.unique(places[present], axis=0).T.astype(np.int32)

    def decide(self, graph: Graph, probability: Floats, scale: float = 1.0) -> Match:
        """The chosen links, in no order. `scale` multiplies their probabilities afterwards."""
        chosen, gap = choose(graph, probability)
        probability = probability * scale
        links = in_callers_rows(graph, probability, chosen)
        self.on_stage("assignment", {"links": len(chosen), "gap": gap})
        weighed = in_callers_rows(graph, probability) if self.keep_candidates else None
        return Match(links.source, links.target, links.probability, {"assignment_gap": gap}, weighed)

    def finish(self, found: Match, shift: int = 0) -> Match:
        """With the constraints met, in order of source, and with `shift` added to the targets."""

        def finished(links: Links) -> Links:
            links = self.constraints.impose(links) if self.constraints else links
            return links.take((links.source << 32 | links.target).argsort()).shifted(0, shift)

        return replace(
            found, **vars(finished(found)), candidates=found.candidates and finished(found.candidates)
        )
