"""Aligning an annotation with its image: scale, EXIF orientation, clipping and repeated shapes."""

from dataclasses import replace

import numpy as np

from fishlib.data.readers.parsing import ProblemReport
from fishlib.data.readers.shapes import (
    IGNORE_NAME,
    NORMALIZED_FRAME,
    Annotation,
    Box,
    Shape,
    convert_to_region,
)

ROUNDING_TOLERANCE = 1  # pixels by which a box may exceed the image without a report
ASPECT_RATIO_TOLERANCE = 0.02
MAX_NORMALIZED_COORDINATE = 1.5  # a normalized centre plus a normalized size can exceed 1
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


def align_annotation(
    annotation: Annotation, image_shape: tuple[int, int], orientation: int, report: ProblemReport
) -> Annotation:
    """Return `annotation` with its boxes in pixels of the upright image.

    Polygons and bitmaps stay in the coordinates of `frame`. Background and `__ignore__` shapes
    become mask regions without a box.

    Args:
        annotation: The shapes as they were read from the file.
        image_shape: The upright image's (height, width).
        orientation: The image's EXIF orientation, from 1 to 8.
        report: Receives a problem for each shape that is changed or dropped.
    """
    annotation = _resolve_frame(annotation, image_shape, orientation, report)
    if annotation.frame != NORMALIZED_FRAME and _has_normalized_coordinates(annotation.shapes):
        message = "coordinates are normalized from 0 to 1, but this format requires pixels"
        report.add(annotation.file, message, fatal=True)
    height, width = image_shape
    shapes = []
    shape_keys = set()

    def report_shape(shape: Shape, message: str) -> None:
        image_name = "" if shape.line else f" of {annotation.image_name}"
        report.add(annotation.file, f"a {shape.name} label{image_name} {message}", shape.line)

    for shape in annotation.shapes:
        if shape.is_background and not shape.is_segmented:
            report_shape(shape, "is not an object, and gets no box")
        if shape.is_background or shape.name == IGNORE_NAME:
            shape = convert_to_region(shape, shape.name if shape.is_background else None)
        if shape.box is None:
            shapes.append(shape)
            continue
        key = shape.name, shape.box, shape.bitmaps, *map(np.ndarray.tobytes, shape.outline or [])
        if key in shape_keys:
            report_shape(shape, "is repeated, and was dropped")
            continue
        shape_keys.add(key)
        x1, y1, x2, y2 = _transform_box(shape.box, annotation, image_shape)
        box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if box[2] <= box[0] or box[3] <= box[1]:
            cause = "has no width or no height" if x2 <= x1 or y2 <= y1 else "is outside the image"
            report_shape(shape, f"{cause}, and was dropped")
            continue
        if max(-x1, -y1, x2 - width, y2 - height) > min(ROUNDING_TOLERANCE, min(image_shape) / 200):
            report_shape(shape, "was clipped to the image")
        shapes.append(replace(shape, box=box))
    return replace(annotation, shapes=shapes)


def _has_normalized_coordinates(shapes: list[Shape]) -> bool:
    """Return whether all boxes, or all polygons, lie within about the first pixel."""
    boxes = [max(shape.box) for shape in shapes if shape.box]
    polygons = [polygon.max() for shape in shapes for polygon in shape.outline or []]
    return any(
        0 < max(maxima, default=0) <= MAX_NORMALIZED_COORDINATE for maxima in (boxes, polygons)
    )


def _transform_box(box: Box, annotation: Annotation, image_shape: tuple[int, int]) -> Box:
    frame_height, frame_width = annotation.frame
    x1, y1, x2, y2 = box
    x1, y1, x2, y2 = x1 / frame_width, y1 / frame_height, x2 / frame_width, y2 / frame_height
    if annotation.orientation != 1:
        x1, y1, x2, y2 = y1, x1, y2, x2
        if annotation.orientation in (6, 7):
            x1, x2 = 1 - x2, 1 - x1
        if annotation.orientation in (7, 8):
            y1, y2 = 1 - y2, 1 - y1
    height, width = image_shape
    return x1 * width, y1 * height, x2 * width, y2 * height


def _resolve_frame(
    annotation: Annotation, image_shape: tuple[int, int], orientation: int, report: ProblemReport
) -> Annotation:
    file = annotation.file
    frame = annotation.frame
    height, width = image_shape
    is_transposed = orientation in TRANSPOSING_ORIENTATIONS
    if frame in (NORMALIZED_FRAME, image_shape):
        if frame == image_shape and height == width and is_transposed:
            report.add(file, "its square image has an EXIF rotation: check the contact sheet")
        return annotation
    if not all(0 < side < np.inf for side in frame):
        return replace(annotation, frame=image_shape)
    sizes = f"{annotation.image_name} is {width} x {height}, not {frame[1]:g} x {frame[0]:g}"
    if frame == (width, height) and is_transposed:
        report.add(file, f"drawn on unrotated pixels, and rotated to fit: {sizes}")
        return replace(annotation, orientation=orientation)
    if abs(frame[0] * width / (frame[1] * height) - 1) < ASPECT_RATIO_TOLERANCE:
        report.add(file, f"drawn at another size, and scaled to fit: {sizes}")
    else:
        report.add(file, f"drawn on a rotated, cropped or different image: {sizes}", fatal=True)
    return annotation
