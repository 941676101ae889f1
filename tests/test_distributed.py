"""Training under torchrun, with two CPU processes on loopback."""

import json
import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from fishlib.training.batches import TrainingBatchDataset, collate_samples
from fishlib.training.distributed import DistributedContext
from fishlib.training.spec import Spec
from fishlib.training.state import TrainingState
from fishlib.training.trainer import initialize_model
from study.synthetic.example_dataset import write_example_dataset

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
RECIPE = {
    "model": "fdmnet",
    "data": "rendered-lesions",
    "size": 128,
    "epochs": 1,
    "epoch_steps": 6,
    "batch": 4,
    "optimizer": "sgd",
    "learning_rate": 0.002,
    "amp": False,
    "initial_task_variances": {"detect": 2.0, "segment": 0.5},
}
TRAIN = """
import os, sys, safetensors.torch
from study.datasets.loading import load_dataset
from fishlib.training.trainer import Spec, train
for name, settings in enumerate(sys.argv[1:]):
    spec = Spec.model_validate_json(settings)
    model, _ = train(spec, load_dataset(spec.data, spec.size), device="cpu", progress=False)
    tensors = {name: p.detach().contiguous() for name, p in model.named_parameters()}
    safetensors.torch.save_file(tensors, f"{name}.{os.environ['RANK']}")
"""


TIMEOUT_SCRIPT = """
import torch
from fishlib.training.distributed import init_distributed
device = torch.device("cpu")
init_distributed(device).broadcast_object(None)
timeout = torch.distributed.group.WORLD._get_backend(device).options._timeout
print("over a day" if timeout.days >= 1 else timeout)
"""


def run_torchrun(directory, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    process = subprocess.run(
        [*command, *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def train_single_process_reference(spec, data):
    """One process whose loss is the mean over the two processes' batches."""
    state = TrainingState(initialize_model(spec, data), spec, torch.device("cpu"))
    loss = state.model.compute_losses

    def mean_loss(batch, forward):
        first, second = (loss(collate_samples(dataset[step]).to_device()) for dataset in datasets)
        return {task: (first[task] + second[task]) / 2 for task in first}

    state.model.compute_losses = mean_loss
    datasets = [
        TrainingBatchDataset(data.splits["train"], spec, DistributedContext(rank, 2))
        for rank in (0, 1)
    ]
    logs = []
    for step in range(spec.epoch_steps):
        logs.append(state.train_step(None, step, spec.epoch_steps))
    return dict(state.ema_model.named_parameters()), logs


def test_two_ranks_match_one_process_on_both_batches(lesions, tmp_path):
    specs = [Spec(**RECIPE, pcgrad=pcgrad) for pcgrad in (False, True)]
    (tmp_path / "train.py").write_text(TRAIN)
    run_torchrun(tmp_path, "train.py", *(spec.model_dump_json() for spec in specs))
    for index, spec in enumerate(specs):
        first, second = (safetensors.torch.load_file(tmp_path / f"{index}.{rank}") for rank in "01")
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        expected, logs = train_single_process_reference(spec, lesions)
        start = dict(initialize_model(spec, lesions).named_parameters())
        error, update_norm = (
            torch.cat([(first[name] - other[name]).flatten() for name in first]).norm()
            for other in (expected, start)
        )
        assert error < 1e-3 * update_norm
    assert min(log["cosine"] for log in logs) < 0, "PCGrad had no conflict to resolve"


def test_train_command_under_torchrun_reports_once(tmp_path):
    write_example_dataset(tmp_path / "photos", 20, (256, 256))
    output = run_torchrun(
        tmp_path, "-m", "fishlib", "train", "photos", "--out=run", "--minutes=0.05"
    )
    assert output.count("test images") == 1
    assert (
        json.loads((tmp_path / "run" / "record.json").read_text())["scores"]["test"]["ap50"] > 0.5
    )


def test_collective_timeout_outlasts_data_preparation(tmp_path):
    (tmp_path / "timeout.py").write_text(TIMEOUT_SCRIPT)
    assert run_torchrun(tmp_path, "timeout.py").count("over a day") == 2
