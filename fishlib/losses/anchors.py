"""Fitting anchors to a data set, and assigning target boxes to them as YOLOv5 does."""

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor

from fishlib.boxes import get_box_centers, get_box_sizes

MAX_SIZE_RATIO = 4.0  # the largest factor by which the head can scale an anchor


def fit_anchors(box_sizes: np.ndarray, anchor_count: int) -> np.ndarray:
    """Return `anchor_count` x 2 k-means centres of the n x 2 `box_sizes`, by ascending area.

    Sizes are clustered in log space, because assignment compares their ratios.
    """
    points = np.log(np.maximum(box_sizes, 1), dtype=np.float64)
    sorted_points = points[np.argsort(points.sum(1), kind="stable")]
    quantiles = (np.arange(anchor_count) + 0.5) / anchor_count
    centers = sorted_points[(quantiles * len(points)).astype(int)]
    if len(np.unique(centers, axis=0)) == anchor_count:
        centers = kmeans2(points, centers, iter=30, minit="matrix")[0]
    return np.exp(centers[np.argsort(centers.sum(1), kind="stable")])


def assign_to_anchors(
    boxes: Tensor, anchors: Tensor, stride: int, grid_shape: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Match each box to the anchors of similar size, in its cell and the two nearest cells.

    Args:
        boxes: n x 4 target boxes, in pixels.
        anchors: m x 2 anchor sizes of one level, in pixels.
        stride: The level's cell size, in pixels.
        grid_shape: The level's rows and columns.

    Returns:
        The box index, anchor index, row and column of each match.
    """
    ratios = get_box_sizes(boxes)[:, None] / anchors
    is_similar = torch.maximum(ratios, 1 / ratios).amax(-1) < MAX_SIZE_RATIO
    box_indices, anchor_indices = torch.where(is_similar)
    grid_size = boxes.new_tensor(grid_shape[::-1])
    centers = get_box_centers(boxes)[box_indices] / stride
    center_cells = torch.minimum(centers.floor(), grid_size - 1)
    directions = torch.where(centers - center_cells < 0.5, -1, 1)
    cells = center_cells + directions * boxes.new_tensor([[[0, 0]], [[1, 0]], [[0, 1]]])
    neighbors, matches = torch.where(((cells >= 0) & (cells < grid_size)).all(-1))
    columns, rows = cells[neighbors, matches].long().unbind(-1)
    return box_indices[matches], anchor_indices[matches], rows, columns
