"""Segment through Cellpose's own API (version 4)."""

from pathlib import Path
from pickle import UnpicklingError

import numpy as np

from cellweave.errors import InputError, require_extra
from cellweave.features.pixels import finite


class Cellpose:
    """A built-in or user's model, on a GPU if there is one. `None` is Cellpose's default model."""

    def __init__(self, model: str | Path | None = None) -> None:
        require_extra("cellpose", "cellpose")
        import torch
        from cellpose import models

        known = [*models.MODEL_NAMES, *models.get_user_models()]
        # Given a name that it does not know, Cellpose would carry on with its default.
        if model is not None and str(model) not in known and not Path(model).is_file():
            raise InputError(f"{model} is neither a file nor a Cellpose model ({', '.join(known)})")
        gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
        chosen = {} if model is None else {"pretrained_model": str(model)}
        try:
            # Most processors emulate bfloat16, slowly.
            self.model = models.CellposeModel(gpu=gpu, use_bfloat16=gpu, **chosen)
        except (OSError, RuntimeError, ValueError, UnpicklingError) as error:
            raise InputError(
                f"Cellpose could not load {model or 'its default weights'} ({str(error).splitlines()[0]}): "
                "give a file of Cellpose 4 weights with --model, or use --method nuclei"
            ) from error
        self.name = f"Cellpose ({Path(self.model.pretrained_model).name}, on the {'GPU' if gpu else 'CPU'})"

    def __call__(
        self, image: np.ndarray, spacing: tuple[float, ...] | None = None, diameter: float | None = None
    ) -> np.ndarray:
        """Label one frame, given with its channels last."""
        if image.shape[-1] > 3:
            raise InputError(
                f"Cellpose reads up to 3 channels, got {image.shape[-1]}: choose with --channels"
            )
        image = np.stack([finite(channel) for channel in np.moveaxis(image, -1, 0)], axis=-1)
        depth = {"do_3D": True, "z_axis": 0, "anisotropy": spacing[0] / spacing[-1] if spacing else None}
        mask = self.model.eval(
            image, channel_axis=image.ndim - 1, diameter=diameter, **(depth if image.ndim == 4 else {})
        )[0]
        return mask.reshape(image.shape[:-1])
