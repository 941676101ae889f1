"""torchvision's Faster R-CNN and Mask R-CNN, on images without resizing them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot
from torch.nn.utils.rnn import pad_sequence
from torchvision.models import vgg16
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN, resnet_fpn_backbone
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import (
    RoIHeads,
    maskrcnn_inference,
    paste_masks_in_image,
)

from fishlib.errors import FishlibError
from fishlib.metrics import MIN_SCORE
from fishlib.models.base import Model
from fishlib.models.baselines.imagenet import (
    RESNET50,
    VGG16,
    Normalize,
    load_backbone,
)
from fishlib.structures import Batch

ASPECT_RATIOS = 0.5, 1.0, 2.0
# The library's fixed numbers of regions suit images of a megapixel. These follow the area.
PIXELS_PER_PROPOSAL = 400
PIXELS_PER_TRAINED_REGION = 800
MIN_REGIONS = 16
MIN_INSTANCE_SCORE = 0.5  # the score from which an instance joins the mask

Raw = tuple[Tensor, dict[str, Tensor]]  # the images, and the feature maps by level


class RCnn(Model):
    """Adapts a torchvision R-CNN `network` to the `Model` interface."""

    def __init__(self, network: FasterRCNN, num_classes: int) -> None:
        super().__init__()
        self.network = network
        self.num_classes = num_classes
        self.normalize = Normalize()
        network.roi_heads.score_thresh = MIN_SCORE
        # Bias towards the background, so that an untrained model predicts no instance masks.
        classifier = network.roi_heads.box_predictor.cls_score
        nn.init.zeros_(classifier.weight)
        classifier.bias.data[0] = 1

    def load_imagenet(self) -> None:
        backbone = self.network.backbone
        if isinstance(backbone, BackboneWithFPN):
            load_backbone(backbone.body, RESNET50)
        else:
            load_backbone(backbone, VGG16, lambda key: f"features.{key}")

    def forward(self, images: Tensor) -> Raw:
        features = self.network.backbone(self.normalize(images))
        features = features if isinstance(features, dict) else {"0": features}
        return images, {name: x.float() for name, x in features.items()}

    def _run_heads(
        self, raw: Raw, targets: list[dict] | None
    ) -> tuple[list[dict], dict[str, Tensor]]:
        pixels, features = raw
        images = ImageList(pixels, [tuple(pixels.shape[2:])] * len(pixels))
        rpn = self.network.rpn
        heads = self.network.roi_heads
        area = images.tensors[0, 0].numel()
        max_detections = max(int(area) // PIXELS_PER_PROPOSAL, 4 * MIN_REGIONS)
        rpn._post_nms_top_n = {"training": max_detections, "testing": max_detections}
        heads.detections_per_img = max_detections
        heads.fg_bg_sampler.batch_size_per_image = max(
            area // PIXELS_PER_TRAINED_REGION, MIN_REGIONS
        )
        proposals, proposal_losses = rpn(images, features, targets)
        detections, losses = heads(features, proposals, images.image_sizes, targets)
        return detections, proposal_losses | losses

    def _convert_targets(self, batch: Batch) -> list[dict]:
        pairs = zip(batch.boxes, batch.labels, strict=True)
        return [{"boxes": boxes, "labels": labels + 1} for boxes, labels in pairs]

    def losses(self, raw: Raw, batch: Batch) -> dict[str, Tensor]:
        losses = self._run_heads(raw, self._convert_targets(batch))[1]
        masks = {"segment": losses.pop("loss_mask")} if "segment" in self.tasks else {}
        return {"detect": torch.stack(list(losses.values())).sum()} | masks

    def compute_outputs(self, images: Tensor) -> dict[str, Tensor]:
        return self._pad_detections(self._run_heads(self(images), None)[0])

    def _pad_detections(self, detections: list[dict]) -> dict[str, Tensor]:
        scores = [
            fields["scores"][:, None] * one_hot(fields["labels"] - 1, self.num_classes)
            for fields in detections
        ]
        boxes = [fields["boxes"] for fields in detections]
        return {"boxes": pad_sequence(boxes, True), "scores": pad_sequence(scores, True)}


class _BoxOnlyInferenceHeads(RoIHeads):
    """Takes over the layers and settings of `heads`, and runs the mask head only in training."""

    def __init__(self, heads: RoIHeads) -> None:
        self.__dict__.update(heads.__dict__)

    def has_mask(self) -> bool:
        return self.training


class MaskRCnn(RCnn):
    """An instance's target is the mask of its class within its box."""

    tasks = ("detect", "segment")

    def __init__(self, num_classes: int, num_mask_classes: int) -> None:
        if num_mask_classes != num_classes:
            raise FishlibError("mask_rcnn needs the same classes for masks as for boxes")
        network = MaskRCNN(
            _create_resnet50_fpn(), num_classes + 1, rpn_anchor_generator=_create_anchor_generator()
        )
        network.roi_heads = _BoxOnlyInferenceHeads(network.roi_heads)
        super().__init__(network, num_classes)

    def _convert_targets(self, batch: Batch) -> list[dict]:
        if batch.masks is None:
            raise FishlibError("mask_rcnn needs masks; use faster_rcnn for this set")
        targets = super()._convert_targets(batch)
        for fields, mask in zip(targets, batch.masks, strict=True):
            fields["masks"] = (mask == fields["labels"][:, None, None]).byte()
        return targets

    def compute_outputs(self, images: Tensor) -> dict[str, Tensor]:
        """Predict masks only for confident boxes; torchvision would predict one for every box."""
        raw = self(images)
        heads = self.network.roi_heads
        detections = self._run_heads(raw, None)[0]
        masks = images.new_zeros(len(images), *images.shape[2:], dtype=torch.uint8)
        for index, (fields, mask) in enumerate(zip(detections, masks, strict=True)):
            is_confident = fields["scores"] >= MIN_INSTANCE_SCORE
            boxes = fields["boxes"][is_confident]
            labels = fields["labels"][is_confident]
            features = {name: x[index, None] for name, x in raw[1].items()}
            pooled = heads.mask_roi_pool(features, [boxes], [mask.shape])
            (probabilities,) = maskrcnn_inference(
                heads.mask_predictor(heads.mask_head(pooled)), [labels]
            )
            pasted = paste_masks_in_image(probabilities, boxes, mask.shape)
            for instance, label in zip(pasted.flip(0), labels.flip(0), strict=True):
                mask[instance[0] > 0.5] = label  # the highest score is painted last
        return self._pad_detections(detections) | {"mask": masks}


def _create_resnet50_fpn() -> nn.Module:
    return resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5
    )


def _create_anchor_generator() -> AnchorGenerator:
    """Half the library's sizes, as these images are far smaller than its 800 px."""
    return AnchorGenerator([(side,) for side in (16, 32, 64, 128, 256)], [ASPECT_RATIOS] * 5)


def faster_rcnn(num_classes: int) -> RCnn:
    """Build Faster R-CNN on ResNet-50 with a feature pyramid."""
    network = FasterRCNN(
        _create_resnet50_fpn(), num_classes + 1, rpn_anchor_generator=_create_anchor_generator()
    )
    return RCnn(network, num_classes)


def faster_rcnn_vgg16(num_classes: int) -> RCnn:
    """Ren et al.'s original, but with anchors that fry can match: theirs start at 128 px."""
    backbone = vgg16(weights=None).features[:-1]
    backbone.out_channels = 512
    network = FasterRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator([(16, 32, 64)], [ASPECT_RATIOS]),
        box_head=TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=FastRCNNPredictor(4096, num_classes + 1),
    )
    return RCnn(network, num_classes)
