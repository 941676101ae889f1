"""YOLOv3 and its tiny form (Redmon and Farhadi 2018), and YOLO-Fish (Al Muksit et al. 2022)."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from fishlib.losses.anchor_loss import AnchorLoss
from fishlib.models.anchor_detector import AnchorDetector
from fishlib.models.baselines.blocks import use_leaky_relu
from fishlib.models.blocks import Bottleneck, Conv, upsample


def create_residual_block(channels: int) -> Bottleneck:
    """Return Darknet-53's residual block."""
    return Bottleneck(Conv(channels, channels // 2), Conv(channels // 2, channels, 3), True)


def _create_neck_block(in_channels: int, channels: int) -> nn.Module:
    return nn.Sequential(
        Conv(in_channels, channels),
        Conv(channels, 2 * channels, 3),
        Conv(2 * channels, channels),
        Conv(channels, 2 * channels, 3),
        Conv(2 * channels, channels),
    )


class YoloV3(AnchorDetector):
    """A Darknet backbone of `width` stem channels and `depths` blocks per stage, with an FPN."""

    def __init__(
        self, num_classes: int, width: int, depths: Sequence[int], finest_stride: int
    ) -> None:
        """`finest_stride` is the stride of the highest-resolution head."""
        channels = {stride: width * stride for stride in (1, 2, 4, 8, 16, 32)}
        super().__init__(
            [channels[8], channels[16], channels[32]],
            [finest_stride, 16, 32],
            num_classes,
            AnchorLoss("ciou", 1),
        )
        self.stem = Conv(3, width, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(
                Conv(in_channels, out_channels, 3, 2),
                *(create_residual_block(out_channels) for _ in range(depth)),
            )
            for (in_channels, out_channels), depth in zip(
                pairwise(channels.values()), depths, strict=True
            )
        )
        self.neck32 = _create_neck_block(channels[32], channels[16])
        self.from32 = Conv(channels[16], channels[8])
        self.neck16 = _create_neck_block(channels[16] + channels[8], channels[8])
        self.from16 = Conv(channels[8], channels[4])
        self.neck_finest = _create_neck_block(channels[finest_stride] + channels[4], channels[4])
        self.output_convs = nn.ModuleList(
            Conv(channels[stride], 2 * channels[stride], 3) for stride in (4, 8, 16)
        )
        use_leaky_relu(self)

    def features(self, images: Tensor) -> list[Tensor]:
        x = {1: self.stem(images)}
        finest_stride = self.strides[0]
        for level, stage in enumerate(self.stages):
            x[2 << level] = stage(x[1 << level])
        out32 = self.neck32(x[32])
        out16 = self.neck16(torch.cat([upsample(self.from32(out32)), x[16]], 1))
        out = self.neck_finest(
            torch.cat([upsample(self.from16(out16), 16 // finest_stride), x[finest_stride]], 1)
        )
        return [
            conv(features)
            for conv, features in zip(self.output_convs, (out, out16, out32), strict=True)
        ]


class YoloV3Tiny(AnchorDetector):
    """YOLOv3-tiny, with heads at strides 16 and 32."""

    def __init__(self, num_classes: int) -> None:
        super().__init__([256, 512], [16, 32], num_classes, AnchorLoss("ciou", 1))
        self.to_stride16 = nn.Sequential(Conv(3, 16, 3))
        for width in 16, 32, 64, 128:
            self.to_stride16.extend([nn.MaxPool2d(2), Conv(width, 2 * width, 3)])
        self.to_stride32 = nn.Sequential(
            nn.MaxPool2d(2),
            Conv(256, 512, 3),
            nn.ZeroPad2d((0, 1, 0, 1)),
            nn.MaxPool2d(2, 1),
            Conv(512, 1024, 3),
            Conv(1024, 256),
        )
        self.from32 = Conv(256, 128)
        self.out16 = Conv(384, 256, 3)
        self.out32 = Conv(256, 512, 3)
        use_leaky_relu(self)

    def features(self, images: Tensor) -> list[Tensor]:
        x16 = self.to_stride16(images)
        x32 = self.to_stride32(x16)
        return [self.out16(torch.cat([upsample(self.from32(x32)), x16], 1)), self.out32(x32)]


yolov3 = partial(YoloV3, width=32, depths=(1, 2, 8, 8, 4), finest_stride=8)
# Version 1, shrunk to the size that the YOLO-FC paper gives; the original has YOLOv3's.
yolo_fish = partial(YoloV3, width=6, depths=(1, 1, 3, 3, 2), finest_stride=4)
