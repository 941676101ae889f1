import subprocess
import sys

import pytest
import torch

from fishlib.training import loader
from fishlib.training.batches import TrainingBatchDataset
from fishlib.training.spec import Spec

SPEC = Spec(
    model="fdmnet",
    data="rendered-lesions",
    size=128,
    epochs=2,
    epoch_steps=2,
    batch=3,
    learning_rate=1e-3,
    augmentation={"mosaic": 0.5, "scale": 0.3, "hue": 0.1},
)
PLATFORMS = sorted({sys.platform, "win32"})
UNGUARDED_SCRIPT = """
import multiprocessing, sys, types
from study.datasets.loading import load_dataset
from fishlib.training import loader
from fishlib.training.trainer import Spec, train
multiprocessing.set_start_method("spawn", force=True)
loader.sys = types.SimpleNamespace(platform=sys.argv[2])
loader.get_worker_count = lambda device: 2
print("started")
spec = Spec.model_validate_json(sys.argv[1])
print(len(train(spec, load_dataset(spec.data, spec.size), device="cpu", progress=False)[1].steps))
"""


@pytest.mark.parametrize("platform", PLATFORMS)
def test_workers_yield_the_same_batches_in_order(platform, lesions, monkeypatch):
    dataset = TrainingBatchDataset(lesions.splits["train"], SPEC)
    device = torch.device("cpu")
    expected = [vars(batch) for batch in loader.load_batches(dataset, range(1, 4), device)]
    monkeypatch.setattr(loader, "get_worker_count", lambda device: 2)
    monkeypatch.setattr(loader, "sys", type("sys", (), {"platform": platform}))
    actual = [vars(batch) for batch in loader.load_batches(dataset, range(1, 4), device)]
    assert len(actual) == 3
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_script_without_a_main_guard_runs_once(platform, lesions, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, script, SPEC.model_dump_json(), platform]
    assert subprocess.check_output(command, text=True, timeout=300).split() == ["started", "4"]
