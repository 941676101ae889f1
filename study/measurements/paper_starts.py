"""A smoke test of the `paper` profile: one training step of each run, with a batch of two."""

import torch

from fishlib.provenance import hash_json
from fishlib.training.batches import TrainingBatchDataset, collate_samples
from fishlib.training.state import TrainingState
from fishlib.training.trainer import initialize_model
from study.experiments.plans import read_params, resolve_spec
from study.experiments.training import load_run_dataset
from study.measurements import measurement_cache


def compute_first_losses(run_name: str) -> dict:
    """Return the `detect` and `segment` losses of the run's first step; None for an absent task.

    The weights are random, because the runs that `start_from` names have not been trained.
    """
    overrides = {"batch": 2, "accumulate": 1, "start_from": None}
    spec = resolve_spec("paper", run_name).model_copy(update=overrides)
    dataset = load_run_dataset(spec)
    dataset.splits.setdefault("train", dataset.splits.get("fold_0", []))
    batches = TrainingBatchDataset(dataset.splits["train"], spec)
    state = TrainingState(initialize_model(spec, dataset), spec, torch.device("cpu"))
    log = state.train_step(collate_samples(batches[0]).to_device(), 0, batches.epoch_steps)
    return {task: log.get(f"loss_{task}") for task in ("detect", "segment")}


def run_measurement() -> None:
    """Update `paper_starts.csv` for new runs and for runs whose settings have changed."""
    dependency_hashes = {
        run_name: hash_json(resolve_spec("paper", run_name).model_dump(exclude_defaults=True))
        for run_name in read_params()["runs"]
    }
    measurement_cache.update_rows("paper_starts", dependency_hashes, compute_first_losses)
