"""What both simulators return: observed cells, and the truth about them."""

from dataclasses import dataclass
from functools import cached_property
from math import gamma, pi
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

FALSE_CELL = -1
NO_PARTNER = -1


class View(NamedTuple):
    """The cells seen in one frame. See `Simulation` for the fields."""

    points: np.ndarray
    aligned: np.ndarray
    axes: np.ndarray
    identity: np.ndarray
    depth: np.ndarray


@dataclass(frozen=True)
class Simulation:
    """Simulated cells, in pixels. Each array but `parent` has one row for each row of `cells`."""

    cells: pd.DataFrame
    """frame, label, (z,) y, x, area; sorted by frame and label. Labels are shuffled in every frame."""
    links: pd.DataFrame
    """Every true link, including divisions and those that bridge a missed cell."""
    aligned: np.ndarray
    """(n, d) positions under a perfect alignment of the frames."""
    axes: np.ndarray
    """(n, d, d) matrices that carry the unit ball onto each cell."""
    identity: np.ndarray
    """The body that each row shows, or FALSE_CELL."""
    depth: np.ndarray
    """Where the body was cut, from -1 to 1; 0 in a time-lapse."""
    parent: np.ndarray
    """Each body's mother, or -1. A mother's number is lower than her daughters'."""
    shape: tuple[int, ...]
    """The size of one frame's image."""

    @cached_property
    def points(self) -> np.ndarray:
        """(n, d) observed positions."""
        return self.cells.filter(["z", "y", "x"]).to_numpy()

    def rows(self, frame: int) -> slice:
        """The rows of one frame. Row k of the slice has label k + 1."""
        return slice(*np.searchsorted(self.cells["frame"].to_numpy(), [frame, frame + 1]))

    @property
    def truth(self) -> pd.DataFrame:
        """`links`, plus a row with the label NO_PARTNER wherever a track starts or ends inside the stack."""
        frame, label = self.cells["frame"].to_numpy(), self.cells["label"].to_numpy()
        ends, starts = frame < frame.max(), frame > 0
        for side, lone in (("source", ends), ("target", starts)):
            lone[np.searchsorted(frame, self.links[f"{side}_frame"]) + self.links[f"{side}_label"] - 1] = (
                False
            )
        ended = _link_table(frame[ends], label[ends], frame[ends] + 1, NO_PARTNER)
        started = _link_table(frame[starts] - 1, NO_PARTNER, frame[starts], label[starts])
        return pd.concat([self.links, ended, started], ignore_index=True)


def _link_table(*columns: np.ndarray | int) -> pd.DataFrame:
    names = ["source_frame", "source_label", "target_frame", "target_label"]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def take(view: View, rows: np.ndarray) -> View:
    return View(*(field[rows] for field in view))


def join(views: list[View]) -> View:
    return View(*map(np.concatenate, zip(*views, strict=True)))


def spoil(view: View, missed: float, false: float, rng: np.random.Generator) -> View:
    """Lose a share of the cells, as a segmenter would, and invent others in the gaps between them."""
    count, dimensions = view.points.shape
    seen = take(view, np.flatnonzero(rng.random(count) >= missed)) if missed else view
    if not false or not count:
        return seen
    wanted = round(false * count)
    reach = 2 * np.median(np.linalg.norm(view.axes, axis=1))
    beside, invented = (take(view, rng.integers(count, size=4 * wanted)) for _ in range(2))
    offset = rng.normal(0, 2 * reach, (4 * wanted, dimensions))
    points = np.clip(beside.points + offset, view.points.min(0), view.points.max(0))
    invented = invented._replace(
        points=points, aligned=beside.aligned + offset, identity=np.full(4 * wanted, FALSE_CELL)
    )
    invented = take(invented, np.flatnonzero(cKDTree(view.points).query(points)[0] > reach))
    crowded = cKDTree(invented.points).query_pairs(reach, output_type="ndarray")[:, 1]
    return join([seen, take(invented, np.delete(np.arange(len(invented.points)), crowded)[:wanted])])


def _true_rows(identity: np.ndarray, parent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each sighting of a body to its next, and a mother's last to each daughter's first."""
    real = np.flatnonzero(identity != FALSE_CELL)
    order = real[np.argsort(identity[real], kind="stable")]
    same = identity[order[:-1]] == identity[order[1:]]
    last = np.full(len(parent) + 1, -1)  # the extra entry answers for "no mother"
    np.maximum.at(last, identity[real], real)
    first = np.delete(order, np.flatnonzero(same) + 1)
    mother = last[parent[identity[first]]]
    source = np.concatenate([order[:-1][same], mother[mother >= 0]])
    target = np.concatenate([order[1:][same], first[mother >= 0]])
    order = np.argsort(source, kind="stable")
    return source[order], target[order]


def assemble(views: list[View], parent: np.ndarray, rng: np.random.Generator) -> Simulation:
    """Shuffle each frame's cells, move them all into one image, and derive the true links."""
    counts = [len(view.points) for view in views]
    seen = join([take(view, rng.permutation(len(view.points))) for view in views])
    dimensions = seen.points.shape[1]
    margin = np.abs(seen.axes).sum(2).max(initial=0) + 2
    shift = margin - seen.points.min(0, initial=0)
    points = seen.points + shift
    frame = np.repeat(np.arange(len(views)), counts)
    label = np.concatenate([np.arange(1, count + 1) for count in counts])
    unit_ball = pi ** (dimensions / 2) / gamma(dimensions / 2 + 1)
    cells = pd.DataFrame(
        {"frame": frame, "label": label}
        | dict(zip("zyx"[-dimensions:], points.T, strict=True))
        | {"area": unit_ball * np.abs(np.linalg.det(seen.axes))}
    )
    source, target = _true_rows(seen.identity, parent)
    links = _link_table(frame[source], label[source], frame[target], label[target])
    shape = tuple(int(extent + margin) + 1 for extent in points.max(0, initial=0))
    return Simulation(cells, links, seen.aligned + shift, seen.axes, seen.identity, seen.depth, parent, shape)
