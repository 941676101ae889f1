"""Counts, on a CPU, the operations of a training step that would make the host wait for a GPU."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fishlib.training.batches import TrainingBatchDataset, collate_samples
from fishlib.training.spec import Spec
from fishlib.training.state import TrainingState
from fishlib.training.trainer import initialize_model

SYNCHRONIZING = {
    "_local_scalar_dense",  # returns a Python value
    "lift_fresh",  # copies Python values to the device
    *("nonzero", "masked_select", "repeat_interleave", "_unique2"),  # data-dependent shapes
}


class SynchronizationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        indices = args[1] if name == "index" else []
        if name in SYNCHRONIZING or any(i is not None and i.dtype == torch.bool for i in indices):
            self.counts[name] += 1
        return function(*args, **kwargs or {})


# Label assignment is sparse, which a CPU needs; it is the only source of synchronisations.
@pytest.mark.parametrize(
    ("model", "optimizer", "expected"),
    [
        ("unet", "adamw", {}),
        ("yolo_fc_n", "sgd", {"nonzero": 2, "lift_fresh": 2}),
        ("yolov8_n", "sgd", {"nonzero": 1, "index": 2}),
        ("fdmnet", "adamw", {"nonzero": 1, "index": 2}),
    ],
)
def test_only_label_assignment_synchronizes(model, optimizer, expected, lesions):
    recipe = {"data": "", "epochs": 1, "batch": 2, "crop": 64, "learning_rate": 1e-3}
    spec = Spec(**recipe, model=model, optimizer=optimizer, pcgrad=True)
    state = TrainingState(initialize_model(spec, lesions), spec, torch.device("cpu"))
    batch = collate_samples(TrainingBatchDataset(lesions.splits["train"], spec)[0]).to_device()
    with SynchronizationCounter() as counter:
        state.train_step(batch, step=0, epoch_steps=1)
    assert counter.counts == expected
