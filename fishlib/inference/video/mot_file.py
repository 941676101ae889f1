"""Reading the boxes of an external detector from a MOT text file. Track IDs are ignored."""

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from fishlib.errors import FishlibError
from fishlib.inference.video.detections import FrameDetections

MAX_BYTES = 2 * 10**9
MOT_COLUMNS = ("frame", "id", "left", "top", "width", "height", "score")
REQUIRED_COLUMN_COUNT = 6
# Header names in order of preference, in lower case without separators or a "bb" or "box" prefix.
HEADER_PATTERNS = {
    "frame": ("frame(id|idx|index|no|num|number|nr)?", ".*frame.*"),
    "left": ("left|x1|xmin|xtl|tlx", "x"),
    "top": ("top|y1|ymin|ytl|tly", "y"),
    "width": ("w(idth)?",),
    "height": ("h(eight)?",),
    "right": ("right|x2|xmax|xbr|brx",),
    "bottom": ("bottom|y2|ymax|ybr|bry",),
    "center_x": ("cx|xc|xcent(er|re)|cent(er|re)x",),
    "center_y": ("cy|yc|ycent(er|re)|cent(er|re)y",),
    "score": ("conf(idence)?|score|consider|flag",),
}
MIN_RELATIVE_SCORE = 0.25  # of the 99th percentile, so that any score range works
MAX_NORMALIZED_COORDINATE = 1.5
CORNER_FRACTION = 0.99
DUPLICATE_IOU = 0.6

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class MotDetections:
    """A re-iterable sequence of the frames that have boxes.

    A frame without rows is omitted, because the detector may have skipped it. So is a frame that
    repeats the boxes of the previous one.
    """

    times: np.ndarray  # seconds, per row
    boxes: np.ndarray  # n x 4 corners, by time and then by descending score

    def __iter__(self) -> Iterator[FrameDetections]:
        start = 0
        previous_boxes = self.boxes[:0]
        while start < len(self.times):
            end = int(self.times.searchsorted(self.times[start], "right"))
            boxes = self.boxes[start:end]
            if not np.array_equal(boxes, previous_boxes):
                yield FrameDetections(float(self.times[start]), _suppress_duplicates(boxes))
            previous_boxes = boxes
            start = end


def read_mot_file(path: Path, fps: float) -> MotDetections:
    """Read the file at `path`, whose frames are numbered from 0 or 1 at `fps` per second.

    Rows with an empty box, a score of 0 (MOT's "ignore" flag) or a relatively low score are
    dropped. Raises `FishlibError` if the file is malformed or its coordinates are not pixels.
    """
    header_columns, table = _read_table(path)
    if header_columns is None:
        columns = _infer_columns(table)
    else:
        columns = dict(zip(header_columns, table.T, strict=True))
    frames = columns["frame"]
    if (frames % 1).any():
        raise FishlibError(f"`frame` must be an integer, got {frames[frames % 1 > 0][0]:g}")
    left, right = _compute_edges(columns, "left", "right", "center_x", "width")
    top, bottom = _compute_edges(columns, "top", "bottom", "center_y", "height")
    boxes = np.column_stack([left, top, right, bottom])
    if (is_inverted := (right < left) | (bottom < top)).any():
        raise FishlibError(f"a box in frame {frames[is_inverted][0]:g} has a negative size")
    is_kept = (right > left) & (bottom > top)
    scores = np.nan_to_num(columns.get("score", np.zeros(len(frames))), nan=-1)
    if (scores > 0).any():  # a column of 0 or -1 is a placeholder
        threshold = MIN_RELATIVE_SCORE * np.quantile(scores[scores > 0], 0.99)
        is_kept &= (scores >= threshold) | (scores == -1)
    if not is_kept.any():
        raise FishlibError("contains no box with a positive width and height")
    if np.abs(boxes).max() <= MAX_NORMALIZED_COORDINATE:
        raise FishlibError(
            "coordinates are normalized to the range 0 to 1; multiply them by the frame's width "
            "and height to obtain pixels"
        )
    order = np.lexsort((top, left, -scores, frames))
    order = order[is_kept[order]]
    return MotDetections((frames[order] - min(frames.min(), 1)) / fps, boxes[order])


def _suppress_duplicates(boxes: np.ndarray) -> np.ndarray:
    """Apply non-maximum suppression to n x 4 `boxes`, which are in order of descending score."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    ranks = list(range(len(boxes), 0, -1))
    return boxes[np.asarray(cv2.dnn.NMSBoxes(rectangles, ranks, 0, DUPLICATE_IOU), int)]


def _read_table(path: Path) -> tuple[list[str] | None, np.ndarray]:
    """Return the names that a header gives to the columns, if there is one, and the values."""
    values = array("d")
    indices: dict[str, int] | None = None
    has_header = False
    try:
        if path.stat().st_size > MAX_BYTES:
            raise FishlibError(f"larger than {MAX_BYTES // 10**9} GB")
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                cells = _split_cells(line)
                if not any(cells):
                    continue
                if indices is None:
                    indices = _parse_header(cells)
                    if has_header := indices is not None:
                        continue
                    # One more column than MOT's, in case the first is a row index.
                    indices = {name: index for index, name in enumerate([*MOT_COLUMNS, "extra"])}
                values.extend(_parse_row(cells, indices, line_number))
    except OSError as error:
        raise FishlibError(f"cannot be read: {error.strerror}") from error
    except UnicodeError as error:
        raise FishlibError("not UTF-8 text") from error
    if not values or indices is None:
        raise FishlibError("contains no boxes")
    return list(indices) if has_header else None, np.frombuffer(values).reshape(-1, len(indices))


def _split_cells(line: str) -> list[str]:
    # Where semicolons or tabs separate the cells, a comma is a decimal separator.
    if ";" in line or ("\t" in line.strip() and ",\t" not in line):
        line = line.replace(",", ".")
    line = line.replace('"', "").strip(" \r\n")
    # Empty cells are preserved, so that later cells keep their column.
    cells = re.split(r"[,;]\t?|\t", line)
    return [cell.strip() for cell in cells] if len(cells) > 2 else line.split()


def _parse_header(cells: list[str]) -> dict[str, int] | None:
    """Return the index of each known column, or None if `cells` is a row of data."""
    for offset in 0, 1:  # pandas numbers unnamed columns, after an empty cell for its index
        if cells == [""] * offset + [str(number) for number in range(len(cells) - offset)]:
            return {name: index + offset for index, name in enumerate(MOT_COLUMNS)}
    if not any(re.search("frame", cell, re.IGNORECASE) for cell in cells):
        return None
    names = [re.sub("^(bbox|box|bb)", "", re.sub(r"[\W_]", "", cell.lower())) for cell in cells]
    indices: dict[str, int] = {}
    for column, patterns in HEADER_PATTERNS.items():
        for pattern in patterns:
            for index, name in enumerate(names):
                if re.fullmatch(pattern, name):
                    indices.setdefault(column, index)
    for start, end, center, size in (
        ("left", "right", "center_x", "width"),
        ("top", "bottom", "center_y", "height"),
    ):
        pairs = {start, size}, {start, end}, {center, size}
        if not any(pair <= indices.keys() for pair in pairs):
            raise FishlibError(
                f"the header must name `{start}` and `{size}`, or `{start}` and `{end}`, "
                f"got {', '.join(cells)}"
            )
    return indices


def _parse_row(cells: list[str], indices: dict[str, int], line_number: int) -> Iterator[float]:
    for name, index in indices.items():
        cell = cells[index] if index < len(cells) else ""
        try:
            value = float(cell)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) and name not in ("id", "score", "extra"):
            raise FishlibError(
                f"line {line_number}: `{name}` must be a finite number, got {cell!r}"
            )
        yield value


def _infer_columns(table: np.ndarray) -> Columns:
    """Name the columns of a `table` without a header, which may deviate from MOT_COLUMNS."""
    columns = dict(zip(MOT_COLUMNS, table.T[int(_has_row_index(table)) :], strict=False))
    # As sizes, values that always exceed the position would confine all boxes to the origin.
    is_corner = (columns["width"] > columns["left"]) & (columns["height"] > columns["top"])
    if is_corner.mean() >= CORNER_FRACTION:
        columns["right"] = columns.pop("width")
        columns["bottom"] = columns.pop("height")
    return columns


def _has_row_index(table: np.ndarray) -> bool:
    """Return whether the first column numbers the rows, and the next two are frame and ID."""
    row_numbers, frames, ids = table.T[:3]
    heights = table[:, REQUIRED_COLUMN_COUNT]
    return bool(
        len(np.unique(row_numbers)) == len(table)
        and not (np.concatenate([frames, ids]) % 1).any()
        and len(np.unique(frames)) > len(np.unique(ids))
        and np.isfinite(heights).all()
        and np.median(heights) > 1  # without an index, this column holds scores
    )


def _compute_edges(
    columns: Columns, start: str, end: str, center: str, size: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the low and high box edges along one axis, from whichever named `columns` exist."""
    low = columns[start] if start in columns else columns[center] - columns[size] / 2
    return low, columns[end] if end in columns else low + columns[size]
