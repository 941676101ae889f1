"""Task-aligned assignment (TOOD, Feng et al. 2021), with YOLOv8's settings."""

from typing import NamedTuple

import torch
from torch import Tensor

from fishlib.boxes import create_boxes, get_box_centers, get_box_sizes, get_image_indices
from fishlib.losses.iou import compute_iou
from fishlib.structures import Batch

TOP_K = 10
SCORE_POWER = 0.5
CHUNK_SIZE = 256  # target boxes compared with all points at once, which bounds memory


class PointMatches(NamedTuple):
    """One row per positive point."""

    image_indices: Tensor
    point_indices: Tensor
    target_boxes: Tensor
    target_labels: Tensor
    target_scores: Tensor


@torch.no_grad()
def assign_task_aligned(
    scores: Tensor,
    predicted_boxes: Tensor,
    points: Tensor,
    min_stride: Tensor | float,
    batch: Batch,
    iou_power: float = 6,
) -> PointMatches:
    """Match each target box to the `TOP_K` points inside it with the highest alignment.

    Alignment is score^0.5 IoU^`iou_power`. A point that matches several targets keeps the one
    with the highest IoU.

    Args:
        scores: Batch x points x classes probabilities.
        predicted_boxes: Batch x points x 4, in pixels.
        points: Points x (x, y), in pixels.
        min_stride: The spacing of the finest grid of points, in pixels.
        batch: The targets.
    """
    boxes = torch.cat(batch.boxes)
    labels = torch.cat(batch.labels)
    # Each of these has one entry per candidate pair of a box and a point.
    box, point = _find_points_in_boxes(boxes, points, min_stride).unbind(1)
    image = get_image_indices(batch.labels)[box]
    iou = compute_iou(predicted_boxes[image, point], boxes[box])
    alignment = scores[image, point, labels[box]] ** SCORE_POWER * iou**iou_power

    kept = _select_top_k_per_group(box, alignment, TOP_K)
    kept = kept[_select_top_k_per_group((image * len(points) + point)[kept], iou[kept], 1)]
    box, point, image, iou, alignment = (x[kept] for x in (box, point, image, iou, alignment))

    def get_box_maximum(values: Tensor) -> Tensor:
        return values.new_zeros(len(boxes)).scatter_reduce(0, box, values, "amax")[box]

    # A box's best-aligned point targets the box's highest IoU, and the others in proportion.
    normalized = alignment / get_box_maximum(alignment).clamp(min=torch.finfo(alignment.dtype).tiny)
    return PointMatches(image, point, boxes[box], labels[box], normalized * get_box_maximum(iou))


def _find_points_in_boxes(boxes: Tensor, points: Tensor, min_stride: Tensor | float) -> Tensor:
    """Return n x 2 pairs of a box index and a point index."""
    # A box narrower than `min_stride` could fall between the points and never be learned.
    regions = create_boxes(get_box_centers(boxes), get_box_sizes(boxes).clamp(min=min_stride))
    x, y = points.T.contiguous()
    pairs = []
    for index, chunk in enumerate(regions.split(CHUNK_SIZE)):
        x1, y1, x2, y2 = chunk[..., None].unbind(1)
        pairs.append(((x >= x1) & (x <= x2) & (y >= y1) & (y <= y2)).nonzero())
        pairs[-1][:, 0].add_(index * CHUNK_SIZE)
    return torch.cat(pairs)


def _select_top_k_per_group(groups: Tensor, values: Tensor, k: int) -> Tensor:
    """Return the indices of the `k` largest `values` of each group."""
    value_order = values.argsort(descending=True, stable=True)
    sorted_groups, group_order = groups[value_order].sort(stable=True)
    group_starts = torch.searchsorted(sorted_groups, sorted_groups)
    ranks = torch.arange(len(values), device=values.device) - group_starts
    return value_order[group_order][ranks < k]
