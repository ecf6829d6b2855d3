"""A walk through a result's doubtful links, and the verdicts given on the way. It knows nothing of Qt."""

import numpy as np

from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.corrections import correct
from cellweave.report.content import doubtful_links
from cellweave.transforms.fitting import fit_affine

_GUIDING_LINKS = 10
_NEIGHBOURS = 30

Link = tuple[int, int]  # rows of the cells


class Review:
    def __init__(self, tracks: Tracks) -> None:
        self.tracks, self.place = tracks, 0
        self.queue = doubtful_links(tracks)
        self.verdicts: dict[Link, bool] = {}

    @property
    def link(self) -> Link | None:
        if not len(self.queue):
            return None
        row = self.queue[self.place]
        return int(self.tracks.source[row]), int(self.tracks.target[row])

    def step(self, by: int) -> None:
        self.place = (self.place + by) % max(len(self.queue), 1)

    def key(self, row: int) -> tuple[int, int]:
        """A cell's frame and label."""
        return int(self.tracks.cells["frame"].iloc[row]), int(self.tracks.cells["label"].iloc[row])

    def describe(self) -> str:
        if self.link is None:
            return "No doubtful links."
        source, target = ("frame {}, label {}".format(*self.key(row)) for row in self.link)
        probability = self.tracks.links["probability"].iloc[self.queue[self.place]]
        verdict = {None: "", True: ", accepted", False: ", rejected"}[self.verdicts.get(self.link)]
        return (
            f"Doubtful link {self.place + 1:,} of {len(self.queue):,}\n"
            f"from {source}\nto {target}\nprobability {probability:.2f}{verdict}"
        )

    def solve(self) -> Tracks:
        """The result with every verdict applied."""
        forced, forbidden = (
            [(*self.key(a), *self.key(b)) for (a, b), accepted in self.verdicts.items() if accepted is kind]
            for kind in (True, False)
        )
        return correct(self.tracks, forced=forced, forbidden=forbidden)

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
