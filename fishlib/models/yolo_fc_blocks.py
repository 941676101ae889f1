"""The blocks particular to YOLO-FC (its sections 3.1 to 3.3)."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, silu

from fishlib.models.blocks import C3, Bottleneck, Conv, create_batch_norm


class GlobalContext(nn.Module):
    """Adds a projection of the whole input's mean to every position. Starts as the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, channels, 1)
        for parameter in self.project.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.project(x.mean((2, 3), keepdim=True))


class SAC(nn.Module):
    """Switchable atrous convolution (Eq. 1): S conv(x; w, 1) + (1 - S) conv(x; w + dw, 3).

    It starts as a plain convolution, with S = 1 and dw = 0.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
    ) -> None:
        super().__init__()
        self.stride = stride
        self.padding = kernel_size // 2
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, kernel_size, kernel_size))
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))  # as nn.Conv2d does
        self.weight_delta = nn.Parameter(torch.zeros_like(self.weight))
        self.switch = nn.Conv2d(in_channels, 1, 1)
        self.switch.load_state_dict(
            {"weight": torch.zeros(1, in_channels, 1, 1), "bias": torch.ones(1)}
        )
        self.context_before = GlobalContext(in_channels)
        self.context_after = GlobalContext(out_channels)
        self.norm = create_batch_norm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.context_before(x)
        # Averaging commutes with a 1x1 convolution, so pool its one output channel.
        switch = avg_pool2d(self.switch(x), 5, self.stride, 2, count_include_pad=False)
        standard = conv2d(x, self.weight, None, self.stride, self.padding)
        dilated = conv2d(x, self.weight + self.weight_delta, None, self.stride, 3 * self.padding, 3)
        return silu(
            self.norm(self.context_after(dilated + switch.to(dilated.dtype) * (standard - dilated)))
        )


class Fusion(nn.Module):
    """Concatenation; when weighted (WFF), input i is scaled by w_i / (0.0001 + sum of w)."""

    def __init__(self, input_count: int, weighted: bool) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(input_count)) if weighted else None

    def forward(self, *feature_maps: Tensor) -> Tensor:
        if self.weights is None:
            return torch.cat(feature_maps, 1)
        weights = self.weights.relu()
        normalized = weights / (1e-4 + weights.sum())
        return torch.cat([x * normalized[i] for i, x in enumerate(feature_maps)], 1)


class GSConv(nn.Module):
    """A dense convolution makes half of the channels, a depthwise one the rest; both interleave."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.dense = Conv(in_channels, hidden_channels, kernel_size, stride)
        self.depthwise = Conv(hidden_channels, hidden_channels, 5, groups=hidden_channels)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        # Interleaving along the last axis keeps the channels-last layout, which is much faster.
        halves = [half.permute(0, 2, 3, 1) for half in (dense, self.depthwise(dense))]
        return torch.stack(halves, -1).flatten(3).permute(0, 3, 1, 2)


def create_gs_bottleneck(channels: int, shortcut: bool) -> Bottleneck:
    """Return the paper's GSBottleneck: a 1x1 and a 3x3 GSConv."""
    return Bottleneck(GSConv(channels, channels // 2), GSConv(channels // 2, channels, 3), shortcut)


class VoVGSCSP(C3):
    """C3 with GSBottlenecks."""

    def __init__(self, in_channels: int, out_channels: int, shortcut: bool = True) -> None:
        super().__init__(in_channels, out_channels, 1, shortcut, create_gs_bottleneck)
