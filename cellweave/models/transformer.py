"""The Bayesian transformer (Karami et al. 2025), with one token for each family of descriptors."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

WIDTH, EMBEDDING = 64, 32
_HEADS, _BLOCKS, _HIDDEN = 2, 2, 64


class Architecture(NamedTuple):
    """Turning a part off gives the paper's encoder, or one of the networks that it is compared with."""

    family_tokens: bool = True
    """Otherwise all features form one token, over which attention is the identity."""
    linear_path: bool = True
    """Add a linear discriminant of the features to the mean, so that a few hundred links are enough."""
    attention: bool = True
    bayesian: bool = True


class BayesianLinear(nn.Module):
    """Independent Gaussian weights and biases. Given `noise` it draws them; otherwise it uses their means."""

    def __init__(self, inputs: int, outputs: int, random: Generator, gain: float = 1.0) -> None:
        super().__init__()
        self.prior_variance = 1 / inputs
        # The last row holds the biases.
        self.mean = nn.Parameter(torch.randn(inputs + 1, outputs, generator=random) * gain / inputs**0.5)
        self.log_variance = nn.Parameter(torch.full_like(self.mean, 1e-3 * self.prior_variance).log())

    def forward(self, values: Tensor, noise: Generator | None) -> Tensor:
        weights = self.mean if noise is None else draw(self.mean, self.log_variance, noise)
        return values @ weights[:-1] + weights[-1]

    def divergence(self) -> Tensor:
        """Kullback-Leibler divergence from the prior, N(0, 1 / inputs)."""
        ratio = self.log_variance.exp() / self.prior_variance
        return (ratio + self.mean**2 / self.prior_variance - 1 - ratio.log()).sum() / 2


def draw(mean: Tensor, log_variance: Tensor, noise: Generator) -> Tensor:
    """mean + exp(log_variance / 2) * standard normal noise."""
    return mean + (log_variance / 2).exp() * torch.randn(mean.shape, generator=noise)


class _Block(nn.Module):
    def __init__(self, attention: bool, random: Generator) -> None:
        super().__init__()
        self.query_key_value = BayesianLinear(WIDTH, 3 * WIDTH, random) if attention else None
        self.mix = BayesianLinear(WIDTH, WIDTH, random, 0.5) if attention else None
        self.widen = BayesianLinear(WIDTH, _HIDDEN, random)
        self.narrow = BayesianLinear(_HIDDEN, WIDTH, random, 0.5)
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, noise: Generator | None) -> Tensor:
        if self.query_key_value and self.mix:
            projected = self.query_key_value(self.attention_norm(tokens), noise)
            query, key, value = projected.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
            # Written out, because torch's fused kernel is several times slower on so few tokens.
            attended = (key @ query.mT / query.shape[-1] ** 0.5).softmax(-2).mT @ value
            tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2), noise)
        return tokens + self.narrow(functional.relu(self.widen(self.feed_norm(tokens), noise)), noise)


class BayesianTransformer(nn.Module):
    """(cells, features) to a mean (cells, EMBEDDING) and one log variance a cell."""

    linear: Tensor

    def __init__(self, widths: list[int], architecture: Architecture, random: Generator) -> None:
        super().__init__()
        self.architecture = architecture
        self.widths = widths if architecture.family_tokens else [sum(widths)]
        self.tokens = nn.ModuleList(BayesianLinear(width, WIDTH, random) for width in self.widths)
        self.blocks = nn.ModuleList(_Block(architecture.attention, random) for _ in range(_BLOCKS))
        self.mean_head = BayesianLinear(WIDTH, EMBEDDING, random, 0.0 if architecture.linear_path else 0.5)
        self.variance_head = BayesianLinear(WIDTH, 1, random, 0.0)
        self.register_buffer("linear", torch.zeros(sum(widths), EMBEDDING))

    def forward(self, features: Tensor, noise: Generator | None = None) -> tuple[Tensor, Tensor]:
        noise = noise if self.architecture.bayesian else None
        parts = zip(self.tokens, features.split(self.widths, 1), strict=True)
        tokens = torch.stack([project(part, noise) for project, part in parts], 1)
        for block in self.blocks:
            tokens = block(tokens, noise)
        hidden = tokens.mean(1)
        mean = features @ self.linear + self.mean_head(hidden, noise)
        return mean, self.variance_head(hidden, noise)[:, 0].clamp(-10, 3)

    def divergence(self) -> Tensor:
        layers = [layer for layer in self.modules() if isinstance(layer, BayesianLinear)]
        return torch.stack([layer.divergence() for layer in layers]).sum()
