"""Serial sections: wrong plus missed links with one cue or one part of the search left out."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from bench import section_sets as sets
from bench.data import present
from bench.harness import Rows
from bench.neurite_cases import count_errors as count_neurite_errors
from bench.neurite_cases import neurite_slices
from bench.scores import count_errors
from cellweave import link_sections
from cellweave.engine import match
from cellweave.engine.cues.position import Position
from cellweave.engine.modes import sections
from cellweave.engine.propose.alignment import chance, orphans, search, stages
from cellweave.engine.propose.alignment.pair import Pair
from cellweave.engine.propose.alignment.seeds import Seeds
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.evaluation.tissue import THICK, simulate_tissue
from cellweave.features.packed.poses import PoseScorer
from cellweave.pipeline.linking import mask_links, mask_tiles

REAL = "given", "torn", "dirty", "cones", "cellreg"


def _nothing(*_: Any) -> int:
    return 0


def _no_seeds(pair: Any, *_: Any) -> Seeds:
    return Seeds.empty(0, len(pair.shift))


def _without(cue: str, module: Any = sets) -> Any:
    return patch.object(module, "match", partial(match, without=[cue]))


# What is left out, and the simulation that it was made for.
PARTS: dict[str, tuple[Any, str | None]] = {
    "Nothing": (nullcontext(), None),
    "Cue: size": (_without("size"), "thick"),
    "Cue: triplet": (_without("triplet"), "thick"),
    "Cue: a resized outline strays": (
        patch.object(sections, "Position", lambda d, _: Position(d, None)),
        "thick",
    ),
    "Cue: vacancy": (patch.object(Pair, "packing", 0.0), "tumour, thin"),
    "Seeds: no movement": (patch.object(search, "carried_to", _no_seeds), "thick"),
    "Seeds: triangles in the middle": (patch.object(search, "congruent", _no_seeds), "shells"),
    "Seeds: sweep in the middle": (patch.object(search, "swept", _no_seeds), "thick, ragged"),
    "Seeds: anywhere": (patch.object(search, "unposed", _no_seeds), "shells"),
    "Decoys": (patch.object(chance, "congruent", _no_seeds), "layers"),
    "More neighbours": (patch.object(orphans, "is_hard", _nothing), "thick, ragged"),
    "Fitted flexibility": (patch.object(Alignment, "fit_flexibility", _nothing), "thick, ragged"),
    "Dropping anchors gone astray": (patch.object(Alignment, "release", _nothing), "thick, ragged"),
    "Orphans: nearby maps": (patch.object(orphans._Orphans, "nearby", _nothing), "islands"),
    "Orphans: any map": (patch.object(orphans._Orphans, "anywhere", _nothing), "pieces"),
    "Other scales": (patch.object(stages, "likely_stretches", lambda *_: ()), "rescaled"),
    "Embeddings as a guide": (patch.object(stages, "realign", lambda found, *_, **__: found), "embedded"),
    "Correcting a prior": (
        patch.object(sections.NearPrior, "_corrected", lambda near, _: near._prior),
        "embryos",
    ),
}


def _errors(name: str) -> int:
    found = ((case, case.match()) for case in sets.cases(name))
    return int(sum(case.count(links.source, links.target)[1:].sum() for case, links in found))


def centroids() -> Rows:
    usual = {name: _errors(name) for name in present(sets.cases, {own for _, own in PARTS.values() if own})}
    real = list(present(sets.cases, REAL))
    for part, (left_out, made_for) in PARTS.items():
        with left_out:
            row: dict[str, Any] = {"Left out": part}
            if len(real) == len(REAL):
                row["Real sets"] = sum(map(_errors, real))
            if made_for in usual:
                row["Other pairs"] = f"`{made_for}`, {usual[made_for]:,} to {_errors(made_for):,}"
        yield row


def stacks() -> Rows:
    """Eight simulated sections of 1,000 cells, two seeds each."""
    for thickness, jitter in (THICK, 0.05), (THICK, 0.15), (0.3, 0.15):
        damage = {"thickness": thickness, "jitter": jitter, "turn": True, "warp": 0.5}
        tissues = [simulate_tissue(1000, 8, seed=seed, **damage) for seed in range(2)]
        row: dict[str, Any] = {"`thickness`": thickness, "`jitter`": jitter}
        alone = patch("cellweave.pipeline.linking.sections.weigh_in_context", lambda *given: given[2])
        for name, context in ("Each pair alone", alone), ("In context", nullcontext()):
            with context:
                row[name] = sum(count_errors(link_sections(t.cells).links, t.truth) for t in tissues)
        yield row


def masks() -> Rows:
    """The second half of the EM slices, to which no weight was fitted, turned and warped."""
    parts: dict[str, Callable[[], Any]] = {
        "Nothing": nullcontext,
        "Cue: contact": lambda: _without("contact", mask_links),
        "Cue: triplet": lambda: _without("triplet", mask_links),
        "The search for a pose": lambda: patch.object(PoseScorer, "search", lambda _: np.eye(2, 3)),
        "Fitting the borders": lambda: patch.object(mask_links, "_MOST_REFITS", 0),
        "The masks": lambda: patch.object(mask_tiles, "link_masks", lambda *_: None),
    }
    slices = {f"Every {every}th": neurite_slices(every, 125, True) for every in (4, 8)}
    for part, left_out in parts.items():
        with left_out():
            links = {
                name: link_sections(images).links.to_numpy()[:, :4] for name, (images, _) in slices.items()
            }
        yield {"Left out": part} | {
            k: count_neurite_errors(v.astype(int), slices[k][1])[0] for k, v in links.items()
        }
