"""The neck of YOLOv4-CSP and YOLOv7: a PAN with a 1x1 convolution before each concatenation."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from fishlib.losses.anchor_loss import AnchorLoss
from fishlib.models.anchor_detector import AnchorDetector
from fishlib.models.blocks import BlockFactory, Conv, upsample

DownsampleConv = partial(Conv, kernel_size=3, stride=2)
Conv3x3 = partial(Conv, kernel_size=3)


class LateralPan(AnchorDetector):
    """`backbone` has three stages, to strides 8, 16 and 32. The first two output `channels`."""

    def __init__(
        self,
        num_classes: int,
        criterion: AnchorLoss,
        backbone: Sequence[nn.Module],
        channels: tuple[int, int],
        width: int,
        stage: BlockFactory,
        down: BlockFactory = DownsampleConv,
        output_block: BlockFactory = Conv3x3,
    ) -> None:
        w1, w2, w4, w8 = (width * factor for factor in (1, 2, 4, 8))
        super().__init__([w2, w4, w8], [8, 16, 32], num_classes, criterion)
        self.to_stride8, self.to_stride16, self.to_stride32 = backbone
        self.side16 = Conv(channels[1], w2)
        self.from32 = Conv(w4, w2)
        self.up16 = stage(w4, w2)
        self.side8 = Conv(channels[0], w1)
        self.from16 = Conv(w2, w1)
        self.out8 = stage(w2, w1)
        self.down16 = down(w1, w2)
        self.out16 = stage(w4, w2)
        self.down32 = down(w2, w4)
        self.out32 = stage(w8, w4)
        self.output_convs = nn.ModuleList(
            output_block(level_channels, 2 * level_channels) for level_channels in (w1, w2, w4)
        )

    def features(self, images: Tensor) -> list[Tensor]:
        x8 = self.to_stride8(images)
        x16 = self.to_stride16(x8)
        x32 = self.to_stride32(x16)
        up16 = self.up16(torch.cat([self.side16(x16), upsample(self.from32(x32))], 1))
        out8 = self.out8(torch.cat([self.side8(x8), upsample(self.from16(up16))], 1))
        out16 = self.out16(torch.cat([self.down16(out8), up16], 1))
        out32 = self.out32(torch.cat([self.down32(out16), x32], 1))
        return [
            output_block(x)
            for output_block, x in zip(self.output_convs, (out8, out16, out32), strict=True)
        ]
