"""CUDA graph replay against eager execution. Without a GPU, the graphs are emulated."""

from copy import deepcopy

import pytest
import torch
from cuda_graph_emulator import emulate_cuda_graphs
from factories import skip_if_library_missing

import fishlib
from fishlib.training.batches import TrainingBatchDataset, collate_samples
from fishlib.training.cuda_graphs import EagerNetwork, GraphedNetwork
from fishlib.training.spec import Spec
from fishlib.training.state import TrainingState
from fishlib.training.trainer import initialize_model, train

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
RECIPE = {
    "data": "rendered-lesions",
    "size": 128,
    "epochs": 2,
    "epoch_steps": 5,
    "batch": 4,
    "optimizer": "sgd",
    "learning_rate": 1e-4,
    "amp": False,
}


def flatten(tensors):
    return torch.cat([tensor.flatten().float() for tensor in tensors if tensor is not None])


def compute_task_gradients(network, batch):
    torch.manual_seed(0)
    losses = network.model.compute_losses(batch, network.forward)
    gradients = [
        network.compute_gradients(loss, retain_graph=index + 1 < len(losses))
        for index, loss in enumerate(losses.values())
    ]
    return list(map(flatten, gradients))


@requires_gpu
@pytest.mark.parametrize("name", fishlib.list_models())
def test_replay_matches_eager_gradients_and_buffers(name, lesions):
    skip_if_library_missing(name)
    spec = Spec(**RECIPE, model=name)
    model = initialize_model(spec, lesions).move_to_device(torch.device("cuda"))
    eager, graphed = (
        network_class(copy, [p for p in copy.parameters() if p.requires_grad])
        for network_class, copy in [(EagerNetwork, model), (GraphedNetwork, deepcopy(model))]
    )
    dataset = TrainingBatchDataset(lesions.splits["train"], spec)
    for step in range(3):
        batch = collate_samples(dataset[step]).to_device("cuda")
        for expected, actual in zip(
            compute_task_gradients(eager, batch),
            compute_task_gradients(graphed, batch),
            strict=True,
        ):
            assert (actual - expected).norm() <= 0.02 * expected.norm()
    for actual, expected in zip(graphed.model.buffers(), model.buffers(), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-3)
    assert bool(graphed.is_capturable) == (name not in ("ssd", "rt_detr"))


@requires_gpu
@pytest.mark.parametrize("amp", [False, True])
def test_graphed_training_matches_eager_across_shape_and_mode_changes(amp, lesions, monkeypatch):
    changes = {"crop": 64, "full_image_epochs": 1, "accumulate": 2, "pcgrad": True, "amp": amp}
    spec = Spec(
        **RECIPE | changes, model="fdmnet", initial_task_variances={"detect": 2, "segment": 0.5}
    )
    monkeypatch.setenv("FISHLIB_CUDA_GRAPHS", "1")
    _, actual = train(spec, lesions, device="cuda", progress=False)
    monkeypatch.setenv("FISHLIB_CUDA_GRAPHS", "0")
    _, expected = train(spec, lesions, device="cuda", progress=False)
    for actual_log, expected_log in zip(actual.steps, expected.steps, strict=True):
        for name in "loss_detect", "loss_segment", "weight_detect":
            assert actual_log[name] == pytest.approx(expected_log[name], rel=0.1 if amp else 0.02)


@pytest.mark.parametrize("name", ["fdmnet", "lesionnet", "yolo_fc_n"])
def test_emulated_replay_trains_the_same_weights_as_eager(name, lesions, monkeypatch):
    changes = {"crop": 64, "accumulate": 2, "pcgrad": True, "learning_rate": 1e-3}
    spec = Spec(
        **RECIPE | changes, model=name, initial_task_variances={"detect": 2, "segment": 0.5}
    )
    dataset = TrainingBatchDataset(lesions.splits["train"], spec)
    eager, graphed = (
        TrainingState(initialize_model(spec, lesions), spec, torch.device("cpu")) for _ in range(2)
    )
    emulate_cuda_graphs(monkeypatch, graphed.model)
    graphed.network = GraphedNetwork(graphed.model, graphed.trainable)
    for step in range(spec.epoch_steps):
        batch = collate_samples(dataset[step]).to_device()
        actual, expected = (
            state.train_step(batch, step, spec.epoch_steps) for state in (graphed, eager)
        )
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    assert len(graphed.network.backward_graphs) == len(graphed.model.tasks)
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-4)
