"""Hosts, the healthy fish that lesions are added to, and random affine views of them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from study.synthetic.backgrounds import render_background
from study.synthetic.drawing import (
    alpha_blend,
    compute_distance_transform,
    compute_luminance,
    create_rotation_matrix,
    gaussian_blur,
)

ZOOM_RANGES = ((0.7, 1.05), (1.05, 1.9), (1.9, 3.6))
ZOOM_RANGE_PROBABILITIES = (0.45, 0.37, 0.18)


@dataclass(frozen=True)
class Host:
    """An image of one healthy fish, rendered or real."""

    image: np.ndarray  # (height, width, 3) uint8 RGB
    body_mask: np.ndarray  # (height, width) bool, including the fins


@dataclass(frozen=True)
class HostView:
    """A host after an affine warp to the output image."""

    image: np.ndarray  # (height, width, 3) float32 RGB in [0, 1]
    body_mask: np.ndarray  # (height, width) bool
    zoom: float  # body length divided by image width
    blur_sigma: float  # blur from upscaling in pixels; added layers get the same blur


def sample_host_view(host: Host, rng: Generator, width: int) -> HostView:
    """Return a random 4:3 view of `host`, `width` pixels wide, from whole body to close-up."""
    shape = (width * 3 // 4, width)
    output_size = shape[::-1]
    zoom = rng.uniform(*ZOOM_RANGES[rng.choice(len(ZOOM_RANGES), p=ZOOM_RANGE_PROBABILITIES)])
    # Closing removes the gaps that resized masks have between body parts.
    kernel = np.ones((5, 5), np.uint8)
    host_mask = cv2.morphologyEx(host.body_mask.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    matrix = _sample_affine_matrix(host_mask, rng, zoom, shape)
    scale = abs(np.linalg.det(matrix[:, :2])) ** 0.5
    source = cv2.GaussianBlur(host.image, (0, 0), 0.35 / scale) if scale < 0.8 else host.image
    warped = cv2.warpAffine(
        source, matrix, output_size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    image = warped.astype(np.float32) / 255
    body_mask = cv2.warpAffine(host_mask * 255, matrix, output_size) > 127
    reflected = cv2.warpAffine(host_mask * 255, matrix, output_size, borderMode=cv2.BORDER_REFLECT)
    reflection_mask = (reflected > 127) & ~body_mask
    # Farmed fish are less saturated than the reef fish among the real hosts.
    desaturated = cv2.cvtColor(compute_luminance(image), cv2.COLOR_GRAY2RGB)
    image = alpha_blend(image, desaturated, body_mask * 0.55 * rng.random() ** 2)
    # A new background adds variation, and removes copies of the fish made by reflection padding.
    if rng.random() < 0.25 or reflection_mask.mean() > 0.003:
        background = render_background(rng, shape, body_mask)
        image = alpha_blend(background, image, gaussian_blur(body_mask, 0.7))
    return HostView(image, body_mask, zoom, blur_sigma=max(0.45, 0.42 * float(scale)))


def _sample_affine_matrix(
    body_mask: np.ndarray, rng: Generator, zoom: float, shape: tuple[int, int]
) -> np.ndarray:
    """Return a random (2, 3) matrix from host pixels to the pixels of an image of `shape`."""
    edge_distance = compute_distance_transform(body_mask[::2, ::2])
    if not edge_distance.any():
        raise ValueError("host.body_mask is empty or less than 2 pixels thick")
    points = np.argwhere(edge_distance > 0)[:, ::-1] * 2.0
    principal_axis = np.linalg.eigh(np.cov(points.T, bias=True))[1][:, 1]
    if principal_axis[0] < 0:  # an eigenvector's sign is arbitrary; keep the fish upright
        principal_axis *= -1
    projections = points @ principal_axis
    centre_offset = (projections.max() + projections.min()) / 2 - projections.mean()
    body_centre = points.mean(0) + principal_axis * centre_offset
    flank_point = rng.choice(np.argwhere(edge_distance > 0.55 * edge_distance.max()))[::-1] * 2.0
    source_centre = body_centre + (flank_point - body_centre) * np.clip(zoom - 0.7, 0.1, 1)

    tilt = rng.normal(0, 0.2) if rng.random() < 0.75 else rng.uniform(-np.pi, np.pi)
    rotation = create_rotation_matrix(np.arctan2(principal_axis[1], principal_axis[0]) + tilt)
    aspect_ratio = rng.uniform(1, 1.7) if rng.random() < 0.4 else rng.uniform(0.88, 1.12)
    flip_sign = rng.choice([-1, 1])
    scale = zoom * shape[1] / (np.ptp(projections) + 2)
    linear = np.diag([flip_sign * aspect_ratio**-0.25, aspect_ratio**0.75]) @ rotation * scale
    output_centre = np.array(shape[::-1]) * rng.uniform(0.45, 0.55, 2)
    return np.column_stack([linear, output_centre - linear @ source_centre])
