"""Take out the warps that are too fine for a sample of the tracks, by all the links.

Sections are warped independently, so a cell belongs at the mean of where the sections around it would put
it. One sweep down the stack and one up each carry such a mean from section to section along the links:

    mean = (own place + weight * the partner's mean) / (1 + weight)

`weight` counts the sections so far, and fades. What moves a section is a field fitted to those shifts.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np

from cellweave.io.records import Record
from cellweave.pipeline.graph.blocks import PREVIOUS, Block, Blocks
from cellweave.pipeline.volume.fine_field import Field, Lattice, fit_field
from cellweave.pipeline.volume.profiles import points_of
from cellweave.pipeline.work.runner import Runner
from cellweave.transforms import Transform

# The mean is of about twice this many sections. More would let the links' own noise build up.
_WINDOW = 16
_HELD_SECTIONS = 5
_FEWEST_LINKS = 32
_NEXT = "next"


@dataclass(frozen=True)
class FineTransforms(Sequence[Transform]):
    """One a section. The fields of a large stack lie on disk, and each is read when it is asked for."""

    coarse: Sequence[Transform]
    sweeps: Sequence[tuple[Record, ...]]

    def __len__(self) -> int:
        return len(self.coarse)

    @overload
    def __getitem__(self, index: int) -> Transform: ...
    @overload
    def __getitem__(self, index: slice) -> "FineTransforms": ...
    def __getitem__(self, index: int | slice) -> "Transform | FineTransforms":
        if isinstance(index, slice):
            return FineTransforms(self.coarse[index], self.sweeps[index])
        if not (found := [own for own in self.sweeps[index] if own]):
            return self.coarse[index]
        level, total = min(own["level"] for own in found), 1 + sum(own["weight"] for own in found)
        fields = [Field(own["lattice"], own["level"], own["nodes"] * own["weight"]) for own in found]
        nodes = np.sum([field.at_level(level).nodes for field in fields], axis=0) / total
        return self.coarse[index].then(Field(found[0]["lattice"], level, nodes).transform())


def remove_fine_warps(
    blocks: Blocks, coarse: list[Transform], block: np.ndarray, runner: Runner
) -> FineTransforms:
    """`coarse` has aligned the sections that share a number in `block`."""
    calls = [
        partial(_prepare, blocks.around(own), own, coarse[own.frames.start : own.frames.stop])
        for own in blocks.parts
    ]
    placed = runner.run(calls)
    lattices = [own for record in placed for own in record["lattices"]]
    down, up = runner.run([partial(_sweep, blocks.beside(placed), lattices, block, way) for way in (1, -1)])
    return FineTransforms(coarse, list(zip(down, up[::-1], strict=True)))


def _prepare(blocks: Blocks, part: Block, coarse: list[Transform]) -> dict[str, Any]:
    """Each cell's place so far and the row that it links to, or -1; and each section's lattice."""
    points, following = points_of(part.table, "yx"), np.full(len(part.rows), -1)
    for other in (own for own in blocks.parts if own.rows.stop > part.rows.start):
        previous = other.table[PREVIOUS] - part.rows.start
        inside = np.flatnonzero((previous >= 0) & (previous < len(part.rows)))
        following[previous[inside]] = inside + other.rows.start
    linked, lattices = (following >= 0) | (part.table[PREVIOUS] >= 0), []
    for (_, rows), move in zip(blocks.frames_of(part), coarse, strict=True):
        points[rows] = move(points[rows])
        lattices.append(Lattice.over(points[rows][linked[rows]]) if linked[rows].any() else None)
    return {"y": points[:, 0], "x": points[:, 1], _NEXT: following, "lattices": lattices}


def _sweep(blocks: Blocks, lattices: list[Lattice], block: np.ndarray, way: int) -> Iterator[Record]:
    """For each section in turn, the field from its places to its partners' means, and their weight."""
    recent: deque[tuple[int, np.ndarray, float]] = deque(maxlen=_HELD_SECTIONS)
    for part in blocks.parts[::way]:
        places, partners = points_of(part.table, "yx"), part.table[PREVIOUS if way > 0 else _NEXT]
        for section, rows in list(blocks.frames_of(part))[::way]:
            points, partner = places[rows], partners[rows]
            linked, goals, weight = [], [], 0.0
            for other, means, count in (own for own in recent if block[own[0]] == block[section]):
                first = blocks.start[other]
                linked.append(own := np.flatnonzero((partner >= first) & (partner < first + len(means))))
                goals.append(means.take(partner[own] - first, axis=0))
                weight += len(own) * count * (1 - 1 / _WINDOW)
            if (links := sum(map(len, linked))) < _FEWEST_LINKS:
                weight = 0.0
                yield {}
            else:
                start, weight = points.take(np.concatenate(linked), axis=0), weight / links
                field = fit_field(lattices[section], start, np.concatenate(goals) - start)
                points = points + field.at(points) * (weight / (1 + weight))
                yield field._asdict() | {"nodes": field.nodes.astype(np.float32), "weight": weight}
            if block[section] >= 0:
                recent.append((section, points, 1 + weight))
