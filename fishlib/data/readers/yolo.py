"""YOLO text files of boxes and polygons, one for each image."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from fishlib.data.readers.class_names import FALLBACK_FILES, Configs, NameTable, read_name_tables
from fishlib.data.readers.file_index import (
    FileIndex,
    find_nearest_file,
    get_stem,
    parse_split_name,
)
from fishlib.data.readers.parsing import ProblemReport, load_lines, parse_number
from fishlib.data.readers.shapes import (
    BACKGROUND_NAMES,
    NORMALIZED_FRAME,
    Annotation,
    Shape,
    convert_centre_to_corners,
    create_polygon_shape,
)

MAX_OVERSHOOT = 0.5  # labelling tools exceed [0, 1] slightly; pixel coordinates exceed it by far
MAX_INVALID_ROWS = 20
METADATA_FILE = re.compile(
    r"(^|/)(imagesets/.*|\w*classes|class_names|labels|labelmap|readme[^/]*|licen[cs]e)\.txt$", re.I
)
METADATA_STEMS = ("trainval", "default", "label", "names")  # unless an image has this stem
DECIMAL_COMMA_ROW = re.compile(r"\d+(,0+)?([\s;]+-?\d+(,\d+)?([eE]-?\d+)?){4,};?")
POSE_MESSAGE = "the row is a box with keypoints (YOLO pose); export boxes or polygons"
KEYPOINT_MARGIN = 0.1  # how far a keypoint may lie outside its box, as a fraction of the long side


def read_yolo(index: FileIndex, configs: Configs, report: ProblemReport) -> list[Annotation]:
    """Return an annotation for each `.txt` file that is named after an image."""
    image_names = {}
    for file in index.find_by_suffix(".txt"):
        stem = get_stem(file).lower()
        matches = index.match_stem(file)
        is_metadata = not matches and (parse_split_name(stem) or stem in METADATA_STEMS)
        if not (is_metadata or METADATA_FILE.search(file)):
            image_names[file] = index.select_image(file, matches)
    if not any(image_names.values()):
        return []
    tables = {
        file: table
        for file, table in read_name_tables(index, configs, report).items()
        # A fallback file that starts with the background lists mask values, not YOLO classes.
        if not (file.lower().endswith(FALLBACK_FILES) and table.get(0) in BACKGROUND_NAMES)
    }

    @cache
    def get_names(directory: str) -> NameTable | None:
        return _select_name_table(directory, tables, report)

    annotations = []
    for file, image_name in image_names.items():
        if image_name:
            names = get_names(file.rpartition("/")[0])
            shapes = read_yolo_rows(index.root / file, names, file, report)
            annotations.append(Annotation(file, image_name, shapes, NORMALIZED_FRAME))
    _report_pose_rows(annotations, report)
    return annotations


def _select_name_table(
    directory: str, tables: dict[str, NameTable], report: ProblemReport
) -> NameTable | None:
    """Return the table closest above `directory`, and report those that contradict it."""
    if not tables:
        report.add(directory or ".", "no classes.txt or data.yaml names the classes")
        return None
    file_by_directory = {PurePosixPath(file).parent: file for file in tables}
    nearest = find_nearest_file(f"{directory}/*".lstrip("/"), file_by_directory)
    candidates = [
        file
        for file in tables
        if not nearest or PurePosixPath(file).parent == PurePosixPath(nearest).parent
    ]
    selected = nearest or candidates[0]
    names = tables[selected]
    for file in candidates:
        if any(names.get(index, name) != name for index, name in tables[file].items()):
            report.add(file, f"its class names differ from those in {selected}", fatal=True)
    return names


def read_yolo_rows(
    path: Path, names: Mapping[int, str] | None, file: str, report: ProblemReport
) -> list[Shape]:
    """Return the shapes in the file at `path`, in coordinates from 0 to 1.

    `names` maps class indices to names; without it they are `class_<index>`. Invalid rows are
    added to `report` under the name `file`.
    """
    shapes = []
    with report.catch_errors(file):
        invalid_count = 0
        for line, text in enumerate(load_lines(path), 1):
            if not text.strip(",; \t") or text.startswith("#"):
                continue
            try:
                shapes.append(_parse_row(text, names, line))
            except ValueError as error:
                report.add(file, str(error), line, fatal=True)
                invalid_count += 1
                if invalid_count == MAX_INVALID_ROWS:
                    message = f"has {MAX_INVALID_ROWS} invalid rows; the rest were not read"
                    raise ValueError(message) from error
    return shapes


def _parse_row(text: str, names: Mapping[int, str] | None, line: int) -> Shape:
    if not DECIMAL_COMMA_ROW.fullmatch(text):
        text = text.replace(",", " ")
    class_index, *values = map(parse_number, text.replace(";", " ").split())
    outliers = [value for value in values if not -MAX_OVERSHOOT <= value <= 1 + MAX_OVERSHOOT]
    if (len(values) % 2 or set(outliers) == {2}) and _has_visibility_flags(values):
        raise ValueError(POSE_MESSAGE)
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"expected a class, then a box or a polygon; got {len(values) + 1} numbers"
        )
    if not class_index.is_integer() or class_index < 0:
        raise ValueError(f"class {class_index:g} is not a non-negative integer")
    if names is not None and class_index not in names:
        cause = "is a blank line or a gap in" if class_index < max(names) else "is not one of"
        raise ValueError(f"class {class_index:g} {cause} the class names 0 to {max(names)}")
    if outliers:
        raise ValueError(f"coordinates must be from 0 to 1, not pixels; got {outliers[0]:g}")
    name = f"class_{class_index:.0f}" if names is None else names[int(class_index)]
    if len(values) > 4:
        return create_polygon_shape(name, [values], line)
    return Shape(name, convert_centre_to_corners(*values), line=line)


def _has_visibility_flags(values: Sequence[float]) -> bool:
    """Return whether `values` are a box, then triples of x, y and a visibility of 0, 1 or 2."""
    return len(values) > 4 and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _is_pose_row(values: np.ndarray) -> bool:
    """Return whether a row that parsed as a polygon is better explained as a box with keypoints."""
    centre = values[:2]
    size = values[2:4]
    has_flags = _has_visibility_flags(values.tolist())
    keypoints = values[4:].reshape(-1, 3 if has_flags else 2)[:, :2]
    keypoints = keypoints[(keypoints > 0).any(1)]  # unlabelled keypoints are 0, 0
    reach = size / 2 + KEYPOINT_MARGIN * size.max()
    if not size.all() or (np.abs(keypoints - centre) > reach).any():
        return False
    # In a polygon, `size` would be the second vertex, and would lie close to the others.
    return has_flags or bool((np.abs(size - centre) > size / 2).any())


def _report_pose_rows(annotations: list[Annotation], report: ProblemReport) -> None:
    """Report a pose dataset, in which all rows have one length. A single row is ambiguous."""
    rows = [
        (annotation.file, shape.line, shape.outline[0].ravel())
        for annotation in annotations
        for shape in annotation.shapes
        if shape.outline
    ]
    if len({len(values) for *_, values in rows}) == 1:
        pose_rows = [(file, line) for file, line, values in rows if _is_pose_row(values)]
        if 2 * len(pose_rows) > len(rows):
            file, line = pose_rows[0]
            report.add(file, POSE_MESSAGE, line, fatal=True)
