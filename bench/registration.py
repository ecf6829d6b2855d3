"""Registration: simulated nuclei beside other tools, real histology, and as a prior for linking."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bench import registration_peers as peers
from bench.data import data_folder
from bench.harness import Rows, fastest
from bench.section_cases import rotation
from cellweave.evaluation.landmarks import registration_errors
from cellweave.evaluation.nucleus import simulate_nucleus
from cellweave.pipeline.warps.register import register
from cellweave.transforms import Transform
from cellweave.transforms.fitting import fit_affine

STAINS = ("he", "cc10", "cd31", "ki67", "prospc")
Section = tuple[np.ndarray, np.ndarray]


def ours(**settings: Any) -> Callable[[np.ndarray, np.ndarray], list[Transform]]:
    return lambda images, masks: register(images, masks=masks, **settings).transforms


METHODS = {
    "Unregistered": lambda images, _: [Transform()] * len(images),
    **{name: lambda images, _, peer=peer: peer(images) for name, peer in peers.PEERS.items()},
    "**Cellweave**": ours(),
    "Without masks": lambda images, _: register(images).transforms,
    "`contour`": ours(method="contour"),
    "`network`, training included": ours(method="network"),
}


def nucleus_errors(method: Callable[..., list[Transform]], seed: int = 0) -> dict[str, float]:
    images, masks, points = simulate_nucleus(30, 320, photons=14, jitter=0, seed=seed)
    register(images[:5])  # Loads the kernels.
    seconds, transforms = fastest(partial(method, images, masks), 3, 2)
    places = points[["y", "x"]].to_numpy().reshape(len(images), -1, 2)
    y, x = np.concatenate([move(at) for move, at in zip(transforms, places, strict=True)]).T
    errors = registration_errors(points.assign(y=y, x=x))
    return {kind.title(): errors[kind] for kind in ("inner", "boundary", "line")} | {"Seconds": seconds}


def nuclei() -> Rows:
    for name, method in METHODS.items():
        yield {"Method": name} | {key: f"{value:.2f}" for key, value in nucleus_errors(method).items()}
    seeds = pd.DataFrame([nucleus_errors(ours(), seed) for seed in range(22, 32)])
    yield {"Method": "Cellweave, worst of ten seeds"} | seeds.max().map("{:.2f}".format).to_dict()


def sections() -> dict[str, Section]:
    folder = data_folder("histology")
    return {
        name: (
            np.array(Image.open(folder / f"{name}.jpg")),
            pd.read_csv(folder / f"{name}.csv")[["Y", "X"]].to_numpy(),
        )
        for name in STAINS
    }


def turned(section: Section, rng: np.random.Generator) -> Section:
    """At any angle, mirrored or not, up to a fifth larger or smaller, on a black canvas that holds it."""
    image, marks = section
    linear = rotation(rng.uniform(0, 2 * np.pi))
    linear *= rng.uniform(0.8, 1.2) * np.array([1, rng.choice([-1, 1])])
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * image.shape[:2] @ linear.T
    move = Transform.from_matrix(np.column_stack([linear, -corners.min(axis=0)]))
    return move.apply_to_image(image, tuple(np.ptp(corners, axis=0).astype(int))), move(marks)


def _error(transform: Transform, fixed: Section, moving: Section) -> float:
    return float(np.median(np.hypot(*(transform(moving[1]) - fixed[1]).T)) / np.hypot(*fixed[0].shape[:2]))


def histology() -> Rows:
    data, rng, pairs = sections(), np.random.default_rng(0), []
    register([data["he"][0][::4, ::4]] * 2)  # Loads the kernels.
    for fixed, moving in combinations(data.values(), 2):
        affine = Transform.from_matrix(fit_affine(moving[1], fixed[1], np.ones(len(fixed[1])), rounds=1))
        for name, transform in ("Unregistered", Transform()), ("The landmarks' affine map", affine):
            pairs.append((name, _error(transform, fixed, moving), None, None))
        for name, section in ("**Cellweave**", moving), ("With one image turned", turned(moving, rng)):
            seconds, result = fastest(partial(register, [fixed[0], section[0]]), 1, 1)
            error = _error(result.transforms[1], fixed, section) if result.aligned[1] else np.inf
            pairs.append((name, error, seconds, result.folded[1]))
    for name, rows in pd.DataFrame(pairs, columns=["name", "error", "s", "folded"]).groupby(
        "name", sort=False
    ):
        row = {
            "Method": name,
            "Median pair": f"{rows.error.median():.4f}",
            "Worst pair": f"{rows.error.max():.4f}",
        }
        yield row | ({"Most seconds": rows.s.max(), "Most folded": rows.folded.max()} if rows.s.any() else {})


def priors() -> Rows:
    """A few of the landmarks stand in for cells: too few to match by their geometry."""
    from cellweave.pipeline.linking.linker import link_sections

    rng = np.random.default_rng(0)
    images, marks = zip(*(turned(section, rng) for section in sections().values()), strict=True)
    registration = register(images)
    for count in (4, 8, 16):
        found = {"without": np.zeros(2, int), "with": np.zeros(2, int)}
        for chosen in rng.permutation(80).reshape(-1, count)[:5]:
            tables = [
                pd.DataFrame({"frame": k, "label": chosen + 1, "y": at[chosen, 0], "x": at[chosen, 1]})
                for k, at in enumerate(marks)
            ]
            for name, prior in ("without", None), ("with", registration):
                links = link_sections(pd.concat(tables), registration=prior).links
                right = links["source_label"] == links["target_label"]
                found[name] += right.sum(), (~right).sum()
        counts = {name.title(): "{}, {}".format(*pair) for name, pair in found.items()}
        yield {"Cells a section": count, "True links": 5 * count * (len(images) - 1), **counts}
