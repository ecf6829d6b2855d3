"""Fit the model and infer the links in turn (expectation-maximisation), over one stretch of frames."""

import math
from collections.abc import Sequence

import numpy as np

from cellweave._runtime import thread_map
from cellweave.engine.graph import Floats
from cellweave.engine.motion.context import blank_context, read_context
from cellweave.engine.motion.drift import find_jumps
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
_COVER_WEIGHT = 4.5


class Fit:
    """A round proposes candidates afresh, then makes a few passes that refit the model and drop the hopeless."""

    def __init__(
        self,
        snapshots: Sequence[Snapshot],
        index: list[int],
        priors: Priors | None,
        embeddings: Embeddings | None,
        threads: int | None,
    ) -> None:
        self.timeline = timeline = build_timeline(snapshots, index, threads)
        self.jumps = find_jumps(timeline, snapshots, priors, threads)
        self.overlaps = overlap_table(timeline, snapshots)
        self.embeddings, self.threads = embeddings, threads
        self.model = Model(timeline, self.jumps.step)
        self.context = blank_context(timeline)
        count, cell = len(timeline), np.arange(len(timeline))
        still = np.zeros(timeline.points.shape, np.float32)
        self.arrivals = Arrivals(cell, cell, np.full(count, BORN, np.int8), cell, still, np.ones(count))
        self.expectation = Expectation(
            still, np.full(count, self.model.step**2, np.float32), *np.zeros((2, count))
        )
        self.room: Outcomes | None = None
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
            self.room = None
            for _ in range(_PASSES):
                self._pass()
            self.rounds += 1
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

        gain = self._link_cues() - (scores.birth + np.log(future.born))[links.target]
        move = np.log(scores.move * future.moved / scores.end[links.source]) + gain
        fork = scores.fork * future.daughter[forks.first] * future.daughter[forks.second]
        fork = np.log(fork / scores.end[links.source[forks.first]]) + gain[forks.first] + gain[forks.second]
        if self.embeddings:
            move += links.certainty * model.likeness.score(links.unlikeness)
            inherited = links.certainty * model.daughter_likeness.score(links.unlikeness)
            certainty = np.sqrt(links.certainty[forks.first] * links.certainty[forks.second])
            fork += (inherited[forks.first] + inherited[forks.second]) / 2
            fork += certainty * model.sister_likeness.score(forks.unlikeness)
        outcomes, origins = infer(links, forks, move, fork, count)
        if self.embeddings:
            self._fit_likeness(outcomes, origins)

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
        self._fit_link_cues()
        skipped = self._skipped() > 0
        may_end = outcomes.end + np.bincount(links.source, outcomes.move * skipped, count)
        may_start = origins.born + np.bincount(
            links.target, outcomes.move * skipped + origins.daughter, count
        )
        self.expectation = Expectation(scores.velocity, scores.variance, may_end, may_start)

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
        # Until motion is known, its errors would be learnt as births and deaths, and divisions would die out.
        for part in (evidence[0] if self.rounds else self.model.of_moves()) if evidence else ():
            part.update(np.sum([sums[part] for sums in evidence], axis=0))
        return Scores(*(np.concatenate(column, axis=-1) for column in zip(*scores, strict=True)))

    def _skipped(self) -> np.ndarray:
        frame = self.timeline.frame
        return frame[self.links.target] - frame[self.links.source] - 1

    def _link_cues(self) -> Floats:
        """The part of a link's score that does not depend on its source's past."""
        model = self.model
        gain = self._skipped() * math.log(model.missed)
        if model.cover:
            gain += np.nan_to_num(_COVER_WEIGHT * model.cover * (self.links.cover - model.cover))
        return gain

    def _fit_likeness(self, outcomes: Outcomes, origins: Origins) -> None:
        linked = origins.moved + origins.daughter
        for contrast, values, truth, related in (
            (self.model.likeness, self.links.unlikeness, origins.moved, linked),
            (self.model.daughter_likeness, self.links.unlikeness, origins.daughter, linked),
            (self.model.sister_likeness, self.forks.unlikeness, outcomes.fork, outcomes.fork),
        ):
            # Only fresh candidates still hold a fair sample of rivals.
            if self.room is None:
                contrast.fit_rivals(values, related)
            contrast.fit_true(values, truth)

    def _fit_link_cues(self) -> None:
        model, move, cover = self.model, self.outcomes.move, self.links.cover
        model.missed = min(float(self._skipped() @ move + 0.5) / (move.sum() + 50), 0.3)
        known = ~np.isnan(cover)
        model.cover = float(cover[known] @ move[known] / (move[known].sum() + 1))
