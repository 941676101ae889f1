"""LabelMe JSON files, one for each image."""

import base64
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from fishlib.data.images import open_image
from fishlib.data.readers.file_index import FileIndex, get_stem, normalize_path
from fishlib.data.readers.parsing import ProblemReport
from fishlib.data.readers.shapes import (
    Annotation,
    Shape,
    create_bitmap_shape,
    create_box_shape,
    create_ellipse_points,
    create_polygon_shape,
    merge_grouped_shapes,
    normalize_class_name,
    parse_frame,
    parse_points,
)


def read_labelme(
    index: FileIndex, file: str, content: dict[str, Any], report: ProblemReport
) -> list[Annotation]:
    """Return the annotation, if any, in `content`, the parsed JSON of `file`."""
    image_name = _resolve_image(index, file, content)
    shapes = read_labelme_shapes(content, file, report)
    # An image with only lines or points is not a negative.
    if not image_name or (content["shapes"] and not shapes):
        return []
    frame = parse_frame(content.get("imageHeight"), content.get("imageWidth"))
    return [Annotation(file, image_name, shapes, frame)]


def _resolve_image(index: FileIndex, file: str, content: dict[str, Any]) -> str | None:
    reference = content.get("imagePath") or ""
    matches = index.match_reference(file, reference)
    # `imagePath` is stale after a rename, and some LabelMe versions write the JSON's name there.
    if not matches or get_stem(normalize_path(reference)) != normalize_path(get_stem(file)):
        matches = index.match_stem(file) or matches
    if content.get("imageData"):
        sibling = str(PurePosixPath(next(iter(matches), file)).with_suffix(".json"))
        if len(matches) != 1 or (sibling != file and (index.root / sibling).exists()):
            index.images[file] = base64.b64decode(content["imageData"])
            return file
    return index.select_image(file, matches, reference)


def read_labelme_shapes(content: dict[str, Any], file: str, report: ProblemReport) -> list[Shape]:
    """Return the objects in `content`, the parsed JSON of `file`, with grouped parts merged."""
    grouped_shapes = []
    for number, entry in enumerate(content["shapes"], 1):
        with report.catch_errors(file, part=f"shape {number}"):
            if shape := _parse_shape(entry):
                group_id = entry.get("group_id")
                grouped_shapes.append((shape, None if group_id in (None, "") else str(group_id)))
            else:
                report.add(file, f"shape {number}: a {entry['shape_type']} has no area; skipped")
    return merge_grouped_shapes(grouped_shapes)


def _parse_shape(entry: dict[str, Any]) -> Shape | None:
    name = normalize_class_name(entry["label"])
    points = parse_points(entry["points"])
    match entry.get("shape_type") or "polygon":
        case "polygon":
            return create_polygon_shape(name, [points])
        case "rectangle" | "oriented_rectangle" | "rotation":  # rotated ones list all four corners
            return create_box_shape(name, points)
        case "circle":
            centre, edge = parse_points(points, 2)[:2]
            circle = create_ellipse_points(centre, np.linalg.norm(edge - centre))
            return create_polygon_shape(name, [circle])
        case "mask":
            with open_image(base64.b64decode(entry["mask"])) as image:
                pixels = np.asarray(image.convert("L")) > 0
            return create_bitmap_shape(name, pixels, *points.min(0).astype(int).tolist())
        case "line" | "linestrip" | "point" | "points":
            return None
    raise ValueError(f"shape_type {entry['shape_type']!r} is not supported")
