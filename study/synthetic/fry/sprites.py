"""Top-down fry sprites: a straight RGBA texture that is rendered once and warped into any pose.

Body coordinates are in body lengths. `u` runs from 0 at the snout to 1 at the tip of the tail, and
`v` is the lateral distance from the spine.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from study.synthetic.drawing import compute_mask_box

# The RGB transmittance of the body, mapped to its sampling probability.
PIGMENT_PROBABILITIES = {
    (0.58, 0.43, 0.35): 0.35,
    (0.56, 0.45, 0.37): 0.25,
    (0.62, 0.55, 0.43): 0.2,
    (0.45, 0.42, 0.37): 0.12,
    (0.25, 0.25, 0.27): 0.08,
}
# The texture's size in body lengths, including a margin for blur.
TEXTURE_LENGTH = 1.5
TEXTURE_WIDTH = 0.6
PIVOT_U = 0.3  # the body is rigid from the snout to this pivot, and bends behind it
BOX_ALPHA_FRACTION = 0.15  # a box encloses the pixels above this fraction of the peak alpha


@dataclass(frozen=True)
class FishSprite:
    """A texture and its pose in the image."""

    texture: np.ndarray  # from `render_textures`
    body_length: float  # pixels
    x: float  # position of the pivot in pixels
    y: float
    heading: float  # radians; 0 points right, and pi / 2 points down
    bend_angle: float = 0.0  # radians, from the pivot to the tip of the tail
    tail_phase: float = 0.0  # radians
    motion_blur: float = 0.0  # body lengths travelled during the exposure, up to about 0.3


def render_textures(rng: Generator, body_length: float, texture_count: int = 8) -> list[np.ndarray]:
    """Return `texture_count` similar straight fish, with the snout on the left.

    Each is a (height, width, 4) float32 array of premultiplied RGBA, at a resolution that suits
    fish of `body_length` pixels.
    """
    texels_per_length = float(np.clip(1.6 * body_length, 32, 200))
    u = _get_texel_centres(round(TEXTURE_LENGTH * texels_per_length))[None] * TEXTURE_LENGTH + 0.5
    v = _get_texel_centres(round(TEXTURE_WIDTH * texels_per_length))
    v = np.abs(v)[:, None] * TEXTURE_WIDTH

    def render_blob(centre_u: float, centre_v: float, size_u: float, size_v: float) -> np.ndarray:
        return np.exp(-((((u - centre_u) / size_u) ** 2 + ((v - centre_v) / size_v) ** 2) ** 1.5))

    def render_silhouette(half_width: np.ndarray) -> np.ndarray:
        return np.clip((half_width - v) * texels_per_length + 0.5, 0, 1) * (half_width > 0)

    pigment = rng.choice(list(PIGMENT_PROBABILITIES), p=list(PIGMENT_PROBABILITIES.values()))
    # The lower bound keeps larvae more than one pixel wide.
    mean_head_radius = max(rng.uniform(0.068, 0.096), 0.8 / body_length)
    belly_scale = rng.uniform(0.78, 1.12)
    fin_opacity = rng.uniform(0.22, 0.45)
    fin_colour = np.array((0.8, 0.38, 0.25)) if rng.random() < 0.2 else pigment**0.8
    width_profile = np.interp(
        u,
        (0, 0.015, 0.05, 0.12, 0.2, 0.34, 0.55, 0.75, 0.92),
        (0, 0.42, 0.78, 1, 0.98, 0.88 * belly_scale, 0.6 * belly_scale, 0.3 * belly_scale, 0),
    )
    opacity_profile = np.interp(u, (0, 0.1, 0.5, 0.9), (0.85, 0.94, 0.88, 0.45))
    textures = []
    for _ in range(texture_count):
        head_radius = mean_head_radius * rng.uniform(0.88, 1.12)
        body_alpha = render_silhouette(head_radius * width_profile) * opacity_profile
        tail_profile = np.interp(u, (0.6, 0.8, 0.95, 1), (0, 0.02, rng.uniform(0.022, 0.06), 0))
        fin_alpha = fin_opacity * render_silhouette(tail_profile)
        fin_alpha += 0.3 * fin_opacity * render_blob(0.28, 1.25 * head_radius, 0.05, 0.035)
        eyes = render_blob(0.12, 0.72 * head_radius, 0.036, 0.028)
        noise = cv2.blur(rng.standard_normal(body_alpha.shape), (2, 2))
        optical_density = (
            rng.uniform(0.8, 1.4) * (1 + 0.3 * noise)
            + rng.uniform(1, 2) * eyes
            + rng.uniform(0.2, 0.7) * render_blob(0.36, 0, 0.15, 0.6 * head_radius)  # gut
            + rng.uniform(0.2, 0.8) * render_blob(0.16, 0, 0.04, 0.35 * head_radius)  # brain
            + 0.35 * render_blob(0.6, 0, 0.3, 0.016)  # spine
            - rng.uniform(0.3, 0.8) * render_blob(0.03, 0, 0.06, 0.7 * head_radius)  # snout
            - rng.uniform(0, 0.6) * render_blob(0.38, head_radius, 0.16, 0.4 * head_radius)  # flank
        )
        gills = render_blob(0.21, 0.6 * head_radius, 0.06, 0.05)[..., None] * (-0.25, 0, 0.1)
        colour = (pigment * rng.uniform(0.95, 1.05, 3)) ** (optical_density[..., None] + gills)
        body_alpha = np.maximum(body_alpha, eyes)[..., None]
        fin_alpha = fin_alpha[..., None] * (1 - body_alpha)
        texture = np.dstack([colour * body_alpha + fin_colour * fin_alpha, body_alpha + fin_alpha])
        textures.append(texture.astype(np.float32))
    return textures


def draw_sprite(transmittance: np.ndarray, sprite: FishSprite) -> tuple[int, int, int, int]:
    """Composite `sprite` into the (height, width, 3) float32 `transmittance` map, in place.

    Returns the sprite's xyxy box in pixels, or zeros if the sprite is outside the image.
    """
    spine = compute_spine(sprite.x, sprite.y, sprite.heading, sprite.bend_angle, sprite.body_length)
    margin = (0.16 + sprite.motion_blur / 2) * sprite.body_length + 2
    left, top = (max(int(minimum - margin), 0) for minimum in spine.min(0))
    right, bottom = (max(int(maximum + margin) + 1, 0) for maximum in spine.max(0))
    patch = transmittance[top:bottom, left:right]
    if patch.size == 0:
        return 0, 0, 0, 0
    dx = np.arange(left, left + patch.shape[1], dtype=np.float32) + np.float32(0.5 - sprite.x)
    dy = np.arange(top, top + patch.shape[0], dtype=np.float32) + np.float32(0.5 - sprite.y)
    u, v = _map_to_body_coordinates(sprite, dx[None], dy[:, None])

    row_count, column_count = sprite.texture.shape[:2]
    texels_per_length = column_count / TEXTURE_LENGTH
    antialias_sigma = 0.4 * texels_per_length / sprite.body_length
    motion_sigma = math.hypot(antialias_sigma, 0.29 * sprite.motion_blur * texels_per_length)
    texture = cv2.GaussianBlur(sprite.texture, (0, 0), motion_sigma, sigmaY=antialias_sigma)
    columns = (u - 0.5) * texels_per_length + (column_count - 1) / 2
    rows = v * texels_per_length + (row_count - 1) / 2
    warped = cv2.remap(texture, columns, rows, cv2.INTER_LINEAR)
    alpha = np.ascontiguousarray(warped[..., 3])
    patch *= cv2.cvtColor(1 - alpha, cv2.COLOR_GRAY2RGB)
    patch += cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)

    peak_alpha = texture[row_count // 2, :, 3].max()
    x1, y1, x2, y2 = compute_mask_box(alpha > BOX_ALPHA_FRACTION * peak_alpha)
    return (left + x1, top + y1, left + x2, top + y2) if x2 > x1 else (0, 0, 0, 0)


def compute_spine(
    x: float, y: float, heading: float, bend_angle: float, body_length: float
) -> np.ndarray:
    """Return (6, 2) xy pixel positions from snout to tail, without the tail's oscillation.

    The arguments are the `FishSprite` fields of the same names.
    """
    head_length = PIVOT_U * body_length
    points = [(x + head_length * math.cos(heading), y + head_length * math.sin(heading)), (x, y)]
    segment_length = (1 - PIVOT_U) * body_length / 4
    for fraction in (0.125, 0.375, 0.625, 0.875):
        x -= segment_length * math.cos(heading + bend_angle * fraction)
        y -= segment_length * math.sin(heading + bend_angle * fraction)
        points.append((x, y))
    return np.array(points)


def _map_to_body_coordinates(
    sprite: FishSprite, dx: np.ndarray, dy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `u` and the signed `v` for the pixel offsets `dx` and `dy` from the pivot."""
    cos = math.cos(sprite.heading) / float(sprite.body_length)
    sin = math.sin(sprite.heading) / float(sprite.body_length)
    axial = dx * -cos - dy * sin  # positive behind the pivot
    lateral = dx * sin - dy * cos
    # Polar coordinates about the centre of curvature preserve the body's length and width.
    curvature = math.copysign(max(abs(sprite.bend_angle), 0.01), sprite.bend_angle) / (1 - PIVOT_U)
    tangential = curvature * axial
    radial = 1 - curvature * lateral
    is_behind_pivot = axial > 0
    axial = np.where(is_behind_pivot, np.arctan2(tangential, radial) / curvature, axial)
    bent_lateral = (1 - np.sqrt(tangential**2 + radial**2)) / curvature
    lateral = np.where(is_behind_pivot, bent_lateral, lateral)
    amplitude = 0.15 * np.clip(axial, 0, 1 - PIVOT_U) ** 2
    return axial + PIVOT_U, lateral - amplitude * np.sin(7 * axial - float(sprite.tail_phase))


def _get_texel_centres(texel_count: int) -> np.ndarray:
    """Return the centres of `texel_count` texels that span [-0.5, 0.5]."""
    return (np.arange(texel_count) + 0.5) / texel_count - 0.5
