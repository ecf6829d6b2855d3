"""From a stack and its first links to every cell's embedding. Importing this imports torch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from cellweave._runtime import thread_map
from cellweave.errors import InputError
from cellweave.features.descriptors.table import family_of
from cellweave.features.spoil import spoil
from cellweave.models.embedder import FEWEST_LINKS, FOLDS, Appearance, Embedder, cross_fit, embed
from cellweave.models.inputs import FeatureSpace
from cellweave.models.training import Examples
from cellweave.models.transformer import Architecture
from cellweave.pipeline.appearance.description import Describer, read_with_mask
from cellweave.pipeline.appearance.settings import PRESETS, Crop, EmbedSettings, Preset
from cellweave.pipeline.inputs.frames import Frames
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.work.runner import Runner

_CONFIDENT, _RIVALS = 0.8, 6
_SAMPLE_CELLS, _SPOILED_CELLS = 5000, 1000


class NothingToLearnError(Exception):
    """The input is sound, but gives no embedding."""


@dataclass(frozen=True)
class PairEmbeddings:
    """Gives two frames' embeddings by the network that has not trained on the links between them."""

    start: np.ndarray
    folds: list[Appearance]

    def __call__(self, source: int, target: int) -> tuple[Appearance, Appearance]:
        mean, log_variance = self.folds[source % len(self.folds)]
        before, after = (slice(*self.start[index : index + 2]) for index in (source, target))
        return (mean[before], log_variance[before]), (mean[after], log_variance[after])

    @property
    def log_variance(self) -> np.ndarray:
        """Every cell's, averaged over the networks."""
        return np.mean([log_variance for _, log_variance in self.folds], axis=0)


class Learned(NamedTuple):
    embedder: Embedder
    embeddings: PairEmbeddings
    summary: str


class Learner:
    """Describes a stack's cells, and embeds them with a new model (`learn`) or a saved one (`reuse`)."""

    def __init__(self, frames: Frames, settings: EmbedSettings, runner: Runner) -> None:
        self.frames, self.settings, self.runner, self.threads = frames, settings, runner, runner.threads
        self.preset = settings.preset if isinstance(settings.preset, Preset) else PRESETS[settings.preset]
        crop = self.preset.crop
        if settings.model:
            self.saved = Embedder.load(settings.model)
            crop = Crop(*self.saved.recipe["crop"]) if self.saved.recipe["crop"] else None
        self.describer = Describer(None if frames.images is None else crop, settings.resnet_weights)

    def learn(self, tracks: Tracks) -> Learned:
        source, target = self._confident_links(tracks)
        sample = self._sample(_SAMPLE_CELLS, range(len(self.frames)))
        tables = dict(zip(sample, self._each(self._table, sample, "Sampling"), strict=True))
        architecture = Architecture(**dict.fromkeys(self.preset.without, False))
        space = self._fit_space(list(tables.values()), architecture)
        features = self._features(
            lambda index: space(tables[index] if index in tables else self._table(index))
        )
        originals, copies = self._spoiled_copies(space, tables)
        spoiled = np.column_stack([originals, len(features) + np.arange(len(copies))])
        networks = cross_fit(
            np.concatenate([features, copies]),
            Examples(source, target, self._rivals(tracks)[target], spoiled),
            self._frame_of(source) % FOLDS,
            space.widths,
            architecture,
            steps=self.preset.steps,
            seed=self.settings.seed,
            threads=self.threads,
        )
        embedder = Embedder(space, networks, {"crop": self.describer.crop})
        families = ", ".join(dict.fromkeys(map(family_of, space.columns)))
        summary = f"Learned the cells' looks from {len(source):,} confident links ({families})."
        return Learned(embedder, PairEmbeddings(self.start, self._embed(embedder, features)), summary)

    def reuse(self) -> Learned:
        """None of the saved networks has seen this stack, so their embeddings are joined end to end."""

        def features(index: int) -> np.ndarray:
            table = self._table(index)
            missing = [column for column in self.saved.space.columns if column not in table]
            if missing and len(table.columns):
                raise InputError(
                    f"{self.settings.model} needs {missing[0]}, which this input lacks: give the same kind "
                    "of input that it was trained on (images, channels, 2D or 3D), or train anew with --embed"
                )
            return self.saved.space(table)

        folds = PairEmbeddings(self.start, self._embed(self.saved, self._features(features)))
        joined = np.hstack([mean for mean, _ in folds.folds]), folds.log_variance
        return Learned(self.saved, PairEmbeddings(self.start, [joined]), "Used the saved embedding model.")

    @cached_property
    def start(self) -> np.ndarray:
        """Each frame's first row among all cells, then their number."""
        return np.cumsum([0, *map(len, thread_map(self.frames.cells, range(len(self.frames)), self.threads))])

    def _frame_of(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.start, rows, "right") - 1

    def _each(self, function: Callable[[int], Any], indices: Sequence[int], title: str) -> list[Any]:
        return list(self.runner.watch(thread_map(function, indices, self.threads), len(indices), title))

    def _table(self, index: int) -> pd.DataFrame:
        frame, mask = read_with_mask(self.frames, index)
        return self.describer(frame, mask, frame.image)

    def _features(self, of_frame: Callable[[int], np.ndarray]) -> np.ndarray:
        return np.concatenate(self._each(of_frame, range(len(self.frames)), "Describing"))

    def _embed(self, embedder: Embedder, features: np.ndarray) -> list[Appearance]:
        return list(thread_map(partial(embed, features=features), embedder.networks, self.threads))

    def _sample(self, cells: int, among: Iterable[int]) -> list[int]:
        """Frames that are spread evenly and hold about that many cells."""
        counts = np.diff(self.start)
        filled = [index for index in among if counts[index]]
        stride = max(round(counts[filled].sum() / cells), 1)
        return filled[min(stride, len(filled)) // 2 :: stride]

    def _confident_links(self, tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
        """The source and target rows of likely links between neighbouring frames, divisions aside."""
        source, target = tracks.source, tracks.target
        chosen = (self._frame_of(target) == self._frame_of(source) + 1) & (np.bincount(source)[source] == 1)
        chosen &= tracks.links["probability"].to_numpy() >= _CONFIDENT
        if chosen.sum() < FEWEST_LINKS:
            raise NothingToLearnError(
                f"learning needs {FEWEST_LINKS} confident links, and has {chosen.sum()}"
            )
        return source[chosen], target[chosen]

    def _fit_space(self, tables: list[pd.DataFrame], architecture: Architecture) -> FeatureSpace:
        families: dict[str, list[str]] = {}
        for column in dict.fromkeys(column for table in tables for column in table):
            if family_of(column) not in self.preset.omitted:
                families.setdefault(family_of(column), []).append(column)
        space = FeatureSpace.fit(tables, families, plain=not architecture.family_tokens)
        if not space.columns:
            raise NothingToLearnError("all cells look the same")
        return space

    def _rivals(self, tracks: Tracks) -> np.ndarray:
        """Each cell's nearest neighbours, which compete for its links. In a sparse frame, any other cells."""
        points = tracks.common_cells[tracks.axes].to_numpy() * tracks.spacing
        rivals = np.random.default_rng(self.settings.seed).integers(len(points), size=(len(points), _RIVALS))
        for begin, end in pairwise(self.start):
            if (count := min(end - begin - 1, _RIVALS)) > 0:
                nearest = cKDTree(points[begin:end]).query(points[begin:end], list(range(2, count + 2)))[1]
                rivals[begin:end, :count] = begin + nearest
        return rivals

    def _spoiled_copies(self, space: FeatureSpace, tables: dict[int, pd.DataFrame]) -> tuple[np.ndarray, ...]:
        """The rows of some cells, and their features after deliberate damage."""

        def spoil_frame(index: int) -> np.ndarray:
            frame, mask = read_with_mask(self.frames, index)
            rng = np.random.default_rng([self.settings.seed, index])
            copy = self.describer(frame, *spoil(mask, frame.image, rng)) if mask.any() else tables[index]
            return space(copy, tables[index])

        sample = self._sample(_SPOILED_CELLS, tables)
        rows = np.concatenate([np.arange(*self.start[index : index + 2]) for index in sample])
        return rows, np.concatenate(self._each(spoil_frame, sample, "Sampling"))
