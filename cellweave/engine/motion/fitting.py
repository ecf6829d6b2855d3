"""Fit the model and infer the links in turn (expectation-maximisation), over one stretch of frames."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.motion.constraints import Constraints
from cellweave.engine.motion.context import blank_context, read_context
from cellweave.engine.motion.drift import find_jumps
from cellweave.engine.motion.likeness import Likeness
from cellweave.engine.motion.model import Model
from cellweave.engine.motion.options import (
    BORN,
    Arrivals,
    Links,
    Origins,
    Outcomes,
    infer,
    list_arrivals,
    plausible,
    select,
)
from cellweave.engine.motion.proposals import Expectation, overlap_table, propose
from cellweave.engine.motion.regression import Evidence
from cellweave.engine.motion.scoring import Block, Scene, Scores
from cellweave.engine.motion.timeline import Embeddings, Priors, Snapshot, build_timeline

_BLOCK = 12_000
_FITTED_BLOCKS = 2
_MOST_ROUNDS = 5
_PASSES = 3
_SETTLED = 2e-3


Observer = Callable[[str, dict[str, float]], None]


class Hints(NamedTuple):
    priors: Priors | None
    embeddings: Embeddings | None
    constraints: Constraints | None


class Fit:
    """A round proposes candidates afresh. Each of its passes refits the model and drops the hopeless."""

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        index: list[int],
        hints: Hints,
        threads: int | None,
        on_stage: Observer,
    ) -> None:
        self.timeline = timeline = build_timeline(snapshots, index, threads)
        on_stage("neighbours", {"cells": len(timeline)})
        self.jumps = find_jumps(timeline, snapshots, hints.priors, threads)
        on_stage("jumps", {"jumps": int(self.jumps.jumped.sum())})
        self.overlaps = overlap_table(timeline, snapshots)
        self.embeddings, self.constraints = hints.embeddings, hints.constraints
        self.threads, self.on_stage = threads, on_stage
        self.model = Model(timeline, self.jumps.step)
        self.context = blank_context(timeline)
        count, cell = len(timeline), np.arange(len(timeline))
        still = np.zeros(timeline.points.shape, np.float32)
        self.arrivals = Arrivals(cell, cell, np.full(count, BORN, np.int8), cell, still, np.ones(count))
        self.expectation = Expectation(
            still, np.full(count, self.model.step**2, np.float32), *np.zeros((2, count)), np.ones(count)
        )
        self.room: Outcomes | None = None
        self.likeness = Likeness()
        self.rounds = 0

    @property
    def scene(self) -> Scene:
        return Scene(self.timeline, self.jumps, self.model, self.context, self.arrivals)

    def run(self) -> None:
        parents = np.full(len(self.timeline), -2)
        while self.rounds < _MOST_ROUNDS:
            self.links, self.forks = propose(
                self.scene, self.expectation, self.overlaps, self.embeddings, self.threads
            )
            self.on_stage(
                "candidates", {"candidates": len(self.links.source), "divisions": len(self.forks.first)}
            )
            self.room = None
            for _ in range(_PASSES):
                self._pass()
            self.rounds += 1
            self._weigh_fission()
            before, parents = parents, np.full(len(parents), -1)
            likely = self.origins.moved + self.origins.daughter > 0.5
            parents[self.links.target[likely]] = self.links.source[likely]
            if (parents != before).mean() < _SETTLED and len(parents) > _BLOCK:
                break

    def describe(self) -> dict[str, object]:
        """Lengths in the model are in units of `cell_gap`."""
        jumps = [self.timeline.index[t] for t in self.jumps.jumped.nonzero()[0]]
        return {
            "cell_gap": self.timeline.unit,
            "jumps_after": jumps,
            "rounds": self.rounds,
        } | self.model.describe()

    def _pass(self) -> None:
        model, links, forks, count = self.model, self.links, self.forks, len(self.timeline)
        scores = self._score_blocks()
        hindsight = np.ones(count + 2 * len(links.source))
        if self.room is not None:
            hindsight[self.arrivals.slot] = scores.hindsight
        future = Origins(*np.split(hindsight, [count, count + len(links.source)]))

        unexplained = (scores.birth + np.log(future.born))[links.target]
        move = np.log(scores.move * future.moved / scores.end[links.source]) - unexplained
        move += self._skipped() * math.log(model.missed) + model.cover.score(links.cover)
        daughter = np.log(future.daughter) - unexplained + model.cover.score(links.cover)
        fork = np.log(scores.fork / scores.end[links.source[forks.first]]) + model.fission
        fork += daughter[forks.first] + daughter[forks.second]
        if self.constraints:
            bias = self.constraints.bias(links, forks, self.timeline.row)
            move, fork = move + bias[0], fork + bias[1]
        if self.embeddings:
            alike = self.likeness.score(links, forks)
            move, fork = move + alike[0], fork + alike[1]
        self.on_stage("scores", {})
        outcomes, origins, work = infer(links, forks, move, fork, count)
        self.on_stage("messages", work)
        if self.embeddings and self.room is None:
            self.likeness = Likeness.fit(links, forks, outcomes, origins)

        kept, kept_forks, self.forks = plausible(forks, outcomes)
        self.links = links = Links(*select(links, kept))
        self.outcomes = outcomes = Outcomes(outcomes.move[kept], outcomes.fork[kept_forks], outcomes.end)
        self.origins = origins = Origins(origins.born, *select(origins[1:], kept))
        self.room = Outcomes(
            outcomes.move / scores.move[kept],
            outcomes.fork / scores.fork[kept_forks],
            outcomes.end / scores.end,
        )
        self.arrivals = list_arrivals(links, origins, Origins(future.born, *select(future[1:], kept)))
        self.context = read_context(
            self.timeline, links, outcomes, origins, scores.velocity, self.model.step, self.threads
        )
        model.missed = min(float(self._skipped() @ origins.moved + 0.5) / (origins.moved.sum() + 50), 0.3)
        model.cover.fit(links.cover, origins.moved)
        skipped = self._skipped() > 0
        may_end = outcomes.end + np.bincount(links.source, outcomes.move * skipped, count)
        may_start = origins.born + np.bincount(
            links.target, outcomes.move * skipped + origins.daughter, count
        )
        doubt = 1 - np.bincount(links.source, outcomes.move**2 * ~skipped, count)
        self.expectation = Expectation(scores.velocity, scores.variance, may_end, may_start, doubt)
        self.on_stage("context", {})

    def _score_blocks(self) -> Scores:
        """Score every block, and refit the model on a few that are spread over the sequence."""
        count, scene = len(self.timeline), self.scene
        blocks = math.ceil(count / _BLOCK)
        fitted = {int((k + 0.5) * blocks / _FITTED_BLOCKS) for k in range(_FITTED_BLOCKS)}

        def score(k: int) -> tuple[Scores, Evidence]:
            born = self.origins.born if self.room is not None and k in fitted else None
            block = Block(scene, slice(count * k // blocks, count * (k + 1) // blocks))
            return block.score(self.links, self.forks, self.room, born)

        scores, evidence = zip(
            *thread_map(score, range(blocks), self.threads if blocks > 1 else 1), strict=True
        )
        evidence = tuple(filter(None, evidence))
        for part in evidence[0] if evidence else ():
            part.update(np.sum([sums[part] for sums in evidence], axis=0))
        return Scores(*(np.concatenate(column, axis=-1) for column in zip(*scores, strict=True)))

    def _skipped(self) -> np.ndarray:
        frame = self.timeline.frame
        return frame[self.links.target] - frame[self.links.source] - 1

    def _weigh_fission(self) -> None:
        """Cells mostly multiply in one way, by halving or by budding, but each explains some of the other.

        Left alone, fitting takes many rounds to choose, so the commoner one gets a bounded push.
        """
        timeline = self.timeline
        inside = timeline.exposure(timeline.points, np.sqrt(self.expectation.variance) + 0.1) < 1.5
        buds = (self.origins.born * (1 - self.outcomes.end)) @ (inside & (timeline.frame > 0))
        self.model.fission = min(max(math.log((self.outcomes.fork.sum() + 5) / (buds + 5)) + 0.2, -2.5), 0.2)
