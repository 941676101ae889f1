"""Copy-paste synthesis: real lesions from donor images, composited on other fish."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from fishlib.structures import Sample
from study.synthetic.drawing import (
    alpha_blend,
    compute_distance_transform,
    compute_mask_box,
    create_rotation_matrix,
    gaussian_blur,
    linear_step,
    simulate_camera,
)
from study.synthetic.lesions.hosts import Host, HostView, sample_host_view

FEATHER_FRACTION = 0.25  # width of the blended border of donor skin, relative to sqrt(lesion area)


def paste_lesions(
    host: Host,
    diseased_donors: Sequence[Sample],
    healthy_donors: Sequence[Sample],
    seed: int,
    width: int,
) -> Sample:
    """Return a labelled 4:3 image of `host` with up to three real lesions.

    Args:
        host: The healthy fish.
        diseased_donors: Samples with a mask and at least one box; empty for a healthy image.
        healthy_donors: Sources of up to two unlabelled patches. They are pasted like lesions, so
            that blending artefacts do not correlate with the labels.
        seed: The random seed.
        width: The output width in pixels.
    """
    rng = np.random.default_rng([seed, 2])
    view = sample_host_view(host, rng, width)
    mask = np.zeros(view.body_mask.shape, np.uint8)
    for _ in range(rng.integers(3) if healthy_donors else 0):
        donor = healthy_donors[int(rng.integers(len(healthy_donors)))]
        ellipse = np.zeros(donor.image.shape[:2], np.uint8)
        centre, axes = rng.uniform((0.4, 0.04), (0.6, 0.12), (2, 2)).T * ellipse.shape[::-1]
        cv2.ellipse(ellipse, centre.astype(int), axes.astype(int) + 2, 0, 0, 360, 1, -1)
        _paste_region(view, donor.image, ellipse > 0, mask > 0, rng)
    boxes = []
    labels = []
    for _ in range(rng.integers(1, 4) if diseased_donors else 0):
        donor = diseased_donors[int(rng.integers(len(diseased_donors)))]
        assert donor.mask is not None
        box_index = rng.integers(len(donor.boxes))
        x1, y1, x2, y2 = donor.boxes[box_index].round().astype(int)
        label = donor.labels[box_index]
        donor_mask = np.zeros(donor.mask.shape, bool)
        donor_mask[y1:y2, x1:x2] = donor.mask[y1:y2, x1:x2] == label + 1
        if not donor_mask.any():
            continue
        pasted_mask = _paste_region(view, donor.image, donor_mask, mask > 0, rng)
        if pasted_mask.any():
            boxes.append(compute_mask_box(pasted_mask))
            labels.append(label)
            mask[pasted_mask] = label + 1
    image = simulate_camera(view.image, rng)
    return Sample(
        image, np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int64), mask
    )


def _paste_region(
    view: HostView,
    donor_image: np.ndarray,
    donor_mask: np.ndarray,
    occupied_mask: np.ndarray,
    rng: Generator,
) -> np.ndarray:
    """Paste the `donor_mask` region of `donor_image` into `view.image` in place.

    Returns the region's mask in the view, which is empty if it does not fit beside `occupied_mask`.
    """
    edge_distance = compute_distance_transform(view.body_mask)
    body_radius = edge_distance.max()
    donor_size = float(donor_mask.sum()) ** 0.5
    target_size = np.clip(donor_size * np.exp(rng.uniform(-0.5, 0.6)), 9, max(9, 1.5 * body_radius))
    scale = float(target_size / donor_size)
    is_valid = edge_distance >= min(0.45 * target_size, 0.7 * body_radius)
    is_valid &= compute_distance_transform(~occupied_mask) > 1.3 * target_size
    if not is_valid.any():
        return np.zeros_like(occupied_mask)
    target_centre = np.argwhere(is_valid)[rng.integers(is_valid.sum()), ::-1]
    rotation = create_rotation_matrix(rng.uniform(0, 2 * np.pi))
    elongation = np.exp(rng.normal(0, 0.12))
    linear = scale * rotation @ np.diag([rng.choice([-1, 1]) * elongation, 1 / elongation])
    donor_centre = np.argwhere(donor_mask).mean(0)[::-1]
    matrix = np.column_stack([linear, target_centre - linear @ donor_centre])

    antialias_sigma = 0.35 / scale if scale < 0.8 else 0.1
    source = gaussian_blur(donor_image.astype(np.float32) / 255, antialias_sigma)
    output_size = occupied_mask.shape[::-1]
    warped = cv2.warpAffine(source, matrix, output_size, borderMode=cv2.BORDER_REFLECT)
    pasted_mask = cv2.warpAffine(donor_mask.astype(np.float32), matrix, output_size) > 0.5
    region_distance = compute_distance_transform(~pasted_mask)
    feather_width = FEATHER_FRACTION * target_size + 1.5
    ring_mask = ~pasted_mask & (region_distance < feather_width)
    if pasted_mask.sum() < 30 or not ring_mask.any() or (pasted_mask & occupied_mask).any():
        return np.zeros_like(occupied_mask)
    # Match the host's brightness and colour only partly, to preserve the lesion's hue.
    gain = (view.image[ring_mask].mean(0) + 0.1) / (warped[ring_mask].mean(0) + 0.1)
    warped *= gain.mean() ** 0.35 * (gain / gain.mean()) ** 0.25
    body_alpha = np.maximum(gaussian_blur(view.body_mask | pasted_mask, 1), pasted_mask)
    alpha = linear_step(region_distance, feather_width, 0) * body_alpha * ~occupied_mask
    view.image[:] = alpha_blend(view.image, warped.clip(0, 1), alpha)
    return pasted_mask
