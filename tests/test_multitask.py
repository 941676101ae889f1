import math

import pytest
import torch
from torch import nn
from torchjd.aggregation import PCGrad

from fishlib.losses.multitask import TaskWeights, combine_with_pcgrad


def backward_with_pcgrad(first_loss, second_loss, parameters):
    task_gradients = [
        torch.autograd.grad(loss, parameters, retain_graph=True, allow_unused=True)
        for loss in (first_loss, second_loss)
    ]
    gradients, cosine = combine_with_pcgrad(*task_gradients)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient
    return cosine


def test_uncertainty_weighting_is_equation_18():
    losses = {"detect": torch.tensor(3.0), "segment": torch.tensor(0.5)}
    total = sum(TaskWeights({"detect": 10.689, "segment": 0.17})(losses))
    sigma1 = math.sqrt(10.689)
    sigma2 = math.sqrt(0.17)
    expected = 3 / (2 * sigma1**2) + 0.5 / sigma2**2 + math.log(sigma1) + math.log(sigma2)
    assert total.item() == pytest.approx(expected)
    assert sum(TaskWeights({})(losses)).item() == 3.5


def test_variances_converge_to_the_maximum_likelihood():
    weights = TaskWeights({"detect": 1.0, "segment": 1.0})
    optimizer = torch.optim.SGD(weights.parameters(), 0.5)
    for _ in range(100):
        optimizer.zero_grad()
        sum(weights({"detect": torch.tensor(4.0), "segment": torch.tensor(0.1)})).backward()
        optimizer.step()
    variances = {task: value.exp().item() for task, value in weights.log_variances.items()}
    assert variances == pytest.approx({"detect": 4.0, "segment": 0.2})


@pytest.mark.parametrize(
    ("second", "expected", "cosine"),
    [([-2.0, 2], [0.5, 2.5], -(0.5**0.5)), ([2.0, 2], [3, 2], 0.5**0.5), ([0.0, 0], [1, 0], 0)],
)
def test_pcgrad_worked_examples(second, expected, cosine):
    # In conflict, (1, 0) becomes (0.5, 0.5), and (-2, 2) becomes (0, 2).
    shared, unshared, unused = (torch.zeros(n, requires_grad=True) for n in (2, 1, 1))
    losses = shared[0] + 7 * unshared.sum(), shared @ torch.tensor(second)
    assert backward_with_pcgrad(*losses, [shared, unshared, unused]).item() == pytest.approx(cosine)
    assert shared.grad.tolist() == pytest.approx(expected)
    assert unshared.grad == 7 and unused.grad is None


def create_task_losses(seed, dtype=None):
    torch.manual_seed(seed)
    trunk = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU())
    head = nn.Conv2d(4, 1, 1)
    with torch.autocast("cpu", dtype, enabled=bool(dtype)):
        features = trunk(torch.randn(4, 3, 8, 8))
        first = (head(features) + features).float().square().mean()
        second = (features.float() - 2).square().mean()
    return first, second, list(trunk.parameters()), list(head.parameters())


def flatten_tensors(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def test_pcgrad_matches_torchjd():
    cosines = []
    for seed in range(8):
        *losses, shared, unshared = create_task_losses(seed)
        rows = [
            flatten_tensors(torch.autograd.grad(loss, shared, retain_graph=True)) for loss in losses
        ]
        head_gradients = torch.autograd.grad(losses[0], unshared, retain_graph=True)
        cosines.append(backward_with_pcgrad(*losses, shared + unshared))
        torch.testing.assert_close(
            flatten_tensors(p.grad for p in shared), PCGrad()(torch.stack(rows))
        )
        torch.testing.assert_close(
            flatten_tensors(p.grad for p in unshared), flatten_tensors(head_gradients)
        )
    assert min(cosines) < -0.1


def test_pcgrad_under_half_precision_and_a_loss_scale():
    gradients = []
    for dtype, scale in (None, 1), (torch.float16, 1024):
        first, second, shared, unshared = create_task_losses(0, dtype)
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        assert (
            backward_with_pcgrad(scaler.scale(first), scaler.scale(second), shared + unshared) < 0
        )
        scaler.unscale_(torch.optim.SGD(shared + unshared))
        gradients.append(flatten_tensors(p.grad for p in shared + unshared))
    torch.testing.assert_close(*gradients, atol=3e-3, rtol=1e-2)


def test_scaler_skips_the_step_after_an_overflow():
    first, second, shared, unshared = create_task_losses(0, torch.float16)
    before = flatten_tensors(shared).clone()
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    backward_with_pcgrad(scaler.scale(first), scaler.scale(second), shared + unshared)
    scaler.step(torch.optim.SGD(shared + unshared, 1.0))
    scaler.update()
    assert torch.equal(flatten_tensors(shared), before) and scaler.get_scale() < 2.0**40
