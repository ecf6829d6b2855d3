"""The model of what a cell does from one frame to the next, with the priors that fitting starts from.

A cell ends, moves or divides. Each choice, and each measurement given the choice, is a regression on the
features of `features.py`. A feature whose prior weight is 0 counts only if the sequence shows that it should.
"""

import math
from typing import NamedTuple

import numpy as np

from cellweave.engine.motion.regression import Chance, Student
from cellweave.engine.motion.timeline import LEAST_SPREAD, Timeline, Trait


class TraitModel(NamedTuple):
    change: Student  # from a cell to itself
    inheritance: Student  # from a mother to the mean of her daughters
    asymmetry: Student  # between the daughters


class Cover:
    """The share of a target's mask that its source's covers. It counts for as much as true links have of it."""

    def __init__(self) -> None:
        self.usual = 0.0

    def score(self, share: np.ndarray) -> np.ndarray | float:
        return self.usual and np.nan_to_num(4.5 * self.usual * (share - self.usual))

    def fit(self, share: np.ndarray, truth: np.ndarray) -> None:
        known = ~np.isnan(share)
        self.usual = float(share[known] @ truth[known] / (truth[known].sum() + 1))


class Model:
    """`step` is a first guess at how far a cell moves along one axis in one interval."""

    def __init__(self, timeline: Timeline, step: float) -> None:
        dimensions, log_step = timeline.dimensions, 2 * math.log(step)
        looks = _unknown(*(name for name in timeline.features if name.endswith(("_level", "_extreme"))))
        changes = _unknown(*(f"{name}_growth" for name in timeline.traits))
        self.step = step
        self.motion = Student(
            dimensions,
            {"drift": 1.0, "close_flow": 0.2, "wide_flow": 0.4, "own_velocity": 0.2}
            | _unknown("flow_slope", "last_flow", "last_drift", "daughter_velocity", "heading"),
            {"one": log_step, "local_unrest": 0.3, "frame_unrest": 0.5, "own_unrest": 0.1}
            | _unknown("unlinked", "daughter", "speed", "mobility", "crowding", "clearance", "newborn")
            | looks,
            step / 10,
        )
        self.midpoint = Student(
            dimensions,
            {"drift": 1.0, "forecast": 1.0, "wide_flow": 0.0},
            {"one": math.log(2 * step**2 + 0.2**2), "forecast_spread": 0.3},
            step / 5,
        )
        sized = _unknown("size_level") if "size" in timeline.traits else {}
        self.separation = Student(1, {"one": -0.3, "crowding": 0.0} | sized, {"one": 2 * math.log(0.5)}, 0.1)
        self.traits = {name: _trait_model(name, trait, looks) for name, trait in timeline.traits.items()}
        self.ending = Chance(
            {"one": -3.0, "exit": 0.8, "endings": 0.5}
            | _unknown("edge", "born", "young", "crowding")
            | looks
            | changes
        )
        self.forking = Chance(
            {"one": -3.0, "daughter": -2.0, "newborn": -1.0, "forkings": 0.5}
            | _unknown("young", "born", "unlinked", "speed", "mobility", "crowding", "clearance")
            | looks
            | changes
            | dict.fromkeys(sized, 0.5)
        )
        self.birth = Chance({"one": -4.5, "entry": 0.8, "births": 0.5} | _unknown("edge", "crowding") | looks)
        self.missed = 0.01  # the chance that a cell is not found in a frame
        self.fission = 0.0  # log odds added to every division: see `Fit._weigh_fission`
        self.cover, self.daughter_cover = Cover(), Cover()

    def describe(self) -> dict[str, object]:
        parts = {name: part for name, part in vars(self).items() if isinstance(part, Student | Chance)}
        for name, trait in self.traits.items():
            parts |= {f"{name}_{role}": part for role, part in trait._asdict().items()}
        rates = {
            "fission": round(self.fission, 3),
            "missed": round(self.missed, 5),
            "cover": round(self.cover.usual, 3),
        }
        return {name: part.describe() for name, part in parts.items()} | rates


def _unknown(*names: str) -> dict[str, float]:
    return dict.fromkeys(names, 0.0)


def _trait_model(name: str, trait: Trait, looks: dict[str, float]) -> TraitModel:
    def student(mean: dict[str, float], sd: float, spread: dict[str, float]) -> Student:
        log_variance = {"one": 2 * math.log(max(sd, LEAST_SPREAD))} | spread
        return Student(len(trait.values), mean, log_variance, LEAST_SPREAD)

    change = student(
        {name: -0.1, f"{name}_trend": 0.5} | _unknown(f"{name}_change", "one", "daughter", "born", "newborn"),
        trait.spread / 2,
        _unknown(f"{name}_unrest", "daughter", "unlinked", "exit") | looks,
    )
    inherited = (
        {name: -0.1, f"{name}_trend": 0.5, "one": -0.55} if name == "size" else {name: -0.5, "one": 0.0}
    )
    sd = 0.25 if name == "size" else trait.spread
    asymmetry = student({name: 0.0}, sd, {})
    asymmetry.mean.stiffness[:] = 1e12  # the daughters come in no order
    if name == "size":
        # A bud is a new cell beside a mother who goes on, not one of two daughters.
        asymmetry.ceiling = 2 * math.log(0.3)
    return TraitModel(change, student(inherited | _unknown(f"{name}_change"), sd, {}), asymmetry)
