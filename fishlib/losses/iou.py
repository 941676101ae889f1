"""The box losses of YOLO-FC's Table 2, each with Inner-IoU (its Eqs. 2 to 9).

Every function takes paired ... x 4 boxes, and returns one value per pair.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fishlib.boxes import create_boxes, get_box_centers, get_box_sizes

EPSILON = 1e-7


def _compute_area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]


def _compute_intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    extent = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    width, height = extent.clamp(min=0).unbind(-1)
    total_area = _compute_area(get_box_sizes(a)) + _compute_area(get_box_sizes(b))
    return width * height, total_area - width * height + EPSILON


def _compute_enclosing_size(a: Tensor, b: Tensor) -> Tensor:
    """Return the width and height of the smallest box that encloses both."""
    bottom_right = torch.maximum(a[..., 2:], b[..., 2:])
    return bottom_right - torch.minimum(a[..., :2], b[..., :2]) + EPSILON


def _compute_squared_center_distance(a: Tensor, b: Tensor) -> Tensor:
    return (get_box_centers(a) - get_box_centers(b)).square().sum(-1)


def compute_iou(a: Tensor, b: Tensor, ratio: float = 1.0) -> Tensor:
    """Return the IoU of paired boxes, after scaling each about its centre by `ratio`."""
    if ratio != 1:
        a, b = (create_boxes(get_box_centers(box), get_box_sizes(box) * ratio) for box in (a, b))
    intersection, union = _compute_intersection_and_union(a, b)
    return intersection / union


def _compute_giou_penalty(a: Tensor, b: Tensor) -> Tensor:
    _, union = _compute_intersection_and_union(a, b)
    return 1 - union / _compute_area(_compute_enclosing_size(a, b))


def _compute_diou_penalty(a: Tensor, b: Tensor) -> Tensor:
    return _compute_squared_center_distance(a, b) / _compute_enclosing_size(a, b).square().sum(-1)


def _compute_ciou_penalty(a: Tensor, b: Tensor) -> Tensor:
    angle_a, angle_b = (
        torch.atan(size[..., 0] / (size[..., 1] + EPSILON))
        for size in (get_box_sizes(a), get_box_sizes(b))
    )
    aspect_cost = 4 / math.pi**2 * (angle_a - angle_b).square()
    alpha = (aspect_cost / (1 - compute_iou(a, b) + aspect_cost + EPSILON)).detach()
    return _compute_diou_penalty(a, b) + alpha * aspect_cost


def _compute_eiou_penalty(a: Tensor, b: Tensor) -> Tensor:
    distance_cost = _compute_diou_penalty(a, b)
    size_error = (get_box_sizes(a) - get_box_sizes(b)) / _compute_enclosing_size(a, b)
    return distance_cost + size_error.square().sum(-1)


def _compute_siou_penalty(a: Tensor, b: Tensor) -> Tensor:
    offset = (get_box_centers(a) - get_box_centers(b)).abs()
    # The angle cost is sin(2 alpha), written without the arcsine's infinite gradient.
    angle_cost = 2 * _compute_area(offset) / (offset.square().sum(-1) + EPSILON)
    relative_offset = offset / _compute_enclosing_size(a, b)
    distance_cost = 1 - torch.exp((angle_cost[..., None] - 2) * relative_offset.square())
    size_a = get_box_sizes(a)
    size_b = get_box_sizes(b)
    size_error = (size_a - size_b).abs() / (torch.maximum(size_a, size_b) + EPSILON)
    shape_cost = (1 - torch.exp(-size_error)) ** 4
    return (distance_cost + shape_cost).sum(-1) / 2


def _compute_wiou_penalty(a: Tensor, b: Tensor) -> Tensor:
    """Wise-IoU v1. The enclosing box is detached, or enlarging it would lower the loss."""
    squared_diagonal = _compute_enclosing_size(a, b).detach().square().sum(-1)
    distance_cost = _compute_squared_center_distance(a, b) / squared_diagonal
    return torch.expm1(distance_cost) * (1 - compute_iou(a, b))


# Each loss is 1 - IoU plus one of these penalties.
PENALTIES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "ciou": _compute_ciou_penalty,
    "diou": _compute_diou_penalty,
    "eiou": _compute_eiou_penalty,
    "wiou": _compute_wiou_penalty,
    "giou": _compute_giou_penalty,
    "siou": _compute_siou_penalty,
}


def compute_iou_loss(
    predicted: Tensor, target: Tensor, kind: str, inner_ratio: float = 1.0
) -> Tensor:
    """Return the loss `kind`, a key of `PENALTIES`, of each pair of boxes.

    An `inner_ratio` other than 1 replaces the IoU term with that of the scaled boxes (Eq. 9).
    """
    return 1 - compute_iou(predicted, target, inner_ratio) + PENALTIES[kind](predicted, target)
