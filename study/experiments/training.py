"""Training one run of params.yaml on the study's data sets."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import safe_open

from fishlib.errors import FishlibError
from fishlib.structures import DatasetSplits
from fishlib.training.distributed import init_distributed
from fishlib.training.run import evaluate_model, save_run, train_model
from fishlib.training.spec import Spec
from study.datasets.loading import load_dataset
from study.experiments.plans import (
    get_run_directory,
    list_plan_hashes,
    list_run_data_components,
    resolve_spec,
)
from study.synthetic.fixed_scenes import render_fixed_scenes


def train_study_run(profile: str, name: str, device: str = "auto") -> None:
    """Train and score the run `name` of params.yaml in `profile`, or resume it."""
    output_directory = get_run_directory(profile, name)
    plan_hashes = list_plan_hashes(profile, name)
    # A run that was interrupted in format 1 continues under the hash in its checkpoints.
    stored_hashes = _read_checkpoint_hashes(output_directory)
    plan_hash = next((value for value in plan_hashes if value in stored_hashes), plan_hashes[0])
    execute_run(resolve_spec(profile, name), output_directory, plan_hash, device)


def _read_checkpoint_hashes(output_directory: Path) -> set[str]:
    hashes = set()
    for path in output_directory.glob("[!.]*.checkpoint"):  # not AppleDouble's `._*` files
        with safe_open(path, "np") as checkpoint:
            hashes.add(checkpoint.metadata()["identity"])
    return hashes


def execute_run(spec: Spec, output_directory: Path, plan_hash: str, device: str) -> None:
    """Load the data sets that `spec` names, then train, evaluate and save the run."""
    dataset = load_run_dataset(spec)
    auxiliary_datasets = [
        load_dataset(auxiliary.data, auxiliary.size or spec.size)
        for auxiliary in spec.auxiliary_datasets
    ]
    training = train_model(
        spec, dataset, output_directory, plan_hash, device, auxiliary_datasets=auxiliary_datasets
    )
    if not init_distributed(training.device).is_main_process:
        return
    other_test_set = load_dataset(spec.also_test_on, spec.size) if spec.also_test_on else None
    rescaled_datasets = (
        (size, load_run_dataset(spec.model_copy(update={"size": size})))
        for size in spec.other_sizes
    )
    evaluation = evaluate_model(training, other_test_set, rescaled_datasets)
    scenes = render_fixed_scenes(dataset.classes)
    save_run(training, evaluation, output_directory, scenes, list_run_data_components(spec))


def load_run_dataset(spec: Spec) -> DatasetSplits:
    """Return `spec.data` at `spec.size`, split as `random_split` and `held_out_group` request."""
    dataset = load_dataset(spec.data, spec.size)
    if spec.random_split:
        dataset = shuffle_splits(dataset, spec.seed)
    if spec.held_out_group:
        dataset = hold_out_group(dataset, spec.held_out_group)
    return dataset


def shuffle_splits(dataset: DatasetSplits, seed: int) -> DatasetSplits:
    """Reassign the samples to splits at random, keeping each split's size."""
    samples = [sample for split in dataset.splits.values() for sample in split]
    order = iter(np.random.default_rng(seed).permutation(len(samples)))
    return replace(
        dataset,
        splits={
            name: [samples[next(order)] for _ in range(len(split))]
            for name, split in dataset.splits.items()
        },
    )


def hold_out_group(dataset: DatasetSplits, group: str) -> DatasetSplits:
    """Make the samples of `group` the whole test split, and remove them from the other splits."""
    test_samples = [
        sample for split in dataset.splits.values() for sample in split if sample.group == group
    ]
    if not test_samples:
        raise FishlibError(f"{dataset.title} has no group {group!r}")
    splits = {
        name: [sample for sample in split if sample.group != group]
        for name, split in dataset.splits.items()
    }
    return replace(dataset, splits={**splits, "test": test_samples})
