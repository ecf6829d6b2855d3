"""Runs the chosen method, importing only what it needs."""

from dataclasses import replace

from cellweave.errors import require_extra
from cellweave.registration.job import Fit, Job
from cellweave.registration.sequence import register_by_intensity
from cellweave.registration.settings import NetworkSettings


def run_method(
    job: Job, method: str, refine: bool, network: NetworkSettings
) -> tuple[list[Fit], bytes | None]:
    """Each frame's fit, and the saved network if there was one."""
    fits, model = None, None
    if "network" in method:
        require_extra("deep", "torch", "safetensors")
    if "contour" in method:
        from cellweave.registration.contour import register_by_contour

        fits, network = register_by_contour(job), replace(network, affine=False)
    if "network" in method:
        from cellweave.registration.training import register_by_network

        fits, model = register_by_network(job, network, fits)
    if fits is None or refine:
        fits = register_by_intensity(job, fits)
    return fits, model
