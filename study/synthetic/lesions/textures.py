"""Procedural textures of the three diseases: red skin, saprolegniasis and fish lice.

The public `render_*` functions share their arguments:

- `skin`: the (height, width, 3) float32 RGB patch that the lesion will cover.
- `x`, `y`: (height, width) coordinates from the lesion's centre in lesion radii, with `x` along
  its major axis.
- `radius`: the lesion radius in pixels.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from study.synthetic.drawing import (
    BLACK,
    WHITE,
    alpha_blend,
    apply_shading,
    compute_luminance,
    create_solid_image,
    gaussian_blur,
    linear_step,
    sample_colour,
    sample_fractal_noise,
    sample_noise,
)

BLOOD_COLOURS = [
    (0.72, 0.1, 0.1),
    (0.55, 0.08, 0.12),
    (0.8, 0.22, 0.24),
    (0.52, 0.15, 0.26),
    (0.62, 0.22, 0.18),
    (0.56, 0.17, 0.08),
]
BLOOD_TRANSMITTANCES = [(0.95, 0.36, 0.38), (0.75, 0.3, 0.42), (0.85, 0.4, 0.28)]
FLESH_COLOURS = [(0.88, 0.48, 0.48), (0.85, 0.32, 0.28), (0.64, 0.42, 0.5), (0.8, 0.52, 0.44)]
CLOT_COLOURS = [(0.25, 0.04, 0.06), (0.38, 0.06, 0.14), (0.22, 0.11, 0.1)]
NECROSIS_COLOURS = [*CLOT_COLOURS, (0.8, 0.68, 0.64), (0.6, 0.5, 0.48)]
ULCER_RIM_COLOURS = [(0.92, 0.8, 0.78)]
LIGHT_MOULD_COLOURS = [
    (0.95, 0.95, 0.95),
    (0.86, 0.89, 0.97),
    (0.92, 0.88, 0.76),
    (0.8, 0.8, 0.78),
]
DARK_MOULD_COLOURS = [(0.58, 0.55, 0.5), (0.64, 0.57, 0.46), (0.56, 0.57, 0.59)]
MOULD_STAIN_COLOURS = [(0.8, 0.62, 0.36), (0.6, 0.58, 0.42), (0.86, 0.64, 0.58)]
CARAPACE_COLOURS = [
    (0.55, 0.47, 0.2),
    (0.45, 0.5, 0.25),
    (0.46, 0.3, 0.14),
    (0.66, 0.52, 0.28),
    (0.4, 0.34, 0.22),
]
LOUSE_PIGMENT_COLOUR = (0.16, 0.09, 0.05)


class LesionTexture(NamedTuple):
    """One lesion as a layer with the shape of its skin patch."""

    colour: np.ndarray  # (height, width, 3) float32 RGB
    alpha: np.ndarray  # (height, width) in [0, 1]
    mask: np.ndarray  # (height, width) bool: the pixels to label


def compute_redness(image: np.ndarray) -> np.ndarray:
    """Return the red channel minus the green channel of a (..., 3) float RGB `image`."""
    return image[..., 0] - image[..., 1]


def render_red_skin(
    rng: Generator, skin: np.ndarray, x: np.ndarray, y: np.ndarray, radius: float
) -> LesionTexture:
    """Render a haemorrhage under the scales or an open ulcer. The module lists the arguments."""
    shape = x.shape
    distance = np.hypot(x, y)
    contour = distance + rng.uniform(0.07, 0.19) * sample_fractal_noise(rng, shape, radius * 0.6)
    coarse_noise = sample_fractal_noise(rng, shape, radius * rng.uniform(0.35, 0.8))
    coarse_noise *= rng.uniform(0.5, 1.1)
    fine_noise = sample_noise(rng, shape, 1.3 + radius / 25, rng.uniform(1, 3))
    fine_noise *= rng.uniform(0.3, 1.1)
    luminance = compute_luminance(skin)
    local_luminance = gaussian_blur(luminance, 1 + radius / 8)
    skin_detail = ((luminance + 0.1) / (local_luminance + 0.1)).clip(0.55, 1.45)
    colour = create_solid_image(shape, sample_colour(rng, BLOOD_COLOURS))
    clot_alpha = 0.75 * linear_step(coarse_noise, 0.2, 2)
    colour = alpha_blend(colour, sample_colour(rng, CLOT_COLOURS), clot_alpha)
    # On red skin, only an ulcer with a pale rim is distinguishable.
    is_skin_red = compute_redness(skin)[distance < 1.2].mean() > 0.2

    if rng.random() < 0.45 and not is_skin_red:  # haemorrhage
        flesh_alpha = linear_step(contour - 0.25 * coarse_noise, 0.3, 1.5)
        colour = alpha_blend(colour, sample_colour(rng, FLESH_COLOURS), flesh_alpha)
        shading = skin_detail * (0.7 + 0.5 * gaussian_blur(luminance, 2)) * (1 + 0.08 * fine_noise)
        colour = apply_shading(colour, shading)
        # Blood acts as a colour filter, so the skin's pattern remains visible.
        stained_skin = skin * sample_colour(rng, BLOOD_TRANSMITTANCES)
        stain_alpha = linear_step(gaussian_blur(luminance, 3), 0.2, 0.55) * rng.uniform(0, 0.8)
        colour = alpha_blend(colour, stained_skin, stain_alpha)
        feather = rng.uniform(0.12, 0.32)
        opacity = rng.uniform(0.6, 0.92) + 0.13 * coarse_noise
        opacity += rng.uniform(0.03, 0.16) * fine_noise
        alpha = linear_step(contour, 1 + feather, 1 - feather) * opacity.clip(0.3, 1)
        return LesionTexture(colour, alpha, contour < 1)

    flesh_noise = sample_fractal_noise(rng, shape, radius * 0.7) + 0.4 * fine_noise
    flesh_alpha = linear_step(flesh_noise, rng.uniform(-2, 0.6), 1.6)
    colour = alpha_blend(colour, sample_colour(rng, FLESH_COLOURS), flesh_alpha)
    if rng.random() < 0.45:  # necrotic centre
        necrosis_colour = sample_colour(rng, NECROSIS_COLOURS)
        necrosis = linear_step(contour + 0.1 * coarse_noise, rng.uniform(0.45, 0.72), 0.35)
        colour = alpha_blend(colour, necrosis_colour, 0.85 * necrosis)
    wall_shadow = linear_step(abs(contour - 0.72), 0.16, 0) * (0.25 + 0.25 * y)
    colour = apply_shading(colour, (1 - wall_shadow) * (1 + 0.09 * fine_noise) * skin_detail**0.4)
    if is_skin_red or rng.random() < 0.5:
        rim_alpha = linear_step(contour + 0.04 * fine_noise, 0.72, 0.86)
        rim_alpha *= linear_step(coarse_noise, -2.2, 0.3)
        rim = create_solid_image(shape, sample_colour(rng, ULCER_RIM_COLOURS))
        colour = alpha_blend(colour, apply_shading(rim, skin_detail), 0.9 * rim_alpha)
    highlight_alpha = 0.7 * linear_step(fine_noise + 0.5 * coarse_noise, 1.7, 2.8)
    colour = alpha_blend(colour, WHITE, highlight_alpha)
    mean_grey = [colour.mean()] * 3
    colour = alpha_blend(colour, mean_grey, np.full(shape, rng.uniform(0, 0.3)))
    return LesionTexture(colour, 0.94 * linear_step(contour, 1.12, 0.9), contour < 1)


def render_saprolegniasis(
    rng: Generator, skin: np.ndarray, x: np.ndarray, y: np.ndarray, radius: float
) -> LesionTexture:
    """Render a patch of water mould with radial filaments. The module lists the arguments."""
    shape = x.shape
    distance = np.hypot(x, y)
    coarse_noise = sample_noise(rng, shape, radius * 0.6)
    coarse_noise += 0.35 * sample_noise(rng, shape, radius * 0.22)
    angle = np.arctan2(y, x + rng.uniform(-0.5, 0.5))
    angle += 0.05 * sample_noise(rng, shape, radius * 0.5)
    filament_count = int(np.clip(radius * 4, 30, 170))
    filament_angles = np.linspace(-np.pi, np.pi, filament_count)
    filaments = np.interp(angle, filament_angles, rng.normal(0, 1, filament_count))
    filaments = filaments.astype(np.float32) * linear_step(distance, 0.15, 0.8)
    fine_noise = sample_noise(rng, shape, 1.3 + radius / 30)
    roughness = rng.random() ** 1.5
    contour = distance + rng.uniform(0.05, 0.13) * coarse_noise
    rough_contour = contour + (0.02 + 0.11 * roughness) * filaments + 0.035 * fine_noise

    is_skin_light = compute_luminance(skin)[distance < 1].mean() > 0.66
    palette = DARK_MOULD_COLOURS if is_skin_light else LIGHT_MOULD_COLOURS
    colour = create_solid_image(shape, sample_colour(rng, palette))
    if rng.random() < 0.3:  # silt or inflamed skin at the base
        stain_alpha = 0.6 * linear_step(np.hypot(x, y - 0.3) + 0.15 * coarse_noise, 0.8, 0.1)
        colour = alpha_blend(colour, sample_colour(rng, MOULD_STAIN_COLOURS), stain_alpha)
    shading = 0.95 - 0.07 * y - 0.05 * coarse_noise + rng.uniform(0.01, 0.035) * fine_noise
    shading += 0.06 * roughness * filaments
    opacity = rng.uniform(0.86, 1.05) - (0.1 + 0.25 * roughness) * linear_step(contour, 0.4, 1)
    opacity = (opacity - 0.05 * coarse_noise).clip(0, 1)
    alpha = linear_step(rough_contour, 1.2, rng.uniform(0.7, 0.92)) * opacity
    return LesionTexture(apply_shading(colour, shading), alpha, contour < 1)


def render_louse(
    rng: Generator, skin: np.ndarray, x: np.ndarray, y: np.ndarray, radius: float
) -> LesionTexture:
    """Render a round fish louse (Argulus) or an elongated sea louse, with its head at negative x.

    The module lists the arguments.
    """

    def compute_ellipse_distance(
        centre_x: float, centre_y: float, radius_x: float, radius_y: float
    ) -> np.ndarray:
        """Return a map that is 1 on an ellipse and on its mirror image about y = 0."""
        return np.hypot((x - centre_x) / radius_x, (abs(y) - centre_y) / radius_y)

    shape = x.shape
    pixel_size = 1 / radius
    if radius > 7.5 and rng.random() < 0.27:  # sea louse
        y = y + rng.normal(0, 0.1) * x**2
        segments = [
            compute_ellipse_distance(-0.68, 0, 0.62, 0.52),
            compute_ellipse_distance(0.25, 0, 0.56, 0.36),
            compute_ellipse_distance(0.9, 0, 0.55, 0.19),
        ]
        gut_distance = compute_ellipse_distance(0.3, 0.12, 0.7, 0.14)
        eye_distance = compute_ellipse_distance(-0.95, 0.07, 1, 1)
        carapace_colour = sample_colour(rng, CARAPACE_COLOURS[2:])
        carapace_colour *= np.array([1.05, 0.85, 0.8], np.float32)
    else:
        segments = [
            compute_ellipse_distance(-0.05, 0, 0.95, rng.uniform(0.72, 0.92)),
            compute_ellipse_distance(0.85, 0.1, rng.uniform(0.1, 0.32), 0.16),
        ]
        gut_distance = compute_ellipse_distance(
            0.25, rng.uniform(0, 0.13), rng.uniform(0.4, 0.58), rng.uniform(0.14, 0.24)
        )
        eye_distance = compute_ellipse_distance(-0.6, 0.25, 1, 1)
        carapace_colour = sample_colour(rng, CARAPACE_COLOURS)
    contour = np.minimum.reduce(segments) + 0.02 * sample_noise(rng, shape, radius * 0.3)
    fine_noise = sample_noise(rng, shape, max(1.2, radius / 14))
    luminance = compute_luminance(skin)
    mean_luminance = float(luminance[np.hypot(x, y) < 1].mean())
    carapace_colour *= 1.3 if mean_luminance < 0.3 else rng.uniform(0.75, 1.1)

    ridges = np.sin(x * rng.uniform(12, 20) + 5 * abs(y))
    ridges = ridges * rng.uniform(0, 0.12) * min(1, radius / 9)
    outline = linear_step(contour, 0.75 - pixel_size, 1) * rng.uniform(0.15, 0.45)
    coarse_noise = sample_noise(rng, shape, radius * 0.35)
    shading = 1.05 + 0.06 * fine_noise + 0.1 * coarse_noise + ridges - outline
    veins = linear_step(abs(sample_noise(rng, shape, radius * 0.25)), 0.25, 0)
    veins *= min(0.22, radius / 100)
    skin_detail = (luminance - mean_luminance) * 0.6  # the carapace is translucent
    colour = create_solid_image(shape, carapace_colour)
    colour = apply_shading(colour, shading - veins + skin_detail)

    gut_alpha = linear_step(gut_distance, 1.25, 0.8) * linear_step(fine_noise, 1.5, 0.2)
    gut_alpha *= rng.uniform(0.5, 0.95)
    eye_radius = max(0.075, 0.75 * pixel_size)
    eye_alpha = linear_step(eye_distance, eye_radius * 1.5, eye_radius * 0.6)
    pigment_alpha = np.maximum(gut_alpha, eye_alpha)
    pigment = alpha_blend(create_solid_image(shape, LOUSE_PIGMENT_COLOUR), BLACK, pigment_alpha)
    colour = alpha_blend(colour, pigment, pigment_alpha)

    highlight = linear_step(abs(contour - 0.9), 0.1, 0) * linear_step(y, 0, -0.5)
    highlight += linear_step(contour, 0.7, 0) * 0.7
    highlight_alpha = highlight * linear_step(fine_noise, 0.7, 1.9) * rng.uniform(0.2, 0.9)
    colour = alpha_blend(colour, WHITE, highlight_alpha)

    opacity = rng.uniform(0.66, 0.94) - min(0.14, radius / 200) + 0.3 * outline
    opacity = np.maximum(opacity, pigment_alpha).clip(0, 1)
    alpha = opacity * linear_step(contour, 1.04 + 0.6 * pixel_size, 1 - 0.6 * pixel_size)
    return LesionTexture(colour, alpha, contour < 1)
