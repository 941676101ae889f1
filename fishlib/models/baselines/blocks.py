"""Blocks that several baselines share."""

import torch
from torch import Tensor, nn

from fishlib.models.blocks import Conv


class Concat(nn.ModuleList):
    """Applies every branch to the input, and concatenates their outputs along the channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


def create_spp() -> Concat:
    """Return spatial pyramid pooling over 5, 9 and 13 cells, which quadruples the channels."""
    return Concat(nn.Identity(), *(nn.MaxPool2d(side, 1, side // 2) for side in (5, 9, 13)))


def create_spp_csp(in_channels: int, channels: int) -> nn.Module:
    """Return Scaled-YOLOv4's SPPCSPC."""
    pooled = nn.Sequential(
        Conv(in_channels, channels),
        Conv(channels, channels, 3),
        Conv(channels, channels),
        create_spp(),
        Conv(4 * channels, channels),
        Conv(channels, channels, 3),
    )
    return nn.Sequential(Concat(pooled, Conv(in_channels, channels)), Conv(2 * channels, channels))


def use_leaky_relu(model: nn.Module) -> None:
    """Replace the SiLU of every `Conv` in `model` with Darknet's leaky ReLU."""
    for layer in model.modules():
        if isinstance(layer, Conv):
            layer[2] = nn.LeakyReLU(0.1)


class Implicit(nn.Module):
    """YOLOR's implicit knowledge: a learned shift before a head, and a learned gain after it."""

    def __init__(self, head: nn.Conv2d) -> None:
        super().__init__()
        self.head = head
        self.shift = nn.Parameter(0.02 * torch.randn(head.in_channels))
        self.gain = nn.Parameter(1 + 0.02 * torch.randn(head.out_channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(x + self.shift[:, None, None]) * self.gain[:, None, None]


def add_implicit_knowledge(heads: nn.ModuleList) -> nn.ModuleList:
    """Return `heads` with each convolution wrapped in `Implicit`."""
    return nn.ModuleList(Implicit(head) for head in heads if isinstance(head, nn.Conv2d))
