"""How near the masks of `export --format masks` are to the true ones."""

import numpy as np

from bench.harness import Rows, scratch
from bench.lineage_cases import open_case, true_masks
from bench.spoiled_cases import spoiled_timelapse
from cellweave import link_timelapse
from cellweave.features.measure import measure
from cellweave.features.runs import overlaps
from cellweave.io.images.masks import open_masks

_RIGHT = 0.9  # intersection over union


def _judged(true: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, int]:
    """Each true cell's best intersection over union, and the count of masks that touch no cell."""
    cells, masks = measure(true), measure(found)
    cell, mask, shared = overlaps(true, found, cells.label, masks.label)
    best = np.zeros(len(cells.label))
    np.maximum.at(best, cell, shared / (cells.area[cell] + masks.area[mask] - shared))
    return best, len(masks.label) - len(np.unique(mask))


def errors() -> Rows:
    """Cells that the segmenter missed are left out, as no export draws them."""
    for case in "ipsc:2", "migration:2", "epidermis:1", "yeast:2":
        spoiled, truth = spoiled_timelapse(case)[0], list(true_masks(*open_case(case)[:2]))
        with scratch() as folder:
            link_timelapse(spoiled).export("masks", folder, masks=spoiled)
            exported = open_masks(folder, invertible=False)
            judged = [list(map(_judged, truth, masks)) for masks in (spoiled, exported)]
        given, mended = (np.concatenate([best for best, _ in own]) for own in judged)
        specks = [sum(count for _, count in own) for own in judged]
        faulty = (given > 0) & (given < _RIGHT)
        yield {
            "Data": case,
            "Cells merged or cut": int(faulty.sum()),
            "Of those, mended": int((mended[faulty] >= _RIGHT).sum()),
            "Specks": specks[0],
            "Specks left": specks[1],
            "Sound cells": int((given >= _RIGHT).sum()),
            "Of those, harmed": int((mended[given >= _RIGHT] < _RIGHT).sum()),
        }
