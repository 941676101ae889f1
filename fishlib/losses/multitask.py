"""Combining one loss per task into one gradient: uncertainty weights and PCGrad."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# FDMNet's Eq. 18 treats detection as Gaussian regression and segmentation as a softmax.
LIKELIHOOD_FACTORS = {"detect": 0.5, "segment": 1.0}


class TaskWeights(nn.Module):
    """Learned uncertainty weights (Eq. 18) from start variances; without them, weights of 1."""

    def __init__(self, initial_task_variances: dict[str, float]) -> None:
        super().__init__()
        self.log_variances = nn.ParameterDict(
            {
                task: torch.tensor(variance).log()
                for task, variance in initial_task_variances.items()
            }
        )

    def get_weight(self, task: str) -> Tensor:
        """Return the scalar factor on the loss of `task`."""
        if task not in self.log_variances:
            return torch.ones(())
        return LIKELIHOOD_FACTORS[task] * torch.exp(-self.log_variances[task])

    def forward(self, losses: dict[str, Tensor]) -> list[Tensor]:
        """Return each task's term of the total: its weighted loss plus log sigma."""
        return [
            self.get_weight(task) * loss + self.log_variances.get(task, 0.0) / 2
            for task, loss in losses.items()
        ]


def combine_with_pcgrad(
    first: Sequence[Tensor | None], second: Sequence[Tensor | None]
) -> tuple[list[Tensor | None], Tensor]:
    """Return the PCGrad sum of two tasks' gradients, and their cosine on the shared parameters.

    `first` and `second` have one entry per parameter, which is None if the task does not use it.
    Where the gradients on the shared parameters conflict, each loses its component along the
    other (Eq. 20). This is linear in a common loss scale, so it commutes with AMP's scaler, and
    an overflow stays non-finite for the scaler to see.
    """
    pairs = list(zip(first, second, strict=True))
    shared = {
        index: (a, b) for index, (a, b) in enumerate(pairs) if a is not None and b is not None
    }
    a, b = zip(*shared.values(), strict=True)
    tiny = torch.finfo(torch.float32).tiny
    dot = _compute_dot_product(a, b)
    square_a = _compute_dot_product(a, a).clamp(min=tiny)
    square_b = _compute_dot_product(b, b).clamp(min=tiny)
    # (a - dot / |b|^2 b) + (b - dot / |a|^2 a), with the terms in a and in b collected.
    conflict = dot.clamp(max=0)
    projected = torch._foreach_mul(a, 1 - conflict / square_a)
    torch._foreach_add_(projected, torch._foreach_mul(b, 1 - conflict / square_b))
    gradients = [pair[1] if pair[0] is None else pair[0] for pair in pairs]
    for index, gradient in zip(shared, projected, strict=True):
        gradients[index] = gradient
    return gradients, dot / (square_a.sqrt() * square_b.sqrt())


def _compute_dot_product(first: tuple[Tensor, ...], second: tuple[Tensor, ...]) -> Tensor:
    products = torch._foreach_mul(first, second)
    # Read in memory order: `flatten` would copy every channels-last kernel.
    return torch.cat([product.as_strided((product.numel(),), (1,)) for product in products]).sum()
