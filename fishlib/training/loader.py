"""Preparing batches ahead of the training step."""

import sys
from collections.abc import Generator, Iterable

import cv2
import torch
from torch.utils.data import DataLoader

from fishlib.inference.threads import map_in_threads
from fishlib.structures import Batch
from fishlib.system import get_available_core_count
from fishlib.training.batches import HostBatch, TrainingBatchDataset, collate_samples

MAX_WORKERS = 12


def get_worker_count(device: torch.device) -> int:
    """Return the number of loader workers. On a CPU, they would only take cores from the model."""
    return 0 if device.type == "cpu" else min(MAX_WORKERS, get_available_core_count() - 1)


def load_batches(
    dataset: TrainingBatchDataset, steps: range, device: torch.device
) -> Generator[Batch, None, None]:
    """Yield the batch of each of `steps` on `device`. The workers live until it is closed."""
    worker_count = get_worker_count(device)
    batches: Iterable[HostBatch]
    if worker_count == 0:
        batches = (collate_samples(dataset[step]) for step in steps)
    elif sys.platform == "linux":
        batches = DataLoader(
            dataset,
            batch_size=None,
            sampler=steps,
            num_workers=worker_count,
            collate_fn=collate_samples,
            pin_memory=device.type == "cuda",
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            multiprocessing_context="fork",
            generator=torch.Generator(),  # it would otherwise draw from the global generator
        )
    else:
        # macOS and Windows spawn processes, each of which would rerun the user's script.
        batches = map_in_threads(lambda step: collate_samples(dataset[step]), steps, worker_count)
    for batch in batches:
        yield batch.to_device(device)
