"""Two YOLOv5n with a fourth head, at stride 4: TPH-YOLOv5 and CME-YOLOv5."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from timm.layers.coord_attn import CoordAttn
from torch import Tensor, nn
from torchvision.models.swin_transformer import SwinTransformerBlock
from torchvision.ops import Permute

from fishlib.losses.anchor_loss import AnchorLoss
from fishlib.models.anchor_detector import AnchorDetector
from fishlib.models.blocks import (
    C3,
    SPPF,
    Bottleneck,
    BottleneckFactory,
    Conv,
    create_standard_bottleneck,
    upsample,
)

WIDTHS = 32, 64, 128, 256  # at strides 4 to 32
SWIN_WINDOW_SIZE = 8


class FourHeadYoloV5(AnchorDetector):
    """With `skips`, the bottom-up path also reads the backbone at strides 8 and 16."""

    def __init__(
        self,
        num_classes: int,
        box_loss: str,
        depths: Sequence[int],
        backbone_bottleneck: BottleneckFactory = create_standard_bottleneck,
        head_bottleneck: BottleneckFactory = create_standard_bottleneck,
        skips: bool = False,
    ) -> None:
        super().__init__(list(WIDTHS), [4, 8, 16, 32], num_classes, AnchorLoss(box_loss, 1))
        self.skips = skips
        self.stem = Conv(3, 16, 6, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                Conv(channels // 2, channels, 3, 2),
                C3(channels, channels, depth, bottleneck=backbone_bottleneck),
            )
            for channels, depth in zip(WIDTHS, depths, strict=True)
        )
        head = partial(C3, shortcut=False, bottleneck=head_bottleneck)
        self.ups = nn.ModuleList([nn.Sequential(SPPF(256), Conv(256, 128))])
        for channels in 128, 64:
            self.ups.append(
                nn.Sequential(
                    C3(2 * channels, channels, shortcut=False), Conv(channels, channels // 2)
                )
            )
        self.downs = nn.ModuleList()
        self.outs = nn.ModuleList([head(64, 32)])
        for finer, channels in pairwise(WIDTHS):
            self.downs.append(Conv(finer, finer, 3, 2))
            self.outs.append(head(2 * channels if skips and channels < 256 else channels, channels))

    def features(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        backbone = []
        laterals = []
        for stage in self.stages:
            backbone.append(x := stage(x))
        for up, finer in zip(self.ups, backbone[2::-1], strict=True):
            laterals.append(up(x))
            x = torch.cat([upsample(laterals[-1]), finer], 1)
        feature_maps = [self.outs[0](x)]
        for level, down in enumerate(self.downs, 1):
            skip = [backbone[level]] if self.skips and level < 3 else []
            feature_maps.append(
                self.outs[level](torch.cat([down(feature_maps[-1]), laterals.pop(), *skip], 1))
            )
        return feature_maps


def _create_swin_block(channels: int, _: bool) -> nn.Module:
    block = SwinTransformerBlock(channels, max(channels // 32, 1), [SWIN_WINDOW_SIZE] * 2, [0, 0])
    return nn.Sequential(Permute([0, 2, 3, 1]), block, Permute([0, 3, 1, 2]))


def _create_attention_bottleneck(channels: int, shortcut: bool) -> nn.Module:
    attention = CoordAttn(channels, rd_channels=max(channels // 32, 8))
    conv2 = nn.Sequential(Conv(channels, channels, 3), attention)
    return Bottleneck(Conv(channels, channels), conv2, shortcut)


def tph_yolov5(num_classes: int) -> FourHeadYoloV5:
    """Zhu et al. 2021, in the authors' `xs-tph` form: a Swin block before each head."""
    return FourHeadYoloV5(
        num_classes, "ciou", (1, 2, 3, 1), head_bottleneck=_create_swin_block, skips=True
    )


def cme_yolov5(num_classes: int) -> FourHeadYoloV5:
    """Li et al. 2022: coordinate attention in the backbone, and EIoU."""
    return FourHeadYoloV5(num_classes, "eiou", (1, 1, 1, 1), _create_attention_bottleneck)
