"""Conversions between polygons, class masks and boxes."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from fishlib.structures import Sample

SUPERSAMPLING = 4
MAX_SUPERSAMPLED_PIXELS = 2**24  # of the mask; larger ones are drawn at their own resolution


def rasterize_polygons(
    shape: tuple[int, ...], polygons: Sequence[np.ndarray], values: Sequence[int]
) -> np.ndarray:
    """Return a uint8 mask of size `shape[:2]`, in which later polygons cover earlier ones.

    `polygons` are (n, 2) arrays of x, y in pixels, and `values` are their mask values.
    """
    height, width = shape[:2]
    # Pillow also fills the pixels that an edge only touches; supersampling reduces that bias.
    scale = SUPERSAMPLING if height * width <= MAX_SUPERSAMPLED_PIXELS else 1
    canvas = Image.new("L", (width * scale, height * scale))
    for polygon, value in zip(polygons, values, strict=True):
        ImageDraw.Draw(canvas).polygon((polygon * scale).ravel().tolist(), fill=value)
    return np.array(canvas.resize((width, height), Image.Resampling.NEAREST))


def create_polygon_sample(
    image: np.ndarray, polygons: Sequence[np.ndarray], labels: Sequence[int]
) -> Sample:
    """Return `image` with a mask and one box per polygon; `labels` are their class indices."""
    height, width = image.shape[:2]
    mask = rasterize_polygons(image.shape, polygons, [label + 1 for label in labels])
    corners = [[*polygon.min(0), *polygon.max(0)] for polygon in polygons]
    boxes = np.array(corners, np.float32).reshape(-1, 4)
    limits = np.array([width, height] * 2, np.float32)
    return Sample(image, boxes.clip(0, limits), np.array(labels, np.int64), mask)


def remove_fringes(values: np.ndarray, min_value: int = 1) -> np.ndarray:
    """Replace the thin lines that interpolation leaves on a mask's class borders.

    A pixel of the (height, width) `values` that lies in no uniform 3 x 3 square, or is below
    `min_value`, takes the value of the nearest pixel that remains.
    """
    is_solid = np.zeros(values.shape, bool)
    for value in np.unique(values[values >= min_value]):
        is_solid |= ndimage.binary_opening(values == value, np.ones((3, 3)))
    nearest = ndimage.distance_transform_edt(~is_solid, return_distances=False, return_indices=True)
    return values[tuple(nearest)]


def find_component_boxes(pixels: np.ndarray, min_pixels: int) -> list[tuple[int, int, int, int]]:
    """Return x1, y1, x2, y2 of each 8-connected component of Boolean `pixels`.

    Components with fewer than `min_pixels` pixels are omitted.
    """
    components, _ = ndimage.label(pixels, np.ones((3, 3)))
    return [
        (columns.start, rows.start, columns.stop, rows.stop)
        for label, (rows, columns) in enumerate(ndimage.find_objects(components), 1)
        if (components[rows, columns] == label).sum() >= min_pixels
    ]


def create_mask_sample(image: np.ndarray, mask: np.ndarray, min_pixels: int) -> Sample:
    """Return `image` with `mask` and one box per connected component of at least `min_pixels`."""
    boxes = []
    labels = []
    for value in np.unique(mask[mask > 0]):
        class_boxes = find_component_boxes(mask == value, min_pixels)
        boxes += class_boxes
        labels += [value - 1] * len(class_boxes)
    return Sample(
        image, np.array(boxes, np.float32).reshape(-1, 4), np.array(labels, np.int64), mask
    )
