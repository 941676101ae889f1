"""The batch of each step, as a pure function of the seed and the step: resuming needs no state."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fishlib.data.augment import augment
from fishlib.inference.backend import get_padded_shape
from fishlib.models.base import convert_to_input
from fishlib.structures import Batch, Sample
from fishlib.training.distributed import SINGLE_PROCESS, DistributedContext
from fishlib.training.spec import Spec


class TrainingBatchDataset(torch.utils.data.Dataset[list[Sample]]):
    """Maps a step index to this rank's augmented samples for that step."""

    def __init__(
        self, samples: Sequence[Sample], spec: Spec, context: DistributedContext = SINGLE_PROCESS
    ) -> None:
        self.samples = samples
        self.spec = spec
        self.context = context
        self.epoch_steps = spec.epoch_steps or math.ceil(len(samples) / spec.batch)
        largest_shape = np.max([sample.image.shape[:2] for sample in samples], 0)
        self.whole_shape = get_padded_shape(largest_shape.clip(0, spec.tile))

    def __getitem__(self, step: int) -> list[Sample]:
        spec = self.spec
        epoch = step // self.epoch_steps
        augmentation = spec.augmentation
        if epoch >= spec.epochs - spec.close_mosaic:
            augmentation = augmentation.model_copy(update={"mosaic": 0, "mixup": 0})
        is_finishing = spec.is_full_image_epoch(epoch)
        crop = None if is_finishing else spec.crop
        shape = (crop, crop) if crop else self.whole_shape
        is_cropped = bool(crop or spec.tile)
        total_size = spec.full_image_batch if is_finishing else spec.batch
        batch_size = math.ceil(total_size / self.context.world_size)
        batch_index = step * self.context.world_size + self.context.rank
        rng = np.random.default_rng([spec.seed, 0, batch_index])
        return [
            augment(self._get_sample(index), self.samples, augmentation, shape, is_cropped, rng)
            for index in range(batch_index * batch_size, (batch_index + 1) * batch_size)
        ]

    def _get_sample(self, index: int) -> Sample:
        """Every image occurs once in each pass over the samples, in a newly shuffled order."""
        pass_index, position = divmod(index, len(self.samples))
        order = _get_permutation(self.spec.seed, pass_index, len(self.samples))
        return self.samples[order[position]]


@lru_cache(2)
def _get_permutation(seed: int, pass_index: int, sample_count: int) -> list[int]:
    return np.random.default_rng([seed, 1, pass_index]).permutation(sample_count).tolist()


class HostBatch(NamedTuple):
    """A batch in host memory, packed so that each field is copied to a GPU in one transfer."""

    images: Tensor  # batch x height x width x 3, uint8
    boxes: Tensor  # the boxes of all images, concatenated
    labels: Tensor
    masks: Tensor | None  # batch x height x width, uint8
    box_counts: list[int]  # per image

    def to_device(self, device: torch.device | str = "cpu") -> Batch:
        """Return the model's input. From pinned memory, the copies do not wait for the GPU."""

        def transfer(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=torch.device(device).type == "cuda")

        return Batch(
            images=convert_to_input(transfer(self.images), device),
            boxes=list(transfer(self.boxes).split(self.box_counts)),
            labels=list(transfer(self.labels).split(self.box_counts)),
            masks=None if self.masks is None else transfer(self.masks).long(),
        )


def collate_samples(samples: Sequence[Sample]) -> HostBatch:
    """Pack `samples`, whose images must all have the same shape."""
    masks = [sample.mask for sample in samples if sample.mask is not None]
    return HostBatch(
        images=torch.from_numpy(np.stack([sample.image for sample in samples])),
        boxes=torch.from_numpy(np.concatenate([sample.boxes for sample in samples])),
        labels=torch.from_numpy(np.concatenate([sample.labels for sample in samples])),
        masks=torch.from_numpy(np.stack(masks)) if masks else None,
        box_counts=[len(sample.boxes) for sample in samples],
    )
