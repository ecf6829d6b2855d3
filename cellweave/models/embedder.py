"""Cross-fitted networks and the feature space that they read: training, inference and their file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import save_file

from cellweave._runtime import thread_map
from cellweave.errors import InputError, check_format, reading
from cellweave.models.inputs import FeatureSpace
from cellweave.models.training import Examples, held_out_loss, train
from cellweave.models.transformer import Architecture, BayesianTransformer

FOLDS, FEWEST_LINKS = 3, 30
SIGNATURE, FORMAT_VERSION = "cellweave_embedder", 1
_BATCH, _LINKS_TO_JUDGE = 256, 500

Appearance = tuple[np.ndarray, np.ndarray]


def embed(network: BayesianTransformer, features: np.ndarray) -> Appearance:
    """Each cell's mean and log variance, with every weight at its mean."""
    with torch.inference_mode():
        means, log_variances = zip(*map(network, torch.from_numpy(features).split(_BATCH)), strict=True)
    return torch.cat(means).numpy(), torch.cat(log_variances).numpy()


@dataclass(frozen=True)
class Embedder:
    """Network k has not trained on the links of fold k. `recipe` tells the caller how to make its input."""

    space: FeatureSpace
    networks: list[BayesianTransformer]
    recipe: dict[str, Any]

    def save(self, path: Path) -> None:
        """Safetensors: arrays and a JSON header, with no code."""
        space = self.space
        arrays = {"floor": space.floor, "scale": space.scale}
        arrays |= {f"families/{k}": matrix for k, matrix in enumerate(space.families)}
        arrays |= {f"whitening/{k}": matrix for k, matrix in enumerate(space.whitening)}
        for k, network in enumerate(self.networks):
            arrays |= {f"network{k}/{name}": value.numpy() for name, value in network.state_dict().items()}
        header = {
            "format_version": FORMAT_VERSION,
            "columns": space.columns,
            "architecture": self.networks[0].architecture._asdict(),
            "recipe": self.recipe,
        }
        save_file(
            {k: np.ascontiguousarray(v) for k, v in arrays.items()}, path, {SIGNATURE: json.dumps(header)}
        )

    @classmethod
    def load(cls, path: str | Path) -> "Embedder":
        if not Path(path).is_file():
            raise InputError(f"{path} does not exist: make a model with --embed-save")
        with reading(path, "a model written by --embed-save"), safe_open(path, "numpy") as file:
            header, names = json.loads(file.metadata()[SIGNATURE]), file.keys()
            check_format(path, header["format_version"], FORMAT_VERSION)
            return cls._restore(header, {name: file.get_tensor(name) for name in names})

    @classmethod
    def _restore(cls, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Embedder":
        def under(group: str) -> dict[str, np.ndarray]:
            return {
                name.split("/")[1]: value for name, value in arrays.items() if name.startswith(f"{group}/")
            }

        families, whitening = (
            [group[str(k)] for k in range(len(group))] for group in map(under, ("families", "whitening"))
        )
        space = FeatureSpace(header["columns"], arrays["floor"], arrays["scale"], families, whitening)
        architecture = Architecture(**header["architecture"])
        networks = [BayesianTransformer(space.widths, architecture, torch.Generator()) for _ in range(FOLDS)]
        for k, network in enumerate(networks):
            network.load_state_dict(
                {name: torch.tensor(value) for name, value in under(f"network{k}").items()}
            )
        return cls(space, networks, header["recipe"])


def cross_fit(
    features: np.ndarray,
    examples: Examples,
    fold: np.ndarray,
    widths: list[int],
    architecture: Architecture,
    *,
    steps: int,
    seed: int,
    threads: int | None,
) -> list[BayesianTransformer]:
    """One network for each fold, trained on the links of the others."""

    def fit(held_out: int) -> BayesianTransformer:
        seen = fold != held_out
        if seen.sum() < FEWEST_LINKS / 2:
            # A lone pair has no other to learn from, so half of its own links are held out.
            seen = np.arange(len(fold)) % 2 == 0
        network = train(features, examples.links(seen), widths, architecture, steps, seed * FOLDS + held_out)
        if architecture.linear_path:
            _restrain(network, features, examples.links(~seen))
        return network

    return list(thread_map(fit, range(FOLDS), threads))


def _restrain(network: BayesianTransformer, features: np.ndarray, held_out: Examples) -> None:
    """Keep as much of the transformer's correction to the linear path as helps on links it has not seen."""
    held_out = held_out.links(slice(None, None, len(held_out.source) // _LINKS_TO_JUDGE + 1))
    rows = np.column_stack([held_out.source, held_out.target, held_out.rivals])
    used, place = np.unique(rows, return_inverse=True)
    linear = features[used] @ network.linear.numpy()
    correction = embed(network, features[used])[0] - linear
    share = min((0, 0.5, 1), key=lambda s: held_out_loss(linear + s * correction, place[:, 0], place[:, 1:]))
    with torch.no_grad():
        network.mean_head.mean.mul_(share)
