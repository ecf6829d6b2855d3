"""The traits of a time-lapse's cells: size, shape and brightness, which change as a cell grows."""

import math
from collections.abc import Collection

import numpy as np

from cellweave.engine.arrays import Floats, squared_length, sum_by
from cellweave.engine.cues.heredity import Heredity
from cellweave.engine.cues.trait import LEAST_SPREAD, Trait
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.timeline import Timeline

# The priors of what else a trait's forecast follows. A bud, which is small, grows far faster than others.
_HISTORY = {"trend": 0.5, "local": 0.0, "change": 0.0, "small": 0.0, "usual": 0.0}


class GrowingTrait(Trait):
    """Its forecast also follows the frame's `trend`, the neighbours' (`local`), and its own last `change`.

    A cell that rounds up, or is badly outlined, changes in every way at once, and should not pay for each.
    So the size leaves the measure `resized`, which is added to the other cues' log variances, as in a
    joint Student's t with 4 degrees of freedom. It must be scored first.
    """

    def __init__(self, timeline: Timeline, name: str, values: Floats, spread: float, weight: float) -> None:
        super().__init__(name, values, spread, 0.9, spread / 2, weight, _HISTORY)
        self._timeline, self._leads = timeline, name == "size"
        self.features["small"] = np.minimum(values + spread, 0) * self._leads
        # In an embryo the usual size falls from frame to frame.
        self.features["usual"] = timeline.among_others(values) / (timeline.among_others(np.ones_like(values)) + 1)
        if values.shape[1] == 1:
            # Sizes may be of two kinds, such as buds and mothers. Chance must know, or any two buds are kin.
            seen = _smoothed_density(values[:, 0], spread / 2)
            self.chance = np.log(0.1 * np.exp(self.chance) + 0.9 * seen)

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        change = self._targets(graph) - self.values.take(graph.source, axis=0)
        change, count = np.minimum(np.maximum(change, -1), 1).T * beliefs.move, len(self.values)
        onward = np.column_stack([sum_by(graph.source, row, count) for row in change])
        # As if five more cells had not changed.
        movers = self._timeline.among_others(beliefs.moves) + 5
        self.features["trend"] = self._timeline.among_others(onward) / movers[:, None]
        near = self._timeline.neighbours[:, :6]
        movers = np.einsum("ij->i", beliefs.moves.take(near)) + 1
        self.features["local"] = np.einsum("ijk->ik", onward.take(near, axis=0)) / movers[:, None]
        self.features["change"] = np.column_stack([sum_by(graph.target, row, count) for row in change])
        self._terms = self.student.terms(self.features, count)
        super().fit(graph, beliefs)

    @property
    def growth(self) -> Floats:
        """Each cell's last change, as a number of order 1."""
        return 4 * self.features["change"][:, 0]

    def score(self, graph: Graph) -> Scores:
        if self._leads:
            graph.measures["resized"] = 0.8 * np.log((4 + self.misfit(graph)) * 0.2)
        return super().score(graph)

    def _wider(self, graph: Graph) -> Floats:
        follows = not self._leads and "resized" in graph.measures
        return graph.measures["resized"] if follows else super()._wider(graph)


def traits_of(timeline: Timeline, without: Collection[str]) -> dict[str, Trait | Heredity]:
    """Those that every frame has, and that differ from cell to cell by more than an accident."""
    cells, measured = timeline.cells, {}
    if (size := relative_size(timeline)) is not None:
        measured["size"] = size[:, None], 1.0
    # These two partly repeat the size, and so count less.
    if cells.has("covariance"):
        measured["shape"] = _elongations(cells.feature("covariance")), 0.65
    if cells.has("brightness") and np.isfinite(brightness := cells.feature("brightness")).all():
        measured["brightness"] = _above_background(brightness.reshape(len(cells), -1)), 0.7
    cues: dict[str, Trait | Heredity] = {}
    for name, (values, weight) in measured.items():
        # Rounding hides the last bits, which a change of unit alters.
        values = np.round((values - np.median(values, axis=0)) * 2**16).astype(np.float32, "C") / 2**16
        spread = 1.3 * math.sqrt(np.median(squared_length(values)) / values.shape[1] ** 1.3)
        if spread > LEAST_SPREAD and name not in without:
            cues[name] = trait = GrowingTrait(timeline, name, values, spread, weight)
            # Daughters share their mother's size, and take after her loosely in all else.
            prior = (-0.55, 0.9, 0.25) if name == "size" else (0, 0.5, spread)
            cues[f"{name} heredity"] = Heredity(trait, *prior)
    return cues


def relative_size(timeline: Timeline) -> Floats | None:
    """The log of each cell's size over the usual one, if they have any."""
    size = timeline.cells.size
    if size is None or not size.any():
        return None
    return np.log(np.maximum(size / np.median(size[size > 0]), 1e-3))


def _smoothed_density(values: Floats, width: float) -> Floats:
    """At each value, that of all of them, blurred by about `width`."""
    box = ((values - values.min()) * (2 / width)).astype(np.intp)
    counts = np.convolve(np.bincount(box), [1, 4, 8, 10, 8, 4, 1])[3:] / 36
    return (counts * (2 / width / len(values))).astype(np.float32).take(box)


def _elongations(covariance: Floats) -> Floats:
    """The traceless part of each covariance: 2 numbers in the plane, 5 in space, all 0 for a ball."""
    c = covariance.T / (np.trace(covariance, axis1=1, axis2=2) + 1e-300)
    parts = [c[-2, -2] - c[-1, -1], 2 * c[-1, -2]]
    if len(c) == 3:
        parts += [(2 * c[0, 0] - c[1, 1] - c[2, 2]) / math.sqrt(3), 2 * c[0, 1], 2 * c[0, 2]]
    return np.column_stack(parts)


def _above_background(brightness: Floats) -> Floats:
    """Cameras add an offset, for which the dimmest cells stand in."""
    dim, typical = np.quantile(brightness, [0.02, 0.5], axis=0)
    return np.arcsinh((brightness - dim) / np.where(typical > dim, typical - dim, np.inf))
