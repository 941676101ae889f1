"""Data-parallel training under `torchrun`. Without it, every collective operation is a no-op."""

import atexit
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")

# The other ranks wait while rank 0 prepares data or validates, which can exceed NCCL's default
# of 10 minutes. No backend accepts an infinite timeout; torchrun stops all ranks if one fails.
COLLECTIVE_TIMEOUT = timedelta(days=14)


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank among the processes that train one model."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that validates and writes files."""
        return self.rank == 0

    def broadcast_object(self, value: Value) -> Value:
        """Return the main process's `value` on every rank."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` in place with the main process's values."""
        if self.world_size > 1:
            for tensor in tensors:
                contiguous = tensor.contiguous()
                distributed.broadcast(contiguous, src=0)
                tensor.copy_(contiguous)

    def average_gradients(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Return the mean of each gradient over all ranks, using one all-reduce.

        The entries that are None must be the same on every rank.
        """
        if self.world_size == 1:
            return list(gradients)
        tensors = [gradient for gradient in gradients if gradient is not None]
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.world_size
        distributed.all_reduce(flat)
        means = iter(flat.split([tensor.numel() for tensor in tensors]))
        return [
            None if gradient is None else next(means).view(gradient.shape) for gradient in gradients
        ]


SINGLE_PROCESS = DistributedContext()


def init_distributed(device: torch.device) -> DistributedContext:
    """Join the process group that `torchrun` describes, if any. Repeated calls are harmless."""
    if not distributed.is_torchelastic_launched():
        return SINGLE_PROCESS
    if not distributed.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = distributed.get_default_backend_for_device(device)
        distributed.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
        atexit.register(distributed.destroy_process_group)
    return DistributedContext(distributed.get_rank(), distributed.get_world_size())
