"""YOLOv4-CSP (Wang et al. 2021), and YOLOR, which adds implicit knowledge to its heads."""

from torch import nn

from fishlib.losses.anchor_loss import AnchorLoss
from fishlib.models.baselines.blocks import Concat, add_implicit_knowledge, create_spp_csp
from fishlib.models.baselines.darknet import create_residual_block
from fishlib.models.baselines.lateral_pan import DownsampleConv, LateralPan
from fishlib.models.blocks import Conv, create_standard_bottleneck


def _create_backbone_stage(out_channels: int, depth: int) -> nn.Sequential:
    hidden_channels = out_channels // 2
    bottlenecks = (create_standard_bottleneck(hidden_channels, shortcut=True) for _ in range(depth))
    main_branch = nn.Sequential(
        Conv(out_channels, hidden_channels), *bottlenecks, Conv(hidden_channels, hidden_channels)
    )
    return nn.Sequential(
        DownsampleConv(hidden_channels, out_channels),
        Concat(main_branch, Conv(out_channels, hidden_channels)),
        Conv(out_channels, out_channels),
    )


def _create_neck_stage(in_channels: int, channels: int) -> nn.Module:
    main_branch = nn.Sequential(
        *(create_standard_bottleneck(channels, shortcut=False) for _ in range(2))
    )
    return nn.Sequential(
        Conv(in_channels, channels),
        Concat(main_branch, Conv(channels, channels)),
        Conv(2 * channels, channels),
    )


def yolov4(num_classes: int) -> LateralPan:
    """Build YOLOv4-CSP."""
    stem = nn.Sequential(Conv(3, 32, 3), DownsampleConv(32, 64), create_residual_block(64))
    backbone = [
        stem + _create_backbone_stage(128, 2) + _create_backbone_stage(256, 8),
        _create_backbone_stage(512, 8),
        _create_backbone_stage(1024, 4).append(create_spp_csp(1024, 512)),
    ]
    return LateralPan(
        num_classes, AnchorLoss("ciou", 1), backbone, (256, 512), 128, _create_neck_stage
    )


def yolor(num_classes: int) -> LateralPan:
    """Build YOLOR-CSP."""
    model = yolov4(num_classes)
    model.heads = add_implicit_knowledge(model.heads)
    return model
