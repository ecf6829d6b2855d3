"""The tracking paper's ablation. The first three networks use its features and crops."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from bench.harness import Rows
from bench.scores import as_table, count_errors
from cellweave import link_sections
from cellweave.engine import Cells, link
from cellweave.evaluation.render import render
from cellweave.evaluation.simulation import Simulation
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.appearance.learning import Learner, PairEmbeddings
from cellweave.pipeline.appearance.settings import PRESETS, EmbedSettings, Preset
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.work.runner import Runner

PAPER = PRESETS["paper"]
NETWORKS = {
    "Bayesian network": PAPER._replace(without=(*PAPER.without, "attention")),
    "Deterministic transformer": PAPER._replace(without=(*PAPER.without, "bayesian")),
    "Bayesian transformer, `paper`": PAPER,
    "Ours, `default`": PRESETS["default"],
}
GATES = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)


class _Study:
    """One simulation, drawn, and linked once for the networks to learn from."""

    def __init__(self, simulation: Simulation) -> None:
        masks, images, _ = render(simulation, stains=3, damaged=0.05, seed=7)
        self._truth, self._frames = simulation.truth, open_frames(masks, images=images)
        self._first = link_sections(masks)
        self._described: dict[Any, pd.DataFrame] = {}

    def learn(self, preset: Preset) -> PairEmbeddings:
        learner = Learner(self._frames, EmbedSettings(preset), Runner())
        describer = learner.describer

        def remembering(frame: Any, mask: np.ndarray, image: np.ndarray) -> pd.DataFrame:
            """ResNet-50 at 224 pixels would otherwise take most of the time, over again for each network."""
            key = preset.crop, mask.tobytes()
            if key not in self._described:
                self._described[key] = describer(frame, mask, image)
            return self._described[key]

        remembering.crop, learner.describer = describer.crop, remembering
        return learner.learn(self._first).embeddings

    def _errors(self, source: np.ndarray, target: np.ndarray) -> int:
        names = self._first.cells[["frame", "label"]].to_numpy()
        return count_errors(as_table(*names[source].T, *names[target].T), self._truth)

    def by_engine(self, embeddings: PairEmbeddings | None, without: list[str]) -> int:
        frames = [Cells(own[["y", "x"]], own["area"]) for _, own in self._first.cells.groupby("frame")]
        found = link(frames, mode="sections", embeddings=embeddings, without=without)
        return self._errors(found.source, found.target)

    def by_looks(self, embeddings: PairEmbeddings) -> int:
        """An assignment on the embeddings alone. Its gate is the best quantile of the assigned distances."""

        def assigned(frames: tuple[int, int], gate: float) -> np.ndarray:
            distance = cdist(*(mean for mean, _ in embeddings(*frames)))
            limit = np.quantile(distance[linear_sum_assignment(distance)], gate)
            rows = np.array(linear_sum_assignment(np.minimum(distance, limit)))
            return rows[:, distance[tuple(rows)] <= limit] + embeddings.start[list(frames), None]

        spans = list(pairwise(range(len(self._frames))))
        return min(self._errors(*np.hstack([assigned(span, gate) for span in spans])) for gate in GATES)


def errors() -> Rows:
    """The two orders differ in the triplets alone."""
    study = _Study(simulate_tissue(150, 4, warp=1, jitter=0.3, missed=0.1, false=0.1, seed=7))

    def orders(embeddings: PairEmbeddings | None) -> dict[str, int]:
        return {
            "Higher order": study.by_engine(embeddings, []),
            "First order": study.by_engine(embeddings, ["triplet"]),
        }

    yield {"Network": "None"} | orders(None)
    for name, preset in NETWORKS.items():
        results = []
        for crop in None, preset.crop:
            embeddings = study.learn(preset._replace(crop=crop))
            results.append(orders(embeddings) | {"Looks alone": study.by_looks(embeddings)})
        yield {"Network": name} | {key: ", ".join(str(own[key]) for own in results) for key in results[0]}
