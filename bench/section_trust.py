"""Serial sections: what is linked in orderly tissue, in unrelated tissue and in real sets, and how surely."""

from functools import partial

import numpy as np
import pandas as pd

from bench import section_sets as sets
from bench.data import present
from bench.harness import Rows
from bench.section_rival import assigned, cpd, icp
from cellweave import link_sections
from cellweave.engine import Match

BANDS = {"p < .9": (0.0, 0.9), ".9 to .99": (0.9, 0.99), "p ≥ .99": (0.99, 1.1)}


def score(f1: float) -> str:
    return f"{f1:.4f}"


def _counts(case: sets.Case, found: Match, low: float = 0.0, high: float = 1.1) -> np.ndarray:
    rows = (found.probability >= low) & (found.probability < high)
    return case.count(found.source[rows], found.target[rows])


def orderly() -> Rows:
    """Eight seeds of each simulation."""
    names = list(present(sets.cases, sets.UNRELATED))
    same = [case for name in names for case in sets.cases(name)]
    unrelated = [case for name in names for case in sets.cases(name, related=False)]
    shares = [len(case.match().source) / len(case.source) for case in unrelated]
    yield {
        "Tissues": "All",
        "The same cells, lowest F1": score(min(sets.f1(_counts(case, case.match())) for case in same)),
        "Unrelated, most cells linked": f"{max(shares):.1%}",
    }


def calibration() -> Rows:
    names = "given", "torn", "dirty", "no sizes", "cones", "cellreg", "embryos", "thick", "tumour"
    for name in present(sets.cases, (*names, "tumour, thin")):
        results = [(case, case.match()) for case in sets.cases(name)]
        row = {"Set": f"`{name}`", "F1": score(sets.f1(sum(_counts(*result) for result in results)))}
        for band, limits in BANDS.items():
            right, wrong, _ = sum(_counts(*result, *limits) for result in results)
            row[band] = f"{right / (right + wrong):.3f} ({right + wrong:,})" if right + wrong else None
        yield row


def registrations() -> Rows:
    """A registration followed by an assignment, at the settings and the radius that score best."""
    methods = {
        "cellreg": ("ICP", [partial(icp, share) for share in (0.7, 0.8, 0.9, 1.0)]),
        "embryos": (
            "CPD",
            [partial(cpd, width=width, stiffness=k) for width in (1, 2, 4) for k in (0.5, 2, 8, 32, 128)],
        ),
    }
    for name in present(sets.cases, methods):
        (peer, settings), cases, scores = methods[name], sets.cases(name), []
        for register in settings:
            moved = [
                register(c.source.points if c.prior is None else c.prior, c.target.points) for c in cases
            ]
            for radius in 0.3, 0.4, 0.5, 0.7, 1, 2, 9:
                pairs = zip(cases, moved, strict=True)
                scores.append(sets.f1(sum(c.count(*assigned(m, c.target.points, radius)) for c, m in pairs)))
        ours = sets.f1(sum(_counts(case, case.match()) for case in cases))
        yield {"Set": f"`{name}`", "Cellweave": score(ours), "Peer": peer, "Its F1": score(max(scores))}


def half_seen(seed: int) -> pd.DataFrame:
    """300 cells, each seen in half of eight turned images. Labels name the cells."""
    rng, tables = np.random.default_rng(seed), []
    places, area = rng.uniform(0, 500, (300, 2)), rng.lognormal(4, 0.3, 300)
    for frame in range(8):
        y, x = ((places + rng.normal(0, 1, places.shape)) @ sets.any_turn(rng)).T
        table = {
            "frame": frame,
            "label": np.arange(300) + 1,
            "y": y,
            "x": x,
            "area": area * rng.lognormal(0, 0.1, 300),
        }
        tables.append(pd.DataFrame(table)[rng.random(300) < 0.5])
    return pd.concat(tables)


def identity() -> Rows:
    counts = np.zeros(4, int)
    for cells in map(half_seen, range(4)):
        tracks = link_sections(cells)
        wrong = (tracks.links.source_label != tracks.links.target_label).sum()
        counts += cells.label.nunique(), len(tracks.tracks), len(tracks.links), wrong
    yield dict(zip(("Cells seen", "Tracks", "Links", "Wrong links"), counts.tolist(), strict=True))
