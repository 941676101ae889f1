"""U-Net, DeepLabv3 and DeepLabv3+, in the forms whose sizes the FDMNet paper gives."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d
from torchvision.models.segmentation.deeplabv3 import ASPP

from fishlib.losses.segmentation import SegmentationLoss
from fishlib.models.base import Model
from fishlib.models.baselines.imagenet import MOBILENETV2, RESNET50, load_backbone
from fishlib.models.blocks import create_pixel_classifier
from fishlib.models.point_detector import relu_conv
from fishlib.structures import Batch, Sample

ATROUS_RATES = 6, 12, 18  # DeepLab's, at an output stride of 16


def _resize_to_match(x: Tensor, reference: Tensor) -> Tensor:
    return interpolate(x, reference.shape[2:], mode="bilinear")


class Segmenter(Model):
    """`forward` returns each pixel's logits."""

    tasks = ("segment",)

    def __init__(self, num_mask_classes: int) -> None:
        super().__init__()
        self.mask_loss = SegmentationLoss(num_mask_classes)

    def adapt(self, samples: Sequence[Sample]) -> None:
        self.mask_loss.adapt(samples)

    def losses(self, raw: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {"segment": self.mask_loss(raw.float(), batch.masks)}

    def mask_logits(self, raw: Tensor) -> Tensor:
        return raw


class UNet(Segmenter):
    """Ronneberger et al. 2015, at half the width, with batch norm and bilinear upsampling."""

    def __init__(self, num_classes: int, num_mask_classes: int) -> None:
        super().__init__(num_mask_classes)

        def create_double_conv(
            in_channels: int, hidden_channels: int, out_channels: int
        ) -> nn.Module:
            return nn.Sequential(
                relu_conv(in_channels, hidden_channels), relu_conv(hidden_channels, out_channels)
            )

        self.down = nn.ModuleList(
            create_double_conv(a, b, b) for a, b in pairwise([3, 32, 64, 128, 256, 256])
        )
        self.up = nn.ModuleList(
            create_double_conv(2 * a, a, b) for a, b in pairwise([256, 128, 64, 32, 32])
        )
        self.classify = create_pixel_classifier(32, num_mask_classes + 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.down[0](images)]
        for stage in self.down[1:]:
            skips.append(stage(max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for stage, skip in zip(self.up, reversed(skips), strict=True):
            x = stage(torch.cat([skip, _resize_to_match(x, skip)], 1))
        return self.classify(x)


class DeepLab(Segmenter):
    """timm's backbone and torchvision's ASPP. `has_decoder` makes it DeepLabv3+."""

    def __init__(
        self, backbone: str, has_decoder: bool, num_classes: int, num_mask_classes: int
    ) -> None:
        super().__init__(num_mask_classes)
        self.backbone_name = backbone
        self.encoder = timm.create_model(
            backbone, pretrained=False, features_only=True, output_stride=16, out_indices=(1, 4)
        )
        low_level, high_level = self.encoder.feature_info.channels()  # type: ignore[operator,union-attr]
        self.pyramid = ASPP(high_level, ATROUS_RATES)
        self.pyramid.project[-1] = nn.Dropout(0.1)  # DeepLab's original rate; torchvision's is 0.5
        self.detail = relu_conv(low_level, 48, 1) if has_decoder else None
        self.classify = nn.Sequential(
            relu_conv(256 + 48 if has_decoder else 256, 256),
            create_pixel_classifier(256, num_mask_classes + 1),
        )

    def load_imagenet(self) -> None:
        # The images stay unnormalised: in training, the first batch norm compensates for that.
        load_backbone(self.encoder, self.backbone_name)

    def forward(self, images: Tensor) -> Tensor:
        low_level, high_level = self.encoder(images)
        x = self.pyramid(high_level)
        if self.detail:
            x = torch.cat([self.detail(low_level), _resize_to_match(x, low_level)], 1)
        return _resize_to_match(self.classify(x), images)


deeplabv3_mobilenet = partial(DeepLab, MOBILENETV2, False)
deeplabv3_resnet50 = partial(DeepLab, RESNET50, False)
deeplabv3plus_mobilenet = partial(DeepLab, MOBILENETV2, True)
deeplabv3plus_resnet50 = partial(DeepLab, RESNET50, True)
