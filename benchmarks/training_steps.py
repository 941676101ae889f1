"""The CPU time of one training step of each paper's model, without and with our optimizations.

Run it on an idle machine: python benchmarks/training_steps.py
"""

from dataclasses import replace

import pandas as pd
import torch
from timing import measure_seconds, save_benchmark

from fishlib.training.batches import TrainingBatchDataset, collate_samples
from fishlib.training.ema import ModelEma
from fishlib.training.state import TrainingState
from fishlib.training.trainer import initialize_model
from study.datasets.loading import load_dataset
from study.experiments.plans import resolve_spec

RUN_NAMES = ("yolo_fc_n", "fdmnet")
# By result column. `amp` enables bfloat16 only on processors that support it.
CONFIGURATIONS = {
    "plain": {"channels_last": False, "amp": False},
    "channels_last": {"channels_last": True, "amp": False},
    "ours": {"channels_last": True, "amp": True},
}
REPEAT_COUNT = 9


def measure_step(run_name: str, use_whole_images: bool, channels_last: bool, amp: bool) -> float:
    """Return the median milliseconds of a training step of the `cpu` profile's run `run_name`.

    Args:
        run_name: A run in params.yaml.
        use_whole_images: Whether to use a batch of the last epoch, whose images are not cropped.
        channels_last: Whether to use the trainer's memory format instead of PyTorch's default.
        amp: Whether to use automatic mixed precision.
    """
    spec = resolve_spec("cpu", run_name).model_copy(update={"amp": amp})
    dataset = load_dataset(spec.data, spec.size)
    batches = TrainingBatchDataset(dataset.splits["train"][:64], spec)
    step = (spec.epochs - 1) * batches.epoch_steps if use_whole_images else 0
    batch = collate_samples(batches[step]).to_device()
    state = TrainingState(initialize_model(spec, dataset), spec, torch.device("cpu"))
    if not channels_last:
        state.model.to(memory_format=torch.contiguous_format)
        state.ema = ModelEma(state.model, spec.ema_decay)  # it refers to the replaced tensors
        batch = replace(batch, images=batch.images.contiguous())
    return 1000 * measure_seconds(lambda: state.train_step(batch, 0, 1), REPEAT_COUNT)


def measure_configurations(run_name: str, use_whole_images: bool) -> dict:
    """Return a result row with the step time of each of `CONFIGURATIONS`."""
    milliseconds = {
        name: measure_step(run_name, use_whole_images, **options)
        for name, options in CONFIGURATIONS.items()
    }
    views = "whole images" if use_whole_images else "crops"
    return {"run": run_name, "views": views, **milliseconds}


if __name__ == "__main__":
    rows = [
        measure_configurations(run_name, use_whole_images)
        for run_name in RUN_NAMES
        for use_whole_images in (False, True)
    ]
    save_benchmark("training_steps", pd.DataFrame(rows))
