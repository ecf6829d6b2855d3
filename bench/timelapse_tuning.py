"""How much the time-lapse owes to its constants having been set with the data in view."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

from bench.harness import Rows
from bench.scores import count_errors
from bench.timelapse_ablation import load
from cellweave import link_timelapse
from cellweave.engine import fit
from cellweave.engine.cues import daughters, heredity, motion, overlap, trait
from cellweave.engine.events import fates
from cellweave.engine.propose import motion as proposer

CASES = ["epidermis:1", "migration:4", "ipsc:4", "c2c12:10", "ecoli:2", "yeast:6", "listeria:2", "worm:6"]
CASES += ["ascidian:8"]
# Each constant, with a value on either side of its default.
OTHER_VALUES = {
    (fit, "WORTH_LINKING"): (0.33, 0.47),
    (fates, "_SCEPTICISM"): (1.4, 2.2),
    (fates, "_YOUTH"): (0.7, 0.9),
    (motion, "_MEMORY"): (0.5, 0.8),
    (trait.Trait, "outliers"): (0.015, 0.1),
    (heredity, "_MOST_ASYMMETRY"): (0.18, 0.35),
    (daughters, "_LEAST_SEPARATION"): (0.05, 0.3),
    (overlap, "STRENGTH"): (1.5, 4.0),
    (proposer, "_WORTH_DIVIDING"): (1e-3, 1.6e-2),
}


def errors(case: str, settings: dict[tuple, float]) -> int:
    cells, truth = load(case)
    with ExitStack() as patches:
        for constant, value in settings.items():
            patches.enter_context(patch.object(*constant, value))
        return count_errors(link_timelapse(cells).links, truth)


def left_out() -> Rows:
    """Each constant takes the value that is best on the other kinds of data, by their geometric mean."""
    usual = {case: errors(case, {}) for case in CASES}
    tried = {
        constant: {getattr(*constant): usual}
        | {value: {case: errors(case, {constant: value}) for case in CASES} for value in values}
        for constant, values in OTHER_VALUES.items()
    }
    for case in CASES:
        chosen = {}
        for constant, results in tried.items():
            # Ten errors more keep a small count from deciding alone.
            cost = {
                value: sum(np.log(count + 10) for other, count in counts.items() if other != case)
                for value, counts in results.items()
            }
            chosen[constant] = min(cost, key=cost.get)
        changed = sum(value != getattr(*constant) for constant, value in chosen.items())
        found = {"Defaults": usual[case], "Tuned without it": errors(case, chosen)}
        yield {"Left out": case} | found | {"Constants that changed": changed}
