"""Ultralytics' networks and losses under fishlib's trainer. It is AGPL, and an optional extra."""

import os
import re
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torchvision.ops import box_convert

from fishlib.boxes import get_image_indices
from fishlib.errors import FishlibError
from fishlib.losses.anchor_free_loss import BIN_COUNT, create_initial_box_logits
from fishlib.models.base import Model
from fishlib.models.baselines.imagenet import RESNET50, load_backbone
from fishlib.models.blocks import BATCH_NORM_MOMENTUM
from fishlib.structures import Batch


class Yolo(Model):
    """YOLO26 is read through its one-to-many head, with suppression, as the library's default."""

    model_class_name = "DetectionModel"

    def __init__(self, network: str, num_classes: int) -> None:
        super().__init__()
        if not find_spec("ultralytics"):
            raise FishlibError(
                f'{network} needs Ultralytics: run `pip install -e ".[peer]"` '
                "in a clone of the fishlib repository"
            )
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        from ultralytics.cfg import get_cfg
        from ultralytics.nn import tasks

        self.network = getattr(tasks, self.model_class_name)(
            f"{network}.yaml", nc=num_classes, verbose=False
        )
        self.network.args = get_cfg()
        self.network.nc = num_classes
        # The two changes that fishlib's YOLOs get for short runs; see docs/papers.md.
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.momentum = BATCH_NORM_MOMENTUM
        for tower in getattr(self.network.model[-1], "cv2", []):
            if len(tower[-1].bias) == 4 * BIN_COUNT:
                tower[-1].bias.data.copy_(create_initial_box_logits())

    def forward(self, images: Tensor) -> Any:
        return self.network(images)

    def losses(self, raw: Any, batch: Batch) -> dict[str, Tensor]:
        return {
            "detect": self.network.loss(_convert_targets(batch), raw)[0].sum() / len(batch.images)
        }

    def candidates(self, raw: Any) -> tuple[Tensor, Tensor]:
        decoded = raw[0].mT
        return box_convert(decoded[..., :4], "cxcywh", "xyxy"), decoded[..., 4:]


class RtDetr(Yolo):
    """RT-DETR, which predicts boxes without NMS."""

    model_class_name = "RTDETRDetectionModel"

    def load_imagenet(self) -> None:
        load_backbone(self.network.model[:5], RESNET50, _get_timm_resnet_key)

    def forward(self, images: Tensor) -> Any:
        return self.network(images), images.shape[2:]

    def compute_losses(self, batch: Batch, forward: Callable | None = None) -> dict[str, Tensor]:
        """Its denoising queries are made from the labels, so the loss runs the network itself."""
        return self.losses(None, batch)

    def losses(self, raw: Any, batch: Batch) -> dict[str, Tensor]:
        return {"detect": self.network.loss(_convert_targets(batch))[0]}

    def candidates(self, raw: Any) -> tuple[Tensor, Tensor]:
        (detections, _), (height, width) = raw
        boxes = box_convert(detections[..., :4], "cxcywh", "xyxy")
        scores = detections[..., 4:5] * one_hot(detections[..., 5].long(), self.network.nc)
        return boxes * boxes.new_tensor([width, height] * 2), scores


def _get_timm_resnet_key(key: str) -> str:
    key = re.sub(r"^0\.layer\.0\.(conv|bn)", r"\g<1>1", key)
    key = re.sub(r"^(\d)\.layer", r"layer\1", key)
    key = re.sub(r"cv(\d)\.(conv|bn)", r"\2\1", key)
    return key.replace("shortcut.0.conv", "downsample.0").replace("shortcut.0.bn", "downsample.1")


def _convert_targets(batch: Batch) -> dict[str, Tensor]:
    height, width = batch.images.shape[2:]
    boxes = box_convert(torch.cat(batch.boxes), "xyxy", "cxcywh")
    return {
        "img": batch.images,
        "batch_idx": get_image_indices(batch.labels),
        "cls": torch.cat(batch.labels)[:, None],
        "bboxes": boxes / boxes.new_tensor([width, height] * 2),
    }


yolo11_n = partial(Yolo, "yolo11n")
yolo11_s = partial(Yolo, "yolo11s")
yolov12_n = partial(Yolo, "yolo12n")
yolov12_s = partial(Yolo, "yolo12s")
yolo26_n = partial(Yolo, "yolo26n")
rt_detr = partial(RtDetr, "rtdetr-resnet50")
