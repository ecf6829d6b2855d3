"""Pairs of sections with known links: the real sets, and simulations of what they lack."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bench.data import data_folder
from bench.orderly_cases import TISSUES, orderly_case
from bench.scores import LINK, as_table, score
from bench.section_cases import ultraplex_case
from cellweave.engine import Cells, Match, match
from cellweave.evaluation.tissue import THICK, simulate_tissue


class Case(NamedTuple):
    source: Cells
    target: Cells
    partner: np.ndarray  # each source's true target; -1 for none, and -2 where the truth does not say
    judged: np.ndarray  # the targets of which the truth speaks
    prior: np.ndarray | None = None

    def match(self, **options: Any) -> Match:
        return match(self.source, self.target, prior=self.prior, **options)

    def count(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The right, wrong and missed links."""
        known = np.flatnonzero(self.partner > -2)
        sides = (0, known + 1, 1, self.partner[known] + 1), (0, 0, 1, np.flatnonzero(self.judged) + 1)
        truth = pd.concat(as_table(*side) for side in sides)
        scores = score(truth, as_table(0, source + 1, 1, target + 1))
        missed = scores["missed_links"]
        return np.array([np.count_nonzero(self.partner >= 0) - missed, scores["wrong_links"], missed])


def f1(counts: np.ndarray) -> float:
    return float(2 * counts[0] / max(counts[0] + counts.sum(), 1))


def from_tables(cells: pd.DataFrame, truth: pd.DataFrame, spans: Iterable[Any] | None = None) -> list[Case]:
    frames, cases = dict(list(cells.groupby("frame"))), []
    for span in spans or pairwise(frames):
        tables = [frames[frame] for frame in span]
        rows = truth[(truth.source_frame == span[0]) & (truth.target_frame == span[1])]
        source, target = (
            pd.Index(table.label).get_indexer(rows[f"{end}_label"])
            for table, end in zip(tables, ("source", "target"), strict=True)
        )
        partner = np.full(len(tables[0]), -2)
        partner[source[source >= 0]] = target[source >= 0]
        sides = (Cells(t[[axis for axis in "zyx" if axis in t]], t.get("area")) for t in tables)
        cases.append(Case(*sides, partner, np.isin(np.arange(len(tables[1])), target)))
    return cases


def from_points(source: Cells, target: Cells, ours: np.ndarray, theirs: np.ndarray) -> Case:
    """`ours` and `theirs` name the cells, so that partners have the same name."""
    return Case(source, target, pd.Index(theirs).get_indexer(ours), np.ones(len(theirs), bool))


def real_tables(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    folder = data_folder(f"sections/{name}")
    truth = pd.DataFrame(columns=LINK)
    known = (folder / "truth.csv").exists()
    return pd.read_csv(folder / "cells.csv"), pd.read_csv(folder / "truth.csv") if known else truth


def real(name: str, spans: Iterable[Any] | None = None) -> list[Case]:
    return from_tables(*real_tables(name), spans)


def embryos() -> list[Case]:
    """Different animals. The prior is the rotation, scale and shift that fit the true links best."""

    def posed(case: Case) -> Case:
        ours, theirs = (points - points.mean(axis=0) for points in (case.source.points, case.target.points))
        left, _, right = np.linalg.svd(ours.T @ theirs[case.partner])
        scale = np.linalg.norm(theirs) / np.linalg.norm(ours)
        return case._replace(prior=ours @ left @ right * scale + case.target.points.mean(axis=0))

    return [posed(case) for case in real("embryos")]


def ultraplex(name: str, seed: int = 20, sized: bool = True) -> list[Case]:
    cells, truth, _ = ultraplex_case(name, seed)
    return from_tables(cells if sized else cells.drop(columns="area"), truth)


def orderly(kind: str, unrelated: bool = False, seeds: int = 8) -> list[Case]:
    return [from_tables(*orderly_case(kind, seed, unrelated))[0] for seed in range(seeds)]


def thick(warp: float, jitter: float) -> list[Case]:
    damage = {"thickness": THICK, "turn": True, "mirror": 0.3, "warp": warp, "jitter": jitter}
    tissues = (simulate_tissue(1000, 2, seed=seed, **damage) for seed in range(20, 30))
    return [from_tables(tissue.cells, tissue.truth)[0] for tissue in tissues]


def spacing(points: np.ndarray) -> float:
    """The median distance to the nearest neighbour."""
    return float(np.median(KDTree(points).query(points[:: len(points) // 5000 + 1], [2])[0]))


def any_turn(rng: np.random.Generator, dimensions: int = 2) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(dimensions, dimensions)))[0]


def _repel(points: np.ndarray, movable: np.ndarray, rounds: int = 6) -> np.ndarray:
    """Push apart the points that are nearer than 0.9."""
    for _ in range(rounds):
        distance, near = KDTree(points).query(points, range(2, 6), distance_upper_bound=0.9)
        away = points[:, None] - points[near % len(points)]
        push = (0.9 / distance.clip(1e-9, 0.9) - 1)[..., None] * away
        points = points + 0.5 * push.sum(axis=1) * movable[:, None]
    return points


def tumour(count: int = 13_000, seed: int = 0, turned: bool = False, continuing: float = 0.4) -> Case:
    """Packed cells, of which some continue, with noise of an eighth of the spacing, under a smooth warp."""
    rng, side = np.random.default_rng(seed), count**0.5
    first = _repel(rng.uniform(0, side, (count, 2)), np.ones(count, bool))
    # A cell that ends leaves room for another near its place.
    new = rng.random(count) >= continuing
    second = _repel(first + new[:, None] * rng.normal(0, 1, first.shape), new)
    second += rng.normal(0, spacing(first) / 8, first.shape)
    waves = np.exp(1j * rng.uniform(0, 2 * np.pi, 4)) * 2 * np.pi / rng.uniform(50, 120, 4)
    second += np.sin(second @ [waves.real, waves.imag] + rng.uniform(0, 7, 4)) @ rng.normal(0, 0.2, (4, 2))
    second = second @ any_turn(rng) if turned else second + rng.uniform(-3, 3, 2)
    size = rng.lognormal(0, 0.3, count)
    later = np.where(new, rng.permutation(size), size) * rng.lognormal(0, 0.3, count)
    names = np.arange(count)
    return from_points(Cells(first, size), Cells(second, later), names, names + count * new)


def shell(seed: int, unrelated: bool = False, count: int = 600) -> Case:
    """Packed cells on a dome in 3D, as in a meristem."""
    rng, radius = np.random.default_rng(seed), (count / (2 * np.pi)) ** 0.5

    def dome() -> np.ndarray:
        points = rng.normal(size=(count, 3))
        for _ in range(25):
            points[:, 0] = abs(points[:, 0])
            points *= radius / np.linalg.norm(points, axis=1, keepdims=True)
            points = _repel(points, np.ones(count, bool), 1)
        return points + rng.normal(0, 0.05, points.shape)

    first, names = dome(), np.arange(count)
    second = dome() if unrelated else first + rng.normal(0, 0.06, first.shape)
    return from_points(Cells(first), Cells(second @ any_turn(rng, 3)), names, names + count * unrelated)


def rescaled(seed: int, scale: Any, found: float = 0.5) -> Case:
    """Scattered cells. The source shows the share `found` of them; `scale` stretches the target's axes."""
    rng, dimensions = np.random.default_rng(seed), len(scale)
    points = rng.uniform(0, 1000 ** (1 / dimensions), (1000, dimensions))
    kept, turn = np.flatnonzero(rng.random(1000) < found), np.eye(dimensions)
    turn[-2:, -2:] = any_turn(rng)
    target = (points + rng.normal(0, 0.04, points.shape)) @ turn * scale
    return from_points(Cells(points[kept]), Cells(target), kept, np.arange(1000))


def clusters(seed: int) -> Case:
    """Islands of 40 cells, far apart."""
    rng, names = np.random.default_rng(seed), np.arange(2400)
    points = np.repeat(rng.random((60, 2)), 40, axis=0) + rng.normal(0, 0.002, (2400, 2))
    moved = (points + rng.normal(0, 0.00004, points.shape)) @ any_turn(rng)
    return from_points(Cells(points), Cells(moved), names, names)


def pieces(seed: int) -> Case:
    """A section in four quarters, each mounted anywhere and at any angle."""
    rng, names = np.random.default_rng(seed), np.arange(1000)
    points = rng.uniform(-16, 16, (1000, 2))
    quarter = (points > 0) @ [1, 2]
    turns, places = np.array([any_turn(rng) for _ in range(4)]), 60 * np.arange(4)[:, None]
    moved = (
        np.einsum("ni,nij->nj", points + rng.normal(0, 0.03, points.shape), turns[quarter]) + places[quarter]
    )
    return from_points(Cells(points), Cells(moved), names, names)


def stained(seed: int) -> Case:
    """Very thick sections, with an embedding that tells cells apart a little."""
    tissue = simulate_tissue(400, 2, seed=seed, thickness=0.65, turn=True, warp=0.5, jitter=0.2)
    case, rng = from_tables(tissue.cells, tissue.truth)[0], np.random.default_rng(seed)
    ours, theirs = (rng.normal(size=(len(side), 8)) for side in case[:2])
    theirs[case.partner[case.partner >= 0]] = ours[case.partner >= 0]
    theirs += rng.normal(0, 0.5, theirs.shape)
    source, target = (Cells(c.points, c.size, e) for c, e in zip(case[:2], (ours, theirs), strict=True))
    return case._replace(source=source, target=target)


RELATED: dict[str, Callable[[], list[Case]]] = {
    "given": partial(ultraplex, "given"),
    "torn": partial(ultraplex, "torn"),
    "dirty": partial(ultraplex, "dirty"),
    "no sizes": partial(ultraplex, "torn", sized=False),
    "cones": partial(real, "cones"),
    "cellreg": partial(real, "cellreg"),
    "embryos": embryos,
    "fish": partial(real, "fish"),
    "thick": partial(thick, 0.5, 0.05),
    "thick, ragged": partial(thick, 1.0, 0.15),
    "tumour": lambda: [tumour(seed=seed, turned=seed > 0) for seed in range(2)],
    "tumour, thin": lambda: [tumour(6000, seed, True, 0.6) for seed in range(2)],
    "shells": lambda: [shell(seed) for seed in range(4)],
    "islands": lambda: [clusters(seed) for seed in range(2)],
    "pieces": lambda: [pieces(seed) for seed in range(4)],
    "rescaled": lambda: [rescaled(seed, (s, s)) for seed, s in enumerate((0.25, 0.7, 1, 1.4, 4))],
    "rescaled in z": lambda: [rescaled(seed, (s, 1.2, 1.2), 0.8) for seed, s in enumerate((0.3, 0.7, 2, 4))],
    "embedded": lambda: [stained(seed) for seed in range(6)],
    **{kind: partial(orderly, kind) for kind in TISSUES},
}
UNRELATED: dict[str, Callable[[], list[Case]]] = {
    **{kind: partial(orderly, kind, unrelated=True) for kind in TISSUES},
    "cones": partial(real, "cones", [(4, 1), (0, 3)]),
    "shells": lambda: [shell(seed, unrelated=True) for seed in range(8)],
}


@cache
def cases(name: str, related: bool = True) -> list[Case]:
    return (RELATED if related else UNRELATED)[name]()
