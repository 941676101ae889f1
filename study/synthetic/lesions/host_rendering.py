"""Procedural side views of healthy fish.

The fish faces left. The body coordinate `u` runs from 0 at the snout to 1 at the base of the
tail, and `v` runs from -1 on the back to 1 on the belly.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.interpolate import PchipInterpolator

from study.synthetic.backgrounds import render_background
from study.synthetic.drawing import (
    BLACK,
    WHITE,
    alpha_blend,
    apply_shading,
    compute_distance_transform,
    convert_to_uint8,
    create_solid_image,
    gaussian_blur,
    linear_step,
    rasterize_polygon,
    rasterize_polylines,
    sample_colour,
    sample_fractal_noise,
    sample_noise,
)
from study.synthetic.lesions.hosts import Host

# The RGB colours of the back, the flank, the belly and the fins.
SPECIES_COLOURS = {
    "carp": [(0.2, 0.18, 0.1), (0.64, 0.52, 0.26), (0.9, 0.82, 0.58), (0.46, 0.33, 0.2)],
    "crucian": [(0.2, 0.22, 0.18), (0.6, 0.6, 0.5), (0.9, 0.88, 0.8), (0.38, 0.36, 0.32)],
    "roach": [(0.16, 0.22, 0.26), (0.72, 0.76, 0.8), (0.96, 0.96, 0.96), (0.68, 0.3, 0.2)],
    "rohu": [(0.17, 0.16, 0.2), (0.58, 0.53, 0.53), (0.88, 0.82, 0.8), (0.36, 0.26, 0.28)],
    "perch": [(0.12, 0.18, 0.1), (0.48, 0.54, 0.3), (0.88, 0.88, 0.74), (0.4, 0.4, 0.24)],
    "tilapia": [(0.09, 0.1, 0.1), (0.3, 0.33, 0.32), (0.68, 0.68, 0.64), (0.22, 0.22, 0.24)],
    "trout": [(0.22, 0.26, 0.2), (0.74, 0.64, 0.62), (0.93, 0.92, 0.9), (0.4, 0.38, 0.32)],
    "goldfish": [(0.82, 0.34, 0.05), (0.96, 0.56, 0.12), (0.96, 0.84, 0.58), (0.92, 0.56, 0.25)],
    "koi": [(0.74, 0.7, 0.64), (0.88, 0.85, 0.8), (0.93, 0.9, 0.87), (0.84, 0.76, 0.7)],
}
KOI_PATCH_COLOUR = (0.93, 0.38, 0.08)
IRIS_COLOURS = [(0.8, 0.66, 0.3), (0.8, 0.8, 0.74), (0.75, 0.4, 0.15)]

Range = tuple[float, float]


@dataclass(frozen=True)
class BodyOutline:
    """The trunk's position and contour in pixels."""

    snout_x: float
    length: float
    back_y: PchipInterpolator  # a function of u
    belly_y: PchipInterpolator

    def map_to_pixels(self, u: np.ndarray | float, v: np.ndarray | float) -> np.ndarray:
        """Return the (..., 2) xy pixel positions of the body coordinates `u` and `v`."""
        y = (self.back_y(u) * (1 - v) + self.belly_y(u) * (1 + v)) / 2
        return np.stack(np.broadcast_arrays(self.snout_x + self.length * u, y), -1)


def render_host(seed: int, width: int = 384) -> Host:
    """Return a 4:3 image, `width` pixels wide, of a healthy fish of a random species."""
    rng = np.random.default_rng(seed)
    shape = (width * 3 // 4, width)
    species = str(rng.choice(list(SPECIES_COLOURS)))
    *skin_colours, fin_colour = sample_colour(rng, [SPECIES_COLOURS[species]])
    outline = _sample_outline(rng, shape, is_slender=species == "trout")
    u = np.linspace(0, 1, 90) ** 1.5
    vertices = np.concatenate([outline.map_to_pixels(u, -1), outline.map_to_pixels(u, 1)[::-1]])
    trunk_alpha = rasterize_polygon(shape, vertices)
    # The trunk fades into the caudal fin.
    trunk_alpha *= linear_step((np.arange(width) - outline.snout_x) / outline.length, 1, 0.95)

    fins = _sample_fins(rng, outline)
    fin_contours = [
        np.concatenate([rays[0], rays[:, -1], rays[-1, ::-1], rays[::-1, 0]]) for rays in fins
    ]
    *rear_fin_alphas, pectoral_alpha = (rasterize_polygon(shape, fin) for fin in fin_contours)
    rear_fin_alpha = np.maximum.reduce(rear_fin_alphas)  # the fins that are drawn behind the trunk
    body_mask = np.maximum.reduce([trunk_alpha, rear_fin_alpha, pectoral_alpha]) > 0.5
    ray_alpha = rasterize_polylines(shape, np.concatenate(fins)[::2], width / 500)
    fin_shading = 0.9 - 0.3 * gaussian_blur(ray_alpha, width / 700)
    fin_shading += 0.1 * sample_fractal_noise(rng, shape, width / 12)
    # Fins become lighter and more transparent with their distance from the trunk.
    trunk_distance = linear_step(compute_distance_transform(trunk_alpha < 0.5), 0, width / 10)
    fin_image = create_solid_image(shape, fin_colour)
    fin_image = apply_shading(fin_image, fin_shading + 0.4 * trunk_distance)

    image = render_background(rng, shape, body_mask)
    fin_opacity = 0.95 - rng.uniform(0.05, 0.4) * trunk_distance * (1 - ray_alpha)
    image = alpha_blend(image, fin_image, rear_fin_alpha * fin_opacity)
    rows, columns = (np.flatnonzero(trunk_alpha.any(axis)) for axis in (1, 0))
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    y, x = np.mgrid[window].astype(np.float32)
    skin = _render_skin(rng, outline, x, y, skin_colours, species)
    pectoral_shadow = gaussian_blur(np.roll(pectoral_alpha, width // 150, 0)[window], width / 200)
    skin = apply_shading(skin, 1 - 0.3 * pectoral_shadow)
    image[window] = alpha_blend(image[window], skin, trunk_alpha[window])
    image = alpha_blend(image, fin_image * 1.25, pectoral_alpha * 0.68)
    return Host(convert_to_uint8(image), body_mask)


def _sample_outline(rng: Generator, shape: tuple[int, int], is_slender: bool) -> BodyOutline:
    length = shape[1] * rng.uniform(0.6, 0.65)
    half_height = length * (rng.uniform(0.12, 0.15) if is_slender else rng.uniform(0.135, 0.25))
    u = np.array([0, 0.015, 0.1, 0.22, rng.uniform(0.36, 0.46), 0.68, 0.88, 1])
    peduncle = length * rng.uniform(0.052, 0.068) / half_height
    spine_offset = rng.normal(0, 0.04) * u**2 + rng.uniform(0, 0.04) * (1 - u) ** 4
    spine_y = shape[0] * 0.52 + length * spine_offset
    # Each profile gives the contour's distance from the spine at `u`, relative to `half_height`.
    back_profile, belly_profile = (
        np.array(
            [
                0.04,
                0.15,
                head,
                0.52 + 0.62 * head,
                1,
                rng.uniform(0.7, 0.85),
                peduncle,
                peduncle * 1.1,
            ]
        )
        for head in rng.uniform(0.44, 0.6, 2)
    )
    return BodyOutline(
        snout_x=shape[1] * 0.115,
        length=length,
        back_y=PchipInterpolator(u, spine_y - half_height * back_profile),
        belly_y=PchipInterpolator(u, spine_y + half_height * belly_profile),
    )


def _sample_fins(rng: Generator, outline: BodyOutline) -> list[np.ndarray]:
    """Return the caudal, dorsal, anal, pelvic and pectoral fins as (rays, 5, 2) xy polylines."""

    def sample_rays(
        u: Range, v: Range, degrees: Range, length_profile: list[float], ray_count: int
    ) -> np.ndarray:
        roots = outline.map_to_pixels(np.linspace(*u, ray_count), np.linspace(*v, ray_count))
        interpolator = PchipInterpolator(np.linspace(0, 1, len(length_profile)), length_profile)
        lengths = interpolator(np.linspace(0, 1, ray_count))
        lengths *= outline.length * rng.uniform(0.85, 1.12) * rng.normal(1, 0.012, ray_count)
        positions = np.linspace(0, 1, 5)
        # Rays curve backwards towards their tips.
        angles = np.radians(np.linspace(*degrees, ray_count))[:, None] * (1.1 - 0.2 * positions)
        directions = np.stack([np.cos(angles), np.sin(angles)], -1)
        return roots[:, None] + directions * (lengths[:, None] * positions)[..., None]

    fork_length = 0.11 + 0.16 * rng.random() ** 2
    caudal_angle = rng.uniform(24, 38)
    lobe_length = max(0.23, fork_length)
    caudal_profile = [0.28, lobe_length, fork_length + 0.03, lobe_length, 0.28]
    dorsal_u = (rng.uniform(0.3, 0.44), rng.uniform(0.6, 0.84))
    dorsal_profile = [0.15, rng.uniform(0.09, 0.14), 0.09, rng.uniform(0.06, 0.13), 0.05]
    return [
        sample_rays((0.94, 0.94), (-0.9, 0.9), (-caudal_angle, caudal_angle), caudal_profile, 41),
        sample_rays(dorsal_u, (-0.92, -0.9), (-62, -18), dorsal_profile, 35),
        sample_rays((0.72, 0.83), (0.9, 0.9), (60, 15), [0.15, 0.09, 0.05], 19),
        sample_rays((0.44, 0.49), (0.88, 0.9), (58, 14), [0.15, 0.11, 0.06], 13),
        sample_rays((0.27, 0.275), (0.62, 0.52), (rng.uniform(35, 55), 14), [0.07, 0.13, 0.17], 15),
    ]


def _render_skin(
    rng: Generator,
    outline: BodyOutline,
    x: np.ndarray,
    y: np.ndarray,
    colours: list[np.ndarray],
    species: str,
) -> np.ndarray:
    """Return the trunk's RGB texture at the (height, width) pixel coordinates `x` and `y`."""
    shape = x.shape
    length = outline.length
    back_colour, flank_colour, belly_colour = colours
    u = (x - outline.snout_x) / length
    back_y = outline.back_y(u[0].clip(0, 1)).astype(np.float32)
    belly_y = outline.belly_y(u[0].clip(0, 1)).astype(np.float32)
    v = ((2 * y - back_y - belly_y) / (belly_y - back_y)).clip(-1, 1)
    coarse_noise = sample_fractal_noise(rng, shape, length / 7)
    fine_noise = sample_noise(rng, shape, length / 170)
    noisy_v = v + 0.08 * coarse_noise
    skin = create_solid_image(shape, back_colour)
    skin = alpha_blend(skin, flank_colour, linear_step(noisy_v, -0.95, rng.uniform(-0.2, 0.2)))
    skin = alpha_blend(skin, belly_colour, linear_step(noisy_v, 0.1, 0.8))
    if species == "koi":
        patch_alpha = linear_step(sample_fractal_noise(rng, shape, length / 4) - v, 0.5, 0.7)
        skin = alpha_blend(skin, KOI_PATCH_COLOUR, patch_alpha)

    head_length = rng.uniform(0.23, 0.28)
    gill_distance = u - head_length * (1 - 0.3 * (v - 0.1) ** 2)  # negative on the head
    arc_length = np.arcsin(v * 0.95) * ((belly_y - back_y) / length * 0.25 + 0.07)
    scale_count = rng.uniform(55, 75) if species == "trout" else rng.uniform(15, 34)
    scales = _render_scales(rng, (u + 0.002 * coarse_noise) * scale_count, arc_length * scale_count)
    scales *= linear_step(gill_distance, 0, 0.025)
    shading = (0.55 + 0.46 * np.sqrt(1 - v**2)) * (1 + 0.05 * coarse_noise + 0.025 * fine_noise)
    shading *= 1 + rng.uniform(0.12, 0.38) * scales
    if species in ("perch", "tilapia"):
        stripes = linear_step(np.sin(u * rng.uniform(35, 55) + 0.6 * coarse_noise), 0, 0.9)
        stripes *= linear_step(v, 0.6, -0.2)
        shading *= 1 - rng.uniform(0, 0.45) * stripes * linear_step(gill_distance, 0, 0.05)
    if species == "trout":
        shading *= 1 - 0.7 * linear_step(sample_noise(rng, shape, length / 70) - v, 1.5, 2)
    cheek_distance = u - head_length * (0.68 - 0.3 * v**2) + linear_step(v, -0.3, -0.7) * 0.02
    for distance, line_width, gain in [
        (gill_distance + 0.003 * coarse_noise, 0.006, -0.36),  # edge of the gill cover
        (gill_distance + 0.03, 0.025, 0.16),  # highlight on the gill cover
        (cheek_distance, 0.005, -0.12),
        (np.where(gill_distance > 0, v + 0.3 * (1 - u), 1), 0.025, -0.15),  # lateral line
        (np.where(u < 0.06, v - 0.1 - 5 * u, 1), 0.1, -0.6),  # mouth
    ]:
        shading *= 1 + gain * np.exp(-((distance / line_width) ** 2))
    highlight = np.exp(-(((v + rng.uniform(0, 0.5)) / 0.28) ** 2))
    highlight *= linear_step(coarse_noise + scales + 0.5 * fine_noise, -1.5, 2.5)
    skin = alpha_blend(apply_shading(skin, shading), WHITE, highlight * rng.uniform(0.15, 0.6))

    eye_x, eye_y = outline.map_to_pixels(head_length * 0.4, -0.25).tolist()
    eye_radius = length * rng.uniform(0.021, 0.032)
    return _draw_eye(rng, skin, (x - eye_x) / eye_radius, (y - eye_y) / eye_radius, fine_noise)


def _draw_eye(
    rng: Generator, skin: np.ndarray, dx: np.ndarray, dy: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return `skin` with an eye; `dx` and `dy` are offsets from its centre in eye radii."""
    distance = np.hypot(dx, dy)
    skin = apply_shading(skin, 1 - 0.55 * linear_step(distance, 1.45, 0.95))
    iris = create_solid_image(skin.shape, sample_colour(rng, IRIS_COLOURS))
    iris = apply_shading(iris, 0.85 + 0.2 * dy + 0.1 * noise)
    skin = alpha_blend(skin, iris, linear_step(distance, 1, 0.85))
    skin = alpha_blend(skin, BLACK, linear_step(distance, 0.66, 0.52))
    return alpha_blend(skin, WHITE, linear_step(np.hypot(dx + 0.2, dy + 0.3), 0.26, 0.05))


def _render_scales(rng: Generator, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the shading map of overlapping fish scales; `x` and `y` are in scale diameters.

    Each scale has a random brightness, and casts a shadow on the scales behind it.
    """
    column = np.floor(2 * x)
    row = y + column / 2
    distance = np.hypot(2 * x - column, (row - np.round(row)) / 0.56)  # in scale radii
    previous_distance = np.hypot(2 * x - column + 1, (row % 1 - 0.5) / 0.56)
    is_next_scale = distance > 1
    occluder_distance = np.where(
        is_next_scale, np.minimum(distance, previous_distance), previous_distance
    )
    shadow = linear_step(occluder_distance, 1.5, 1)
    scale_row = np.where(is_next_scale, np.round(row + 0.5), np.round(row))
    scale_id = (column + is_next_scale) * 37 + scale_row
    brightness = rng.normal(0.4, 0.22, 512).astype(np.float32)[scale_id.astype(int) % 512]
    return gaussian_blur(brightness - 1.4 * shadow, 0.5)
