"""The work on one pair of sections. Threads, Dask workers and resumed runs all call `link_pair`."""

import math
from typing import Any

import numpy as np

from cellweave.engine import Cells, Match, match
from cellweave.engine.modes.request import Request
from cellweave.engine.modes.sections import match_sections
from cellweave.engine.solve.constraints import Constraints
from cellweave.io.images.masks import MaskPlane
from cellweave.io.records import Record

# Cells that cover this share of their tissue are packed, and are shaped by their neighbours.
_PACKED = 0.55
# The centroids have failed if fewer than this share of the smaller section's cells have a likely partner.
_POORLY_LINKED = 0.25


def link_pair(
    source: Cells,
    target: Cells,
    prior: np.ndarray | None,
    known: np.ndarray | None,
    masks: tuple[MaskPlane, MaskPlane] | None,
    pixel_area: float,
    constraints: Constraints | None = None,
    *,
    threads: int | None = None,
) -> Record:
    """Links by centroids, with every feature as a cue. Masks are read again where those fail.

    `known` holds the (k, 2) rows of cells that are on one track already. A user's `constraints` replace them.
    """
    given: dict[str, Any] = constraints._asdict() if constraints else {}
    if known is None or constraints:
        found = match(source, target, prior=prior, cues=list(source.features), threads=threads, **given)
    else:
        request = Request(list(source.features), threads=threads, known=known)
        found = request.finish(match_sections(source, target, prior, request), -len(source))
    # Masks on a lattice fit in as many ways as their centroids do.
    if masks is not None and found.parameters.get("confidence"):
        packed = min(_coverage(source), _coverage(target)) * pixel_area > _PACKED
        if packed or found.probability.sum() < _POORLY_LINKED * min(len(source), len(target)):
            from cellweave.pipeline.linking.mask_tiles import link_by_masks

            found = link_by_masks(found, (source, target), masks, packed, given, threads)
    return as_record(found)


def as_record(found: Match) -> dict[str, Any]:
    rows = {"source": found.source.astype(np.int32), "target": found.target.astype(np.int32)}
    parameters = {name: float(value) for name, value in found.parameters.items()}
    return {**rows, "probability": found.probability, "parameters": parameters}


def as_match(record: Record) -> Match:
    return Match(record["source"], record["target"], record["probability"], record["parameters"])


def _coverage(cells: Cells) -> float:
    """The cells' area over that of the rectangle with the same second moments, whichever way it is turned."""
    if cells.size is None or len(cells) < 4:
        return 0.0
    tissue = 12 * math.sqrt(max(np.linalg.det(np.cov(cells.points.T, aweights=cells.size, ddof=0)), 0))
    return cells.size.sum() / tissue if tissue else 0.0
