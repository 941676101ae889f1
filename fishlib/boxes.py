"""Geometry of box tensors, whose last axis is `x1, y1, x2, y2`."""

import torch
from torch import Tensor


def get_box_centers(boxes: Tensor) -> Tensor:
    """Return the ... x 2 centres (x, y) of ... x 4 `boxes`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_box_sizes(boxes: Tensor) -> Tensor:
    """Return the ... x 2 sizes (width, height) of ... x 4 `boxes`."""
    return boxes[..., 2:] - boxes[..., :2]


def create_boxes(centers: Tensor, sizes: Tensor) -> Tensor:
    """Return ... x 4 boxes from their ... x 2 `centers` and `sizes`."""
    return torch.cat([centers - sizes / 2, centers + sizes / 2], -1)


def get_image_indices(labels: list[Tensor]) -> Tensor:
    """Return the image index of each box of a batch, given each image's `labels`."""
    return torch.cat([torch.full_like(tensor, index) for index, tensor in enumerate(labels)])
