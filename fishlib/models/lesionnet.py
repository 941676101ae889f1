"""LesionNet, a disease model: a timm backbone with one small decoder for boxes and masks."""

from collections.abc import Sequence
from typing import Any

import timm
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fishlib.errors import FishlibError
from fishlib.losses.segmentation import SegmentationLoss
from fishlib.models.base import validate_tasks
from fishlib.models.blocks import create_pixel_classifier, upsample
from fishlib.models.point_detector import PointDetector, relu_conv
from fishlib.structures import Batch, Sample

BACKBONES = (
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "resnet18.a1_in1k",
)
MASK_WIDTH = 16


class LesionNet(PointDetector):
    """A feature pyramid of `width` channels on one of `BACKBONES`, with a mask head at stride 4."""

    def __init__(
        self,
        num_classes: int,
        num_mask_classes: int,
        tasks: Sequence[str] = ("detect", "segment"),
        backbone: str = BACKBONES[0],
        width: int = 64,
    ) -> None:
        if backbone not in BACKBONES:  # timm would also accept any repository name
            raise FishlibError(f"backbone is {backbone!r}; choose from {list(BACKBONES)}")
        if "detect" not in tasks:
            raise FishlibError(f"tasks is {tasks!r}; LesionNet always detects")
        super().__init__(width, num_classes, stride=8, iou_power=2)
        self.tasks = validate_tasks(tasks, ("detect", "segment"))
        self.backbone_name = backbone
        self.backbone = self._create_backbone(pretrained=False)
        finest, *coarser = self.backbone.feature_info.channels()
        self.laterals = nn.ModuleList(relu_conv(channels, width, 1) for channels in coarser)
        self.fpn_p5 = relu_conv(width, width)
        self.fpn_p4 = relu_conv(width, width)
        self.fpn_p3 = nn.Sequential(relu_conv(width, width), relu_conv(width, width))
        if "segment" in self.tasks:
            self.mask_skip, self.mask_lateral = (
                relu_conv(channels, MASK_WIDTH, 1) for channels in (finest, width)
            )
            self.branch = nn.Sequential(
                relu_conv(MASK_WIDTH, MASK_WIDTH),
                create_pixel_classifier(MASK_WIDTH, num_mask_classes + 1),
            )
            self.mask_loss = SegmentationLoss(num_mask_classes)

    def _create_backbone(self, pretrained: bool) -> Any:
        """Return a backbone that outputs feature maps at strides 4 to 32."""
        return timm.create_model(
            self.backbone_name, pretrained, features_only=True, out_indices=(1, 2, 3, 4)
        )

    def load_imagenet(self) -> None:
        try:
            self.backbone = self._create_backbone(pretrained=True)
        except (OSError, RuntimeError) as error:
            raise FishlibError(f"{self.backbone_name} cannot be downloaded: {error}") from error

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        # Not normalised as for ImageNet: in training, the first batch norm compensates.
        finest, *coarser = self.backbone(images)
        x8, x16, x32 = (lateral(x) for lateral, x in zip(self.laterals, coarser, strict=True))
        x8 = self.fpn_p3(x8 + upsample(self.fpn_p4(x16 + upsample(self.fpn_p5(x32)))))
        raw = self.detect(x8)
        if "segment" in self.tasks:
            logits = self.branch(self.mask_skip(finest) + upsample(self.mask_lateral(x8))).float()
            raw["masks"] = interpolate(logits, scale_factor=4.0, mode="bilinear")
        return raw

    def adapt(self, samples: Sequence[Sample]) -> None:
        if "segment" in self.tasks:
            self.mask_loss.adapt(samples)

    def losses(self, raw: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        losses = super().losses(raw, batch)
        if "segment" in self.tasks:
            losses["segment"] = self.mask_loss(raw["masks"], batch.masks)
        return losses

    def mask_logits(self, raw: dict[str, Tensor]) -> Tensor:
        return raw["masks"]
