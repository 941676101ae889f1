"""torchvision's SSD300, which resizes every image to 300 x 300."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.models.detection import ssd300_vgg16
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou
from torchvision.transforms.v2.functional import normalize

from fishlib.models.base import Model
from fishlib.models.baselines.imagenet import VGG16, load_backbone
from fishlib.structures import Batch

INPUT_SIZE = 300


class Ssd(Model):
    """SSD300 on VGG-16, adapted to the `Model` interface."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.network = ssd300_vgg16(weights_backbone=None, num_classes=num_classes + 1)

    def load_imagenet(self) -> None:
        backbone = self.network.backbone
        load_backbone(backbone.features, VGG16, lambda key: f"features.{key}")
        # SSD splits VGG-16 before its last pooling stage, whose layers start at index 23.
        last_stage = backbone.extra[0][:7]
        load_backbone(last_stage, VGG16, lambda key: f"features.{23 + int(key[0])}{key[1:]}")

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        height, width = images.shape[2:]
        resized = interpolate(images, (INPUT_SIZE, INPUT_SIZE), mode="bilinear")
        # The library's scale of 0 to 255 is for its pretrained weights.
        resized = normalize(resized, self.network.transform.image_mean, [0.25] * 3)
        features = list(self.network.backbone(resized).values())
        (anchors,) = self.network.anchor_generator(
            ImageList(resized, [(INPUT_SIZE, INPUT_SIZE)]), features
        )
        raw = {name: x.float() for name, x in self.network.head(features).items()}
        scale = torch.tensor([width, height] * 2, device=images.device) / INPUT_SIZE
        return raw | {"anchors": anchors.float() * scale}

    def losses(self, raw: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        anchors = raw["anchors"]
        targets = []
        matches = []
        for boxes, labels in zip(batch.boxes, batch.labels, strict=True):
            targets.append({"boxes": boxes, "labels": labels + 1})
            matches.append(
                self.network.proposal_matcher(box_iou(boxes, anchors))
                if len(boxes)
                else torch.full_like(anchors[:, 0], -1, dtype=torch.long)
            )
        losses = self.network.compute_loss(targets, raw, [anchors] * len(targets), matches)
        return {"detect": losses["bbox_regression"] + losses["classification"]}

    def candidates(self, raw: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        decode = self.network.box_coder.decode_single
        boxes = torch.stack(
            [decode(regression, raw["anchors"]) for regression in raw["bbox_regression"]]
        )
        return boxes, raw["cls_logits"].softmax(-1)[..., 1:]
