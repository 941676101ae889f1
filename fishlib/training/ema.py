"""The exponential moving average (EMA) of a model's weights."""

from copy import deepcopy

import torch
from torch import nn

from fishlib.models.base import Model

WARMUP_POWER = 2 / 3


class ModelEma(nn.Module):
    """Holds the averaged copy of a model as `module`.

    Unlike timm's `ModelEmaV3`, whose schedule it follows, it lists the tensors once: walking both
    state dicts at every update takes longer than a small model's forward pass on a GPU.
    """

    def __init__(self, model: Model, max_decay: float) -> None:
        super().__init__()
        self.module = deepcopy(model).eval()
        self.max_decay = max_decay
        pairs = zip(self.module.state_dict().values(), model.state_dict().values(), strict=True)
        self.tensors_by_dtype: dict[torch.dtype, tuple[list, list]] = {}
        for average, source in pairs:
            averages, sources = self.tensors_by_dtype.setdefault(source.dtype, ([], []))
            averages.append(average)
            sources.append(source)

    def update(self, update_index: int) -> None:
        """Move the average towards the model, after optimiser update `update_index` (from 0)."""
        # Without a warm-up, a decay of 0.9999 would hold a short run at its initial weights.
        decay = min(1 - (1 + update_index) ** -WARMUP_POWER, self.max_decay)
        for dtype, (averages, sources) in self.tensors_by_dtype.items():
            if dtype.is_floating_point:
                torch._foreach_lerp_(averages, sources, 1 - decay)
            else:
                torch._foreach_copy_(averages, sources)
