"""COCO JSON files, each of which labels many images."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage

from fishlib.data.readers.file_index import FileIndex, get_stem
from fishlib.data.readers.parsing import ProblemReport, parse_number
from fishlib.data.readers.run_lengths import decode_run_lengths
from fishlib.data.readers.shapes import (
    Annotation,
    Shape,
    convert_to_region,
    create_bitmap_shape,
    create_box_shape,
    create_polygon_shape,
    normalize_class_name,
    parse_frame,
    parse_points,
)

SUPERVISION_SUPERCATEGORY = "common-objects"  # supervision writes it for every category
MAX_INSTANCE_COMPONENTS = 3
MAX_INSTANCE_SIZE_RATIO = 1.5  # relative to the longest box side of the class's other objects

Entry = dict[str, Any]  # one element of `annotations`


def read_coco(
    index: FileIndex, file: str, content: dict[str, Any], report: ProblemReport
) -> Iterator[Annotation]:
    """Yield an annotation for each image in `content`, the parsed JSON of `file`."""
    class_names = {}
    for number, category in enumerate(content["categories"], 1):
        with report.catch_errors(file, part=f"category {number}"):
            class_names[str(category["id"])] = normalize_class_name(category["name"])
    if len(class_names) < len(content["categories"]):
        raise ValueError("every category needs a name and a unique id")
    shapes: dict[str, list[Shape]] = {str(image["id"]): [] for image in content["images"]}
    if len(shapes) < len(content["images"]):
        raise ValueError("two images have the same id")

    parsed = []
    for number, entry in enumerate(content["annotations"], 1):
        with report.catch_errors(file, part=f"annotation {number}"):
            for key, known_ids in (("image_id", shapes), ("category_id", class_names)):
                if str(entry[key]) not in known_ids:
                    raise ValueError(f"the file does not list its {key} {entry[key]}")
            parsed.append(
                (number, entry, _parse_shape(entry, class_names[str(entry["category_id"])]))
            )

    max_sides: dict[str | None, float] = defaultdict(float)
    for _, entry, shape in parsed:
        if not _has_crowd_flag(entry):
            max_sides[shape.name] = max(max_sides[shape.name], _get_long_side(shape))
    is_supervision = all(
        category.get("supercategory") == SUPERVISION_SUPERCATEGORY
        for category in content["categories"]
    )
    for number, entry, shape in parsed:
        # CVAT, recognized by `attributes`, flags every brush mask.
        is_crowd = _has_crowd_flag(entry) and "attributes" not in entry
        if is_crowd and shape.bitmaps:
            is_crowd = not (is_supervision or _is_instance(shape, max_sides[shape.name]))
        if is_crowd:
            report.add(file, f"annotation {number}: a crowd gets no box, and masks ignore it")
            shape = convert_to_region(shape, None)
        shapes[str(entry["image_id"])].append(shape)

    subset = get_stem(file).partition("_")[2]  # CVAT writes `instances_<subset>.json`
    for image in content["images"]:
        reference = image["file_name"]
        matches = index.match_reference(file, reference, subset)
        if image_name := index.select_image(file, matches, reference):
            frame = parse_frame(image.get("height"), image.get("width"))
            yield Annotation(file, image_name, shapes[str(image["id"])], frame)


def _has_crowd_flag(entry: Entry) -> bool:
    return entry.get("iscrowd") in (1, "1")


def _get_long_side(shape: Shape) -> float:
    left, top, right, bottom = shape.box or (0, 0, 0, 0)
    return max(right - left, bottom - top)


def _is_instance(shape: Shape, max_side: float) -> bool:
    """Return whether a flagged bitmap is one object that a single polygon could not represent.

    Such an object has a hole or a few components, and the size of the class's other objects.
    """
    if max_side and _get_long_side(shape) > MAX_INSTANCE_SIZE_RATIO * max_side:
        return False
    pixels = shape.bitmaps[0].decode_pixels()
    component_count = ndimage.label(pixels, np.ones((3, 3)))[1]
    if component_count > 1:
        return component_count <= MAX_INSTANCE_COMPONENTS
    return bool((ndimage.binary_fill_holes(pixels) != pixels).any())


def _parse_shape(entry: Entry, name: str) -> Shape:
    segmentation = entry.get("segmentation")
    attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
    if segmentation and isinstance(segmentation, dict):
        pixels = decode_run_lengths(segmentation["counts"], *segmentation["size"])
        shape = create_bitmap_shape(name, pixels)
    elif segmentation and any(segmentation):
        parts = filter(None, segmentation) if isinstance(segmentation[0], list) else [segmentation]
        shape = create_polygon_shape(name, parts)
        if any(entry.get("bbox") or ()) and not attributes.get("rotation"):
            shape = replace(shape, box=_parse_box(entry, name, 0).box)
    else:
        shape = _parse_box(entry, name, parse_number(str(attributes.get("rotation") or 0)))
    return replace(shape, z_order=parse_number(str(attributes.get("z_order") or 0)))


def _parse_box(entry: Entry, name: str, degrees: float) -> Shape:
    if len(entry["bbox"]) != 4:
        raise ValueError("`bbox` must be 4 numbers: x, y, width and height")
    corner, size = parse_points(entry["bbox"])
    return create_box_shape(name, [corner, corner + size], degrees)
