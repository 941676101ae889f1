"""Domain randomization of fry images, so that a counter does not overfit to one rig or species."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fishlib.structures import Sample
from study.synthetic.drawing import (
    alpha_blend,
    apply_shading,
    linear_step,
    sample_fractal_noise,
    simulate_camera,
)
from study.synthetic.fry.clutter import add_floor_clutter, render_surroundings
from study.synthetic.fry.placement import place_fish
from study.synthetic.fry.rendering import composite_scene
from study.synthetic.fry.rigs import RIG_TYPES, Rig, render_rig
from study.synthetic.fry.species import randomize_species

# The body length distribution: log-linear between these quantiles, in pixels.
BODY_LENGTH_QUANTILES = (0, 0.28, 0.78, 1)
BODY_LENGTHS = (8, 24, 44, 105)
PLASTIC_TINTS = (
    *((0.25, 0.55, 1), (0.45, 0.8, 1), (0.35, 0.85, 0.6), (0.65, 0.9, 0.35)),
    *((1, 0.35, 0.3), (1, 0.6, 0.25), (1, 0.9, 0.4), (1, 0.6, 0.7), (0.7, 0.62, 0.42)),
)
EMPTY_SCENE_PROBABILITY = 0.04


def render_randomized_fry(seed: int, size: int = 384) -> Sample:
    """Return a square crop of `size` pixels with a random rig, species, clutter and camera.

    Each visible fish has one box of class 0.
    """
    rng = np.random.default_rng([seed, 1])
    has_dark_floor = rng.random() < 0.1
    rig = _render_randomized_rig(rng, size, has_dark_floor)
    log_length = np.interp(rng.random(), BODY_LENGTH_QUANTILES, np.log(BODY_LENGTHS))
    body_length = float(np.exp(log_length))
    max_count = min(np.count_nonzero(rig.wall_distance > 0) / body_length**2 * 1.3, 220)
    fish_count = round(max(max_count, 3) * rng.uniform(0.2, 1) ** 2)
    if rng.random() <= EMPTY_SCENE_PROBABILITY:
        fish_count = 0
    sprites = place_fish(rng, rig, fish_count, body_length)
    sprites = randomize_species(rng, sprites, use_light_colours=has_dark_floor)
    shadow_offset = rng.normal(0, rng.uniform(0.05, 0.4) * min(body_length, 40), 2)
    image, boxes = composite_scene(rng, replace(rig, shadow_offset=tuple(shadow_offset)), sprites)
    # Large shadows, as from a hand, a phone or the rim.
    noise = sample_fractal_noise(rng, (size, size), size / 1.5)
    shadow_alpha = 1 - linear_step(noise, -0.9, -0.9 + rng.uniform(0.05, 1.5))
    shading = rng.uniform(0.7, 1.15) * (1 - 0.6 * rng.random() ** 2 * shadow_alpha)
    image = simulate_camera(apply_shading(image.astype(np.float32) / 255, shading), rng)
    boxes = boxes[boxes[:, 2] > boxes[:, 0]]
    return Sample(image, boxes, np.zeros(len(boxes), np.int64))


def _render_randomized_rig(rng: Generator, size: int, has_dark_floor: bool) -> Rig:
    """Return a square crop of `size` pixels from a larger rig, with a tint and clutter."""
    shape = (size, size)
    rig_size = int(size * (1 + 0.6 * rng.random() ** 2))
    rig = render_rig(rng, rng.choice(RIG_TYPES, p=[0.2, 0.3, 0.5]), (rig_size, rig_size))
    crop = tuple(slice(start, start + size) for start in rng.integers(rig_size - size + 1, size=2))
    wall_distance = np.ascontiguousarray(rig.wall_distance[crop])
    tint = np.array(PLASTIC_TINTS[rng.integers(len(PLASTIC_TINTS))])
    tint = tint ** rng.choice([0, 0.1, rng.random(), rng.random(), 1])
    tint = tint * (rng.uniform(0.1, 0.35) if has_dark_floor else rng.uniform(0.8, 1.25))
    stains = 1 + 0.1 * rng.random() ** 2 * sample_fractal_noise(rng, shape, rng.uniform(8, 80))
    background = apply_shading(rig.background[crop] * tint.astype(np.float32), stains)
    background = add_floor_clutter(rng, background)
    if rng.random() < 0.7:
        rim_width = rng.uniform(4, 50)
        outside_alpha = linear_step(-wall_distance, rim_width, rim_width + 1.5)
        background = alpha_blend(background, render_surroundings(rng, shape), outside_alpha)
    glare = np.minimum(rig.glare[crop] * np.float32(rng.uniform(0, 1.6)), 0.6)
    if has_dark_floor:
        illumination = rng.uniform(0.5, 0.9)
    else:
        illumination = min(rig.illumination, 1.2 * rig.illumination * tint.mean())
    return replace(
        rig,
        background=background,
        wall_distance=wall_distance,
        glare=glare,
        illumination=illumination,
        shadow_strength=rig.shadow_strength * rng.uniform(0.3, 1.9),
    )
