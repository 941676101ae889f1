"""Both papers' augmentations, applied to an image, its boxes and its mask together."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from pydantic import BaseModel, ConfigDict, Field

from fishlib.structures import IGNORE_INDEX, PADDING_VALUE, Sample

MIN_VISIBLE_FRACTION = 0.25  # a box with less of its area visible is dropped
MIN_BOX_SIDE = 2  # pixels


class Augmentation(BaseModel):
    """Augmentation settings. The defaults change nothing."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # Ranges: each value is drawn uniformly between plus and minus its setting.
    hue: float = 0
    saturation: float = 0
    brightness: float = 0
    degrees: float = 0
    shear: float = 0  # degrees
    scale: float = Field(0, ge=0, lt=1)
    aspect_ratio_jitter: float = 0  # logarithm of the change in aspect ratio
    translate: float = 0  # fraction of the output size
    # Probabilities.
    flip_left_right: float = Field(0, ge=0, le=1)
    flip_up_down: float = Field(0, ge=0, le=1)
    transpose: float = Field(0, ge=0, le=1)  # square outputs only
    mosaic: float = Field(0, ge=0, le=1)
    mixup: float = Field(0, ge=0, le=1)
    downscale_probability: float = Field(0, ge=0, le=1)  # to between 0.4 and 1 of the resolution
    object_crop_probability: float = Field(0, ge=0, le=1)  # of centring a crop near an object


def augment(
    sample: Sample,
    pool: Sequence[Sample],
    settings: Augmentation,
    shape: tuple[int, int],
    cropped: bool,
    rng: Generator,
) -> Sample:
    """Return a randomly augmented copy of `sample`.

    Args:
        sample: The image with its labels.
        pool: The samples from which mosaic and MixUp draw their other images.
        settings: The ranges and probabilities of the augmentations.
        shape: The output's (height, width) in pixels.
        cropped: Whether to crop at a random position instead of centring the image.
        rng: The source of all randomness.
    """

    def create_view(first: Sample) -> Sample:
        scene = first
        center = np.array(first.image.shape[1::-1]) / 2
        if rng.random() < settings.mosaic:
            samples = [first, *(pool[i] for i in rng.integers(len(pool), size=3).tolist())]
            scene, center = create_mosaic([samples[i] for i in rng.permutation(4)])
            center = center + rng.uniform(-0.5, 0.5, 2) * shape[::-1]
        if cropped:
            center = _sample_crop_center(scene, shape, settings.object_crop_probability, rng)
        return warp_sample(scene, _sample_affine(center, shape, settings, rng), shape)

    result = create_view(sample)
    if rng.random() < settings.mixup:
        result = apply_mixup(
            result, create_view(pool[int(rng.integers(len(pool)))]), rng.beta(32, 32)
        )
    gains = rng.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.brightness)
    image = shift_hsv(result.image, *gains) if gains.any() else result.image
    if rng.random() < settings.downscale_probability:
        scale_x, scale_y = rng.uniform(0.4, 1, 2)
        downscaled = cv2.resize(image, None, fx=scale_x, fy=scale_y, interpolation=cv2.INTER_AREA)
        image = cv2.resize(downscaled, shape[::-1])
    return replace(result, image=image)


def create_mosaic(samples: Sequence[Sample]) -> tuple[Sample, np.ndarray]:
    """Return a 2 x 2 mosaic of four `samples`, and the (x, y) point at which they meet."""
    height, width = np.max([sample.image.shape[:2] for sample in samples], 0)
    image = np.full((2 * height, 2 * width, 3), PADDING_VALUE, np.uint8)
    mask = None if samples[0].mask is None else np.full(image.shape[:2], IGNORE_INDEX, np.uint8)
    boxes = []
    for corner, sample in enumerate(samples):
        rows, columns = sample.image.shape[:2]
        top = height - rows * (corner < 2)
        left = width - columns * (corner % 2 == 0)
        image[top : top + rows, left : left + columns] = sample.image
        if mask is not None:
            mask[top : top + rows, left : left + columns] = sample.mask
        boxes.append(sample.boxes + np.array([left, top] * 2, np.float32))
    labels = np.concatenate([sample.labels for sample in samples])
    return Sample(image, np.concatenate(boxes), labels, mask), np.array([width, height])


def _sample_crop_center(
    scene: Sample, shape: tuple[int, int], object_crop_probability: float, rng: Generator
) -> np.ndarray:
    extent = np.array(scene.image.shape[1::-1])
    crop = np.array(shape[::-1])
    center = rng.random(2) * extent
    if len(scene.boxes) and rng.random() < object_crop_probability:
        box = scene.boxes[rng.integers(len(scene.boxes))]
        center = (box[:2] + box[2:]) / 2 + rng.uniform(-0.4, 0.4, 2) * crop
    margin = np.minimum(crop, extent) / 2  # stay inside, so that few pixels are padding
    return center.clip(margin, extent - margin)


def _sample_affine(
    center: np.ndarray, shape: tuple[int, int], settings: Augmentation, rng: Generator
) -> np.ndarray:
    """Return a 2 x 3 affine matrix that maps `center` near the middle of the output."""
    angle = math.radians(rng.uniform(-1, 1) * settings.degrees)
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-1, 1, 2) * settings.shear))
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = (
        np.array([[1, shear_x], [shear_y, 1]])
        @ rotation
        * (1 + rng.uniform(-1, 1) * settings.scale)
    )
    linear *= np.exp(rng.uniform(-1, 1) * settings.aspect_ratio_jitter * np.array([0.5, -0.5]))
    flipped = rng.random(2) < (settings.flip_left_right, settings.flip_up_down)
    linear[flipped] *= -1
    if rng.random() < settings.transpose and shape[0] == shape[1]:
        linear = linear[::-1]
    target = (0.5 + rng.uniform(-1, 1, 2) * settings.translate) * shape[::-1]
    return np.column_stack([linear, target - linear @ center])


def warp_sample(sample: Sample, affine: np.ndarray, shape: tuple[int, int]) -> Sample:
    """Apply the 2 x 3 `affine` matrix to `sample`, with an output of (height, width) `shape`."""
    linear = affine[:, :2]
    shift = affine[:, 2]
    # Pixel centres are at integers in OpenCV, and at half-integers in box coordinates.
    pixel_affine = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
    image = cv2.warpAffine(
        sample.image, pixel_affine, shape[::-1], borderValue=(PADDING_VALUE,) * 3
    )
    mask = sample.mask
    if mask is not None:
        mask = cv2.warpAffine(
            mask, pixel_affine, shape[::-1], flags=cv2.INTER_NEAREST, borderValue=(IGNORE_INDEX,)
        )
    corners = sample.boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ linear.T + shift
    boxes = np.hstack([corners.min(1), corners.max(1)])
    visible = boxes.clip(0, shape[::-1] * 2)
    sides = visible[:, 2:] - visible[:, :2]
    is_kept = sides.prod(1) > MIN_VISIBLE_FRACTION * (boxes[:, 2:] - boxes[:, :2]).prod(1)
    is_kept &= sides.min(1) >= MIN_BOX_SIDE
    return Sample(image, visible[is_kept].astype(np.float32), sample.labels[is_kept], mask)


def apply_mixup(first: Sample, second: Sample, weight: float) -> Sample:
    """Blend with `weight` on `first`, keeping all boxes. The mask of `first` takes precedence."""
    mask = first.mask
    if mask is not None and second.mask is not None:
        is_unlabelled = (mask == IGNORE_INDEX) | ((mask == 0) & (second.mask != IGNORE_INDEX))
        mask = np.where(is_unlabelled, second.mask, mask)
    return Sample(
        cv2.addWeighted(first.image, weight, second.image, 1 - weight, 0),
        np.concatenate([first.boxes, second.boxes]),
        np.concatenate([first.labels, second.labels]),
        mask,
    )


def shift_hsv(image: np.ndarray, hue: float, saturation: float, brightness: float) -> np.ndarray:
    """Rotate the hue by a fraction of a turn, and scale the other channels by 1 + their gain."""
    levels = np.arange(256)
    curves = [
        (levels + round(180 * hue)) % 180,
        levels * (1 + saturation),
        levels * (1 + brightness),
    ]
    table = np.dstack(curves).round().clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
