"""Paint procedural lesions on a host, and label them with boxes and a class mask."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from fishlib.structures import Sample
from study.synthetic.drawing import (
    alpha_blend,
    compute_distance_transform,
    compute_luminance,
    compute_mask_box,
    gaussian_blur,
    linear_step,
    select_largest_component,
    simulate_camera,
)
from study.synthetic.lesions.distractors import add_distractors
from study.synthetic.lesions.hosts import Host, HostView, sample_host_view
from study.synthetic.lesions.textures import (
    compute_redness,
    render_louse,
    render_red_skin,
    render_saprolegniasis,
)

DISEASES = ("red", "sap", "lice")
TEXTURE_RENDERERS = {"red": render_red_skin, "sap": render_saprolegniasis, "lice": render_louse}
# For 1 to 5 lesions per image. The mean in the FDMNet paper's dataset is 1.85.
LESION_COUNT_PROBABILITIES = (0.48, 0.29, 0.14, 0.06, 0.03)
MIN_CONTRAST = 20  # CIELAB distance
# From a lesion's centre to the body's contour, in lesion radii.
MIN_EDGE_DISTANCES = {"red": 0.8, "sap": 0.8, "lice": 1.25}
MAX_ATTEMPTS = 12
REFERENCE_WIDTH = 256  # the image width in pixels for which lesion sizes are given

Window = tuple[slice, ...]


def paint_lesions(host: Host, diseases: Sequence[str], seed: int, width: int = 256) -> Sample:
    """Return a labelled 4:3 image of `host` with at least one lesion of each of `diseases`.

    Args:
        host: The healthy fish.
        diseases: Names from `DISEASES`; empty for a healthy image.
        seed: Determines the view, the distractors and the camera independently of `diseases`, so
            that a healthy and a diseased image with one seed differ only in the lesions.
        width: The output width in pixels.
    """
    if not set(diseases) <= set(DISEASES):
        raise ValueError(f"diseases must be a sequence of names from {DISEASES}, got {diseases!r}")
    scene_rng, lesion_rng, camera_rng = np.random.default_rng(seed).spawn(3)
    view = sample_host_view(host, scene_rng, width)
    view = replace(view, image=add_distractors(view, scene_rng))

    lesion_diseases = list(diseases)
    if diseases:
        probabilities = LESION_COUNT_PROBABILITIES
        lesion_count = 1 + lesion_rng.choice(len(probabilities), p=probabilities)
        extra_count = max(0, lesion_count - len(diseases))
        lesion_diseases += lesion_rng.choice(lesion_diseases, extra_count).tolist()
    mask = np.zeros(view.body_mask.shape, np.uint8)
    boxes = []
    labels = []
    for index, disease in enumerate(lesion_diseases):
        is_required = index < len(diseases)
        lesion_mask = _add_lesion(
            view, mask > 0, disease, len(lesion_diseases), is_required, lesion_rng
        )
        if lesion_mask.any():
            boxes.append(compute_mask_box(lesion_mask))
            labels.append(DISEASES.index(disease))
            mask[lesion_mask] = labels[-1] + 1
        elif is_required:
            raise ValueError(f"host is too small for a {disease!r} lesion at width={width}")
    image = simulate_camera(view.image, camera_rng)
    return Sample(
        image, np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int64), mask
    )


def _add_lesion(
    view: HostView,
    occupied_mask: np.ndarray,
    disease: str,
    lesion_count: int,
    is_required: bool,
    rng: Generator,
) -> np.ndarray:
    """Paint one lesion into `view.image` in place, and return its Boolean mask.

    Candidates are sampled until one exceeds `MIN_CONTRAST`. If none does, a required lesion uses
    the candidate with the highest contrast, and an optional lesion returns an empty mask.
    """
    scale = occupied_mask.shape[1] / REFERENCE_WIDTH
    edge_distance = compute_distance_transform(view.body_mask)
    lesion_distance = compute_distance_transform(~occupied_mask)
    body_radius = float(edge_distance.max()) / scale
    best_candidate = None
    best_contrast = -np.inf if is_required else MIN_CONTRAST
    for attempt in range(MAX_ATTEMPTS * (3 if is_required else 1)):
        radius = _sample_radius(disease, body_radius, view.zoom, lesion_count, rng)
        radius = scale * max(min(radius, 6), radius * 0.97**attempt)
        centre = _sample_centre(view, edge_distance, lesion_distance, disease, radius, rng)
        if centre is None:
            continue
        window, patch, patch_mask = _render_patch(view, disease, centre, radius, rng)
        is_too_small = patch_mask.sum() < 0.9 * radius**2
        if is_too_small or lesion_distance[window][patch_mask].min() < 4 * scale:
            continue
        contrast = _compute_contrast(view.image[window], patch, patch_mask)
        if contrast > best_contrast:
            best_candidate = (window, patch, patch_mask)
            best_contrast = contrast
        if best_contrast > MIN_CONTRAST:
            break
    lesion_mask = np.zeros_like(occupied_mask)
    if best_candidate is not None:
        window, patch, patch_mask = best_candidate
        view.image[window] = patch
        lesion_mask[window] = patch_mask
    return lesion_mask


def _compute_contrast(skin: np.ndarray, patch: np.ndarray, mask: np.ndarray) -> float:
    """Return the CIELAB distance of the lesion in `patch` from the `skin` under and around `mask`.

    A high-contrast skin pattern conceals a lesion, so its lightness variation is subtracted.
    """
    skin_lab = cv2.cvtColor(skin.clip(0, 1), cv2.COLOR_RGB2Lab)
    patch_lab = cv2.cvtColor(patch.clip(0, 1), cv2.COLOR_RGB2Lab)
    ring_mask = ~mask & (compute_distance_transform(~mask) < 2 + 0.3 * mask.sum() ** 0.5)
    inner_contrast = np.linalg.norm((patch_lab - skin_lab)[mask], axis=1).mean()
    ring_contrasts = np.linalg.norm(skin_lab[ring_mask] - patch_lab[mask].mean(0), axis=1)
    pattern_penalty = max(0, skin_lab[ring_mask][:, 0].std() - 12)
    return float(min(inner_contrast, np.quantile(ring_contrasts, 0.25)) - pattern_penalty)


def _sample_radius(
    disease: str, body_radius: float, zoom: float, lesion_count: int, rng: Generator
) -> float:
    """Return a lesion radius; it and `body_radius` are in pixels at `REFERENCE_WIDTH`."""
    if disease == "lice":
        radius = rng.uniform(5.5, 9) * max(1, zoom) ** rng.uniform(0.8, 1.45)
        return min(radius, max(5, 0.6 * body_radius), 36)
    fraction = np.exp(rng.uniform(np.log(0.2), np.log(0.9))) / lesion_count**0.25
    return float(np.clip(fraction * body_radius, 7, rng.uniform(26, 36)))


def _sample_centre(
    view: HostView,
    edge_distance: np.ndarray,
    lesion_distance: np.ndarray,
    disease: str,
    radius: float,
    rng: Generator,
) -> tuple[int, int] | None:
    """Return the (row, column) of a lesion's centre, or None if no position is valid.

    Of six random positions, the one whose skin least resembles `disease` is returned.
    """
    body_radius = float(edge_distance.max())
    is_on_edge = disease == "sap" and rng.random() < 0.45
    min_edge_distance = radius * (0.2 if is_on_edge else MIN_EDGE_DISTANCES[disease])
    is_valid = edge_distance >= min(body_radius * 0.7, min_edge_distance)
    if disease == "red":  # restricted to the trunk, to differ from the red-fin distractor
        is_valid &= edge_distance >= min(0.35 * body_radius, 2 * radius)
    is_valid &= lesion_distance > 1.3 * radius
    margin = int(radius) + 1
    is_valid[:margin] = is_valid[-margin:] = False
    is_valid[:, :margin] = is_valid[:, -margin:] = False
    if is_on_edge and (is_valid & (edge_distance < 0.5 * radius)).any():
        is_valid &= edge_distance < 0.5 * radius
    if not is_valid.any():
        return None
    rows, columns = np.unravel_index(rng.choice(np.flatnonzero(is_valid), 6), is_valid.shape)
    centres = list(zip(rows.tolist(), columns.tolist(), strict=True))

    def compute_similarity(centre: tuple[int, int]) -> float:
        skin = view.image[_get_window(centre, margin, is_valid.shape)]
        if disease == "red":
            return max(float(compute_redness(skin).mean()), 0.12)
        if disease == "sap":
            return max(float(compute_luminance(skin).mean()), 0.55)
        return max(float(compute_luminance(skin).std()), 0.08)

    return min(centres, key=compute_similarity)


def _get_window(centre: tuple[int, int], half_size: int, shape: tuple[int, ...]) -> Window:
    return tuple(
        slice(max(0, index - half_size), min(size, index + half_size + 1))
        for index, size in zip(centre, shape, strict=True)
    )


def _render_patch(
    view: HostView, disease: str, centre: tuple[int, int], radius: float, rng: Generator
) -> tuple[Window, np.ndarray, np.ndarray]:
    """Return a window of `view.image`, its pixels with one lesion added, and the lesion's mask."""
    elongation = rng.uniform(0.95, 1.1) if disease == "lice" else 1 + 0.55 * rng.random() ** 1.5
    window = _get_window(centre, int(1.6 * radius * elongation) + 2, view.body_mask.shape)
    dy, dx = (np.mgrid[window] - np.reshape(centre, (2, 1, 1))).astype(np.float32) / radius
    angle = rng.uniform(0, 2 * np.pi)
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    x = (dx * cos + dy * sin) / elongation
    y = (dy * cos - dx * sin) * elongation
    skin = view.image[window]
    colour, alpha, mask = TEXTURE_RENDERERS[disease](rng, skin, x, y, radius)
    if disease == "red":  # lice and mould can protrude beyond the body, but a wound cannot
        alpha = alpha * view.body_mask[window]
        mask = mask & view.body_mask[window]

    # The label is one component without holes, and alpha falls to 0 outside it.
    mask = ndimage.binary_fill_holes(select_largest_component(mask))
    alpha = alpha * linear_step(compute_distance_transform(~mask), 0.3 * radius + 1, 0.1 * radius)
    exposure = 0.8 + 0.35 * min(0.6, float(compute_luminance(skin).mean()))  # follows the skin's
    blur_sigma = min(view.blur_sigma, radius / 8)
    alpha = gaussian_blur(alpha, blur_sigma)
    patch = alpha_blend(skin, gaussian_blur(colour * exposure, blur_sigma), alpha)
    return window, np.where(alpha[..., None] > 0, patch, skin), mask
