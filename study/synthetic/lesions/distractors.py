"""Hard negatives: unlabelled features that have a lesion's colour but not its shape.

Each `_render_*` function returns a layer: an RGB colour or image, and its alpha map.
"""

import numpy as np
from numpy.random import Generator

from study.synthetic.drawing import (
    WHITE,
    alpha_blend,
    apply_shading,
    compute_distance_transform,
    compute_luminance,
    create_solid_image,
    gaussian_blur,
    linear_step,
    rasterize_polylines,
    sample_colour,
    sample_fractal_noise,
    sample_noise,
    select_largest_component,
)
from study.synthetic.lesions.hosts import HostView

Layer = tuple[np.ndarray, np.ndarray]
FIN_COLOURS = [(0.78, 0.18, 0.1), (0.6, 0.16, 0.16), (0.85, 0.36, 0.16), (0.76, 0.36, 0.38)]
BELLY_COLOURS = [(0.95, 0.94, 0.92), (0.93, 0.9, 0.8), (0.94, 0.76, 0.74)]
SPOT_COLOURS = [(0.08, 0.07, 0.06), (0.08, 0.07, 0.06), (0.3, 0.2, 0.1), (0.7, 0.28, 0.12)]
HAND_COLOURS = [
    (0.86, 0.58, 0.5),
    (0.76, 0.42, 0.38),
    (0.5, 0.28, 0.22),
    (0.68, 0.32, 0.3),
    (0.3, 0.5, 0.8),
]


def add_distractors(view: HostView, rng: Generator) -> np.ndarray:
    """Return `view.image` with a random subset of the distractors composited over it."""
    image = view.image
    for render_layer, probability in [
        (_render_red_fins, 0.4),
        (_render_white_belly, 0.35),
        (_render_spots, 0.25),
        (_render_highlights, 0.45),
        (_render_fingers, 0.2),
    ]:
        if rng.random() < probability:
            colour, alpha = render_layer(view, rng)
            image = alpha_blend(image, colour, gaussian_blur(alpha, view.blur_sigma))
    return image


def _render_red_fins(view: HostView, rng: Generator) -> Layer:
    """Tint the parts of the body that are far from the trunk, preserving their luminance detail."""
    edge_distance = compute_distance_transform(view.body_mask)
    body_radius = float(edge_distance.max())
    trunk_mask = select_largest_component(edge_distance >= 0.5 * body_radius)
    trunk_distance = compute_distance_transform(~trunk_mask) / body_radius
    alpha = linear_step(trunk_distance, 0.52, 0.8) * view.body_mask * rng.uniform(0.5, 0.9)
    tint = create_solid_image(alpha.shape, sample_colour(rng, FIN_COLOURS))
    return apply_shading(tint, 0.45 + 1.1 * compute_luminance(view.image)), alpha


def _render_white_belly(view: HostView, rng: Generator) -> Layer:
    """Fade the body to white or pink towards its lower edge."""
    body_y = np.cumsum(view.body_mask, axis=0, dtype=np.float32)
    relative_y = gaussian_blur(body_y / (body_y[-1] + 0.1 * body_y.max()), len(body_y) / 50)
    luminance = compute_luminance(view.image)
    detail = luminance - gaussian_blur(luminance, len(luminance) / 60)
    tint = create_solid_image(luminance.shape, sample_colour(rng, BELLY_COLOURS))
    gradient = linear_step(relative_y, rng.uniform(0.35, 0.55), 0.8)
    alpha = gradient * view.body_mask * rng.uniform(0.5, 0.85)
    return apply_shading(tint, 1 + 2 * detail), alpha


def _render_spots(view: HostView, rng: Generator) -> Layer:
    """Cover the body with pigment spots of one colour."""
    shape = view.body_mask.shape
    cell_size = shape[1] * rng.uniform(0.007, 0.014) * view.zoom**0.5
    noise = sample_noise(rng, shape, cell_size) + 0.4 * sample_noise(rng, shape, shape[1] / 4)
    colour = sample_colour(rng, SPOT_COLOURS)
    return colour, linear_step(noise, 1.4, 1.9) * view.body_mask * rng.uniform(0.4, 0.8)


def _render_highlights(view: HostView, rng: Generator) -> Layer:
    """Add specular highlights in a band that is parallel to the body's contour."""
    shape = view.body_mask.shape
    luminance = compute_luminance(view.image)
    edge_distance = compute_distance_transform(view.body_mask)
    band_distance = abs(edge_distance / edge_distance.max() - rng.uniform(0.35, 0.9))
    band = linear_step(band_distance, rng.uniform(0.15, 0.4), 0)
    detail = 0.6 * sample_noise(rng, shape, shape[1] / 140, rng.uniform(1, 3))
    detail += 9 * (luminance - gaussian_blur(luminance, 2))
    intensity = 2.2 * band + 0.7 * sample_fractal_noise(rng, shape, shape[1] / 4)
    intensity += detail.clip(-1.5, 1.2)
    alpha = linear_step(intensity, 2.5, 3.2) * linear_step(edge_distance, 0, 3)
    return np.array(WHITE), alpha * rng.uniform(0.5, 0.9)


def _render_fingers(view: HostView, rng: Generator) -> Layer:
    """Add four bare or gloved fingers that the body partly occludes."""
    shape = view.body_mask.shape
    edge_distance = compute_distance_transform(view.body_mask)
    thickness = shape[1] * rng.uniform(0.05, 0.07) * view.zoom**0.8
    palm_centre = np.array(np.unravel_index(edge_distance.argmax(), shape)[::-1])
    offsets = np.arange(4)[:, None] - 1.5
    lengths = np.array([0, 0.7, 1]) * (edge_distance.max() + thickness * (1.2 - 0.4 * abs(offsets)))
    x = offsets * (1.05 * thickness + 0.08 * lengths) + rng.normal(0, 0.25) * lengths
    y = lengths * rng.choice([1, 1, -1])
    alpha = rasterize_polylines(shape, palm_centre + np.stack([x, y], -1), thickness * 0.9)
    finger_distance = compute_distance_transform(alpha > 0.5)
    shading = 0.45 + 0.55 * linear_step(finger_distance, 0, thickness / 2) ** 0.5
    wrinkles = 0.025 * sample_noise(rng, shape, thickness / 7, 5)
    shading += wrinkles + 0.06 * sample_noise(rng, shape, thickness)
    shading *= 1 - 0.8 * gaussian_blur(view.body_mask, shape[1] / 80)
    skin = create_solid_image(shape, sample_colour(rng, HAND_COLOURS))
    return apply_shading(skin, shading), alpha * ~view.body_mask
