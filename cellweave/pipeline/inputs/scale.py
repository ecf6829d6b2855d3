"""The size of a sequence's pixels and the times of its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.notes import listed
from cellweave.io.units import MICROMETER, Calibration, commonest


@dataclass(frozen=True)
class Scale:
    """Lists have one entry a frame, and are empty where they would add nothing."""

    spacing: tuple[float, ...]  # along (z,) y, x, in most frames
    unit: str | None = None
    spacings: list[tuple[float, ...]] = field(default_factory=list)
    thickness: float | None = None  # of most 2D frames
    thicknesses: list[float] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    time_unit: str | None = None
    # The axes that a table gives as lengths and not in pixels, and the µm² or µm³ in its unit of area.
    measured_axes: str = ""
    area_scale: float | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of_files(cls, calibrations: Sequence[Calibration], ndim: int) -> "Scale":
        """A file that states nothing is taken to be like most of the others."""
        common = commonest(calibrations)
        stated = {own: own if own.x and own.unit == common.unit else common for own in set(calibrations)}
        spacings = [stated[own].spacing(ndim) for own in calibrations]
        thickness = common.z if ndim == 2 else None
        thicknesses = [stated[own].z or thickness for own in calibrations] if thickness else []
        intervals = [own.interval or common.interval for own in calibrations] if common.interval else []
        notes = []
        if common.x and ndim == 3 and not common.z:
            notes.append("No z step is stated, so it was taken as one pixel: --spacing gives another.")
        if common.x and any(own is not stated[own] and own != stated[own] for own in stated):
            notes.append("Files that state no size were taken to be like the others.")
        return cls(
            common.spacing(ndim),
            common.unit,
            spacings if len(set(spacings)) > 1 else [],
            thickness,
            thicknesses if len(set(thicknesses)) > 1 else [],
            np.cumsum([0, *intervals[:-1]]).round(9).tolist() if intervals else [],
            "second" if intervals else None,
            notes=tuple(notes),
        )

    @classmethod
    def of_table(cls, scales: Mapping[str, float], ndim: int, facts: Mapping[str, Any]) -> "Scale":
        """`scales` and `facts` are those of a `CellTable`."""
        axes, power = "zyx"[-ndim:], 3 if facts.get("area_is_volume") else ndim
        unsaid = "z" in axes and "x" in scales and "z" not in scales
        return cls(
            tuple(scales.get(axis, scales.get("x", 1.0)) for axis in axes),
            MICROMETER if "x" in scales else None,
            times=facts.get("times", []),
            time_unit=facts.get("time_unit"),
            measured_axes="".join(axis for axis in axes if axis in scales),
            area_scale=scales["area"] ** power if "area" in scales else None,
            notes=("z states no unit, so it has that of x: --spacing gives its step.",) * unsaid,
        )

    def with_spacing(self, spacing: Sequence[float]) -> "Scale":
        """The user's size of a pixel. An axis that is not in pixels is not scaled again."""
        sizes, axes = tuple(float(size) for size in np.ravel(spacing)), "zyx"[-len(self.spacing) :]
        if len(sizes) != len(axes) or not all(0 < size < np.inf for size in sizes):
            raise InputError(
                f"spacing must be {len(axes)} positive numbers ({', '.join(axes)}), got {list(sizes)}"
            )
        kept = self.measured_axes
        sizes = tuple(
            old if axis in kept else new for axis, old, new in zip(axes, self.spacing, sizes, strict=True)
        )
        note = (
            f"The given spacing is unused for {', '.join(kept)}, already in a unit of length."
            if kept
            else "The spacing was given."
        )
        return replace(
            self, spacing=sizes, unit=self.unit if "x" in kept else None, spacings=[], notes=(note,)
        )

    def with_interval(self, seconds: float, numbers: Sequence[int]) -> "Scale":
        """The user's time from one frame number to the next."""
        return replace(
            self, times=[seconds * (number - numbers[0]) for number in numbers], time_unit="second"
        )

    def spacing_of(self, index: int) -> tuple[float, ...]:
        return self.spacings[index] if self.spacings else self.spacing

    def record(self) -> dict[str, Any]:
        """The fields, for a run's record."""
        known = {name: value for name, value in vars(self).items() if value and name != "notes"}
        return known | {"spacing": list(self.spacing), "unit": self.unit}

    def note(self) -> str:
        """The same in words."""

        def size(spacing: tuple[float, ...]) -> str:
            return " x ".join(f"{side:.4g}" for side in spacing) + (" µm" if self.unit else "")

        if "x" in self.measured_axes:
            parts = [f"positions are lengths, in steps of {size(self.spacing)}"]
        elif self.unit or set(self.spacing) != {1}:
            parts = [f"pixels of {listed(dict.fromkeys(map(size, self.spacings or [self.spacing])))}"]
        else:
            parts = ["no size is stated, so positions count as pixels"]
        parts += [f"z step {self.thickness:.4g}"] if self.thickness else []
        parts += ["areas are in a unit of length"] if self.area_scale else []
        if len(self.times) > 1:
            step = f"{np.median(np.diff(self.times)):.4g}"
            parts.append(
                f"frames {step} s apart" if self.time_unit else f"frames {step} apart, in no stated unit"
            )
        return " ".join([f"Units: {'; '.join(parts)}.", *self.notes])


def in_common_pixels(cells: pd.DataFrame, numbers: Sequence[int], magnification: np.ndarray) -> pd.DataFrame:
    """`magnification` is (frames, axes): how many of a frame's own pixels span a common one."""
    own = magnification[np.searchsorted(numbers, cells["frame"])]
    axes = {axis: cells[axis] / ratio for axis, ratio in zip("zyx"[-own.shape[1] :], own.T, strict=True)}
    return cells.assign(**axes, area=cells["area"] / own.prod(axis=1))
