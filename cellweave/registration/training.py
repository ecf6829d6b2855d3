"""Train the network, without labels, on the sequence that it then registers."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from cellweave._runtime import thread_map
from cellweave._torch import best_device, torch_threads
from cellweave.errors import InputError
from cellweave.registration.job import BLANK, NO_MATCH, Fit, Job
from cellweave.registration.losses import PENALTIES, dissimilarity
from cellweave.registration.network import RegistrationNetwork, grid_of, warp
from cellweave.registration.network_input import network_input, onto_square
from cellweave.registration.settings import NetworkSettings
from cellweave.registration.verify import Verifier
from cellweave.transforms import Transform

_STEPS = 600
_BATCH = 2
_AUGMENTED_SHARE = 0.4


def augment(pairs: Tensor) -> Tensor:
    """Flip each (2, side, side) pair as one; shift, turn, scale and brighten each of its images a little."""
    count, side = 2 * len(pairs), pairs.shape[-1]
    angle, scale, across, down, light = torch.rand(5, count) * 2 - 1
    cos, sin = (1 + 0.02 * scale) * torch.cos(0.05 * angle), (1 + 0.02 * scale) * torch.sin(0.05 * angle)
    matrix = torch.stack([cos, -sin, 0.03 * across, sin, cos, 0.03 * down], dim=1).view(count, 2, 3)
    matrix[:, :, :2] *= (torch.randint(2, (len(pairs), 1, 2)) * 2 - 1).repeat_interleave(2, dim=0)
    moved = warp(pairs.reshape(count, 1, side, side), grid_of(matrix.to(pairs.device), side))
    return (moved * (1 + 0.1 * light).view(count, 1, 1, 1).to(pairs.device)).view(pairs.shape)


def train(
    network: RegistrationNetwork, images: Tensor, steps: int, regulariser: str, watched: Iterable[int]
) -> None:
    """First on augmented pairs of any two images, then on the pairs wanted: image 0 with each other one."""
    optimiser = torch.optim.Adam(network.parameters(), network.learning_rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, 3 * (1 - step / steps)))
    penalty, weight = PENALTIES[regulariser]
    network.train()
    for step in watched:
        if step < _AUGMENTED_SHARE * steps:
            pairs = augment(images[torch.randint(len(images), (_BATCH, 2))])
        else:
            pairs = images[torch.randint(1, len(images), (_BATCH, 1)) * torch.tensor([0, 1])]
        fixed, moving = pairs[:, :1], pairs[:, 1:]
        _, field, placed, moved = network(fixed, moving)
        loss = dissimilarity(fixed, moved) + weight * penalty(field)
        if network.affine:
            loss = loss + dissimilarity(fixed, placed)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()


@torch.no_grad()
def predict(network: RegistrationNetwork, fixed: Tensor, moving: Tensor) -> Transform:
    """From the moving image to the fixed one, in the network's pixels."""
    matrix, field, _, _ = network.eval()(fixed[None, None], moving[None, None])
    rows, middle = matrix[0].cpu().double().numpy()[::-1], np.full(2, (network.side - 1) / 2)
    linear = rows[:, 1::-1]
    offset = middle + rows[:, 2] * network.side / 2 - linear @ middle
    shift = field[0].permute(1, 2, 0).cpu().numpy()[..., ::-1] @ linear.T
    return Transform.from_field(shift, matrix=np.column_stack([linear, offset])).inverse()


def _network(settings: NetworkSettings) -> RegistrationNetwork:
    if settings.model is None:
        return RegistrationNetwork(settings.size, settings.affine)
    network = RegistrationNetwork.load(settings.model)
    if network.affine and not settings.affine:
        raise InputError(f"{settings.model} was trained with the affine stage, which is turned off here")
    return network


def register_by_network(
    job: Job, settings: NetworkSettings, starts: list[Fit] | None
) -> tuple[list[Fit], bytes]:
    """The fits and the saved network. Each frame is first moved by its start, if there are any."""
    with torch_threads(job.threads), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return _register(job, settings, list(starts or [Fit(Transform())] * job.frames))


def _register(job: Job, settings: NetworkSettings, fits: list[Fit]) -> tuple[list[Fit], bytes]:
    device = best_device()
    network, first = _network(settings).to(device), job.read(job.reference)
    square = onto_square(first.grey.shape, network.side)

    def read(index: int) -> np.ndarray | None:
        picture = job.read(index)
        usable = not picture.blank and not fits[index].problem
        return (
            network_input(picture, first, fits[index].transform.then(square), network.side)
            if usable
            else None
        )

    order = [job.reference, *(index for side in job.outwards() for index in side)]
    images = {
        index: torch.from_numpy(image).to(device)
        for index, image in zip(order, thread_map(read, order, job.threads), strict=True)
        if image is not None
    }
    steps = settings.steps if settings.steps is not None else 0 if settings.model else _STEPS
    if steps and len(images) > 1:
        watched = job.watch(range(steps), "Training")
        train(network, torch.stack(list(images.values())), steps, settings.regulariser, watched)
    for side in job.outwards():
        verifier = Verifier(first)
        for index in side:
            start, problem = fits[index]
            if index not in images:
                fits[index] = Fit(start, problem or BLANK)
                continue
            found = predict(network, images[job.reference], images[index])
            transform = start.then(square).then(found).then(square.inverse())
            fits[index] = Fit(transform, "" if verifier.accepts(job.read(index), transform) else NO_MATCH)
    return fits, network.to_bytes()
