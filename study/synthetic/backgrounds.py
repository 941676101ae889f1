"""Procedural backgrounds: water, an aquarium, a table, a net and the ground.

Every feature size is proportional to the image width, so the content is independent of resolution.
"""

import numpy as np
from numpy.random import Generator

from study.synthetic.drawing import (
    BLACK,
    alpha_blend,
    apply_shading,
    create_solid_image,
    gaussian_blur,
    linear_step,
    rasterize_polylines,
    sample_colour,
    sample_fractal_noise,
    sample_noise,
)

Shape = tuple[int, int]
WATER_COLOURS = [
    (0.3, 0.36, 0.22),
    (0.1, 0.25, 0.3),
    (0.42, 0.4, 0.3),
    (0.08, 0.16, 0.36),
    (0.06, 0.08, 0.08),
]
TABLE_COLOURS = [
    (0.95, 0.95, 0.95),
    (0.78, 0.86, 0.9),
    (0.6, 0.6, 0.6),
    (0.65, 0.48, 0.3),
    (0.6, 0.18, 0.15),
]
PLANT_COLOURS = [(0.2, 0.38, 0.1), (0.42, 0.56, 0.18), (0.1, 0.2, 0.08), (0.58, 0.52, 0.28)]
GRAVEL_COLOURS = [(0.45, 0.38, 0.28), (0.42, 0.42, 0.42), (0.7, 0.64, 0.52), (0.2, 0.17, 0.13)]
NET_COLOURS = [BLACK, (0.1, 0.45, 0.36), (0.8, 0.8, 0.75)]


def render_background(rng: Generator, shape: Shape, body_mask: np.ndarray) -> np.ndarray:
    """Return a random (height, width, 3) float32 RGB background of `shape` pixels.

    On a solid surface, the (height, width) Boolean `body_mask` casts a drop shadow.
    """
    underwater_renderers = [_render_water, _render_aquarium]
    renderers = [*underwater_renderers, _render_table, _render_table, _render_net, _render_ground]
    renderer = renderers[rng.integers(len(renderers))]
    image = renderer(rng, shape)
    shading = 1 + 0.09 * sample_noise(rng, shape, shape[1] / 2)
    if renderer not in underwater_renderers:
        offset = tuple((rng.uniform([0.005, -0.015], [0.025, 0.015]) * shape[1]).astype(int))
        shading *= 1 - 0.55 * gaussian_blur(np.roll(body_mask, offset, (0, 1)), shape[1] / 90)
    return apply_shading(image, shading)


def _render_water(rng: Generator, shape: Shape) -> np.ndarray:
    ripples = 0.05 * sample_noise(rng, shape, shape[1] / 30, 4)
    ripples += 0.15 * sample_fractal_noise(rng, shape, shape[1] / 3)
    particles = 0.8 * linear_step(sample_noise(rng, shape, shape[1] / 110), 2.6, 3.4)
    image = create_solid_image(shape, sample_colour(rng, WATER_COLOURS))
    return apply_shading(image, 1 + ripples + particles)


def _render_aquarium(rng: Generator, shape: Shape) -> np.ndarray:
    image = _render_water(rng, shape)
    leaf_count = int(rng.integers(2, 14))
    image = _draw_leaves(rng, image, leaf_count, length_fraction=0.45, angle_std=0.25)
    relative_y = np.linspace(0, 1, shape[0])[:, None]
    relative_y = relative_y + 0.03 * sample_noise(rng, shape, shape[1] / 9)
    image = alpha_blend(image, _render_gravel(rng, shape), linear_step(relative_y, 0.76, 0.8))
    return gaussian_blur(image, shape[1] * rng.uniform(0.002, 0.008))


def _render_table(rng: Generator, shape: Shape) -> np.ndarray:
    texture = sample_noise(rng, shape, shape[1] / 130, 25)
    texture += sample_fractal_noise(rng, shape, shape[1] / 6)
    image = create_solid_image(shape, sample_colour(rng, TABLE_COLOURS))
    return apply_shading(image, 1 + rng.uniform(0.003, 0.035) * texture)


def _render_net(rng: Generator, shape: Shape) -> np.ndarray:
    y, x = np.indices(shape, np.float32) + shape[1] / 130 * sample_noise(rng, shape, shape[1] / 4)
    pitch = shape[1] * rng.uniform(0.008, 0.02)
    mesh_distance = np.minimum(abs(np.sin((x + y) / pitch / 1.4)), abs(np.sin((x - y) / pitch)))
    ground = gaussian_blur(_render_ground(rng, shape), shape[1] / 200) * 0.7
    alpha = 0.7 * linear_step(mesh_distance, 0.4, 0.1)
    image = alpha_blend(ground, sample_colour(rng, NET_COLOURS), alpha)
    return gaussian_blur(image, shape[1] / 400)


def _render_ground(rng: Generator, shape: Shape) -> np.ndarray:
    image = _render_gravel(rng, shape)
    if rng.random() < 0.5:
        image = _draw_leaves(rng, image, leaf_count=350, length_fraction=0.09, angle_std=2)
    return image


def _render_gravel(rng: Generator, shape: Shape) -> np.ndarray:
    noise = sample_fractal_noise(rng, shape, shape[1] / rng.uniform(12, 60))
    height_map = gaussian_blur(abs(noise) ** 0.5, 0.6)
    slope = height_map - np.roll(height_map, 2, axis=0)
    image = create_solid_image(shape, sample_colour(rng, GRAVEL_COLOURS))
    return apply_shading(image, 0.55 + 0.5 * height_map + 0.5 * slope)


def _draw_leaves(
    rng: Generator, image: np.ndarray, leaf_count: int, length_fraction: float, angle_std: float
) -> np.ndarray:
    """Return `image` with three layers of `leaf_count` curved leaves.

    `length_fraction` is relative to the image width. `angle_std` is in radians from the vertical.
    """
    height, width = image.shape[:2]
    positions = np.linspace(-0.5, 0.5, 6)
    for _ in range(3):
        tilt = rng.normal(0, angle_std, (leaf_count, 1))
        angles = tilt + rng.normal(0, 0.5, (leaf_count, 1)) * positions
        directions = np.stack([np.sin(angles), np.cos(angles)], -1)
        leaves = directions * positions[:, None] * length_fraction * width
        leaves += rng.uniform(0, [width, height], (leaf_count, 1, 2))
        alpha = rasterize_polylines(image.shape, leaves, width * length_fraction / 30)
        image = alpha_blend(image, sample_colour(rng, PLANT_COLOURS), alpha)
    return image
