"""Species variation: a random body shape, colour, transparency and fins for a group of sprites."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from study.synthetic.fry.sprites import TEXTURE_LENGTH, FishSprite

# Factors on the base texture's width, at `WIDTH_PROFILE_KNOTS` body lengths from the snout.
WIDTH_PROFILES = (
    (1, 1, 1, 1, 1),
    (0.65, 0.65, 0.8, 1, 1.1),  # slender
    (0.8, 0.85, 1.1, 1.3, 1.5),  # fusiform
    (1.35, 1.35, 0.8, 0.6, 0.7),  # large-headed
    (0.9, 1.3, 1.8, 1.6, 1.6),  # deep-bodied, or lying on its side
)
WIDTH_PROFILE_KNOTS = (0, 0.2, 0.45, 0.75, 1)
DARK_COLOURS = (
    (0.1, 0.1, 0.1),
    (0.3, 0.29, 0.24),
    (0.3, 0.34, 0.33),
    (0.42, 0.36, 0.22),
    (0.7, 0.3, 0.1),
)
LIGHT_COLOURS = ((0.9, 0.9, 0.85), (0.75, 0.8, 0.82), (0.95, 0.6, 0.3), (0.9, 0.85, 0.6))


def randomize_species(
    rng: Generator, sprites: Sequence[FishSprite], use_light_colours: bool
) -> list[FishSprite]:
    """Return `sprites` at the same positions, with the textures of one random species.

    `use_light_colours` selects colours that are visible on a dark floor.
    """
    width_profile = np.array(WIDTH_PROFILES[rng.integers(len(WIDTH_PROFILES))])
    width_profile = width_profile * np.exp(rng.normal(0, 0.13, 5))
    palette = LIGHT_COLOURS if use_light_colours else DARK_COLOURS
    species_colour = np.array(palette[rng.integers(len(palette))]) * np.exp(rng.normal(0, 0.12, 3))
    colour_weight = 1 if use_light_colours else rng.choice([0, rng.random(), 1])
    transparency = rng.choice([0, rng.uniform(0, 0.7)], p=[0.55, 0.45])
    pattern_gamma = rng.uniform(0.3, 1.6)
    stripe_gain = rng.choice([0, rng.uniform(-0.7, 1.5)])
    fin_spread = rng.uniform(0.25, 0.6)
    fin_opacity = rng.choice([0, rng.uniform(0.2, 0.8)])

    def transform_texture(texture: np.ndarray) -> np.ndarray:
        texture = _scale_width(texture, width_profile * rng.uniform(0.88, 1.12))
        u, v = _compute_body_coordinates(texture)
        alpha = texture[..., 3:]
        colour = texture[..., :3] / alpha.clip(1e-3)
        median_brightness = np.median(colour[alpha[..., 0] > 0.3 * alpha.max()])
        brightness = colour.mean(2, keepdims=True) / median_brightness
        target_colour = species_colour * rng.uniform(0.8, 1.2) * brightness**pattern_gamma
        colour += colour_weight * (target_colour - colour)
        stripe = np.exp(-(((v - rng.uniform(-0.05, 0.05)) / 0.025) ** 2)) * (u > 0.15)
        colour *= 1 + stripe_gain * rng.uniform(0.3, 1.3) * stripe[..., None]
        # Transparency scales with brightness, so that the eyes and the gut remain opaque.
        alpha = alpha * (1 - transparency * rng.uniform(0.8, 1.1) * brightness.clip(0, 1) ** 2)
        fin_alpha = fin_opacity * _create_fin_mask(u, abs(v), fin_spread)[..., None] * (1 - alpha)
        premultiplied = colour.clip(0, 1) * alpha + species_colour.clip(0, 1) * fin_alpha
        return np.dstack([premultiplied, alpha + fin_alpha]).astype(np.float32)

    # Sprites share a few textures, and each is transformed once.
    textures = {id(sprite.texture): sprite.texture for sprite in sprites}
    textures = {key: transform_texture(texture) for key, texture in textures.items()}
    bend_scale = rng.uniform(0.3, 1)
    return [
        replace(
            sprite, texture=textures[id(sprite.texture)], bend_angle=bend_scale * sprite.bend_angle
        )
        for sprite in sprites
    ]


def _compute_body_coordinates(texture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each texel's `u` (from the snout) and signed `v` (from the spine) in body lengths."""
    height, width = texture.shape[:2]
    rows, columns = np.indices((height, width)) + 0.5
    texel_size = TEXTURE_LENGTH / width
    return (columns - width / 2) * texel_size + 0.5, (rows - height / 2) * texel_size


def _create_fin_mask(u: np.ndarray, v: np.ndarray, spread: float) -> np.ndarray:
    """Return the mask of a forked tail with edges of slope `spread`, and two pectoral fins."""
    tail_mask = (v < spread * (u - 0.76)) & (v > 2.2 * spread * (u - 0.91))
    pectoral_mask = (abs(u - 0.2 - v) < 0.025) & (v < 0.3 * spread)
    return tail_mask | pectoral_mask


def _scale_width(texture: np.ndarray, width_profile: np.ndarray) -> np.ndarray:
    rows, columns = np.mgrid[: texture.shape[0], : texture.shape[1]].astype(np.float32)
    u, _ = _compute_body_coordinates(texture)
    spine_row = (len(texture) - 1) / 2
    scale = np.interp(u, WIDTH_PROFILE_KNOTS, width_profile)
    source_rows = (spine_row + (rows - spine_row) / scale).astype(np.float32)
    return cv2.remap(texture, columns, source_rows, cv2.INTER_LINEAR)
