import math

import pytest
import torch
from factories import sample_random_boxes
from torchvision import ops

from fishlib.losses.iou import PENALTIES, compute_iou, compute_iou_loss

# Overlap 2, union 18, enclosing box 6 x 4, centres 2.5 and 1 apart, sizes 4 x 2 and 3 x 4.
A = torch.tensor([0.0, 0, 4, 2])
B = torch.tensor([3.0, 0, 6, 4])


@pytest.mark.parametrize(
    ("kind", "oracle"),
    [
        ("giou", ops.generalized_box_iou_loss),
        ("diou", ops.distance_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_values_and_gradients_match_torchvision(kind, oracle, rng):
    predicted, target = (torch.from_numpy(sample_random_boxes(rng, 300, 40)) for _ in range(2))
    predicted.requires_grad_()
    actual = compute_iou_loss(predicted, target, kind)
    expected = oracle(predicted, target)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), predicted) for x in (actual, expected))
    )


def test_eiou_wiou_and_siou_match_worked_examples():
    iou_loss = 1 - 2 / 18
    distance = (2.5**2 + 1**2) / (6**2 + 4**2)
    angle = 1 - 2 * math.sin(math.asin(1 / math.hypot(2.5, 1)) - math.pi / 4) ** 2
    distance_cost = sum(1 - math.exp(-(2 - angle) * fraction**2) for fraction in (2.5 / 6, 1 / 4))
    shape = sum((1 - math.exp(-fraction)) ** 4 for fraction in (1 / 4, 2 / 4))
    expected = {
        "eiou": iou_loss + distance + (1 / 6) ** 2 + (2 / 4) ** 2,
        "wiou": iou_loss * math.exp(distance),
        "siou": iou_loss + (distance_cost + shape) / 2,
    }
    assert {kind: compute_iou_loss(A, B, kind).item() for kind in expected} == pytest.approx(
        expected
    )


@pytest.mark.parametrize("kind", PENALTIES)
def test_inner_iou_follows_equation_9(kind):
    # Doubled, the boxes are (-2, -1, 6, 3) and (1.5, -2, 7.5, 6); halved, they do not touch.
    for ratio, inner in (2, 18 / (32 + 48 - 18)), (0.5, 0):
        expected = compute_iou_loss(A, B, kind) + compute_iou(A, B) - inner
        torch.testing.assert_close(compute_iou_loss(A, B, kind, ratio), expected)


@pytest.mark.parametrize("kind", PENALTIES)
@pytest.mark.parametrize("ratio", [0.4, 1, 1.2])
def test_identical_boxes_have_zero_loss_and_finite_gradients(kind, ratio):
    predicted = A.clone().requires_grad_()
    loss = compute_iou_loss(predicted, A, kind, ratio)
    loss.backward()
    assert loss.item() == pytest.approx(0, abs=1e-5)
    assert predicted.grad.isfinite().all()
