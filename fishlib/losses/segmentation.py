"""Class-weighted cross-entropy, which every segmentation model uses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fishlib.errors import FishlibError
from fishlib.structures import IGNORE_INDEX, Sample


class SegmentationLoss(nn.Module):
    """Per-pixel cross-entropy, with class weights that `adapt` fits."""

    class_weights: Tensor  # background first

    def __init__(self, num_mask_classes: int) -> None:
        super().__init__()
        self.register_buffer("class_weights", torch.ones(num_mask_classes + 1))

    def adapt(self, samples: Sequence[Sample]) -> None:
        """Set YOLO-FD's weights: (largest pixel count / the class's pixel count) ^ (1/5)."""
        counts = [
            np.bincount(sample.mask.ravel(), minlength=256)
            for sample in samples
            if sample.mask is not None
        ]
        if len(counts) < len(samples):
            raise FishlibError("segmentation needs masks; use tasks=['detect'] for this set")
        pixels = np.sum(counts, 0)[: len(self.class_weights)]
        weights = np.where(pixels, pixels.max() / pixels.clip(1), 1) ** 0.2
        self.class_weights.copy_(torch.from_numpy(weights))

    def forward(self, logits: Tensor, masks: Tensor) -> Tensor:
        """Return the weighted mean loss over the labelled pixels, or 0 if there are none."""
        # Branching on `has_labels` to avoid 0 / 0 would wait for the device.
        has_labels = (masks != IGNORE_INDEX).any()
        targets = masks * has_labels
        return has_labels * cross_entropy(
            logits, targets, self.class_weights, ignore_index=IGNORE_INDEX
        )
