"""The one loop that links cells, by expectation-maximisation.

propose -> score by cues -> pass messages -> assign
                 ^------- refit -------'
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cellweave.engine.arrays import Floats, Indices
from cellweave.engine.graph import Beliefs, Cue, Graph, Scores
from cellweave.engine.links import Links, Observer
from cellweave.engine.solve.assignment import assign
from cellweave.engine.solve.messages import NO_TRIPLETS, Triplets, propagate
from cellweave.engine.solve.problem import Candidates, Divisions

# A link that is nearly as likely right as wrong costs little on average, and keeps a track whole.
WORTH_LINKING = 0.4
# Within a round, less likely events are dropped, which makes its later passes cheap.
_WORTH_KEEPING = 2e-3
# Fitting stops once a round has changed the sure parent of a smaller share of the cells than this.
_SETTLED = 2e-3


@dataclass
class Linker:
    """A kind of linking: where to look, and what counts as evidence."""

    # Gives the candidates, from the last beliefs if there are any.
    propose: Callable[[Beliefs | None], Graph]
    # The evidence and the priors of the events, by name. Each is fitted before it is asked for scores.
    cues: Mapping[str, Cue]
    # These need no fit, and give the first beliefs.
    opening: Sequence[Cue]
    # The most rounds, and how often each refits after it has proposed.
    passes: Sequence[int]
    # Each round, the change that counts as settled grows by this factor.
    impatience: float = 1.0
    # Only links above this count as a change.
    sure: float = 0.5
    # The most rounds of messages. Those that have not settled by then only grow overconfident.
    rounds: int = 14


def fit(linker: Linker, on_stage: Observer) -> Beliefs:
    """Fit the cues and infer the events in turn, until the sure links stop changing."""

    def propose(beliefs: Beliefs | None) -> Graph:
        graph = linker.propose(beliefs)
        if beliefs is None or graph is not beliefs.graph:
            on_stage("candidates", {"candidates": len(graph), "divisions": len(graph.first)})
        return graph

    # Once glibc has freed a block this large, it stops returning smaller ones to the system. Every pass would
    # otherwise fault its arrays in anew, which takes a fifth of the time in a fresh process.
    np.empty(16 << 20, np.uint8)
    beliefs = infer(propose(None), linker.opening, on_stage, linker.rounds // min(linker.passes[0], 2))
    if not len(beliefs.graph):
        return beliefs
    for done, passes in enumerate(linker.passes):
        before = beliefs
        for number in range(passes):
            if passes > 1:
                beliefs = _plausible(beliefs)
            for cue in linker.cues.values():
                cue.fit(beliefs.graph, beliefs)
            on_stage("fitting", {})
            graph = beliefs.graph if number else propose(beliefs)
            # Fresh candidates are many, and need only be thinned out for the next pass.
            rounds = linker.rounds if number == passes - 1 else linker.rounds // 2
            beliefs = infer(graph, linker.cues.values(), on_stage, rounds)
        if _changed_share(before, beliefs, linker.sure) < _SETTLED * linker.impatience**done:
            break
    return beliefs


def infer(graph: Graph, cues: Iterable[Cue], on_stage: Observer, rounds: int) -> Beliefs:
    move, division, triplets = total_scores(graph, cues)
    on_stage("scores", {})
    found = propagate(*_problem(graph, move, division), triplets, rounds=rounds)
    messages = found.rounds * (2 * len(move) + len(division))
    on_stage("messages", {"messages": messages, "rounds": found.rounds, "last_change": found.change})
    return Beliefs(graph, found.link, found.move, found.division)


def total_scores(graph: Graph, cues: Iterable[Cue]) -> tuple[Floats, Floats, Triplets]:
    """The log odds of each move and each division, against their cells ending and starting."""
    *parts, triplets = zip(*(_as_scores(cue.score(graph)) for cue in cues), strict=True)
    link, move, division, start, end = map(sum, parts)
    link = link - _at(start, graph.target)
    move = np.add(link - _at(end, graph.source), move, out=np.empty(len(graph)))
    halves = _at(link, graph.first) + _at(link, graph.second) - _at(end, graph.mother)
    division = np.add(halves, division, out=np.empty(len(graph.first)))
    return move, division, next(filter(None, triplets), NO_TRIPLETS)


def choose(graph: Graph, probability: Floats, division: Floats | float = 0.0) -> tuple[Indices, float]:
    """The links with the fewest expected errors, and the solver's gap."""
    worth = probability - WORTH_LINKING
    one, other = worth[graph.first], worth[graph.second]
    # Two likely links of one cell may be rivals, and no `division`.
    both = np.where((one > 0) & (other > 0) & (division > WORTH_LINKING / 2), one + other, 0)
    chosen, gap = assign(*_problem(graph, worth, both))
    return chosen.nonzero()[0], gap


def in_callers_rows(graph: Graph, probability: Floats, links: Indices | slice = slice(None)) -> Links:
    row = graph.cells.row
    return Links(row.take(graph.source[links]), row.take(graph.target[links]), probability[links])


def _problem(graph: Graph, move: Floats, division: Floats) -> tuple[Candidates, Divisions]:
    return Candidates(graph.start, graph.target, move, len(graph.cells)), Divisions(
        graph.first, graph.second, division
    )


def _as_scores(given: Any) -> Scores:
    return given if isinstance(given, Scores) else Scores(link=given)


def _at(scores: Any, rows: Indices) -> Any:
    return scores.take(rows) if isinstance(scores, np.ndarray) else scores


def _plausible(beliefs: Beliefs) -> Beliefs:
    graph, divisions = beliefs.graph, (beliefs.division > _WORTH_KEEPING).nonzero()[0]
    # A link is at least as likely as any division that it is half of.
    links = (beliefs.link > _WORTH_KEEPING / 2).nonzero()[0]
    kept = beliefs.link.take(links), beliefs.move.take(links), beliefs.division.take(divisions)
    return Beliefs(graph.take(links, divisions), *kept)


def _changed_share(before: Beliefs, after: Beliefs, least: float) -> float:
    """The share of the cells that have changed a sure parent, or gained one."""
    parents, sure = np.full((2, len(after.graph.cells)), -1, np.int32), np.zeros(len(after.graph.cells), bool)
    for parent, beliefs in zip(parents, (before, after), strict=True):
        likely = (beliefs.link > 0.5).nonzero()[0]
        parent[beliefs.graph.target.take(likely)] = beliefs.graph.source.take(likely)
        sure[beliefs.graph.target[beliefs.link > least]] = True
    return np.count_nonzero((parents[0] != parents[1]) & sure) / (len(likely) + 1)
