"""Simulated inputs in three sizes, in memory and as files, for timing every call and command."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

import cellweave
from cellweave.engine import Cells
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.nucleus import simulate_nucleus
from cellweave.evaluation.render import render, render_masks
from cellweave.evaluation.tissue import simulate_tissue

# Cells a section and sections; cells a frame and frames; a nucleus's frames and pixels a side.
SIZES = {
    "Tiny": ((20, 3), (20, 3), (3, 64)),
    "Usual": ((1000, 5), (300, 10), (10, 256)),
    "Tenfold": ((10_000, 5), (3000, 10), (10, 810)),
}


class Case:
    """Sections are not turned, since the peers need them aligned."""

    def __init__(self, size: str, folder: Path) -> None:
        sections, lapse, nucleus = SIZES[size]
        self.folder, self._outputs = folder, 0
        self.tissue, self.culture = simulate_tissue(*sections), simulate_timelapse(*lapse)
        self.section_masks = render_masks(self.tissue)
        self.masks, self.images, _ = render(self.culture)
        self.nucleus = simulate_nucleus(*nucleus)
        self.pair, self.frame_pair = (
            [Cells(made.points[rows], made.cells["area"].to_numpy()[rows]) for rows in map(made.rows, (0, 1))]
            for made in (self.tissue, self.culture)
        )
        self.stranger = Cells(simulate_tissue(sections[0], 1, seed=1).points)
        self.tissue.cells.to_csv(folder / "sections.csv", index=False)
        self.culture.truth.to_csv(folder / "truth.csv", index=False)
        stacks = {"sections": self.section_masks, "masks": self.masks, "images": self.images}
        for name, stack in (stacks | {"nucleus": self.nucleus.images}).items():
            (folder / name).mkdir()
            for index, frame in enumerate(stack):
                tifffile.imwrite(folder / name / f"{index:02}.tif", frame, compression="zlib")
        self.stack = cellweave.link_sections(folder / "sections")
        self.lineage = cellweave.link_timelapse(folder / "masks")
        self.stack.save(folder / "stack")
        self.lineage.save(folder / "lineage")
        self.lineage.export("ctc", folder / "ctc")
        self._write_truth(folder / "truth")
        self.stack.links.iloc[:1, :4].assign(action="forbid").to_csv(folder / "corrections.csv", index=False)

    def _write_truth(self, folder: Path) -> None:
        """In the layout of the Cell Tracking Challenge."""
        truth = self.culture.links.assign(probability=1.0)
        cellweave.Tracks.from_links(self.culture.cells, truth, {}).export(
            "ctc", folder / "TRA", masks=self.masks
        )
        for file in list((folder / "TRA").glob("[!.]*")):
            file.rename(file.with_name(file.name.replace("mask", "man_track").replace("res_", "man_")))

    def output(self, suffix: str = "") -> Path:
        """A new name, so that no run reuses the one before it."""
        self._outputs += 1
        return self.folder / f"output-{self._outputs}{suffix}"

    @cached_property
    def matched(self) -> tuple[np.ndarray, np.ndarray]:
        """Partners in two warped sections."""
        made = simulate_tissue(len(self.pair[0]), 2, warp=1)
        ends = (made.links[f"{end}_label"].to_numpy() - 1 for end in ("source", "target"))
        return tuple(made.points[made.rows(frame)][rows] for frame, rows in enumerate(ends))

    @cached_property
    def transform(self) -> cellweave.Transform:
        return cellweave.fit_transform(*self.matched)

    @cached_property
    def marked(self) -> pd.DataFrame:
        return self.stack.cells.assign(intensity=1.0)

    @cached_property
    def marked_stack(self) -> cellweave.Tracks:
        return cellweave.link_sections(self.marked[["frame", "label", "y", "x", "area", "intensity"]])
