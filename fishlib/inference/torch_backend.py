"""Inference with a PyTorch model."""

import numpy as np
import torch
from torch import Tensor

from fishlib.inference.backend import Backend, pad_image
from fishlib.models.base import Model, convert_to_input


class TorchBackend(Backend):
    """Runs `model`, which must be in evaluation mode, on the device that holds its parameters."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tasks = model.tasks
        self.soft_suppression = model.soft_suppression

    @torch.no_grad()
    def run_inference(self, images: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.model.compute_outputs(self._convert(images))
        return {name: output.cpu().numpy() for name, output in outputs.items()}

    def preprocess_image(self, image: np.ndarray) -> Tensor:
        """Return a height x width x 3 uint8 `image` as the model's padded batch of one."""
        return self._convert(pad_image(image))

    def _convert(self, images: np.ndarray) -> Tensor:
        return convert_to_input(images, next(self.model.parameters()).device)
