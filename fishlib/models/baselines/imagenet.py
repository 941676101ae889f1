"""ImageNet weights for the baselines' backbones, from timm's repositories on Hugging Face."""

from collections.abc import Callable

import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from fishlib.errors import FishlibError

RESNET50 = "resnet50.a1_in1k"
MOBILENETV2 = "mobilenetv2_100.ra_in1k"
VGG16 = "vgg16.tv_in1k"


def load_backbone(backbone: nn.Module, name: str, map_key: Callable[[str], str] = str) -> None:
    """Fill every tensor of `backbone` from the timm model `name`.

    `map_key` translates a key of `backbone.state_dict()` to timm's key.
    """
    try:
        path = hf_hub_download(f"timm/{name}", "model.safetensors")
    except OSError as error:
        raise FishlibError(f"Cannot download the weights {name}: {error}") from error
    weights = safetensors.torch.load_file(path)
    backbone.load_state_dict({key: weights[map_key(key)] for key in backbone.state_dict()})


class Normalize(nn.Module):
    """Standardises batch x 3 x height x width images in [0, 1] with ImageNet's statistics."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Buffers, because copying constants to a GPU at every call prevents CUDA graph capture.
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean[:, None, None]) / self.std[:, None, None]
