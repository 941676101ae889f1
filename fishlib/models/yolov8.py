"""YOLOv8, with an optional segmentation branch: the base of FDMNet and YOLO-FD.

`layer<n>` is layer n in YOLOv8's own numbering, which the FDMNet paper uses.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fishlib.losses import anchor_free_loss as anchor_free
from fishlib.losses.segmentation import SegmentationLoss
from fishlib.models.base import Model, validate_tasks
from fishlib.models.blocks import SPPF, BlockFactory, C2f, Conv, compute_grid_points, upsample
from fishlib.structures import Batch, Sample

STRIDES = (8, 16, 32)


class AnchorFreeHead(nn.Module):
    """Separate towers for boxes and classes at each stride."""

    def __init__(self, channels: Sequence[int], num_classes: int) -> None:
        super().__init__()

        def create_tower(in_channels: int, hidden_channels: int, bias: Tensor) -> nn.Module:
            output = nn.Conv2d(hidden_channels, len(bias), 1)
            output.bias = nn.Parameter(bias.clone())
            return nn.Sequential(
                Conv(in_channels, hidden_channels, 3),
                Conv(hidden_channels, hidden_channels, 3),
                output,
            )

        box_logits = anchor_free.create_initial_box_logits()
        self.boxes = nn.ModuleList(
            create_tower(width, len(box_logits), box_logits) for width in channels
        )
        self.classes = nn.ModuleList()
        for width, stride in zip(channels, STRIDES, strict=True):
            prior = math.log(5 / num_classes / (640 / stride) ** 2)  # 5 objects in a 640 px image
            hidden_channels = max(channels[0], min(num_classes, 100))
            self.classes.append(
                create_tower(width, hidden_channels, torch.full((num_classes,), prior))
            )

    def forward(self, feature_maps: Sequence[Tensor]) -> dict[str, Tensor]:
        def apply_towers(towers: nn.ModuleList) -> Tensor:
            tower_outputs = [tower(x) for tower, x in zip(towers, feature_maps, strict=True)]
            return torch.cat(
                [x.permute(0, 2, 3, 1).flatten(1, 2) for x in tower_outputs], 1
            ).float()

        points = [
            compute_grid_points(x, stride) for x, stride in zip(feature_maps, STRIDES, strict=True)
        ]
        strides = [torch.full_like(p[:, 0], s) for p, s in zip(points, STRIDES, strict=True)]
        return {
            "box_logits": apply_towers(self.boxes).unflatten(2, (4, -1)),
            "logits": apply_towers(self.classes),
            "points": torch.cat(points),
            "strides": torch.cat(strides),
        }


class AnchorFreeDetector(Model):
    """A model whose `forward` returns the output of an `AnchorFreeHead`."""

    def losses(self, raw: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        outputs = raw["box_logits"], raw["logits"], raw["points"], raw["strides"]
        return {"detect": anchor_free.compute_anchor_free_loss(*outputs, batch)}

    def candidates(self, raw: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        boxes = anchor_free.decode_box_logits(raw["box_logits"], raw["points"], raw["strides"])
        return boxes, raw["logits"].sigmoid()


class YoloV8(AnchorFreeDetector):
    """`branch` builds the segmentation branch, which reads a dict of layers' outputs."""

    def __init__(
        self,
        num_classes: int,
        num_mask_classes: int,
        tasks: Sequence[str],
        branch: Callable[[int], nn.Module] | None = None,
        stage: BlockFactory = C2f,
        width: int = 16,
    ) -> None:
        super().__init__()
        self.tasks = validate_tasks(tasks, ["detect", "segment"] if branch else ["detect"])
        w1, w2, w4, w8, w16 = (width * factor for factor in (1, 2, 4, 8, 16))
        self.layer0 = Conv(3, w1, 3, 2)
        self.layer1 = Conv(w1, w2, 3, 2)
        self.layer2 = C2f(w2, w2, 1, shortcut=True)
        self.layer3 = Conv(w2, w4, 3, 2)
        self.layer4 = C2f(w4, w4, 2, shortcut=True)
        self.layer5 = Conv(w4, w8, 3, 2)
        self.layer6 = C2f(w8, w8, 2, shortcut=True)
        self.layer7 = Conv(w8, w16, 3, 2)
        self.layer8 = C2f(w16, w16, 1, shortcut=True)
        self.layer9 = SPPF(w16)
        self.layer12 = stage(w16 + w8, w8)
        self.layer15 = stage(w8 + w4, w4)
        if "detect" in tasks:
            self.layer16 = Conv(w4, w4, 3, 2)
            self.layer18 = stage(w8 + w4, w8)
            self.layer19 = Conv(w8, w8, 3, 2)
            self.layer21 = stage(w16 + w8, w16)
            self.head = AnchorFreeHead((w4, w8, w16), num_classes)
        if branch and "segment" in tasks:
            self.branch = branch(num_mask_classes + 1)
            self.mask_loss = SegmentationLoss(num_mask_classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        x = {4: self.layer4(self.layer3(self.layer2(self.layer1(self.layer0(images)))))}
        x[6] = self.layer6(self.layer5(x[4]))
        x[9] = self.layer9(self.layer8(self.layer7(x[6])))
        x[12] = self.layer12(torch.cat([upsample(x[9]), x[6]], 1))
        x[14] = torch.cat([upsample(x[12]), x[4]], 1)
        x[15] = self.layer15(x[14])
        raw: dict[str, Tensor] = {}
        if "detect" in self.tasks:
            x[18] = self.layer18(torch.cat([self.layer16(x[15]), x[12]], 1))
            x[21] = self.layer21(torch.cat([self.layer19(x[18]), x[9]], 1))
            raw |= self.head([x[15], x[18], x[21]])
        if "segment" in self.tasks:
            raw["masks"] = self.branch(x).float()
        return raw

    def adapt(self, samples: Sequence[Sample]) -> None:
        if "segment" in self.tasks:
            self.mask_loss.adapt(samples)

    def losses(self, raw: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        losses = super().losses(raw, batch) if "detect" in self.tasks else {}
        if "segment" in self.tasks:
            losses["segment"] = self.mask_loss(raw["masks"], batch.masks)
        return losses

    def mask_logits(self, raw: dict[str, Tensor]) -> Tensor:
        return raw["masks"]


def yolov8_n(num_classes: int) -> YoloV8:
    """Build YOLOv8n, for detection only."""
    return YoloV8(num_classes, 0, ["detect"])


def yolov8_s(num_classes: int) -> YoloV8:
    """Build YOLOv8s, for detection only."""
    return YoloV8(num_classes, 0, ["detect"], width=32)
