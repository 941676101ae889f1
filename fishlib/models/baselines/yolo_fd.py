"""YOLO-FD (Li et al. 2024): YOLOv8n with a segmentation branch from layer 14."""

from torch import Tensor, nn

from fishlib.models.blocks import C2f, Conv, create_pixel_classifier
from fishlib.models.yolov8 import YoloV8


class SingleScaleBranch(nn.Module):
    """YOLO-FD's segmentation branch, from stride 8 to full resolution."""

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            Conv(192, 96, 3),
            nn.Upsample(scale_factor=2),
            C2f(96, 64),
            Conv(64, 32, 3),
            nn.Upsample(scale_factor=2),
            Conv(32, 16, 3),
            C2f(16, 16),
            nn.Upsample(scale_factor=2),
            create_pixel_classifier(16, out_channels, 3),
        )

    def forward(self, layers: dict[int, Tensor]) -> Tensor:
        return self.layers(layers[14])


def yolo_fd(num_classes: int, num_mask_classes: int) -> YoloV8:
    """Build YOLO-FD, for detection and segmentation."""
    return YoloV8(num_classes, num_mask_classes, ["detect", "segment"], SingleScaleBranch)
