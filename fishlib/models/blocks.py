"""The blocks that the YOLO family shares. Feature maps are batch x channels x height x width."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

# With YOLO's momentum of 0.03, the running statistics of a short run lag far behind its weights.
BATCH_NORM_MOMENTUM = 0.1

BlockFactory = Callable[[int, int], nn.Module]  # takes `in_channels` and `out_channels`
BottleneckFactory = Callable[[int, bool], nn.Module]  # takes `channels` and `shortcut`


def create_batch_norm(channels: int) -> nn.BatchNorm2d:
    """Return batch normalisation with the settings of every network here."""
    return nn.BatchNorm2d(channels, eps=1e-3, momentum=BATCH_NORM_MOMENTUM)


def upsample(x: Tensor, factor: int = 2) -> Tensor:
    """Enlarge the feature map `x` by nearest-neighbour interpolation."""
    return interpolate(x, scale_factor=float(factor))


def compute_grid_points(features: Tensor, stride: int) -> Tensor:
    """Return the (x, y) centre of each cell of `features` in pixels, in row-major order."""
    rows, columns = (
        stride * (torch.arange(size, device=features.device) + 0.5) for size in features.shape[2:]
    )
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy")).flatten(1).T


def create_pixel_classifier(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Conv2d:
    """Return a segmentation output layer, with large weights and a bias towards the background.

    Adam moves a weight by about its learning rate per step. From the usual small initialisation,
    a few normalised channels would need thousands of steps to produce confident logits.
    """
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    nn.init.normal_(layer.weight, std=2 / math.sqrt(in_channels * kernel_size**2))
    layer.bias = nn.Parameter(torch.tensor([3.0] + [0.0] * (out_channels - 1)))
    return layer


class Conv(nn.Sequential):
    """Convolution, batch normalisation and SiLU: the papers' CBS."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        padding = (kernel_size - 1) // 2
        convolution = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
        )
        super().__init__(convolution, create_batch_norm(out_channels), nn.SiLU())


class Bottleneck(nn.Module):
    """Two layers in sequence, with a residual connection if `shortcut` is set."""

    def __init__(self, conv1: nn.Module, conv2: nn.Module, shortcut: bool) -> None:
        super().__init__()
        self.conv1 = conv1
        self.conv2 = conv2
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv2(self.conv1(x))
        return x + y if self.shortcut else y


def create_standard_bottleneck(channels: int, shortcut: bool) -> Bottleneck:
    """Return YOLOv5's bottleneck: a 1x1 and a 3x3 convolution."""
    return Bottleneck(Conv(channels, channels), Conv(channels, channels, 3), shortcut)


class C3(nn.Module):
    """A CSP block: half of the channels pass through `depth` bottlenecks, and half bypass them."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        depth: int = 1,
        shortcut: bool = True,
        bottleneck: BottleneckFactory = create_standard_bottleneck,
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.main_branch = nn.Sequential(
            Conv(in_channels, hidden_channels),
            *(bottleneck(hidden_channels, shortcut) for _ in range(depth)),
        )
        self.shortcut_branch = Conv(in_channels, hidden_channels)
        self.merge = Conv(out_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.main_branch(x), self.shortcut_branch(x)], 1))


class C2f(nn.Module):
    """Splits the channels, and merges both halves with the outputs of `depth` bottlenecks."""

    def __init__(
        self, in_channels: int, out_channels: int, depth: int = 1, shortcut: bool = False
    ) -> None:
        super().__init__()
        channels = out_channels // 2
        self.split = Conv(in_channels, out_channels)
        self.bottlenecks = nn.ModuleList(
            Bottleneck(Conv(channels, channels, 3), Conv(channels, channels, 3), shortcut)
            for _ in range(depth)
        )
        self.merge = Conv((depth + 2) * channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        features = list(self.split(x).chunk(2, 1))
        for bottleneck in self.bottlenecks:
            features.append(bottleneck(features[-1]))
        return self.merge(torch.cat(features, 1))


class SPPF(nn.Module):
    """Spatial pyramid pooling over 5, 9 and 13 cells, as three 5x5 max pools in sequence."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2)
        self.merge = Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        features = [self.reduce(x)]
        for _ in range(3):
            features.append(max_pool2d(features[-1], 5, 1, 2))
        return self.merge(torch.cat(features, 1))
