"""YOLOv7's assignment: SimOTA (Ge et al. 2021) selects among YOLOv5's matches."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, one_hot
from torchvision.ops import box_iou

from fishlib.losses.anchor_loss import AnchorLoss, AnchorMatches
from fishlib.structures import Batch

TOP_K = 10
IOU_COST_GAIN = 3.0


@torch.no_grad()
def assign_sim_ota(
    predicted_boxes: Tensor, scores: Tensor, boxes: Tensor, labels: Tensor
) -> Tensor:
    """Return the index into `boxes` of each candidate of one image, or -1 for a negative.

    The candidates have n x 4 `predicted_boxes` and n x classes `scores`. Each target takes its
    k lowest-cost candidates, where k is the sum of its `TOP_K` highest IoUs.
    """
    ious = box_iou(boxes, predicted_boxes)
    class_targets = one_hot(labels, scores.shape[1]).float()[:, None]
    probabilities, targets = torch.broadcast_tensors(scores.sqrt(), class_targets)
    costs = binary_cross_entropy(probabilities, targets, reduction="none").sum(-1)
    costs -= IOU_COST_GAIN * (ious + 1e-8).log()
    top_k = min(TOP_K, len(predicted_boxes))
    dynamic_k = ious.topk(top_k).values.sum(1).clamp(min=1).long()
    lowest_cost_indices = costs.topk(top_k, largest=False).indices
    is_within_k = torch.arange(top_k, device=boxes.device) < dynamic_k[:, None]
    is_match = torch.zeros_like(costs, dtype=torch.bool).scatter(
        1, lowest_cost_indices, is_within_k
    )
    return torch.where(is_match.any(0), costs.where(is_match, torch.inf).argmin(0), -1)


class SimOtaLoss(AnchorLoss):
    """`AnchorLoss` whose positives are selected by SimOTA."""

    def select_matches(self, candidates: list[AnchorMatches], batch: Batch) -> list[AnchorMatches]:
        target_indices, _, outputs, predicted_boxes = map(torch.cat, zip(*candidates, strict=True))
        scores = outputs[:, 4:5].sigmoid() * outputs[:, 5:].sigmoid()
        assigned = torch.full_like(target_indices, -1)
        offset = 0
        for boxes, labels in zip(batch.boxes, batch.labels, strict=True):
            in_image = (target_indices >= offset) & (target_indices < offset + len(boxes))
            if in_image.any():
                indices = assign_sim_ota(predicted_boxes[in_image], scores[in_image], boxes, labels)
                assigned[in_image] = indices.where(indices < 0, indices + offset)
            offset += len(boxes)
        level_indices = assigned.split([len(level.target_indices) for level in candidates])
        return [
            AnchorMatches(
                *(field[indices >= 0] for field in level._replace(target_indices=indices))
            )
            for level, indices in zip(candidates, level_indices, strict=True)
        ]
