"""Train the transformer on links that the engine is sure of. No labels are needed."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import torch
from scipy.special import logsumexp
from torch import Generator, Tensor
from torch.nn import functional

from cellweave.models.transformer import EMBEDDING, Architecture, BayesianTransformer, draw

MARGIN = 0.2  # in squared distance, where unrelated cells lie about 1 apart
_LINKS_A_STEP, _SPOILED_A_STEP = 32, 16
_RATE = 3e-3
_TEMPERATURE = 1e-3  # of the weights' divergence
_MOST_LINKS = 50_000


class Examples(NamedTuple):
    """Rows of the features."""

    source: np.ndarray
    target: np.ndarray
    rivals: np.ndarray
    """(links, k) cells that compete with each target."""
    spoiled: np.ndarray
    """(pairs, 2) cells and their deliberately damaged copies."""

    def links(self, chosen: np.ndarray | slice) -> "Examples":
        return Examples(self.source[chosen], self.target[chosen], self.rivals[chosen], self.spoiled)


def train(
    features: np.ndarray,
    examples: Examples,
    widths: list[int],
    architecture: Architecture,
    steps: int,
    seed: int,
) -> BayesianTransformer:
    """Minimise the margin loss, the variances' negative log likelihood and the weights' divergence."""
    noise, rng = Generator().manual_seed(seed), np.random.default_rng(seed)
    network = BayesianTransformer(widths, architecture, noise)
    sample = rng.permutation(len(examples.source))[:_MOST_LINKS]
    source, target = features[examples.source[sample]], features[examples.target[sample]]
    if architecture.linear_path:
        network.linear[:] = torch.from_numpy(discriminant(source, target))
    with torch.no_grad():
        first, second = (network(torch.from_numpy(side[:256]))[0] for side in (source, target))
        network.variance_head.mean[-1] = (_distance(first, second).median() / 2).log()
    # Beside a linear path, the mean's head has little left to learn, and would soon learn noise.
    head: dict[str, Any] = {
        "params": [network.mean_head.mean],
        "lr": _RATE / 5 if architecture.linear_path else _RATE,
    }
    rest = {"params": [value for name, value in network.named_parameters() if name != "mean_head.mean"]}
    optimiser = torch.optim.Adam([head, rest], _RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda k: min((k + 1) / 10, 1) * (1 - k / steps))
    for _ in range(steps):
        loss = _loss(network, torch.from_numpy(features[_batch(examples, rng)]), noise)
        if architecture.bayesian:
            loss = loss + _TEMPERATURE * network.divergence() / len(examples.source)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network


def held_out_loss(mean: np.ndarray, source: np.ndarray, choices: np.ndarray) -> float:
    """How badly distances pick the first of each source's choices: a cross-entropy, summed."""
    distance = np.log(((mean[source, None] - mean[choices]) ** 2).sum(-1) + 1e-6)
    lead = distance[:, :1] - distance
    return min(float(logsumexp(sharpness * lead, axis=1).sum()) for sharpness in (1, 2, 3, 4.5, 7, 10))


def discriminant(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The directions in which linked cells differ least beside unrelated ones, as (features, EMBEDDING)."""
    change = (source - target).astype(np.float64)
    count, width = change.shape
    unrelated = 2 * np.cov(np.concatenate([source, target]).T).reshape(width, width)
    weight = np.ones(count)
    for _ in range(3):
        linked = (change.T * weight) @ change / weight.sum()
        # With few links for its size, the covariance is trusted only on its diagonal.
        linked += np.diag(0.6 * width / count * np.diag(linked) + 1e-3)
        ratio, axes = scipy.linalg.eigh(unrelated, linked)
        matrix = (axes * np.maximum(1 - 1 / np.maximum(ratio, 1), 0.01))[:, ::-1][:, :EMBEDDING]
        # Wrong links and damaged cells count for less in the next round.
        distance = ((change @ matrix) ** 2).sum(1) + 1e-9
        weight = 1 / (1 + distance / np.median(distance))
    matrix *= np.sqrt(EMBEDDING / max(np.trace(matrix.T @ unrelated @ matrix), 1e-9))
    return np.pad(matrix, ((0, 0), (0, EMBEDDING - matrix.shape[1])))


def _batch(examples: Examples, rng: np.random.Generator) -> np.ndarray:
    """Sources, targets, rivals, then cells and their damaged copies."""
    links = rng.integers(len(examples.source), size=_LINKS_A_STEP)
    rivals = examples.rivals[links, rng.integers(examples.rivals.shape[1], size=len(links))]
    spoiled = rng.choice(examples.spoiled, _SPOILED_A_STEP) if len(examples.spoiled) else examples.spoiled
    return np.concatenate([examples.source[links], examples.target[links], rivals, *spoiled.T])


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().mean(-1) + 1e-6


def _loss(network: BayesianTransformer, features: Tensor, noise: Generator) -> Tensor:
    mean, log_variance = network(features, noise)
    links, spoiled = _LINKS_A_STEP, (len(features) - 3 * _LINKS_A_STEP) // 2
    first = torch.cat([torch.arange(links), 3 * links + torch.arange(spoiled)])
    second = first + torch.where(first < links, links, spoiled)
    # A pair's squared distance is taken as log-normal round the sum of its variances.
    expected = torch.logaddexp(log_variance[first], log_variance[second])
    likelihood = functional.huber_loss(expected, _distance(mean[first], mean[second]).detach().log())
    if network.architecture.bayesian:
        # The margin loss alone would shrink every variance to nothing, so it may not move them.
        mean = draw(mean, log_variance.detach()[:, None], noise)
    # Besides its own rival, every other target and rival in the batch is a negative for a source.
    distance = torch.cdist(mean[:links], mean[links : 3 * links]).square() / EMBEDDING
    hinge = functional.relu(distance.diagonal()[:, None] - distance + MARGIN)
    return likelihood + (hinge.mean() + hinge.diagonal(links).mean() / 4) / MARGIN
