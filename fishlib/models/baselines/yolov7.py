"""YOLOv7 and its tiny form (Wang et al. 2022)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from fishlib.losses.sim_ota import SimOtaLoss
from fishlib.models.baselines.blocks import (
    Concat,
    add_implicit_knowledge,
    create_spp,
    create_spp_csp,
    use_leaky_relu,
)
from fishlib.models.baselines.lateral_pan import DownsampleConv, LateralPan
from fishlib.models.blocks import Conv


class Elan(nn.Module):
    """Merges a 1x1 shortcut with every `output_interval`-th output of a chain of convolutions."""

    def __init__(
        self, in_channels: int, widths: list[int], out_channels: int, output_interval: int = 1
    ) -> None:
        super().__init__()
        self.output_interval = output_interval
        self.shortcut_branch = Conv(in_channels, widths[0])
        self.conv1 = Conv(in_channels, widths[0])
        self.chain = nn.ModuleList(Conv(a, b, 3) for a, b in pairwise(widths))
        self.merge = Conv(widths[0] + sum(widths[::output_interval]), out_channels)

    def forward(self, x: Tensor) -> Tensor:
        features = [self.conv1(x)]
        for layer in self.chain:
            features.append(layer(features[-1]))
        return self.merge(
            torch.cat([self.shortcut_branch(x), *features[:: self.output_interval]], 1)
        )


class RepConv(nn.Module):
    """Two branches in training, which add up to one 3x3 convolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(*list(Conv(in_channels, out_channels, kernel_size))[:2])
            for kernel_size in (3, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.branches[0](x) + self.branches[1](x))


def _create_downsample_block(in_channels: int, out_channels: int) -> nn.Module:
    hidden_channels = out_channels // 2
    pooled = nn.Sequential(nn.MaxPool2d(2), Conv(in_channels, hidden_channels))
    return Concat(
        pooled,
        nn.Sequential(
            Conv(in_channels, hidden_channels), DownsampleConv(hidden_channels, hidden_channels)
        ),
    )


def yolov7(num_classes: int) -> LateralPan:
    """Build YOLOv7."""

    def create_stage(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
        return nn.Sequential(
            _create_downsample_block(in_channels, in_channels),
            Elan(in_channels, [hidden_channels] * 5, out_channels, output_interval=2),
        )

    def create_neck_stage(in_channels: int, out_channels: int) -> nn.Module:
        return Elan(in_channels, [out_channels] + [out_channels // 2] * 4, out_channels)

    stem = nn.Sequential(
        Conv(3, 32, 3), DownsampleConv(32, 64), Conv(64, 64, 3), DownsampleConv(64, 128)
    )
    backbone = [
        stem.append(Elan(128, [64] * 5, 256, output_interval=2)) + create_stage(256, 128, 512),
        create_stage(512, 256, 1024),
        create_stage(1024, 256, 1024).append(create_spp_csp(1024, 512)),
    ]
    criterion = SimOtaLoss("ciou", 1)
    model = LateralPan(
        num_classes,
        criterion,
        backbone,
        (512, 1024),
        128,
        create_neck_stage,
        _create_downsample_block,
        RepConv,
    )
    model.heads = add_implicit_knowledge(model.heads)
    return model


def yolov7_tiny(num_classes: int) -> LateralPan:
    """Build YOLOv7-tiny."""

    def create_elan(in_channels: int, out_channels: int) -> nn.Module:
        return Elan(in_channels, [out_channels // 2] * 3, out_channels)

    def create_stage(out_channels: int) -> nn.Sequential:
        return nn.Sequential(nn.MaxPool2d(2), create_elan(out_channels // 2, out_channels))

    pooled = nn.Sequential(Conv(512, 256), create_spp(), Conv(1024, 256))
    backbone = [
        nn.Sequential(DownsampleConv(3, 32), DownsampleConv(32, 64), create_elan(64, 64))
        + create_stage(128),
        create_stage(256),
        create_stage(512) + nn.Sequential(Concat(pooled, Conv(512, 256)), Conv(512, 256)),
    ]
    model = LateralPan(num_classes, SimOtaLoss("ciou", 1), backbone, (128, 256), 64, create_elan)
    model.heads = add_implicit_knowledge(model.heads)
    use_leaky_relu(model)
    return model
