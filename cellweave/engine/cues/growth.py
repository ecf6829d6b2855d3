"""The traits of a time-lapse's cells: size, shape and brightness, which change as a cell grows."""

import math
from collections.abc import Collection

import numpy as np

from cellweave.engine.arrays import Floats, Indices, squared_length, sum_by
from cellweave.engine.cues.heredity import Heredity
from cellweave.engine.cues.trait import LEAST_SPREAD, Trait
from cellweave.engine.graph import Beliefs, Graph, Scores
from cellweave.engine.regression import Student, Terms
from cellweave.engine.timeline import Timeline

# The priors of what else a trait's forecast follows. A bud, which is small, grows far faster than others.
_HISTORY = {"trend": 0.5, "local": 0.0, "change": 0.0, "small": 0.0, "usual": 0.0}
# A move beside a division is first expected to change the log size by this much. A share of them are plain.
_MITOTIC, _PLAIN = 0.5, 0.3


class GrowingTrait(Trait):
    """Its forecast also follows the frame's `trend`, the neighbours' (`local`), and its own last `change`.

    Its variance is widened by the measure `resized`, which `Size` leaves.
    """

    # One cell is outlined more steadily from frame to frame than from section to section.
    flatness = 0.55

    def __init__(self, timeline: Timeline, name: str, values: Floats, spread: float, weight: float) -> None:
        super().__init__(name, values, spread, 0.9, spread / 2, weight, _HISTORY)
        self._timeline = timeline
        # In an embryo the usual size falls from frame to frame.
        others = timeline.among_others(np.ones_like(values))
        self.features["usual"] = timeline.among_others(values) / (others + 1)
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

    def _wider(self, graph: Graph) -> Floats:
        return graph.measures.get("resized", super()._wider(graph))


class Size(GrowingTrait):
    """A nucleus condenses before it divides and swells after, so those two moves have a fit of their own.

    A cell that rounds up, or is badly outlined, changes in every way at once, and should not pay for each.
    So the size leaves the measure `resized`, which is added to the other cues' log variances, as in a
    joint Student's t with 4 degrees of freedom. It must be scored first.
    """

    def __init__(self, timeline: Timeline, name: str, values: Floats, spread: float, weight: float) -> None:
        super().__init__(timeline, name, values, spread, weight)
        self.features["small"] = np.minimum(values + spread, 0)
        self.mitotic = Student(
            1, {"one": 0.0, "entering": 0.0}, {"one": 2 * math.log(_MITOTIC)}, LEAST_SPREAD
        )
        self._is_daughter = self._divides = np.zeros(len(values), np.float32)

    @property
    def growth(self) -> Floats:
        """Each cell's last change, as a number of order 1."""
        return 4 * self.features["change"][:, 0]

    def fit(self, graph: Graph, beliefs: Beliefs) -> None:
        super().fit(graph, beliefs)
        self._is_daughter, self._divides = beliefs.is_daughter, beliefs.divides
        links, chance, cases = self._mitotic_links(graph)
        self.mitotic.fit(*cases, beliefs.move.take(links) * chance)

    def score(self, graph: Graph) -> Scores:
        graph.measures["resized"] = 0.8 * np.log((4 + self.misfit(graph)) * 0.2)
        return super().score(graph)

    def _log_density(self, graph: Graph) -> Floats:
        density, (links, chance, cases) = super()._log_density(graph), self._mitotic_links(graph)
        mixed = (1 - chance) * np.exp(density.take(links)) + chance * np.exp(self.mitotic.log_density(*cases))
        density[links] = np.log(mixed + 1e-30)
        return density

    def _mitotic_links(self, graph: Graph) -> tuple[Indices, Floats, tuple[Terms, Indices, Floats]]:
        """The links that may lead out of a daughter or into a mother, that chance, and their errors."""
        entering = self._divides.take(graph.target)
        either = np.maximum(self._is_daughter.take(graph.source), entering)
        links = (either > 0.07).nonzero()[0]
        terms = self.mitotic.terms({"entering": (entering[links] / either[links])[:, None]}, len(links))
        expected = self.student.mean(self._terms.mean).take(graph.source.take(links), axis=0)
        errors = self._targets(graph).take(links, axis=0) - expected
        return links, (1 - _PLAIN) * either[links], (terms, np.arange(len(links), dtype=np.int32), errors)

    def _wider(self, graph: Graph) -> Floats:
        """It is not widened by its own jump."""
        return Trait._wider(self, graph)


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
            kind = Size if name == "size" else GrowingTrait
            cues[name] = trait = kind(timeline, name, values, spread, weight)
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
