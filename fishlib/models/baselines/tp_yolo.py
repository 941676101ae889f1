"""TP-YOLO (Di et al. 2023): YOLOv8n with contextual transformers, CARAFE and ODConv."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pixel_shuffle, silu, unfold

from fishlib.models.blocks import C3, SPPF, Bottleneck, C2f, Conv, create_batch_norm
from fishlib.models.yolov8 import AnchorFreeDetector, AnchorFreeHead

NEIGHBOR_COUNT = 9


def _gather_neighbors(x: Tensor) -> Tensor:
    """Return each 3x3 neighbourhood: batch x channels x 9 x height x width."""
    return unfold(x, 3, padding=1).view(len(x), -1, NEIGHBOR_COUNT, *x.shape[2:])


class ContextualTransformer(nn.Module):
    """Li et al. 2021: keys from a 3x3 convolution weight attention over each 3x3 neighbourhood."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.keys = Conv(channels, channels, 3, groups=4)
        self.values = nn.Sequential(
            nn.Conv2d(channels, channels, 1, bias=False), create_batch_norm(channels)
        )
        self.attention = nn.Sequential(
            Conv(2 * channels, channels // 2),
            nn.Conv2d(channels // 2, NEIGHBOR_COUNT * channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        keys = self.keys(x)
        weights = (
            self.attention(torch.cat([keys, x], 1)).unflatten(1, (-1, NEIGHBOR_COUNT)).softmax(2)
        )
        return keys + (weights * _gather_neighbors(self.values(x))).sum(2)


class Carafe(nn.Module):
    """Wang et al. 2019: doubles the resolution, with a 3x3 kernel predicted for each new pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.kernels = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1),
            nn.Conv2d(channels // 4, 4 * NEIGHBOR_COUNT, 3, 1, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        kernels = self.kernels(x).unflatten(1, (4, NEIGHBOR_COUNT)).softmax(2)
        mixed = torch.einsum("bcnyx,bpnyx->bcpyx", _gather_neighbors(x), kernels)
        return pixel_shuffle(mixed.flatten(1, 2), 2)


class OdConv(nn.Module):
    """Li et al. 2022, with one kernel: each image gates its inputs, outputs and nine taps."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate_sizes = [channels, channels, NEIGHBOR_COUNT]
        hidden_channels = max(channels // 16, 16)
        self.weight = nn.Conv2d(channels, channels, 3).weight
        self.gates = nn.Sequential(
            nn.Linear(channels, hidden_channels),
            nn.ReLU(),
            nn.Linear(hidden_channels, sum(self.gate_sizes)),
            nn.Sigmoid(),
        )
        self.norm = create_batch_norm(channels)

    def forward(self, x: Tensor) -> Tensor:
        input_gates, output_gates, tap_gates = self.gates(x.mean((2, 3))).split(self.gate_sizes, 1)
        kernels = (tap_gates.view(-1, 1, 1, 3, 3) * self.weight).flatten(0, 1)
        stacked = (x * input_gates[..., None, None]).reshape(1, -1, *x.shape[2:])
        mixed = conv2d(stacked, kernels, padding=1, groups=len(x)).reshape(x.shape)
        return silu(self.norm(mixed * output_gates[..., None, None]))


def _create_stage(out_channels: int, depth: int) -> nn.Sequential:
    def create_bottleneck(channels: int, shortcut: bool) -> nn.Module:
        return Bottleneck(Conv(channels, channels), ContextualTransformer(channels), shortcut)

    return nn.Sequential(
        Conv(out_channels // 2, out_channels, 3, 2),
        C3(out_channels, out_channels, bottleneck=create_bottleneck),
        C2f(out_channels, out_channels, depth, shortcut=True),
    )


class TpYolo(AnchorFreeDetector):
    """TP-YOLO at width n."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        stem = nn.Sequential(Conv(3, 16, 3, 2), Conv(16, 32, 3, 2), C2f(32, 32, shortcut=True))
        self.to_stride8 = stem + _create_stage(64, 2)
        self.to_stride16 = _create_stage(128, 2)
        self.to_stride32 = _create_stage(256, 1).append(SPPF(256))
        self.from32 = Carafe(256)
        self.up16 = C2f(384, 128)
        self.from16 = Carafe(128)
        self.down16 = Conv(64, 64, 3, 2)
        self.down32 = Conv(128, 128, 3, 2)
        self.out8, self.out16, self.out32 = (
            nn.Sequential(C2f(in_channels, out_channels), OdConv(out_channels))
            for in_channels, out_channels in ((192, 64), (320, 128), (384, 256))
        )
        self.head = AnchorFreeHead((64, 128, 256), num_classes)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        x8 = self.to_stride8(images)
        x16 = self.to_stride16(x8)
        x32 = self.to_stride32(x16)
        up16 = self.up16(torch.cat([self.from32(x32), x16], 1))
        out8 = self.out8(torch.cat([self.from16(up16), x8], 1))
        out16 = self.out16(torch.cat([self.down16(out8), up16, x16], 1))
        return self.head([out8, out16, self.out32(torch.cat([self.down32(out16), x32], 1))])
