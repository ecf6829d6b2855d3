"""The segmenter's accuracy, and lineages from raw images."""

import numpy as np

from bench.data import if_present
from bench.harness import Rows
from bench.nucleus_cases import matches, real_nuclei, rendered_movie, speckled, truth_of_found
from bench.spoiled_cases import score_spoiled
from cellweave import link_timelapse, segment
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render


def stills() -> Rows:
    cases = {f"StarDist, {n}D": real_nuclei(n) for n in (2, 3)}
    mask, image = real_nuclei()
    cases["StarDist, 2D, speckles added"] = [mask, speckled(mask, image, 3)]
    for count, n in (200, 2), (40, 3):
        cases[f"Simulated, {n}D"] = [own[0] for own in render(simulate_timelapse(count, 1, dimensions=n))[:2]]
    for name, (truth, image) in cases.items():
        (found,), count = segment([image], method="nuclei").masks, len(np.unique(truth)) - 1
        yield {
            "Image": name,
            "Nuclei": count,
            "F1": 2 * len(matches(found, truth)) / (count + int(found.max())),
        }


def movies() -> Rows:
    """Seed 0 served to choose the segmenter's constants, so another is reported."""
    for case in "ipsc:2", "migration:2", "ipsc:4", "migration:4", "migration:8":
        with if_present():
            true, images, links = rendered_movie(case, seed=1)
            masks = np.array(list(segment(list(images), method="nuclei").masks))
            truth = truth_of_found(masks, true, links)
            plain, learnt = (
                score_spoiled(truth, link_timelapse(list(masks), images=list(images), embed=embed).links)
                for embed in (False, True)
            )
            yield {
                "Tracks": case,
                "Division F1": plain["division_f1"],
                "Errors": plain["errors"],
                "F1, `--embed`": learnt["division_f1"],
                "Errors, `--embed`": learnt["errors"],
            }
