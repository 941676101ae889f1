"""Drawing primitives and a camera model, shared by all renderers.

Unless a function says otherwise, an image is a (height, width, 3) float32 RGB array in [0, 1], a
map is a (height, width) array, and `shape` starts with (height, width) in pixels.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import ndimage

WHITE = (1.0, 1.0, 1.0)
BLACK = (0.03, 0.025, 0.02)


def sample_noise(
    rng: Generator, shape: Sequence[int], cell_size: float, aspect_ratio: float = 1
) -> np.ndarray:
    """Return a float32 map of bicubic value noise with a standard deviation of about 1.

    The noise's grid cells are `cell_size` pixels high and `aspect_ratio` times as wide.
    """
    row_count = int(shape[0] / max(cell_size, 1)) + 2
    column_count = int(shape[1] / max(cell_size * aspect_ratio, 1)) + 2
    grid = rng.standard_normal((row_count, column_count), dtype=np.float32)
    return cv2.resize(grid, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def sample_fractal_noise(rng: Generator, shape: Sequence[int], cell_size: float) -> np.ndarray:
    """Return a map of three noise octaves, the coarsest with cells of `cell_size` pixels."""
    coarse, medium, fine = (
        sample_noise(rng, shape, cell_size / frequency) for frequency in (1, 2.3, 5.5)
    )
    return 0.85 * coarse + 0.5 * medium + 0.3 * fine


def sample_colour(rng: Generator, palette: ArrayLike) -> np.ndarray:
    """Return a random row of the (n, 3) RGB `palette` with colour jitter, as float32."""
    colour = rng.choice(np.asarray(palette))
    return (colour * rng.uniform(0.88, 1.1) + rng.normal(0, 0.015, 3)).clip(0, 1).astype(np.float32)


def linear_step(values: np.ndarray, zero_at: float, one_at: float) -> np.ndarray:
    """Map `zero_at` to 0 and `one_at` to 1 linearly, and clip the float32 result to [0, 1].

    The step descends if `one_at` is less than `zero_at`.
    """
    return np.clip((values - zero_at) / (one_at - zero_at), 0, 1).astype(np.float32, copy=False)


def gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return an image or a map blurred with a Gaussian of `sigma` pixels, as float32."""
    kernel_size = 2 * int(2.5 * sigma + 0.5) + 1
    return cv2.GaussianBlur(image.astype(np.float32, copy=False), (kernel_size, kernel_size), sigma)


def alpha_blend(image: np.ndarray, foreground: ArrayLike, alpha: np.ndarray) -> np.ndarray:
    """Return `foreground`, an RGB colour or an image, composited over `image` by map `alpha`."""
    layer = np.asarray(foreground, np.float32)
    if layer.ndim == 1:
        layer = create_solid_image(image.shape, layer)
    alpha = alpha.astype(np.float32, copy=False)
    return cv2.blendLinear(image, layer, 1 - alpha, alpha)


def create_solid_image(shape: Sequence[int], colour: ArrayLike) -> np.ndarray:
    """Return an image of `shape` that is filled with the RGB `colour`."""
    return np.tile(np.asarray(colour, np.float32), (1, shape[1], 1)).repeat(shape[0], axis=0)


def apply_shading(image: np.ndarray, shading: np.ndarray) -> np.ndarray:
    """Return `image` with every channel multiplied by the map `shading`."""
    return image * cv2.cvtColor(shading.astype(np.float32, copy=False), cv2.COLOR_GRAY2RGB)


def compute_luminance(image: np.ndarray) -> np.ndarray:
    """Return the greyscale map of `image`."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def convert_to_uint8(image: np.ndarray) -> np.ndarray:
    """Return `image` clipped to [0, 1] and rounded to 8 bits."""
    return (image.clip(0, 1) * 255 + 0.5).astype(np.uint8)


def create_rotation_matrix(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix whose rows are the x and y axes rotated by `angle` radians."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def rasterize_polylines(
    shape: Sequence[int], polylines: np.ndarray, thickness: float = 1
) -> np.ndarray:
    """Return the antialiased alpha map of (n, points, 2) xy `polylines`, all in pixels."""
    canvas = np.zeros(shape[:2], np.uint8)
    points = list(np.round(polylines * 16).astype(np.int32))
    cv2.polylines(canvas, points, False, 255, max(1, round(thickness)), cv2.LINE_AA, shift=4)
    return canvas.astype(np.float32) / 255


def rasterize_polygon(shape: Sequence[int], vertices: np.ndarray) -> np.ndarray:
    """Return the antialiased alpha map of the polygon with (n, 2) xy `vertices` in pixels."""
    canvas = np.zeros(shape[:2], np.uint8)
    cv2.fillPoly(canvas, [np.round(vertices * 16).astype(np.int32)], 255, cv2.LINE_AA, shift=4)
    return canvas.astype(np.float32) / 255


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance to the nearest pixel outside the binary `mask`, in pixels.

    The image border is not a boundary. Distances are capped at 3/4 of the shorter image side.
    """
    distance = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)
    return np.minimum(distance, min(mask.shape) * 0.75)


def select_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the Boolean mask of the largest 4-connected component of `mask`."""
    components, _ = ndimage.label(mask)
    return components == 1 + np.bincount(components.ravel(), minlength=2)[1:].argmax()


def compute_mask_box(mask: np.ndarray) -> tuple[int, int, int, int]:
    """Return the tight xyxy box of the binary `mask` in pixels, or zeros if `mask` is empty."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return x, y, x + width, y + height


def simulate_camera(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` as uint8 RGB of the same shape, after random camera degradations.

    These are uneven exposure, gamma, a colour cast, haze, sharpening, downscaling, sensor noise
    and JPEG compression.
    """
    shape = image.shape[:2]
    height, width = shape
    exposure = rng.uniform(0.9, 1.13) + 0.06 * sample_noise(rng, shape, width / 2)
    gamma = rng.uniform(0.8, 1.25)
    colour_cast = create_solid_image(shape, rng.normal(1, 0.035, 3))
    image = apply_shading(image, exposure).clip(0, 1) ** gamma * colour_cast
    if rng.random() < 0.2:  # haze from turbid water
        haze_colour = rng.uniform([0.2, 0.35, 0.25], 0.55)
        image = alpha_blend(image, haze_colour, np.full(shape, rng.uniform(0.05, 0.22)))
    if rng.random() < 0.5:  # unsharp masking
        image = image + rng.uniform(0.2, 0.9) * (image - gaussian_blur(image, width / 200))
    scale = rng.uniform(0.55, 0.9) if rng.random() < 0.35 else 1
    sensor_size = (round(width * scale), round(height * scale))
    image = cv2.resize(image, sensor_size, interpolation=cv2.INTER_AREA)
    image = image + rng.normal(0, rng.uniform(0, 0.015), (*image.shape[:2], 1))
    jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(50, 96))]
    _, jpeg = cv2.imencode(".jpg", convert_to_uint8(image)[..., ::-1], jpeg_options)
    decoded = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))[..., ::-1]
    return cv2.resize(decoded, (width, height), interpolation=cv2.INTER_CUBIC)
