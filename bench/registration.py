"""Registration: errors on simulated nuclei beside other tools, on real histology, and as a prior for linking.

python -m bench.registration nuclei [--seeds 0 1 2] [--methods cellweave elastix] [--own]
python -m bench.registration histology
python -m bench.registration priors

A method such as network:elasticity names a regulariser, and trains for 200 steps.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from bench import registration_peers as peers
from bench.harness import SHARED, case_maker, markdown_table, timed
from cellweave.evaluation.landmarks import registration_errors
from cellweave.evaluation.nucleus import simulate_nucleus
from cellweave.pipeline.warps.register import register
from cellweave.registration.settings import REGULARISERS, NetworkSettings
from cellweave.transforms import Transform
from cellweave.transforms.fitting import fit_affine

STAINS = ("he", "cc10", "cd31", "ki67", "prospc")
CREDIT = "Sections and landmarks: Borovec, Muñoz-Barrutia and Kybic 2018."
SHORT_TRAINING = 200
Section = tuple[np.ndarray, np.ndarray]


def ours(**settings: Any) -> Callable[[np.ndarray, np.ndarray], list[Transform]]:
    return lambda images, masks: register(images, masks=masks, **settings).transforms


METHODS = {
    "unregistered": lambda images, _: [Transform()] * len(images),
    "pystackreg": lambda images, _: peers.stackreg(images),
    "dis": lambda images, _: peers.dis_flow(images),
    "elastix": lambda images, _: peers.elastix(images),
    "cellweave": ours(),
    "no-masks": lambda images, _: register(images).transforms,
    "contour": ours(method="contour"),
    "contour+refine": ours(method="contour", refine=True),
    "network": ours(method="network"),
    "contour+network": ours(method="contour+network"),
    **{
        f"{method}:{name}": ours(
            method=method, network=NetworkSettings(regulariser=name, steps=SHORT_TRAINING)
        )
        for method in ("network", "contour+network")
        for name in REGULARISERS
    },
}


def nuclei(seeds: list[int], methods: list[str], own: bool) -> None:
    cases = [simulate_nucleus(seed=seed) if own else case_maker("nucleus_cases").make(seed) for seed in seeds]
    register(cases[0][0][:5])  # Loads the kernels.
    rows = []
    for name in methods:
        results = []
        for images, masks, points in cases:
            seconds, transforms = timed(partial(METHODS[name], images, masks))
            places = points[["y", "x"]].to_numpy().reshape(len(images), -1, 2)
            y, x = np.concatenate([move(at) for move, at in zip(transforms, places, strict=True)]).T
            results.append(registration_errors(points.assign(y=y, x=x)) | {"seconds": seconds})
        table = pd.DataFrame(results)[["inner", "boundary", "line", "seconds"]].round(2)
        worst = " / ".join(map(str, table.max().iloc[:3]))
        rows.append({"method": name, **table.mean().round(2), "worst seed": worst})
    print(markdown_table(rows))


def sections() -> dict[str, Section]:
    folder = SHARED / "data" / "histology"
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
    angle = rng.uniform(0, 2 * np.pi)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear *= rng.uniform(0.8, 1.2) * np.array([1, rng.choice([-1, 1])])
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * image.shape[:2] @ linear.T
    move = Transform.from_matrix(np.column_stack([linear, -corners.min(axis=0)]))
    return move.apply_to_image(image, tuple(np.ptp(corners, axis=0).astype(int))), move(marks)


def _error(transform: Transform, fixed: Section, moving: Section) -> float:
    return float(np.median(np.hypot(*(transform(moving[1]) - fixed[1]).T)) / np.hypot(*fixed[0].shape[:2]))


def histology() -> None:
    data, rng, rows = sections(), np.random.default_rng(0), []
    register([data["he"][0][::4, ::4]] * 2)  # Loads the kernels.
    for first, second in combinations(STAINS, 2):
        fixed, moving = data[first], data[second]
        affine = Transform.from_matrix(fit_affine(moving[1], fixed[1], np.ones(len(fixed[1])), rounds=1))
        row = {
            "unregistered": _error(Transform(), fixed, moving),
            "landmark affine": _error(affine, fixed, moving),
        }
        for name, section in ("as given", moving), ("turned", turned(moving, rng)):
            seconds, result = timed(partial(register, [fixed[0], section[0]]))
            error = _error(result.transforms[1], fixed, section) if result.aligned[1] else np.inf
            row |= {name: error, f"{name}, s": seconds, f"{name}, folded": result.folded[1]}
        rows.append({"pair": f"{first}, {second}", **row})
    table = pd.DataFrame(rows).set_index("pair")
    table.loc["median"] = table.median()
    print(markdown_table(table.round(4).reset_index().to_dict("records")), CREDIT, sep="\n")


def priors() -> None:
    """A few of the landmarks stand in for cells: too few to match by their geometry."""
    from cellweave.pipeline.linking.sections import link_sections

    rng = np.random.default_rng(0)
    images, marks = zip(*(turned(section, rng) for section in sections().values()), strict=True)
    registration, rows = register(images), []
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
        counts = {f"{name} prior: right, wrong": "{}, {}".format(*pair) for name, pair in found.items()}
        rows.append({"cells a section": count, "true links": 5 * count * (len(images) - 1), **counts})
    print(markdown_table(rows), CREDIT, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["nuclei", "histology", "priors"], nargs="?", default="nuclei")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=METHODS,
        default=list(METHODS)[:5],
        metavar="NAME",
        help=", ".join(METHODS),
    )
    parser.add_argument(
        "--own", action="store_true", help="use Cellweave's simulator, which needs no ../shared"
    )
    arguments = parser.parse_args()
    if arguments.part == "nuclei":
        nuclei(arguments.seeds, arguments.methods, arguments.own)
    else:
        {"histology": histology, "priors": priors}[arguments.part]()


if __name__ == "__main__":
    main()
