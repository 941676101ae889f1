"""XML files in the "CVAT for images" format, each of which labels many images."""

from collections.abc import Iterator
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from fishlib.data.readers.file_index import FileIndex
from fishlib.data.readers.parsing import ProblemReport, parse_number
from fishlib.data.readers.run_lengths import decode_run_lengths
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
    rotate_points,
)


def read_cvat(
    index: FileIndex, file: str, root: Element, report: ProblemReport
) -> Iterator[Annotation]:
    """Yield an annotation for each image below `root`, the root element of `file`."""
    if root.find("track") is not None:
        raise ValueError('"CVAT for video" is not supported; export as "CVAT for images" or COCO')
    for image in root.findall("image"):
        reference = image.attrib["name"]
        elements = [element for element in image if element.tag != "tag"]
        grouped_shapes = []
        for number, element in enumerate(elements, 1):
            part = f"{reference}, shape {number}"
            with report.catch_errors(file, part=part):
                if shape := _parse_shape(element):
                    shape = replace(shape, z_order=parse_number(element.get("z_order") or "0"))
                    group_id = parse_number(element.get("group_id") or "0")  # 0 means no group
                    grouped_shapes.append((shape, group_id or None))
                else:
                    report.add(file, f"{part}: a {element.tag} has no area; skipped")
        subset = image.get("subset", "")
        matches = index.match_reference(file, reference, subset)
        image_name = index.select_image(file, matches, reference)
        if image_name and (grouped_shapes or not elements):
            frame = parse_frame(image.get("height"), image.get("width"))
            shapes = merge_grouped_shapes(grouped_shapes)
            yield Annotation(file, image_name, shapes, frame, subset=subset)


def _parse_shape(element: Element) -> Shape | None:
    def parse_pairs(*keys: str) -> np.ndarray:
        return parse_points([parse_number(element.attrib[key]) for key in keys])

    name = normalize_class_name(element.get("label"))
    degrees = parse_number(element.get("rotation") or "0")
    match element.tag:
        case "box":
            return create_box_shape(name, parse_pairs("xtl", "ytl", "xbr", "ybr"), degrees)
        case "polygon":
            coordinates = element.attrib["points"].replace(";", ",").split(",")
            return create_polygon_shape(name, [coordinates])
        case "ellipse":
            points = create_ellipse_points(*parse_pairs("cx", "cy", "rx", "ry"))
            return create_polygon_shape(name, [rotate_points(points, degrees)])
        case "mask":
            left, top, width, height = map(int, parse_pairs("left", "top", "width", "height").flat)
            counts = [int(count) for count in element.attrib["rle"].split(",")]
            # CVAT's runs are row-major, unlike COCO's.
            return create_bitmap_shape(name, decode_run_lengths(counts, width, height).T, left, top)
    return None
