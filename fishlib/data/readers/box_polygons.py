"""Recognizing polygons that stand for boxes, so that a detection dataset gets no mask classes."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fishlib.data.readers.parsing import ProblemReport
from fishlib.data.readers.shapes import Annotation, Shape

MAX_SKEW = 0.05  # of a quadrilateral's diagonal; allows for corners rounded to pixels
MIN_UNROTATED_COUNT = 20  # fewer axis-aligned or skewed parallelograms could be outlines
MIN_SEGMENTED_FRACTION = 0.25  # of a class's objects, for it to be a mask class


def convert_oriented_boxes(
    annotations: list[Annotation], image_shapes: dict[str, tuple[int, int]]
) -> list[Annotation]:
    """Drop the polygons of a format in which every polygon is the four corners of a box.

    YOLO, COCO and VOC store an oriented box as a polygon. Resizing an image with its labels
    skews a rotated box, so any parallelogram counts.

    Args:
        annotations: All aligned annotations of one format.
        image_shapes: The (height, width) of each image.
    """
    quadrilaterals = []
    for annotation in annotations:
        scale = np.divide(image_shapes[annotation.image_name], annotation.frame)[::-1]
        for shape in annotation.shapes:
            if shape.box and shape.is_segmented:
                corners = _get_quadrilateral(shape)
                if corners is None:
                    return annotations
                quadrilaterals.append(corners * scale)
    if not quadrilaterals or not _are_boxes(np.array(quadrilaterals)):
        return annotations
    names = {shape.name for annotation in annotations for shape in annotation.shapes}
    return _drop_segmentation(annotations, names)


def _get_quadrilateral(shape: Shape) -> np.ndarray | None:
    if shape.bitmaps or not shape.outline or len(shape.outline) > 1:
        return None
    polygon = shape.outline[0]
    if np.array_equal(polygon[0], polygon[-1]):
        polygon = polygon[:-1]
    return polygon if len(polygon) == 4 else None


def _are_boxes(corners: np.ndarray) -> bool:
    """Return whether (n, 4, 2) `corners`, in pixels, are boxes rather than outlines."""
    diagonals = np.linalg.norm(corners[:, :2] - corners[:, 2:], axis=2)
    tolerance = MAX_SKEW * diagonals.max(1)
    midpoint_offsets = corners[:, 0] + corners[:, 2] - corners[:, 1] - corners[:, 3]
    is_parallelogram = np.linalg.norm(midpoint_offsets, axis=1) <= tolerance
    is_rectangle = is_parallelogram & (np.ptp(diagonals, axis=1) <= tolerance)
    is_rotated = np.abs(corners[:, 1] - corners[:, 0]).min(1) > 1
    # Not all of them, because exporters clip the corners of boxes at the image border.
    if is_parallelogram.mean() < 0.5:
        return False
    return len(corners) >= MIN_UNROTATED_COUNT or bool((is_rectangle & is_rotated).any())


def convert_stray_polygons(
    annotations: list[Annotation], report: ProblemReport
) -> list[Annotation]:
    """Drop the segmentation of each class that mostly has plain boxes in one format."""
    objects = [shape for annotation in annotations for shape in annotation.shapes if shape.box]
    object_counts = Counter(shape.name for shape in objects)
    segmented_counts = Counter(shape.name for shape in objects if shape.is_segmented)
    names = set()
    for name, count in segmented_counts.items():
        if count < MIN_SEGMENTED_FRACTION * object_counts[name]:
            names.add(name)
            report.add(
                ".",
                f"only {count:,} of {object_counts[name]:,} {name} objects have a polygon or a "
                "mask, so all are read as boxes",
            )
    return _drop_segmentation(annotations, names) if names else annotations


def _drop_segmentation(
    annotations: list[Annotation], names: Collection[str | None]
) -> list[Annotation]:
    def convert(shape: Shape) -> Shape:
        is_selected = shape.box and shape.name in names
        return replace(shape, outline=None, bitmaps=()) if is_selected else shape

    return [
        replace(annotation, shapes=list(map(convert, annotation.shapes)))
        for annotation in annotations
    ]
