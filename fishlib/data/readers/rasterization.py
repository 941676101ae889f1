"""Rasterizing an image's shapes into its class mask."""

from collections.abc import Iterator

import numpy as np

from fishlib.data.images import compute_box_scale, resize_mask, scale_dimensions
from fishlib.data.masks import rasterize_polygons
from fishlib.data.readers.shapes import Annotation, Box, Shape
from fishlib.structures import IGNORE_INDEX

PROBE_SIZE = 256  # long side, in pixels, at which a mask is first searched for its classes

MaskValues = dict[str | None, int]  # the mask value of each mask class
Window = tuple[slice, slice]  # rows and columns


def rasterize_mask(
    annotation: Annotation,
    external_boxes: list[Shape],
    values: MaskValues,
    image_shape: tuple[int, int],
    mask_shape: tuple[int, int],
) -> np.ndarray:
    """Return the uint8 mask of an image, in which unsegmented objects' boxes are `IGNORE_INDEX`.

    Args:
        annotation: The aligned annotation that supplies the mask.
        external_boxes: Objects from another file. One counts as segmented if its box contains
            pixels of its class.
        values: The mask value of each mask class.
        image_shape: The upright image's (height, width), to which the boxes refer.
        mask_shape: The (height, width) of the result.
    """
    if annotation.orientation == 1:
        mask = _paint_shapes(annotation, values, mask_shape)
    else:
        mask = _paint_shapes(annotation, values, mask_shape[::-1]).T
        mask = mask[:, ::-1] if annotation.orientation in (6, 7) else mask
        mask = mask[::-1] if annotation.orientation in (7, 8) else mask
    scale = compute_box_scale(image_shape, mask_shape)
    plain_boxes = [shape for shape in annotation.shapes if not shape.is_segmented]
    for shapes, is_external in ((plain_boxes, False), (external_boxes, True)):
        for shape in shapes:
            if shape.box and shape.name in values:
                region = mask[_get_window(shape.box, scale)]
                if not (is_external and (region == values[shape.name]).any()):
                    region[region == 0] = IGNORE_INDEX
    return np.ascontiguousarray(mask)


def find_visible_values(
    annotation: Annotation, values: MaskValues, image_shape: tuple[int, int]
) -> set[int]:
    """Return the class values that have pixels in the mask; arguments as in `rasterize_mask`."""
    shapes = [shape for shape in annotation.shapes if shape.name and shape.is_segmented]
    expected = {values.get(shape.name, 0) for shape in shapes}
    if len(expected) == 1 and any(map(_compute_area, shapes)):
        return expected - {0}  # nothing can cover the only class
    missing = expected - {0}
    for size in (PROBE_SIZE, max(image_shape)):
        if missing:
            mask = _paint_shapes(annotation, values, scale_dimensions(image_shape, size))
            missing = {value for value in missing if value not in mask}
    return expected - missing - {0}


def _paint_shapes(
    annotation: Annotation, values: MaskValues, mask_shape: tuple[int, int]
) -> np.ndarray:
    """Paint by ascending `z_order`, then by descending area, so that a lesion covers its fish."""
    mask = np.zeros(mask_shape, np.uint8)
    scale = compute_box_scale(annotation.frame, mask_shape)
    for shape in sorted(
        annotation.shapes,
        key=lambda shape: (shape.name is None, shape.z_order, -_compute_area(shape)),
    ):
        for region, pixels in _rasterize_parts(shape, mask, scale):
            if shape.name is None:
                region[pixels & (region == 0)] = IGNORE_INDEX
            else:
                region[pixels] = 0 if shape.is_background else values[shape.name]
    return mask


def _rasterize_parts(
    shape: Shape, mask: np.ndarray, scale: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a view of `mask` around each part of `shape`, and the part's Boolean pixels in it."""
    for polygon in shape.outline or []:
        points = polygon * scale[:2]
        left, top = origin = np.floor(points.min(0)).astype(int).clip(0)
        right, bottom = np.ceil(points.max(0) + 1).astype(int).clip(0)
        region = mask[top:bottom, left:right]
        if region.size:
            yield region, rasterize_polygons(region.shape, [points - origin], [1]).view(bool)
    for bitmap in shape.bitmaps:
        region = mask[_get_window(bitmap.box, scale)]
        if region.size:
            yield region, resize_mask(bitmap.decode_pixels(), region.shape)


def _compute_area(shape: Shape) -> float:
    area: float = sum(bitmap.pixel_count for bitmap in shape.bitmaps)
    for polygon in shape.outline or []:
        x, y = (polygon - polygon[0]).T
        area += abs(x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2  # shoelace formula
    return area


def _get_window(box: Box, scale: np.ndarray) -> Window:
    left, top, right, bottom = (np.array(box) * scale).round().astype(int).clip(0)
    return slice(top, bottom), slice(left, right)
