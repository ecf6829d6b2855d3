"""Lengths and times as files and people spell them, and the calibration of a file."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

MICROMETER = "micrometer"

_METRES = ("meter", "meters", "metre", "metres")
_MICROMETRES = {
    # ImageJ writes the escapes as they stand.
    **dict.fromkeys(("å", "angstrom", "angstroms", "\\u00c5", "\\u212b"), 1e-4),
    **dict.fromkeys(("pm", *(f"pico{name}" for name in _METRES)), 1e-6),
    **dict.fromkeys(("nm", *(f"nano{name}" for name in _METRES)), 1e-3),
    **dict.fromkeys(("µm", "μm", "\\u00b5m", "\\u03bcm", "um", "micron", "microns"), 1.0),
    **dict.fromkeys((f"micro{name}" for name in _METRES), 1.0),
    **dict.fromkeys(("mm", *(f"milli{name}" for name in _METRES)), 1e3),
    **dict.fromkeys(("cm", *(f"centi{name}" for name in _METRES)), 1e4),
    **dict.fromkeys(("m", *_METRES), 1e6),
}
_SECONDS = {
    **dict.fromkeys(("µs", "μs", "us", "microsecond", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}


def micrometres(unit: object) -> float | None:
    """How many there are in a unit, if it is one of length."""
    return _MICROMETRES.get(str(unit).strip().lower())


def seconds(unit: object) -> float | None:
    """How many there are in a unit, if it is one of time."""
    return _SECONDS.get(str(unit).strip().lower())


class Calibration(NamedTuple):
    """What a file states of its scale. None is what it leaves unsaid."""

    z: float | None = None
    y: float | None = None
    x: float | None = None
    unit: str | None = None  # MICROMETER, or None for sizes that only compare the axes
    interval: float | None = None  # seconds between frames

    @classmethod
    def stated(cls, sizes: dict[str, tuple[Any, object]]) -> "Calibration":
        """From a number and its unit for any of the axes T, Z, Y and X."""
        known = {axis: (float(size), unit) for axis, (size, unit) in sizes.items()}
        known = {axis: entry for axis, entry in known.items() if 0 < entry[0] < math.inf}
        step, clock = known.pop("T", (0.0, None))
        physical = bool(micrometres((known.get("X") or known.get("Y") or known.get("Z") or (0, None))[1]))
        # Sizes in a known unit cannot be compared with sizes in none.
        lengths = {
            axis: size * (micrometres(unit) or 1)
            for axis, (size, unit) in known.items()
            if bool(micrometres(unit)) == physical
        }
        y, x = lengths.get("Y", lengths.get("X")), lengths.get("X", lengths.get("Y"))
        unit = MICROMETER if physical and x else None
        return cls(lengths.get("Z"), y, x, unit, step * (seconds(clock) or 0) or None)

    @property
    def pixel_size(self) -> tuple[float, float] | None:
        """Along y and x, in micrometres."""
        return (self.y, self.x) if self.unit and self.y and self.x else None

    def spacing(self, ndim: int) -> tuple[float, ...]:
        """Along (z,) y, x. Where only the z step is unsaid, it is taken as one pixel."""
        if not (self.y and self.x):
            return (1.0,) * ndim
        return (self.z or min(self.y, self.x), self.y, self.x)[-ndim:]

    def completed(self, other: "Calibration") -> "Calibration":
        """With what only `other` states."""
        first, second = (self, other) if self.unit or (self.x and not other.unit) else (other, self)
        z = first.z or (second.z if second.unit == first.unit else None)
        return first._replace(z=z, interval=self.interval or other.interval)


def commonest(calibrations: Sequence[Calibration]) -> Calibration:
    """That of most files, among those that state a unit if any do."""
    counts = Counter(calibrations)
    best = max(counts, key=lambda own: (bool(own.unit), bool(own.x), counts[own]))
    return best._replace(interval=next((own.interval for own in (best, *counts) if own.interval), None))
