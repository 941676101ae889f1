"""YOLOv5, release 7.0: a CSP backbone, a PAN neck and three anchor heads."""

from functools import partial

import torch
from torch import Tensor, nn

from fishlib.losses.anchor_loss import AnchorLoss
from fishlib.models.anchor_detector import AnchorDetector
from fishlib.models.blocks import C3, SPPF, Conv, upsample


class YoloV5(AnchorDetector):
    """YOLOv5 with `width` stem channels and `depth` bottlenecks in its first C3 block."""

    def __init__(
        self,
        num_classes: int,
        width: int,
        depth: int,
        box_loss: str = "ciou",
        inner_ratio: float = 1.0,
    ) -> None:
        w1, w2, w4, w8, w16 = (width * factor for factor in (1, 2, 4, 8, 16))
        super().__init__([w4, w8, w16], [8, 16, 32], num_classes, AnchorLoss(box_loss, inner_ratio))
        self.to_stride8 = nn.Sequential(
            Conv(3, w1, 6, 2),
            Conv(w1, w2, 3, 2),
            C3(w2, w2, depth),
            Conv(w2, w4, 3, 2),
            C3(w4, w4, 2 * depth),
        )
        self.to_stride16 = nn.Sequential(Conv(w4, w8, 3, 2), C3(w8, w8, 3 * depth))
        self.to_stride32 = nn.Sequential(
            Conv(w8, w16, 3, 2), C3(w16, w16, depth), SPPF(w16), Conv(w16, w8)
        )
        stage = partial(C3, depth=depth, shortcut=False)
        self.up16 = nn.Sequential(stage(w16, w8), Conv(w8, w4))
        self.out8 = stage(w8, w4)
        self.down16 = Conv(w4, w4, 3, 2)
        self.out16 = stage(w8, w8)
        self.down32 = Conv(w8, w8, 3, 2)
        self.out32 = stage(w16, w16)

    def features(self, images: Tensor) -> list[Tensor]:
        x8 = self.to_stride8(images)
        x16 = self.to_stride16(x8)
        x32 = self.to_stride32(x16)
        up16 = self.up16(torch.cat([upsample(x32), x16], 1))
        out8 = self.out8(torch.cat([upsample(up16), x8], 1))
        out16 = self.out16(torch.cat([self.down16(out8), up16], 1))
        return [out8, out16, self.out32(torch.cat([self.down32(out16), x32], 1))]


yolov5_n = partial(YoloV5, width=16, depth=1)
yolov5_s = partial(YoloV5, width=32, depth=1)
yolov5_m = partial(YoloV5, width=48, depth=2)
