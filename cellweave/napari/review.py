"""A walk through a result's doubtful links, and the verdicts given on the way. It knows nothing of Qt."""

import numpy as np
import pandas as pd

from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.corrections import ENDS, correct
from cellweave.report.content import doubtful_links
from cellweave.transforms.fitting import fit_affine

_GUIDING_LINKS = 10
_NEIGHBOURS = 30

Link = tuple[int, int]  # rows of the cells


class Review:
    """The link under review is one of the selected cells', or with none selected the queue's."""

    def __init__(self, tracks: Tracks) -> None:
        self.tracks, self.place = tracks, 0
        self.queue = doubtful_links(tracks)
        # Debris is a cell paired with itself.
        self.verdicts: dict[Link, str] = {}
        self.selected: list[int] = []
        self._offered = self.queue[:0]

    def select(self, cells: list[int]) -> None:
        """One cell offers its links, the one into it first. Two offer the link between them."""
        into, out = (np.isin(ends, cells) for ends in (self.tracks.target, self.tracks.source))
        offered = [into, out] if len(cells) == 1 else [into & out & (len(cells) == 2)]
        self.selected, self._offered = cells, np.concatenate(list(map(np.flatnonzero, offered)))

    def offer_next(self) -> None:
        self._offered = np.roll(self._offered, -1)

    @property
    def _row(self) -> int | None:
        rows = self._offered if self.selected else self.queue[self.place :]
        return rows[0] if len(rows) else None

    @property
    def link(self) -> Link | None:
        row = self._row
        return None if row is None else (int(self.tracks.source[row]), int(self.tracks.target[row]))

    def step(self, by: int) -> None:
        self.place = (self.place + by) % max(len(self.queue), 1)

    def judge(self, link: Link, action: str) -> None:
        """A second verdict replaces the first, and is then the one that is undone first."""
        self.verdicts.pop(link, None)
        self.verdicts[link] = action

    def key(self, row: int) -> tuple[int, int]:
        """A cell's frame and label."""
        return int(self.tracks.cells["frame"].iloc[row]), int(self.tracks.cells["label"].iloc[row])

    def describe(self) -> str:
        if self.link is None:
            return "The selection has no link, or no single one." if self.selected else "No doubtful links."
        source, target = ("frame {}, label {}".format(*self.key(row)) for row in self.link)
        probability = self.tracks.links["probability"].to_numpy()[self._row]
        verdict = {None: "", "force": ", accepted", "forbid": ", rejected"}[self.verdicts.get(self.link)]
        title = f"Doubtful link {self.place + 1:,} of {len(self.queue):,}"
        if self.selected:
            title = "Selected link" + (f", one of {len(self._offered)}" if len(self._offered) > 1 else "")
        return f"{title}\nfrom {source}\nto {target}\nprobability {probability:.2f}{verdict}"

    def solve(self) -> Tracks:
        """The result with every verdict applied."""
        rows = [(*self.key(a), *self.key(b), action) for (a, b), action in self.verdicts.items()]
        return correct(self.tracks, pd.DataFrame(rows, columns=[*ENDS, "action"]))

    def counterparts(self, link: Link) -> np.ndarray:
        """The target and the cells around it, as rows of (z,) y, x, carried back into the source's frame.

        They move as the links nearby did, so that the link can be judged even between turned sections.
        """
        source, target = link
        frames, points = self.tracks.cells["frame"].to_numpy(), self.tracks.cells[self.tracks.axes].to_numpy()
        later = np.arange(frames.searchsorted(frames[target]), frames.searchsorted(frames[target], "right"))
        later = later[later != target]
        distance = np.square((points[later] - points[target]) * self.tracks.spacing).sum(axis=1)
        later = earlier = later[distance.argsort()[:_NEIGHBOURS]]
        while (onward := (earlier >= 0) & (frames[earlier] > frames[source])).any():
            earlier = np.where(onward, self.tracks.forest.previous[earlier], earlier)
        guides = np.flatnonzero((earlier >= 0) & (frames[earlier] == frames[source]))[:_GUIDING_LINKS]
        moved = points[[target, *later]].astype(np.float64)
        if len(guides):
            start, end = points[later[guides]], points[earlier[guides]]
            matrix = fit_affine(start[:, -2:], end[:, -2:], np.ones(len(guides)))
            moved[:, :-2] += (end - start).mean(axis=0)[:-2]
            moved[:, -2:] = moved[:, -2:] @ matrix[:, :2].T + matrix[:, 2]
        return moved
