"""The model of what a cell does from one frame to the next, with the priors that fitting starts from.

A cell ends, moves or divides. Each choice, and each measurement given the choice, is a regression on the
features of `features.py`. A feature whose prior weight is 0 counts only if the sequence shows that it should.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cellweave.engine.motion.regression import Chance, Student
from cellweave.engine.motion.timeline import LEAST_SPREAD, Timeline, Trait


class Move(NamedTuple):
    """How a cell's place and traits change from one frame to the next."""

    motion: Student
    traits: dict[str, Student]


class Division(NamedTuple):
    midpoint: Student  # of the daughters, weighted by size
    separation: Student  # its logarithm
    inheritance: dict[str, Student]  # from the mother to the mean of her daughters
    asymmetry: dict[str, Student]  # between the daughters


class Cover:
    """The share of a target's mask that its source's covers. It counts as much as true links have of it."""

    def __init__(self) -> None:
        self.usual = 0.0

    def score(self, share: np.ndarray) -> np.ndarray | float:
        return self.usual and np.nan_to_num(4.5 * self.usual * (share - self.usual))

    def fit(self, share: np.ndarray, truth: np.ndarray) -> None:
        known = ~np.isnan(share)
        self.usual = float((share[known] * truth[known]).sum() / (truth[known].sum() + 1))


class Model:
    """`step` is a first guess at how far a cell moves along one axis in one interval."""

    def __init__(self, timeline: Timeline, step: float) -> None:
        looks = _unknown(*(name for name in timeline.features if name.endswith(("_level", "_extreme"))))
        state = looks | _unknown(*(f"{name}_growth" for name in timeline.traits))
        self.step, chance = step, partial(Chance, cells=len(timeline))
        self.steady = _steady_move(timeline, step, looks)
        self.upset = _upset_move(timeline, step)
        self.division = _division(timeline, step)
        self.ending = chance(
            {"one": -3.0, "exit": 0.8, "endings": 0.5, "born": 1.5, "daughter": -1.5, "young": -0.5}
            | _unknown("edge", "crowding")
            | state
        )
        self.forking = chance(
            {"one": -3.0, "daughter": -3.5, "newborn": -1.0, "forkings": 0.5}
            | _unknown("young", "born", "unlinked", "speed", "mobility", "crowding", "clearance")
            | state
            | ({"size_level": 0.5} if "size" in timeline.traits else {})
        )
        self.upsetting = chance({"one": -4.0} | _unknown("daughter", "young", "own_unrest", "exit") | state)
        self.birth = chance({"one": -4.5, "entry": 0.8, "births": 0.5} | _unknown("edge", "crowding") | looks)
        self.missed = 0.01  # the chance that a cell is not found in a frame
        self.missed_again = 0.4
        self.fission = 0.0  # log odds added to every division: see `Fit._weigh_fission`
        self.cover = Cover()

    def describe(self) -> dict[str, Any]:
        return {name: _describe(part) for name, part in vars(self).items()}


def _describe(part: Any) -> Any:
    if isinstance(part, Move | Division | dict):
        return {
            name: _describe(p) for name, p in (part if isinstance(part, dict) else part._asdict()).items()
        }
    if isinstance(part, Student | Chance):
        return part.describe()
    return round(float(part.usual if isinstance(part, Cover) else part), 5)


def _unknown(*names: str) -> dict[str, float]:
    return dict.fromkeys(names, 0.0)


def _trait_student(trait: Trait, mean: dict[str, float], sd: float, *spread: str) -> Student:
    log_variance = {"one": 2 * math.log(max(sd, LEAST_SPREAD))} | _unknown(*spread)
    return Student(len(trait.values), mean, log_variance, LEAST_SPREAD)


def _steady_move(timeline: Timeline, step: float, looks: dict[str, float]) -> Move:
    motion = Student(
        timeline.dimensions,
        {
            "drift": 1.0,
            "close_flow": 0.2,
            "wide_flow": 0.4,
            "own_velocity": 0.1,
            "own_rush": 0.4,
            "last_flow": 0.3,
        }
        | _unknown("flow_slope", "last_drift", "daughter_velocity", "heading"),
        {"one": 2 * math.log(step), "local_unrest": 0.3, "frame_unrest": 0.5, "own_unrest": 0.1}
        | _unknown("unlinked", "daughter", "speed", "mobility", "crowding", "clearance", "newborn")
        | looks,
        step / 10,
    )
    traits = {}
    for name, trait in timeline.traits.items():
        mean = {name: -0.1, f"{name}_trend": 0.5} | _unknown(
            f"{name}_change", "one", "daughter", "born", "newborn"
        )
        spread = f"{name}_unrest", "daughter", "unlinked", "exit", *looks
        traits[name] = _trait_student(trait, mean, trait.spread / 2, *spread)
    return Move(motion, traits)


def _jolt(timeline: Timeline, step: float) -> Student:
    """Motion about the steady forecast, but wider."""
    return Student(
        timeline.dimensions,
        {"drift": 1.0, "forecast": 1.0, "wide_flow": 0.0},
        {"one": math.log(2 * step**2 + 0.2**2), "forecast_spread": 0.3},
        step / 5,
    )


def _upset_move(timeline: Timeline, step: float) -> Move:
    """A cell that rounds up to divide, or is badly outlined, changes in every way at once.

    Heavy tails alone would charge it for each of them, and break its track.
    """
    traits = {
        name: _trait_student(trait, {name: -0.5, "one": 0.0, f"{name}_change": 0.0}, max(trait.spread, 0.2))
        for name, trait in timeline.traits.items()
    }
    for student in traits.values():
        student.mean.stiffness *= 10  # upsets are rare, and the first should not set the pattern
    return Move(_jolt(timeline, step), traits)


def _division(timeline: Timeline, step: float) -> Division:
    sized = _unknown("size_level") if "size" in timeline.traits else {}
    separation = Student(1, {"one": -0.3, "crowding": 0.0} | sized, {"one": 2 * math.log(0.5)}, 0.1)
    inheritance, asymmetry = {}, {}
    for name, trait in timeline.traits.items():
        mean, sd = {name: -0.5, "one": 0.0}, trait.spread
        if name == "size":
            mean, sd = {name: -0.1, "size_trend": 0.5, "one": -0.55}, 0.25
        inheritance[name] = _trait_student(trait, mean | _unknown(f"{name}_change"), sd)
        asymmetry[name] = _trait_student(trait, {name: 0.0}, sd)
        asymmetry[name].mean.stiffness[:] = 1e12  # the daughters come in no order
    if sized:
        # A bud is a new cell beside a mother who goes on, not one of two daughters.
        asymmetry["size"].ceiling = 2 * math.log(0.3)
    return Division(_jolt(timeline, step), separation, inheritance, asymmetry)
