"""Small simulated time-lapses that each need one cue. A case is a table of cells and its true links."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bench.scores import LINK


def as_case(
    points: np.ndarray, rng: np.random.Generator, **columns: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From (frames, cells, 2) positions and (frames, cells) columns. Labels are shuffled in each frame."""
    frames, count = points.shape[:2]
    label = rng.permuted(np.tile(np.arange(1, count + 1), (frames, 1)), axis=1)
    frame = np.arange(frames).repeat(count)
    table = {"frame": frame, "label": label, "y": points[..., 0], "x": points[..., 1], **columns}
    links = frame[:-count], label[:-1].ravel(), frame[count:], label[1:].ravel()
    cells = pd.DataFrame({name: values.ravel() for name, values in table.items()})
    return cells, pd.DataFrame(dict(zip(LINK, links, strict=True)))


def packed_points(count: int, rng: np.random.Generator, rounds: int = 6, probes: int = 40) -> np.ndarray:
    """About 1 apart: random points, each moved a few times to the middle of its Voronoi cell."""
    points = rng.uniform(0, count**0.5, (count, 2))
    for _ in range(rounds):
        places = np.vstack([points, rng.uniform(0, count**0.5, (probes * count, 2))])
        owner = KDTree(points).query(places)[1]
        points = (
            np.column_stack([np.bincount(owner, axis) for axis in places.T]) / np.bincount(owner)[:, None]
        )
    return points


def sliding_colony(slide: float = 1.2, seed: int = 0, count: int = 400, frames: int = 6) -> tuple:
    """Packed cells, of which the middle third slides to and fro by `slide` spacings in each step."""
    rng = np.random.default_rng(seed)
    points = packed_points(count, rng)
    band = np.abs(points[:, 0] / count**0.5 - 0.5) < 1 / 6
    steps = rng.normal(0, 0.06, (frames, count, 2))
    steps[:, band, 1] += slide * rng.choice([-1, 1], (frames, 1))
    area = rng.lognormal(0, 0.2, count) * rng.lognormal(0, 0.1, (frames, count))
    return as_case(20 * (points + steps.cumsum(axis=0)), rng, area=300 * area)


def growing_colonies(interval: float = 1.3, seed: int = 0, founders: int = 40, frames: int = 3) -> tuple:
    """Lone cells that grow into colonies, filmed every `interval` cell cycles. A newborn's radius is 8."""
    rng, steps, tables = np.random.default_rng(seed), 12, []
    points, age = rng.uniform(0, 22 * founders**0.5, (founders, 2)), rng.random(founders)
    rate, size = rng.lognormal(0, 0.2, founders), rng.lognormal(0, 0.1, founders)
    ancestor = np.zeros(founders, int)
    for frame in range(frames):
        label, area = rng.permutation(len(age)) + 1, 200 * size * 2**age * rng.lognormal(0, 0.05, len(age))
        place = dict(zip("yx", 8 * points.T, strict=True))
        tables.append(pd.DataFrame({"frame": frame, "label": label, **place, "area": area, "of": ancestor}))
        ancestor = label
        for _ in range(steps):
            age += rate * interval / steps
            points += rng.normal(0, 0.8 * (interval / steps) ** 0.5, points.shape)
            ripe = np.flatnonzero(age >= 1)
            rows = np.append(np.arange(len(age)), ripe)
            born = np.append(ripe, np.arange(len(age), len(rows)))
            points, age, rate, size, ancestor = (own[rows] for own in (points, age, rate, size, ancestor))
            angle = rng.uniform(0, np.pi, len(ripe))
            way = np.column_stack([np.cos(angle), np.sin(angle)])
            points[born] += np.vstack([way, -way])
            age[born], rate[born] = age[born] - 1, rng.lognormal(0, 0.2, len(born))
            size[born] *= rng.lognormal(0, 0.05, len(born))
            points = _parted(points, np.sqrt(size * 2**age))
    cells = pd.concat(tables, ignore_index=True)
    later = cells[cells.frame > 0]
    links = later.frame - 1, later["of"], later.frame, later.label
    return cells.drop(columns="of"), pd.DataFrame(dict(zip(LINK, links, strict=True)))


def _parted(points: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """Discs that overlap push one another apart."""
    for _ in range(3):
        one, other = KDTree(points).query_pairs(2 * radius.max(), output_type="ndarray").T
        apart = points[one] - points[other]
        overlap = np.maximum((radius[one] + radius[other]) / np.linalg.norm(apart, axis=1) - 1, 0)
        np.add.at(points, one, apart * overlap[:, None] / 2)
        np.add.at(points, other, -apart * overlap[:, None] / 2)
    return points


def jostling_points(step: float = 0.3, seed: int = 0, count: int = 300, frames: int = 10) -> tuple:
    """Brownian points that never divide. `marker` and `kind` stay with a point, and `noise` does not."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, count**0.5, (count, 2)) + rng.normal(0, step, (frames, count, 2)).cumsum(axis=0)
    marker = rng.lognormal(0, 1, count) * rng.lognormal(0, 0.1, (frames, count))
    kind = np.tile(rng.choice(list("ABCDEF"), count), (frames, 1))
    return as_case(20 * points, rng, marker=marker, kind=kind, noise=rng.random((frames, count)))
