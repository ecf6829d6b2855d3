"""What every method takes and gives."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cellweave.registration.preprocessing import Picture
from cellweave.transforms import Transform

BLANK = "the image is blank"
NO_MATCH = "it matches the other frames no better than chance"
NO_TURN = "its turn is undetermined, as it fits equally well in several ways"


class Job(NamedTuple):
    read: Callable[[int], Picture]
    frames: int
    reference: int
    threads: int | None
    watch: Callable[[Sequence[int], str], Iterable[int]]  # shows progress through a named stage

    def outwards(self) -> tuple[range, range]:
        """The frames after the reference and those before it, each nearest first."""
        return range(self.reference + 1, self.frames), range(self.reference - 1, -1, -1)


class Fit(NamedTuple):
    """From one frame to the reference. Where `problem` says why it failed, `transform` is only a guess."""

    transform: Transform
    problem: str = ""
