"""Masks stored as images: grayscale indices, palettes, black and white, or colours."""

import csv
import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from scipy import ndimage

from fishlib.data.images import open_image
from fishlib.data.masks import find_component_boxes, remove_fringes
from fishlib.data.readers.class_names import Configs, NameTable, read_name_list, read_name_tables
from fishlib.data.readers.file_index import FileIndex, find_nearest_file, get_stem
from fishlib.data.readers.parsing import ProblemReport, load_lines
from fishlib.data.readers.shapes import (
    BACKGROUND_NAMES,
    Annotation,
    Shape,
    convert_to_region,
    create_bitmap_shape,
    normalize_class_name,
)
from fishlib.structures import IGNORE_INDEX

MASK_STEM_SUFFIX = re.compile(r"[_-]mask$", re.IGNORECASE)
MASK_DIRECTORY = re.compile(r"(^|/)(masks?|segmentationclass(png)?)/(?!.*images/)", re.IGNORECASE)
LABEL_DIRECTORY = re.compile(
    r"(\b|_)(masks?|labels?|ann(otations?)?|gt|segmentations?)([_ -][^/]*)?/(?!.*images/)", re.I
)
EMPTY_NAMES = (*BACKGROUND_NAMES, "unlabeled", "unlabelled")  # mask values that are no class
COLOUR_OFFSET = 1 << 24  # added to 0xRRGGBB to distinguish colours from indices
VOC_VOID = COLOUR_OFFSET + 0xE0E0C0
MAX_DISTINCT_VALUES = 64  # in one mask; more come from interpolation or JPEG, not from classes
MIN_COMPONENT_PIXELS = 4
MIN_DEFRINGED_COMPONENT_PIXELS = 16  # smaller components are remnants of fringes
MIN_FRINGE_COMPONENTS = 20  # a mask with fewer components is not searched for fringes


def separate_images_and_masks(index: FileIndex) -> list[str]:
    """Register the dataset's images in `index`, and return the image files that are masks."""
    masks = []
    ambiguous_files = []
    for file in index.find_image_files():
        if MASK_STEM_SUFFIX.search(get_stem(file)) or MASK_DIRECTORY.search(file):
            masks.append(file)
        elif file.lower().endswith(".png") and LABEL_DIRECTORY.search(file):
            ambiguous_files.append(file)
        else:
            index.add_image(file)
    # Images can be stored beside their label files; a mask has an image in another directory.
    paired_files = set(filter(index.match_stem, ambiguous_files))
    for file in ambiguous_files:
        if file not in paired_files:
            index.add_image(file)
    return sorted([*masks, *paired_files])


def read_mask_values(path: Path, by_colour: bool = False) -> np.ndarray:
    """Return each pixel's index or, in a colour image, `COLOUR_OFFSET` + 0xRRGGBB. Black is 0.

    With `by_colour`, palette and gray RGB images also give colours rather than indices.
    """
    with open_image(path) as image:
        if image.mode == "1":
            return np.asarray(image.convert("L"))
        if len(image.getbands()) == 1 and not (by_colour and image.mode == "P"):
            return np.asarray(image)
        red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")), 2, 0)
    if not by_colour and (red == green).all() and (red == blue).all():
        return red * (alpha > 0) if red.any() or alpha.all() else alpha
    colours = red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    return np.where((colours > 0) & (alpha > 0), colours + COLOUR_OFFSET, 0)


def read_masks(
    index: FileIndex,
    files: list[str],
    configs: Configs,
    has_yolo_labels: bool,
    report: ProblemReport,
) -> list[Annotation]:
    """Return an annotation for each of the mask `files` that has an image."""
    if not files:
        return []
    legends = _read_legends(index, report) or _infer_legends(
        read_name_tables(index, configs, report), has_yolo_labels, report
    )
    legend_by_directory = {PurePosixPath(file).parent: file for file in legends}
    masks = []
    for file in files:
        stem = MASK_STEM_SUFFIX.sub("", get_stem(file))
        if image_name := index.select_image(file, index.match_stem(file, stem), stem):
            legend_file = find_nearest_file(file, legend_by_directory) or next(iter(legends), "")
            legend = legends.get(legend_file, {})
            with report.catch_errors(file):
                values = read_mask_values(
                    index.root / file, max(legend, default=0) >= COLOUR_OFFSET
                )
                annotation = Annotation(file, image_name, [], (len(values), len(values[0])))
                masks.append((annotation, legend_file, _find_regions(values, legend, file, report)))
    # 255 means "ignore" beside other values, and "object" when the dataset has no others.
    is_binary = {value for *_, regions in masks for value in regions} <= {0, 255}
    if not is_binary and not any(legends.values()):
        report.add(".", "no labelmap.txt, _classes.csv or class_names.txt names the mask values")
    annotations = []
    for annotation, legend_file, regions in masks:
        with report.catch_errors(annotation.file):
            shapes = []
            for value, (region, *components) in regions.items():
                name = _get_class_name(value, legends.get(legend_file), legend_file, is_binary)
                shapes.append(convert_to_region(replace(region, z_order=value), name))
                shapes += [replace(component, name=name) for component in components if name]
            annotations.append(replace(annotation, shapes=shapes))
    return annotations


def _find_regions(
    values: np.ndarray, legend: NameTable, file: str, report: ProblemReport
) -> dict[int, list[Shape]]:
    """Return for each mask value its bitmap, followed by a box for each connected component."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > 16 and distinct[-1] == 255 and counts[[0, -1]].sum() > 0.8 * values.size:
        report.add(file, "has antialiased edges, and was thresholded to black and white")
        values = np.where(values > 127, 255, 0)
        distinct = np.array([0, 255])
    if len(distinct) > max(MAX_DISTINCT_VALUES, len(legend)):
        raise ValueError(f"{len(distinct)} distinct values: save masks as PNG, without smoothing")
    min_pixels = MIN_COMPONENT_PIXELS
    if len(distinct) > 2 and (cleaned := _clean_borders(values, distinct)) is not None:
        report.add(file, "has fringes of wrong values, as if resized with interpolation; removed")
        values = cleaned
        distinct = np.unique(cleaned)
        min_pixels = MIN_DEFRINGED_COMPONENT_PIXELS
    regions = {}
    for value in map(int, distinct):
        if value and legend.get(value) not in EMPTY_NAMES:
            pixels = values == value
            components = [Shape(None, box, []) for box in find_component_boxes(pixels, min_pixels)]
            regions[value] = [create_bitmap_shape(None, pixels), *components]
    return regions


def _clean_borders(values: np.ndarray, distinct: np.ndarray) -> np.ndarray | None:
    """Return `values` without interpolation fringes at class borders, or None if it has none."""

    def count_components(mask: np.ndarray) -> int:
        return sum(ndimage.label(mask == value, np.ones((3, 3)))[1] for value in distinct if value)

    component_count = count_components(values)
    if component_count < MIN_FRINGE_COMPONENTS:
        return None
    solid = remove_fringes(values, min_value=0)
    is_border = ndimage.maximum_filter(solid, 7) != ndimage.minimum_filter(solid, 7)
    cleaned = np.where(is_border, solid, values)
    return cleaned if 2 * count_components(cleaned) <= component_count else None


def _get_class_name(
    value: int, legend: NameTable | None, legend_file: str, is_binary: bool
) -> str | None:
    """Return the class of a mask value, or None if its pixels are ignored."""
    if legend and value in legend:
        return legend[value]
    if is_binary:
        names = set((legend or {}).values()) - set(EMPTY_NAMES)
        return names.pop() if len(names) == 1 else "object"
    if value in (IGNORE_INDEX, VOC_VOID):
        return None
    text = f"#{value - COLOUR_OFFSET:06x}" if value >= COLOUR_OFFSET else str(value)
    if legend:
        raise ValueError(f"contains the value {text}, which {legend_file} does not name")
    return f"class_{text.lstrip('#')}"


def _read_legends(index: FileIndex, report: ProblemReport) -> dict[str, NameTable]:
    """Return the class name of each mask value, for each file that is meant for masks."""
    legends: dict[str, NameTable] = {}
    for file in index.find_by_name("labelmap.txt", "_classes.csv", "class_names.txt"):
        with report.catch_errors(file):
            legend = legends[file] = {}
            rows = [
                (line, text)
                for line, text in enumerate(load_lines(index.root / file), 1)
                if text.strip(",;\t ") and not text.startswith("#")
            ]
            if file.lower().endswith(".csv"):
                parse_row = _parse_csv_row
            elif file.lower().endswith("labelmap.txt") and any(":" in text for _, text in rows):
                parse_row = _parse_labelmap_row
            else:
                legend |= read_name_list(index.root / file)
                rows = []
            for row_index, (line, text) in enumerate(rows):
                with report.catch_errors(file, line):
                    legend |= parse_row(row_index, text)
            if legend.get(0, "background") not in EMPTY_NAMES:
                report.add(file, f"{legend.pop(0)!r} is black or 0, and is read as the background")
    return legends


def _infer_legends(
    tables: dict[str, NameTable], has_yolo_labels: bool, report: ProblemReport
) -> dict[str, NameTable]:
    """Return legends from the name `tables` of a detection dataset, which may omit background."""
    legends = {}
    for file, names in tables.items():
        if names.get(0) in EMPTY_NAMES:
            legends[file] = names
        # Beside YOLO boxes, a single name is more likely the fish's than its lesions'.
        elif not has_yolo_labels or len(names) > 1:
            legends[file] = {index + 1: name for index, name in names.items()}
            report.add(file, "names no background, so mask value 1 is read as its first name")
    return legends


def _parse_csv_row(row_index: int, text: str) -> NameTable:
    if row_index == 0 and "pixel" in text.lower():
        return {}
    cells = next(csv.reader([re.sub(r"[;\t]", ",", text, count=1)], skipinitialspace=True))
    if len(cells) < 2 or not cells[0].strip().isdecimal():
        raise ValueError(f"expected an integer pixel value, a comma and a class; got {text[:40]!r}")
    return {int(cells[0]): normalize_class_name(cells[1])}


def _parse_labelmap_row(row_index: int, text: str) -> NameTable:
    if not (match := re.match(r"(.+?):\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)", text)):
        raise ValueError(f"expected `name:red,green,blue::`; got {text[:40]!r}")
    name = normalize_class_name(match[1])
    colour = int.from_bytes(bytes(map(int, match.groups()[1:])))
    names = {COLOUR_OFFSET + colour if colour else 0: name}
    if row_index:
        names[row_index] = name
    return names
