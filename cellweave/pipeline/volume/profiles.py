"""What a reconstruction knows of each profile, block by block: its place, its markers and its link."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cellweave.io.records import (
    Beside,
    Chosen,
    Computed,
    Held,
    Record,
    read,
)
from cellweave.pipeline.graph.blocks import PREVIOUS, Block, Blocks, extent
from cellweave.pipeline.graph.excerpt import CELL_ID
from cellweave.pipeline.volume.layout import Layout
from cellweave.pipeline.volume.markers import Section, Stains, section_levels
from cellweave.pipeline.work.runner import Runner
from cellweave.transforms import Transform

# Columns that the blocks gain.
PLACES = {axis: f"_cellweave_aligned_{axis}" for axis in "zyx"}
LEVEL = "_cellweave_level_{}"  # of the first marker of each section, the second, ...
FILLED = "_cellweave_filled"  # the volume in the gap that the link into a profile crosses


def points_of(table: Record, names: Sequence[str]) -> np.ndarray:
    return np.column_stack(list(read(table, names).values())).astype(np.float64, copy=False)


def with_ids(blocks: Blocks, ids: np.ndarray | None) -> Blocks:
    """With each profile's cell, which is its track unless `ids` says otherwise."""
    if ids is None:
        return blocks.beside(Chosen(own.table, {CELL_ID: "track_id"}) for own in blocks.parts)
    cut = [ids[own.rows.start : own.rows.stop] for own in blocks.parts]
    parts = [
        own._replace(ids=extent(own.rows, held[:0], held)[1])
        for own, held in zip(blocks.parts, cut, strict=True)
    ]
    return replace(blocks, parts=parts).beside(Held({CELL_ID: own}) for own in cut)


def place_profiles(
    blocks: Blocks,
    layout: Layout,
    transforms: Sequence[Transform],
    sections: list[Section],
    values: Sequence[str] | None,
    runner: Runner,
) -> tuple[Blocks, list[Stains]]:
    """With their `PLACES` and `LEVEL`s, and what each section's levels are of."""

    def call(block: Block) -> partial:
        frames = slice(block.frames.start, block.frames.stop)
        own = [section.absolute() if runner.cluster else section for section in sections[frames]]
        return partial(
            _place, replace(blocks, parts=[block]), transforms[frames], min(layout.pixel), own, values
        )

    def depths(block: Block) -> Record:
        frames = slice(block.frames.start, block.frames.stop)
        column = partial(np.repeat, layout.z[frames], np.diff(blocks.start)[frames])
        return Computed(PLACES["z"], "float64", len(block.rows), column)

    placed = runner.run(list(map(call, blocks.parts)), "Aligning")
    stains = [own for record in placed for own in record["stains"]]
    return blocks.beside(map(Beside, map(depths, blocks.parts), placed)), stains


def _place(
    blocks: Blocks,
    transforms: Sequence[Transform],
    step: float,
    sections: list[Section],
    values: Sequence[str] | None,
) -> dict[str, Any]:
    block, stains = blocks.parts[0], []
    columns = read(block.table, blocks.kinds)
    cells, points = (
        pd.DataFrame(columns, pd.RangeIndex(block.rows.start, block.rows.stop), copy=False),
        points_of(columns, "yx"),
    )
    found: dict[str, Any] = {PLACES[axis]: np.empty(len(points)) for axis in "yx"}
    for (_, rows), transform, section in zip(blocks.frames_of(block), transforms, sections, strict=True):
        found[PLACES["y"]][rows], found[PLACES["x"]][rows] = (transform(points[rows]) * step).T
        own, levels = section_levels(section, cells.iloc[rows], values)
        stains.append(own)
        for name, level in zip(map(LEVEL.format, range(len(levels))), levels, strict=True):
            if name not in found:
                found[name] = np.full(len(points), np.nan)
            found[name][rows] = level
    return found | {"stains": stains}


def measure_links(blocks: Blocks, layout: Layout, runner: Runner) -> tuple[Blocks, np.ndarray]:
    """With what is `FILLED`, and the median length of the links into each section."""
    found = runner.run([partial(_measure, blocks.around(own), own, layout) for own in blocks.parts])
    residuals = np.array([length for own in found for length in own["residuals"]])
    return blocks.beside(Chosen(own, {FILLED: FILLED}) for own in found), residuals


def _measure(blocks: Blocks, block: Block, layout: Layout) -> dict[str, Any]:
    names = [PLACES["y"], PLACES["x"], "area"]
    target = np.flatnonzero((previous := block.table[PREVIOUS]) >= 0)
    rows = previous[target], target + block.rows.start
    (*start, one), (*end, other) = (blocks.take(own, names).values() for own in rows)
    first, second = map(blocks.frame, rows)
    lengths = np.sqrt((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2)
    # Where a link crosses a gap, the cell is taken to fill it.
    gap = layout.z[second] - layout.z[first] - (layout.thickness[first] + layout.thickness[second]) / 2
    areas = [layout.areas(*own) * np.prod(layout.pixel) for own in ((one, first), (other, second))]
    filled = np.zeros(len(previous))
    filled[target] = gap * (areas[0] + areas[1]) / 2
    return {FILLED: filled, "residuals": median_lengths(lengths, second, block.frames)}


def median_lengths(lengths: np.ndarray, section: np.ndarray, sections: range) -> list[float]:
    """Of the links into each section, or NaN."""
    order = section.argsort(kind="stable")
    parts = np.split(lengths[order], section[order].searchsorted(sections[1:]))[: len(sections)]
    return [float(np.median(own)) if len(own) else np.nan for own in parts]
