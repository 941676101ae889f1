"""The data types that pass between data sets, models and metrics.

Boxes are always `x1, y1, x2, y2` in pixels, with pixel `i` covering `[i, i + 1)`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

IGNORE_INDEX = 255  # the mask value of pixels that losses and metrics ignore
PADDING_VALUE = 114  # the grey level of padding, in both training and inference


@dataclass(frozen=True)
class Sample:
    """One labelled image."""

    image: np.ndarray  # height x width x 3, uint8 RGB
    boxes: np.ndarray  # n x 4, float32
    labels: np.ndarray  # n, int64: indices into the box classes
    mask: np.ndarray | None = None  # height x width, uint8: 0 is background, k is mask class k - 1
    name: str = ""
    group: str = ""  # the video, batch or fish that it shares with other images


@dataclass(frozen=True)
class DatasetSplits:
    """A data set. Its two class lists are independent: boxes may mark fish, and masks lesions."""

    classes: list[str]
    mask_classes: list[str]
    splits: dict[str, Sequence[Sample]]  # train, val and test; or fold_0, fold_1, ... and test
    title: str = ""


@dataclass(frozen=True)
class Batch:
    """The images and targets of one training step, on the model's device."""

    images: "Tensor"  # batch x 3 x height x width, from 0 to 1
    boxes: list["Tensor"]  # n x 4 per image
    labels: list["Tensor"]  # n per image, int64
    masks: "Tensor | None" = None  # batch x height x width, int64


@dataclass(frozen=True)
class Prediction:
    """The detections of one image in order of descending score, and its predicted mask."""

    boxes: np.ndarray  # n x 4
    scores: np.ndarray  # n, from 0 to 1
    labels: np.ndarray  # n: indices into the box classes
    mask: np.ndarray | None = None  # height x width, with the values of `Sample.mask`

    def __len__(self) -> int:
        return len(self.boxes)

    def filter_by_score(self, threshold: float) -> Self:
        """Return the detections whose score is at least `threshold`."""
        return self.select(self.scores >= threshold)

    def sort_by_score(self) -> Self:
        """Return the detections in order of descending score."""
        return self.select(np.argsort(-self.scores, kind="stable"))

    def select(self, indices: np.ndarray) -> Self:
        """Return the detections at integer or Boolean `indices`, with the mask unchanged."""
        return replace(
            self,
            boxes=self.boxes[indices],
            scores=self.scores[indices],
            labels=self.labels[indices],
        )
