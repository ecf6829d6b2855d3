"""What each cue and special path of the time-lapse earns: the errors with that one thing left out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from unittest.mock import patch

import numpy as np
from scipy.stats import gmean

from bench.data import present
from bench.harness import Rows
from bench.lineage_cases import real_timelapse
from bench.nucleus_cases import rendered_movie
from bench.scores import count_errors
from bench.spoiled_cases import score_spoiled, spoiled_timelapse
from bench.timelapse_cases import growing_colonies, jostling_points, sliding_colony
from cellweave import link_timelapse
from cellweave.engine import Scores
from cellweave.engine.cues import axis, daughters, growth, heredity, motion, overlap, spindle, trait, triplet
from cellweave.engine.events import broods, fates, faults
from cellweave.engine.modes import stretch, timelapse
from cellweave.engine.propose import stage_jumps
from cellweave.engine.regression import STIFFNESS, Linear

SIMULATED = {"sliding band": sliding_colony, "colonies": growing_colonies}
CASES = ["epidermis:1", "migration:8", "ipsc:4", "c2c12:10", "ecoli:2", "yeast:6", "listeria:2", "worm:6"]
CASES += ["ascidian:8", "rendered nuclei", *SIMULATED]


@cache
def load(case: str) -> tuple:
    """Masks where there are any."""
    if case in SIMULATED:
        return SIMULATED[case]()
    if case == "rendered nuclei":
        return rendered_movie("migration:4")[::2]
    cells, masks, truth = real_timelapse(case)
    return cells if masks is None else masks, truth


def silent(cue: type) -> AbstractContextManager:
    return patch.object(cue, "score", lambda *_: Scores())


def without_trait(name: str) -> AbstractContextManager:
    return patch.object(stretch, "traits_of", lambda timeline, _: growth.traits_of(timeline, [name]))


def without_features(*names: str) -> AbstractContextManager:
    """Hold these weights at 0 in every regression."""
    build = Linear.__init__

    def held(self: Linear, *arguments) -> None:
        build(self, *arguments)
        left_out = np.isin(self.names, names)
        self.coefficients[:, left_out], self.coefficients[STIFFNESS, left_out] = 0, 1e12

    return patch.object(Linear, "__init__", held)


def without_mending() -> AbstractContextManager:
    return patch.object(faults.Mender, "_accept", lambda *_: None)


def variants() -> Iterator[tuple[str, AbstractContextManager]]:
    yield "Triplets", silent(triplet.Triplet)
    yield "The broad opening", patch.object(motion.Motion, "_opening_variance", lambda own: 0 * own._everyone)
    yield "Neighbours' flow", without_features("flow", "slope", "unrest")
    yield "A cell's own past", without_features("own", "rush", "inherited", "speed", "mobility", "unlinked")
    yield "Leaps", patch.object(motion, "_leap_density", lambda velocity: np.zeros(len(velocity)))
    yield "Daughters", silent(daughters.Daughters)
    yield "Spindle", silent(spindle.Spindle)
    yield "Broods", patch.object(broods, "_LEAST_ODDS", np.inf)
    yield "Size", without_trait("size")
    yield "Shape", without_trait("shape")
    yield "Heredity", silent(heredity.Heredity)
    yield "Growth", without_features("trend", "local", "change", "growth", "small", "usual")
    yield "Size in mitosis", patch.object(growth, "_PLAIN", 1.0)
    yield "Outliers in traits", patch.object(trait.Trait, "outliers", 0.0)
    yield "Axis", silent(axis.Axis)
    yield "Overlap", silent(overlap.Overlap)
    yield "Borders", without_features("outside")
    yield "Fleeting starts", without_features("fleeting")
    yield "Age", without_features("daughter", "young")
    yield "Fates by frame and crowding", without_features("frequency", "crowding", "clearance")
    yield "Scepticism of doubtful events", patch.object(fates, "_SCEPTICISM", 1.0)
    yield "The cap on unequal daughters", patch.multiple(heredity, _MOST_ASYMMETRY=9.0, _LEAST_TAILS=0.0)
    yield "Stage jumps", patch.object(stage_jumps, "_POOR_FIT", -np.inf)
    yield "Turned frames", patch.object(stage_jumps, "_matched", lambda *_: None)
    yield "Ruling out fission", patch.object(timelapse, "_LEAST_FISSION", 0.0)


def errors() -> Rows:
    """The ratio is a geometric mean. Ten errors more keep a small count from deciding alone."""
    cases = {case: load(case) for case in present(load, CASES)}

    def counts() -> np.ndarray:
        return np.array([count_errors(link_timelapse(cells).links, truth) for cells, truth in cases.values()])

    usual = counts()
    for name, left_out in variants():
        with left_out:
            found = counts()
        ratio = (found + 10) / (usual + 10)
        worst = ratio.argmax()
        yield {
            "Left out": name,
            "Mean ratio": f"{gmean(ratio):.2f}",
            "Hit hardest": f"{list(cases)[worst]}, {usual[worst]:,} to {found[worst]:,}",
        }


def columns() -> Rows:
    """Errors among 300 jostling points in 10 frames, summed over three seeds."""
    for step in (0.15, 0.3):
        cases = [jostling_points(step, seed) for seed in range(3)]
        row = {"Step, in spacings": step}
        for name, cues in (
            ("No column", []),
            ("A marker", ["marker"]),
            ("Six classes", ["kind"]),
            ("Noise", ["noise"]),
        ):
            row[name] = sum(
                count_errors(link_timelapse(cells, cues=cues).links, truth) for cells, truth in cases
            )
        yield row


def spoiled() -> Rows:
    """Division F1 where 2% of the cells a frame begin to be merged, split or missed, and specks appear."""
    for case in "ipsc:2", "migration:2", "epidermis:1":
        masks, truths = zip(*(spoiled_timelapse(case, seed) for seed in range(3)), strict=True)
        row = {"Data": case}
        for column, left_out in ("Not mended", without_mending()), ("Cellweave", nullcontext()):
            with left_out:
                scores = [
                    score_spoiled(truth, link_timelapse(own).links)
                    for own, truth in zip(masks, truths, strict=True)
                ]
            row[column] = f"{np.mean([score['division_f1'] for score in scores]):.3f}"
        yield row
