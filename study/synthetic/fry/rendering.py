"""Images of fry with exact boxes: render a rig, place sprites in it, and composite them."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from fishlib.structures import Sample
from study.synthetic.fry.placement import place_fish
from study.synthetic.fry.rigs import RIG_TYPES, Rig, render_rig
from study.synthetic.fry.sprites import FishSprite, draw_sprite

MIN_IMAGE_SIDE = 16  # pixels
MIN_BODY_LENGTH = 3.0  # pixels
MAX_SAMPLED_DENSITY = 1.5  # fish per squared body length of water


def render_fry(
    seed: int,
    shape: tuple[int, int] = (640, 384),
    rig_type: str | None = None,
    fish_count: int | None = None,
    body_length: float | None = None,
) -> Sample:
    """Return a top-down image of fry with one box of class 0 per fish.

    Args:
        seed: The random seed. It also samples each argument that is None, subject to
            `MAX_SAMPLED_DENSITY`. An explicit `fish_count` and `body_length` can exceed that
            density, and the fish then overlap more.
        shape: The image's (height, width) in pixels.
        rig_type: One of `RIG_TYPES`.
        fish_count: The exact number of fish.
        body_length: The median length of a fish in pixels.
    """
    if min(shape) < MIN_IMAGE_SIDE:
        raise ValueError(f"shape must be at least {MIN_IMAGE_SIDE} pixels per side, got {shape}")
    if fish_count is not None and fish_count < 0:
        raise ValueError(f"fish_count must be non-negative, got {fish_count}")
    if body_length is not None and not MIN_BODY_LENGTH <= body_length <= max(shape):
        raise ValueError(
            f"body_length must be from {MIN_BODY_LENGTH} to {max(shape)} pixels, got {body_length}"
        )
    rng = np.random.default_rng(seed)
    # Always sampled, so that the later draws do not depend on whether `rig_type` is given.
    sampled_rig_type = RIG_TYPES[rng.integers(len(RIG_TYPES))]
    if rig_type is None:
        rig_type = sampled_rig_type
    rig = render_rig(rng, rig_type, shape)

    available_area = MAX_SAMPLED_DENSITY * np.count_nonzero(rig.wall_distance > 0)
    if body_length is None:
        body_length = 22 * (70 / 22) ** rng.beta(1.5, 2.2) * max(shape) / 640
        max_length = min((available_area / (fish_count or 1)) ** 0.5, min(shape) / 3)
        body_length = max(min(body_length, max_length), MIN_BODY_LENGTH)
    if fish_count is None:
        max_count = min(max(available_area / body_length**2, 1), 250)
        fish_count = round(rng.uniform(min(10, max_count) ** 0.5, max_count**0.5) ** 2)

    image, boxes = composite_scene(rng, rig, place_fish(rng, rig, fish_count, body_length))
    return Sample(image, boxes, np.zeros(fish_count, np.int64), name=f"{rig_type}_{seed}")


def composite_scene(
    rng: Generator, rig: Rig, sprites: Sequence[FishSprite]
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `sprites` in `rig` with shadows, reflections and glare; `rng` adds only sensor noise.

    Returns:
        The (height, width, 3) uint8 RGB image, and (len(sprites), 4) float32 xyxy boxes in pixels.
        The box of a sprite outside the image is zero.
    """
    transmittance = np.ones_like(rig.background)
    boxes = [draw_sprite(transmittance, sprite) for sprite in sprites]
    opacity = 1 - cv2.cvtColor(transmittance, cv2.COLOR_RGB2GRAY)
    shading = (1 - _render_shadows(rig, opacity)) * (1 - _render_reflections(rig, opacity))
    shading *= 1 - rig.glare
    sensor_noise = 0.008 * rng.standard_normal(shading.shape, dtype=np.float32)
    body_alpha = np.clip(1.5 * opacity, 0, 1)  # bodies occlude the floor's colour and pattern
    white_light = cv2.cvtColor(np.full_like(body_alpha, rig.illumination), cv2.COLOR_GRAY2RGB)
    image = cv2.blendLinear(white_light, rig.background, body_alpha, 1 - body_alpha)
    image *= transmittance
    image *= cv2.cvtColor(shading, cv2.COLOR_GRAY2RGB)
    image += cv2.cvtColor(rig.glare + sensor_noise, cv2.COLOR_GRAY2RGB)
    image = cv2.GaussianBlur(image, (3, 3), 0.45)  # lens blur
    image = cv2.convertScaleAbs(np.maximum(image, 0, out=image), alpha=255)
    return image, np.array(boxes, np.float32).reshape(-1, 4)


def _render_shadows(rig: Rig, opacity: np.ndarray) -> np.ndarray:
    """Return the fraction of light that the shadows of the fish remove at each pixel."""
    dx, dy = rig.shadow_offset
    shifted = cv2.warpAffine(opacity, np.array([[1, 0, dx], [0, 1, dy]]), opacity.shape[::-1])
    return rig.shadow_strength * cv2.GaussianBlur(shifted, (0, 0), 0.004 * max(opacity.shape))


def _render_reflections(rig: Rig, opacity: np.ndarray) -> np.ndarray:
    """Return the fraction of light that the reflections of fish in the walls remove."""
    height, width = opacity.shape
    water_distance = np.maximum(-rig.wall_distance, 0)
    # A mirror point lies 2 * water_distance along the gradient. Sobel returns 8 times the gradient.
    dx = cv2.Sobel(rig.wall_distance, -1, 1, 0) * water_distance / 4
    dy = cv2.Sobel(rig.wall_distance, -1, 0, 1) * water_distance / 4
    x = dx + np.arange(width, dtype=np.float32)
    y = dy + np.arange(height, dtype=np.float32)[:, None]
    reflections = cv2.blur(cv2.remap(opacity, x, y, cv2.INTER_LINEAR), (3, 3))
    falloff = np.minimum(water_distance, 1.3 - water_distance / (0.05 * min(height, width)))
    return rig.wall_reflectance * reflections * np.clip(falloff, 0, 1)
