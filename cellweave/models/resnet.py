"""Features of cell crops from torchvision's ResNet-50, with its ImageNet weights."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models import resnet50

from cellweave._torch import best_device
from cellweave.errors import InputError

_REPOSITORY, _FILE = "timm/resnet50.tv_in1k", "model.safetensors"
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet:
    """The first `stages` of the four residual stages, averaged over the crop. Uses a GPU if present."""

    def __init__(self, stages: int, weights: str | Path | None = None) -> None:
        path = weights or _download()
        # With no storage of its own, the network cannot run on anything but the weights loaded.
        with torch.device("meta"):
            net = resnet50()
        try:
            net.load_state_dict(load_file(path), assign=True)
        except (OSError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{path} does not hold ResNet-50's weights: give {_FILE} from huggingface.co/{_REPOSITORY}"
            ) from error
        _fold_batch_norms(net.float().eval())
        body = [net.layer1, net.layer2, net.layer3, net.layer4][:stages]
        self.device = best_device()
        self.layers = nn.Sequential(net.conv1, net.relu, net.maxpool, *body)
        self.layers.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def __call__(self, crops: np.ndarray) -> np.ndarray:
        """(n, height, width, 3) values of about 0 to 1 become (n, 256, 512, 1024 or 2048) features."""
        batch = torch.from_numpy(np.ascontiguousarray((crops - _MEAN) / _STD, np.float32))
        with torch.inference_mode():
            return self.layers(batch.to(self.device).permute(0, 3, 1, 2)).mean((2, 3)).cpu().numpy()


def _download() -> str:
    if isinstance(cached := try_to_load_from_cache(_REPOSITORY, _FILE), str):
        return cached
    try:
        return hf_hub_download(_REPOSITORY, _FILE)
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        raise InputError(
            f"could not download ResNet-50's weights ({type(error).__name__}): fetch {_FILE} from "
            f"huggingface.co/{_REPOSITORY} and give it with --resnet-weights, "
            "or do without them, with --embed-preset descriptors"
        ) from error


def _fold_batch_norms(module: nn.Module) -> None:
    for (name, child), (next_name, following) in pairwise(list(module.named_children())):
        if isinstance(child, nn.Conv2d) and isinstance(following, nn.BatchNorm2d):
            setattr(module, name, fuse_conv_bn_eval(child, following))
            setattr(module, next_name, nn.Identity())
    for child in module.children():
        _fold_batch_norms(child)
