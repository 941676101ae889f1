"""Empty imaging rigs from above: a backlit channel, a translucent tray and a round tub.

Images are channels-first inside this module, because NumPy broadcasts maps over them fastest.
Each rig type's renderer returns its (3, height, width) image and its `Rig.wall_distance`.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

RIG_TYPES = ("channel", "tray", "tub")
BENCH_COLOURS = ((0.42, 0.4, 0.37), (0.36, 0.44, 0.5), (0.3, 0.25, 0.21), (0.56, 0.56, 0.55))
BACKLIGHT_COLOURS = ((0.9, 0.92, 0.93), (0.86, 0.91, 0.94), (0.93, 0.92, 0.87))
CHANNEL_HOUSING_COLOURS = ((0.14, 0.15, 0.17), (0.4, 0.42, 0.44))
TRAY_COLOURS = ((0.72, 0.73, 0.73), (0.69, 0.72, 0.76), (0.75, 0.73, 0.71))
TUB_FLOOR_COLOURS = ((0.86, 0.9, 0.88), (0.76, 0.7, 0.62), (0.8, 0.83, 0.86), (0.68, 0.77, 0.82))
TUB_RIM_COLOURS = ((0.2, 0.72, 0.5), (0.42, 0.66, 0.14), (0.2, 0.42, 0.76), (0.78, 0.26, 0.22))

Shape = tuple[int, int]


@dataclass(frozen=True)
class Rig:
    """The static part of a scene: the container, its water and its lighting."""

    background: np.ndarray  # (height, width, 3) float32 RGB in [0, 1]
    wall_distance: np.ndarray  # (height, width) in pixels; negative outside the water
    glare: np.ndarray  # (height, width) alpha of the water surface's white reflections
    illumination: float  # intensity of the white light on the fish
    shadow_strength: float  # in [0, 1]
    shadow_offset: tuple[float, float]  # (x, y) in pixels
    wall_reflectance: float  # in [0, 1]
    flow_heading: float | None  # radians, as `FishSprite.heading`; None for still water


def render_rig(rng: Generator, rig_type: str, shape: Shape) -> Rig:
    """Return a random rig of `rig_type`, one of `RIG_TYPES`, with (height, width) `shape`."""
    if rig_type not in RIG_TYPES:
        raise ValueError(f"rig_type must be one of {RIG_TYPES}, got {rig_type!r}")
    renderers = {"channel": _render_channel, "tray": _render_tray, "tub": _render_tub}
    image, wall_distance = renderers[rig_type](rng, shape)
    is_backlit = rig_type == "channel"
    image *= 1 + (0.02 if is_backlit else 0.05) * _sample_noise(rng, shape, 2.5)
    red_shift = rng.uniform(0.005, 0.02 if is_backlit else 0.035) * _sample_noise(rng, shape, 3)
    red_shift += 0.4 * _render_caustics(rng, shape) * (wall_distance > 0)
    image[0] *= 1 + red_shift
    image[2] *= 1 - red_shift
    water_alpha = np.clip(wall_distance, 0, 1)
    image *= 1 - water_alpha * _render_debris(rng, shape)
    shadow_x, shadow_y = rng.normal(0, 0.006 * max(shape), 2)
    floor_brightness = float((image[1] * water_alpha).sum() / water_alpha.sum())
    return Rig(
        background=cv2.merge(list(image)),
        wall_distance=wall_distance,
        glare=_render_glare(rng, shape) * water_alpha,
        illumination=floor_brightness * (1 if is_backlit else 1.08),
        shadow_strength=0.0 if is_backlit else rng.uniform(0.08, 0.34),
        shadow_offset=(shadow_x, shadow_y),
        wall_reflectance=rng.uniform(0.2, 0.45),
        flow_heading=np.pi / 2 if is_backlit else None,
    )


def _render_channel(rng: Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    height, width = shape
    x, y = _create_rotated_grid(shape, rng.normal(0, 0.008))
    half_width = rng.uniform(0.38, 0.46) * width
    wall_distance = half_width * (1 + rng.normal(0, 0.02) * y / height) - np.abs(x)
    # 0 at the wall's inner face, and 1 at its outer face.
    wall_position = -wall_distance / (rng.uniform(0.035, 0.07) * width)
    shading = 1 - 0.1 * (x / half_width) ** 2 - rng.uniform(0.1, 0.6) * (y / height) ** 2
    streaks = cv2.resize(_sample_noise(rng, (max(height // 6, 1), width), 26), (width, height))
    shading *= 1 + rng.uniform(0.004, 0.02) * streaks + _render_caustics(rng, shape)
    shading *= _interpolate_profile(
        wall_position, (-1.5, -0.1, 0, 0.1, 0.85, 1), (1, 0.94, 0.68, 0.84, 0.66, 0.95)
    )
    backlight = _sample_colour(rng, BACKLIGHT_COLOURS) * shading
    housing = _sample_colour(rng, CHANNEL_HOUSING_COLOURS) * (1 + 0.06 * streaks)
    housing *= _interpolate_profile(wall_position, (1, 1.15, 1.3, 1.5, 3), (0.6, 1.5, 1.1, 1, 0.8))
    return _blend_layers(backlight, housing, (wall_position - 1) * 10), wall_distance


def _render_tray(rng: Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    x, y = _create_rotated_grid(shape, rng.normal(0, 0.02))
    short_side = min(shape)
    half_width = rng.uniform(0.37, 0.45) * shape[1]
    half_height = rng.uniform(0.37, 0.45) * shape[0]
    corner_radius = rng.uniform(0.07, 0.13) * short_side
    wall_width = rng.uniform(0.1, 0.14) * short_side
    x *= 1 + rng.normal(0, 0.05) * y / shape[0]  # keystone distortion from camera tilt
    edge_noise = rng.uniform(0.0003, 0.0016) * short_side * _sample_noise(rng, shape, 24)
    floor_distance = _compute_box_distance(x, y, half_width, half_height, corner_radius)
    floor_distance += edge_noise
    parallax_x, parallax_y = rng.uniform(-0.3, 0.3, 2).tolist()
    rim_distance = _compute_box_distance(
        x - parallax_x * wall_width,
        y - parallax_y * wall_width,
        half_width + wall_width,
        half_height + wall_width,
        corner_radius + 0.7 * wall_width,
    )
    # 0 at the floor's edge, and 1 at the rim's edge.
    wall_position = floor_distance / np.maximum(floor_distance - rim_distance, 1e-3)

    bench = _render_bench(rng, shape)
    plastic_colour = _sample_colour(rng, TRAY_COLOURS)
    opacity = rng.uniform(0.35, 0.95)
    plastic_alpha = opacity + (1 - opacity) * _interpolate_profile(
        wall_position, (0, 0.1), (0, 0.6)
    )
    tray = _blend_layers(bench, plastic_colour, plastic_alpha)
    tray *= 1 + _render_caustics(rng, shape) * (floor_distance < 0)
    ridges = _interpolate_profile(
        wall_position,
        (-0.6, -0.03, 0.02, 0.13, 0.17, 0.3, 0.33, 0.37, 0.6, 0.64, 0.68, 0.74, 0.92, 0.97, 1),
        (0, -0.07, 0.2, 0.2, -0.03, -0.02, 0.08, 0, -0.08, 0.17, 0.02, 0.08, 0.02, 0.25, 0.1),
    )
    # The ridge that the tray stands on is visible through its floor.
    inset = rng.uniform(0.08, 0.6) * min(half_width, half_height)
    base_distance = edge_noise + _compute_box_distance(
        x, y, half_width - inset, half_height - inset, 0.5 * corner_radius
    )
    ridges += (1.05 - opacity) * _interpolate_profile(
        base_distance * 384 / short_side, (-2, -0.5, 0.5, 1.5, 4), (0, 0.6, 0.6, -0.1, 0)
    )
    ridge_gain = 0.85 + 0.35 * _sample_noise(rng, shape, 5) + 0.15 * _sample_noise(rng, shape, 40)
    tray *= 1 + ridges * ridge_gain
    bench *= _interpolate_profile(rim_distance / wall_width, (0, 0.7), (0.78, 1))
    return _blend_layers(tray, bench, rim_distance + 0.5), 0.16 * wall_width - floor_distance


def _render_tub(rng: Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    x, y = _create_rotated_grid(shape, rng.normal(0, 0.05))
    radius = rng.uniform(0.44, 0.58) * min(shape)
    major_radius = radius + rng.uniform(0.7, 1) * (max(shape) - min(shape)) / 3.2
    if shape[0] > shape[1]:
        y = y * radius / major_radius
    else:
        x = x * radius / major_radius
    wall_width = rng.uniform(0.25, 0.42) * radius
    parallax_x, parallax_y = rng.uniform(-0.3, 0.3, 2).tolist()
    water_distance = cv2.magnitude(x, y) - radius
    rim_radius = cv2.magnitude(x - parallax_x * wall_width, y - parallax_y * wall_width)
    rim_distance = rim_radius - radius - wall_width
    # 0 at the waterline, and 1 at the rim's edge.
    wall_position = water_distance / np.maximum(water_distance - rim_distance, 1e-3)

    light_angle = rng.uniform(0, 2 * np.pi)
    light_gradient = (x * float(np.cos(light_angle)) + y * float(np.sin(light_angle))) / radius
    shading = _interpolate_profile(
        wall_position,
        (-1.2, -0.6, -0.55, -0.5, -0.03, 0, 0.03, 0.45, 0.48, 0.52, 0.68, 0.72, 0.8, 0.85, 0.9, 1),
        (1, 0.98, 0.95, 0.98, 0.92, 0.87, 0.99, 0.9, 0.97, 0.88, 0.9, 0.8, 1.02, 1.2, 1, 0.75),
    )
    caustics = _render_caustics(rng, shape) * (wall_position < 0)
    shading *= 1 + 0.08 * light_gradient * np.clip(wall_position + 0.5, 0, 1) + caustics
    floor_colour = _sample_colour(rng, TUB_FLOOR_COLOURS)
    rim_colour = _sample_colour(rng, TUB_RIM_COLOURS) if rng.random() < 0.6 else floor_colour
    tub = _blend_layers(floor_colour, rim_colour, (wall_position - 0.7) * wall_width + 0.5)
    shadow_position = rim_distance / wall_width + 0.2 * light_gradient
    bench = _render_bench(rng, shape) * _interpolate_profile(shadow_position, (0, 0.9), (0.55, 1))
    return _blend_layers(tub * shading, bench, rim_distance + 0.5), -water_distance


def _render_bench(rng: Generator, shape: Shape) -> np.ndarray:
    stains = 0.07 * _sample_noise(rng, shape, 6) + 0.03 * _sample_noise(rng, shape, 30)
    colour = _sample_colour(rng, BENCH_COLOURS)
    return colour * (1 + stains + 0.025 * _sample_noise(rng, shape, 170))


def _render_caustics(rng: Generator, shape: Shape) -> np.ndarray:
    """Return the relative brightness change that surface waves cause on the floor."""
    waves = np.sin(rng.uniform(2, 5) * _sample_noise(rng, shape, rng.uniform(5, 11)))
    return rng.uniform(0.008, 0.03) * waves * _sample_noise(rng, shape, 7)


def _render_debris(rng: Generator, shape: Shape) -> np.ndarray:
    """Return the alpha map of feed and waste particles."""
    canvas = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(30, 260)):
        step_std = rng.exponential(0.0012 * max(shape))
        path = rng.random(2) * shape[::-1] + rng.normal(0, step_std, (3, 2)).cumsum(0)
        alpha = 25 + 230 * rng.random() ** 4
        cv2.polylines(canvas, [(16 * path).astype(np.int32)], False, alpha, 1, cv2.LINE_AA, shift=4)
    return cv2.GaussianBlur(canvas.astype(np.float32) / 255, (0, 0), 0.6)


def _render_glare(rng: Generator, shape: Shape) -> np.ndarray:
    """Return the alpha map of bubbles and a lamp's reflection, capped so that fish stay visible."""
    bubbles = np.zeros(shape, np.uint8)
    for _ in range(int(rng.exponential(18))):
        centre = (rng.random(2) * shape[::-1]).astype(int).tolist()
        radius = int(rng.exponential(0.0016 * max(shape)))
        angle, arc_degrees, alpha = rng.uniform((0, 140, 40), (360, 360, 130)).tolist()
        cv2.ellipse(bubbles, centre, (radius, radius), angle, 0, arc_degrees, alpha, 1, cv2.LINE_AA)
    x, y = _create_rotated_grid(shape, rng.uniform(0, np.pi))
    ellipse = rng.uniform((-0.3, -0.3, 0.06, 0.03), (0.3, 0.3, 0.25, 0.1)) * max(shape)
    centre_x, centre_y, radius_x, radius_y = ellipse.tolist()
    lamp = np.clip(1 - cv2.magnitude((x - centre_x) / radius_x, (y - centre_y) / radius_y), 0, 1)
    waves = _sample_noise(rng, shape, rng.uniform(20, 50)) + 0.3 * _sample_noise(rng, shape, 130)
    highlights = 1.5 * lamp - 2.5 * np.abs(waves) + 0.3 * _sample_noise(rng, shape, 60)
    reflection = rng.uniform(0, 0.2) * lamp
    reflection += rng.uniform(0, 0.5) * np.clip(highlights, 0, 1) * np.sqrt(lamp)
    return np.minimum(reflection + bubbles.astype(np.float32) / 255, 0.45)


def _create_rotated_grid(shape: Shape, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y pixel coordinates about the image centre, rotated by `angle` radians."""
    y, x = (np.arange(size, dtype=np.float32) - (size - 1) / 2 for size in shape)
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    return x * cos + y[:, None] * sin, y[:, None] * cos - x * sin


def _compute_box_distance(
    x: np.ndarray, y: np.ndarray, half_width: float, half_height: float, corner_radius: float
) -> np.ndarray:
    """Return the signed distance to a rounded rectangle at the origin, negative inside."""
    dx = np.abs(x) - (half_width - corner_radius)
    dy = np.abs(y) - (half_height - corner_radius)
    outside_distance = cv2.magnitude(np.maximum(dx, 0), np.maximum(dy, 0))
    return outside_distance + np.minimum(np.maximum(dx, dy), 0) - corner_radius


def _sample_noise(rng: Generator, shape: Shape, cell_count: float) -> np.ndarray:
    """Return bicubic value noise with `cell_count` grid cells along the longer side."""
    grid_shape = [round(cell_count * size / max(shape)) + 1 for size in shape]
    grid = rng.standard_normal(grid_shape, dtype=np.float32)
    return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _interpolate_profile(
    positions: np.ndarray, knots: tuple[float, ...], values: tuple[float, ...]
) -> np.ndarray:
    """Approximate `np.interp` with a lookup table, which is several times faster on images."""
    table = np.interp(np.linspace(knots[0], knots[-1], 256), knots, values).astype(np.float32)
    indices = np.clip((positions - knots[0]) * (255 / (knots[-1] - knots[0])), 0, 255)
    return cv2.LUT(indices.astype(np.uint8), table)


def _sample_colour(rng: Generator, palette: tuple[tuple[float, ...], ...]) -> np.ndarray:
    """Return a jittered RGB colour from `palette`, with shape (3, 1, 1)."""
    colour = rng.choice(np.array(palette)) * rng.uniform(0.9, 1.04) + rng.normal(0, 0.008, 3)
    return colour.astype(np.float32)[:, None, None]


def _blend_layers(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return background + (foreground - background) * np.clip(alpha, 0, 1)
