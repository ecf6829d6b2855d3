"""Fit the model and infer the links in turn (expectation-maximisation), over one stretch of frames."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.graph import Floats
from cellweave.engine.links import Constraints, Observer
from cellweave.engine.motion.constraints import bias
from cellweave.engine.motion.context import blank_context, read_context
from cellweave.engine.motion.drift import find_jumps
from cellweave.engine.motion.likeness import Likeness
from cellweave.engine.motion.model import Model
from cellweave.engine.motion.options import (
    BORN,
    Arrivals,
    Origins,
    Outcomes,
    PossibleLinks,
    infer,
    list_arrivals,
    plausible,
    select,
    sum_by,
)
from cellweave.engine.motion.proposals import Expectation, Overlaps, propose
from cellweave.engine.motion.scoring import Block, Scene, Scores
from cellweave.engine.motion.timeline import Embeddings, Priors, Snapshot, build_timeline

_BLOCK = 12_000
_TEACHERS = 2
_PASSES = (2, 3, 3, 3, 3, 3)  # in each round
_LARGE = 50_000  # cells, from which fewer rounds are allowed
# The share of sure links that may still change. Where many links are in doubt, fitting is slow to show.
_SETTLED = 2.5e-3
_SETTLED_AMID_DOUBT = 1e-3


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
        self.overlaps = Overlaps.of(timeline, snapshots, self.jumps.jumped)
        self.embeddings, self.constraints = hints.embeddings, hints.constraints
        self.threads, self.on_stage = threads, on_stage
        self.model = Model(timeline, self.jumps.step)
        self.context = blank_context(timeline)
        count, cell = len(timeline), np.arange(len(timeline))
        still = np.zeros(timeline.points.shape, np.float32)
        self.arrivals = Arrivals(cell, cell, np.full(count, BORN, np.int8), cell, still, np.ones(count))
        self.forecast = still, np.full(count, self.model.step**2, np.float32)
        self.room: Outcomes | None = None
        self.likeness = Likeness()
        self.rounds = 0

    @property
    def scene(self) -> Scene:
        return Scene(self.timeline, self.jumps, self.model, self.context, self.arrivals)

    def run(self) -> None:
        parents = np.full(len(self.timeline), -2)
        for passes in _PASSES[: None if len(self.timeline) < _LARGE else 4]:
            self.links, self.forks = propose(
                self.scene, self.expectation, self.overlaps, self.embeddings, self.threads
            )
            self.on_stage(
                "candidates", {"candidates": len(self.links.source), "divisions": len(self.forks.first)}
            )
            self.room = None
            for _ in range(passes):
                self._pass()
            self.rounds += 1
            self._weigh_fission()
            before, parents = parents, self._sure_parents()
            changed = ((parents != before) & (parents != -1) & (before != -1)).mean()
            if changed < (_SETTLED if (parents == -1).mean() < 0.01 else _SETTLED_AMID_DOUBT):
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
        scores, teachers = self._score_blocks()
        count, link_count = len(self.timeline), len(self.links.source)
        hindsight = np.ones(count + 2 * link_count)
        if self.room is not None:
            hindsight[self.arrivals.slot] = scores.hindsight
        future = Origins(*np.split(hindsight, [count, count + link_count]))
        move, fork = self._log_odds(scores, future)
        self.on_stage("scores", {})
        outcomes, origins, work = infer(self.links, self.forks, move, fork, count)
        self.on_stage("messages", work)
        room = Outcomes(outcomes.move / scores.move, outcomes.fork / scores.fork, outcomes.end / scores.end)
        self._refit(teachers, room, outcomes, origins)
        self.on_stage("fitting", {})

        kept, kept_forks, self.forks = plausible(self.forks, outcomes)
        self.links = links = PossibleLinks(*select(self.links, kept))
        self.outcomes, self.room = (
            Outcomes(o.move[kept], o.fork[kept_forks], o.end) for o in (outcomes, room)
        )
        self.origins, future = (Origins(o.born, o.moved[kept], o.daughter[kept]) for o in (origins, future))
        self.arrivals = list_arrivals(links, self.origins, future)
        self.context = read_context(
            self.timeline,
            links,
            self.outcomes,
            self.origins,
            scores.velocity,
            self.model.step,
            self.rounds > 0,
            self.threads,
        )
        self.forecast = scores.velocity, scores.variance
        self.on_stage("context", {})

    def _score_blocks(self) -> tuple[Scores, list[Block]]:
        """Also returns a few blocks, spread over the sequence, to refit the model on."""
        count, scene = len(self.timeline), self.scene
        blocks = math.ceil(count / _BLOCK)
        teaching = {int((k + 0.5) * blocks / _TEACHERS) for k in range(_TEACHERS)}

        def score(k: int) -> tuple[Scores, Block | None]:
            block = Block(
                scene, slice(count * k // blocks, count * (k + 1) // blocks), self.links, self.forks
            )
            return block.score(self.room), block if k in teaching else None

        scores, teachers = zip(
            *thread_map(score, range(blocks), self.threads if blocks > 1 else 1), strict=True
        )
        joined = Scores(*(np.concatenate(column, axis=-1) for column in zip(*scores, strict=True)))
        return joined, list(filter(None, teachers))

    def _log_odds(self, scores: Scores, future: Origins) -> tuple[Floats, Floats]:
        """Of each link and division, against the source ending and the targets being born."""
        model, links, forks = self.model, self.links, self.forks
        gain = model.cover.score(links.cover) - (scores.birth + np.log(future.born))[links.target]
        move = np.log(scores.move * future.moved / scores.end[links.source]) + gain
        skipped = self._skipped()
        move += skipped * math.log(model.missed_again) + (skipped > 0) * math.log(
            model.missed / model.missed_again
        )
        fork = scores.fork * future.daughter[forks.first] * future.daughter[forks.second]
        fork = np.log(fork / scores.end[links.source[forks.first]]) + model.fission
        fork += gain[forks.first] + gain[forks.second]
        if self.constraints:
            pushed = bias(self.constraints, links, forks, self.timeline.row)
            move, fork = move + pushed[0], fork + pushed[1]
        if self.embeddings:
            alike = self.likeness.score(self.timeline, links, forks)
            move, fork = move + alike[0], fork + alike[1]
        return move, fork

    def _refit(self, teachers: list[Block], room: Outcomes, outcomes: Outcomes, origins: Origins) -> None:
        model, threads = self.model, self.threads if len(teachers) > 1 else 1
        evidence = list(thread_map(lambda block: block.evidence(room, origins.born), teachers, threads))
        for part in evidence[0]:
            part.update(np.add.reduce([sums[part] for sums in evidence]))
        gaps = np.bincount(self._skipped(), origins.moved, 2)
        model.missed = min(float(gaps[1] + 0.5) / (gaps.sum() + 50), 0.3)
        model.missed_again = min(float(gaps[2:].sum() + 1.2) / (gaps[1:].sum() + 3), 0.7)
        model.cover.fit(self.links.cover, origins.moved)
        if self.embeddings and self.room is None:
            self.likeness = Likeness.fit(self.timeline, self.links, self.forks, outcomes, origins)

    @property
    def expectation(self) -> Expectation:
        count = len(self.timeline)
        if not self.rounds:
            return Expectation(
                *self.forecast, np.zeros(count), np.zeros(count), np.full(count, 0.1), np.full(count, -1)
            )
        links, bridged = self.links, self.outcomes.move * (self._skipped() > 0)
        may_end = self.outcomes.end + sum_by(links.source, bridged, count)
        may_start = self.origins.born + sum_by(links.target, bridged + self.origins.daughter, count)
        doubt = 1 - sum_by(links.source, (self.outcomes.move - bridged) ** 2, count)
        return Expectation(*self.forecast, may_end, may_start, doubt, self._sure_parents())

    def _sure_parents(self) -> np.ndarray:
        """Each cell's parent, itself if it was born, or -1 if that is in doubt."""
        parents = np.where(self.origins.born > 0.7, np.arange(len(self.timeline)), -1)
        sure = self.origins.moved + self.origins.daughter > 0.7
        parents[self.links.target[sure]] = self.links.source[sure]
        return parents

    def _skipped(self) -> np.ndarray:
        frame = self.timeline.frame
        return frame[self.links.target] - frame[self.links.source] - 1

    def _weigh_fission(self) -> None:
        """Cells mostly multiply in one way, by halving or by budding, but each explains some of the other.

        Left alone, fitting takes many rounds to choose, so the commoner one gets a bounded push.
        """
        timeline = self.timeline
        inside = timeline.exposure(timeline.points, np.sqrt(self.forecast[1]) + 0.1) < 1.5
        buds = (self.origins.born * (1 - self.outcomes.end))[inside & (timeline.frame > 0)].sum()
        self.model.fission = min(max(math.log((self.outcomes.fork.sum() + 5) / (buds + 5)) + 0.2, -2.5), 0.4)
