"""The network of Anoshina and Sorokin: a localisation network for the affine part and a U-Net for the field.

Positions are torch's: x then y, from -1 to 1 across the image.
"""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from cellweave.errors import check_format, reading
from cellweave.registration.settings import SIZES

FORMAT_VERSION = 1


def grid_of(matrix: Tensor, side: int) -> Tensor:
    return functional.affine_grid(matrix, [len(matrix), 1, side, side], align_corners=False)


def warp(image: Tensor, grid: Tensor) -> Tensor:
    """The spatial transformer: bilinear, and differentiable in `grid`."""
    return functional.grid_sample(image, grid, padding_mode="border", align_corners=False)


def _block(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        layers += [
            nn.Conv2d(width, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


def _zeroed(layer: nn.Module) -> nn.Module:
    """An output layer that starts at the identity transform."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_block, (2, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.merge = nn.ModuleList(_block(2 * width, width) for width in widths[-2::-1])
        self.head = _zeroed(nn.Conv2d(widths[0], 2, 3, padding=1))

    def forward(self, values: Tensor) -> Tensor:
        skipped = []
        for depth, block in enumerate(self.down):
            values = block(functional.max_pool2d(values, 2) if depth else values)
            skipped.append(values)
        for up, merge, skip in zip(self.up, self.merge, skipped[-2::-1], strict=True):
            values = merge(torch.cat([up(values), skip], dim=1))
        return self.head(values)


class RegistrationNetwork(nn.Module):
    def __init__(self, size: str, affine: bool) -> None:
        super().__init__()
        self.size, self.affine = size, affine
        self.side, widths, self.learning_rate = SIZES[size]
        self.unet = UNet(widths)
        if affine:
            self.localise = nn.Sequential(
                nn.AdaptiveAvgPool2d(64),
                *(nn.Conv2d(2, 16, 7, padding=3), nn.MaxPool2d(2), nn.ReLU()),
                *(nn.Conv2d(16, 32, 5, padding=2), nn.MaxPool2d(4), nn.ReLU()),
                *(nn.Flatten(), nn.Linear(32 * 8 * 8, 64), nn.LeakyReLU(), _zeroed(nn.Linear(64, 6))),
            )

    def forward(self, fixed: Tensor, moving: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The matrix, the field in pixels, and the moving image after the matrix alone and after both."""
        matrix = torch.eye(2, 3, device=fixed.device).expand(len(fixed), 2, 3)
        if self.affine:
            matrix = matrix + 0.1 * self.localise(torch.cat([fixed, moving], dim=1)).view(-1, 2, 3)
        grid = grid_of(matrix, self.side)
        placed = warp(moving, grid)
        pair = torch.cat([fixed, placed.detach()], dim=1)
        field = self.unet(pair.contiguous(memory_format=torch.channels_last))
        # Both maps are composed, so that the image is resampled once.
        shift = torch.einsum("nij,njyx->nyxi", matrix[:, :, :2], field) * (2 / self.side)
        return matrix, field, placed, warp(moving, grid + shift)

    def to_bytes(self) -> bytes:
        """A safetensors file, which holds no code."""
        about = {"registration_format_version": str(FORMAT_VERSION), "size": self.size}
        return save({name: value.cpu().contiguous() for name, value in self.state_dict().items()}, about)

    @classmethod
    def load(cls, path: str | Path) -> "RegistrationNetwork":
        with reading(path, "a saved registration network"), safe_open(path, "pt") as file:
            about, names = file.metadata(), file.keys()
            check_format(path, int(about["registration_format_version"]), FORMAT_VERSION)
            network = cls(about["size"], any(name.startswith("localise") for name in names))
            network.load_state_dict({name: file.get_tensor(name) for name in names})
        return network
