"""Cases with images for the embedding benchmarks. Each is (link function, masks, images, true links)."""

from bench.lineage_cases import real_timelapse
from bench.section_cases import ultraplex_case
from cellweave import link_sections, link_timelapse
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render
from cellweave.evaluation.tissue import simulate_tissue

SIMULATED = {
    "thick sections": lambda: simulate_tissue(500, 4, thickness=0.5, turn=True, warp=1, seed=7),
    "sections with ragged outlines": lambda: simulate_tissue(
        400, 4, turn=True, warp=1, jitter=0.35, missed=0.1, false=0.1, seed=7
    ),
    "fast cells": lambda: simulate_timelapse(150, 8, speed=0.6, persistence=0.5, cycle=25, seed=7),
}


def simulated(name: str) -> tuple:
    """Also gives each cell's damage."""
    simulation, sections = SIMULATED[name](), "sections" in name
    masks, images, damage = render(simulation, stains=3 if sections else 1, damaged=0.05, seed=7)
    return link_sections if sections else link_timelapse, masks, images, simulation.truth, damage


def real(name: str) -> tuple:
    """Real outlines with no images: a section case, or NAME:K for a time-lapse."""
    if ":" in name:
        _, masks, truth = real_timelapse(name)
        return link_timelapse, masks, None, truth
    case = ultraplex_case(name)
    return link_sections, case.masks(), None, case.truth
