"""The format-independent representation of labels, in the label file's coordinates."""

import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

Box = tuple[float, float, float, float]  # x1, y1, x2, y2
NORMALIZED_FRAME = (1, 1)  # the frame of coordinates that run from 0 to 1
BACKGROUND_NAMES = ("background", "_background_", "__background__")
IGNORE_NAME = "__ignore__"
MAX_COORDINATE = 1e7


@dataclass(frozen=True)
class Bitmap:
    """A binary mask, cropped to `box` and compressed so that a dataset's masks fit in memory."""

    bits: bytes
    box: tuple[int, int, int, int]
    pixel_count: int

    def decode_pixels(self) -> np.ndarray:
        """Return the Boolean array of the pixels inside `box`."""
        left, top, right, bottom = self.box
        flat = np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8))
        return flat[: (bottom - top) * (right - left)].reshape(bottom - top, -1).view(bool)


@dataclass(frozen=True)
class Shape:
    """One object, background region or ignored region."""

    name: str | None  # None marks pixels to ignore
    box: Box | None  # None if the shape contributes to the mask only
    outline: list[np.ndarray] | None = None  # (n, 2) polygons; [] if another shape has its pixels
    bitmaps: tuple[Bitmap, ...] = ()
    line: int | None = None
    z_order: float = 0  # higher values are painted later

    @property
    def is_segmented(self) -> bool:
        return self.outline is not None or bool(self.bitmaps)

    @property
    def is_background(self) -> bool:
        return self.name in BACKGROUND_NAMES


@dataclass(frozen=True)
class Annotation:
    """The shapes that one label file gives for one image."""

    file: str
    image_name: str
    shapes: list[Shape]
    frame: tuple[float, float] = (0, 0)  # the (height, width) that the file states, if any
    orientation: int = 1  # the EXIF orientation still to be applied to polygons and bitmaps
    subset: str = ""  # CVAT's name for the image's subset


def normalize_class_name(value: Any) -> str:
    """Return `value` in lower case and NFC form, with runs of whitespace collapsed."""
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError("a class has no name")
    return " ".join(unicodedata.normalize("NFC", str(value)).lower().split())


def parse_points(values: Any, min_count: int = 1) -> np.ndarray:
    """Return flat or nested x, y coordinates as an (n, 2) array with n >= `min_count`."""
    coordinates = np.array(values, float)
    if coordinates.size % 2:
        raise ValueError(f"coordinates must be x, y pairs, got {coordinates.size} numbers")
    points = coordinates.reshape(-1, 2)
    if not (np.abs(points) < MAX_COORDINATE).all():
        raise ValueError("a coordinate is missing or not a usable number")
    if len(points) < min_count:
        raise ValueError(f"a shape needs {min_count} points, got {len(points)}")
    return points


def parse_frame(height: Any, width: Any) -> tuple[float, float]:
    """Return the stated image size, or (0, 0) if `height` or `width` is not a number."""
    try:
        return float(height), float(width)
    except (TypeError, ValueError):
        return 0, 0


def compute_bounding_box(points: np.ndarray) -> Box:
    """Return the axis-aligned box around (n, 2) `points`."""
    left, top = points.min(0).tolist()
    right, bottom = points.max(0).tolist()
    return left, top, right, bottom


def convert_centre_to_corners(x: float, y: float, width: float, height: float) -> Box:
    """Return the box with the centre (`x`, `y`) and the given size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def get_box_corners(box: Box) -> np.ndarray:
    """Return the (4, 2) corners of `box`, clockwise from the top left."""
    left, top, right, bottom = box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def rotate_points(points: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate (n, 2) `points` clockwise about their mean."""
    if not degrees:
        return points
    angle = np.radians(degrees)
    centre = points.mean(0)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return parse_points((points - centre) @ rotation + centre)


def create_ellipse_points(centre: np.ndarray, radii: Any) -> np.ndarray:
    """Return a (64, 2) polygon; `radii` is one radius, or the x and y radii."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def create_box_shape(name: str, corners: Any, degrees: float = 0) -> Shape:
    """Return the axis-aligned box around a box that is rotated by `degrees` about its centre.

    `corners` holds the x, y coordinates of at least two opposite corners before the rotation.
    """
    unrotated = get_box_corners(compute_bounding_box(parse_points(corners)))
    return Shape(name, compute_bounding_box(rotate_points(unrotated, degrees)))


def create_polygon_shape(name: str, parts: Iterable[Any], line: int | None = None) -> Shape:
    """Return one object from its polygons; parts with fewer than 3 points only extend its box."""
    polygons = [parse_points(part) for part in parts]
    drawable = [polygon for polygon in polygons if len(polygon) > 2]
    return Shape(name, compute_bounding_box(np.vstack(polygons)), drawable or None, line=line)


def create_bitmap_shape(name: str | None, pixels: np.ndarray, left: int = 0, top: int = 0) -> Shape:
    """Return one object from Boolean (height, width) `pixels` whose origin is (`left`, `top`)."""
    rows = np.flatnonzero(pixels.any(1))
    columns = np.flatnonzero(pixels.any(0))
    if not rows.size:
        return Shape(name, (left, top, left, top))
    x1, y1, x2, y2 = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    cropped = pixels[y1:y2, x1:x2]
    bits = zlib.compress(np.packbits(cropped).tobytes(), 1)
    box = left + x1, top + y1, left + x2, top + y2
    return Shape(name, box, bitmaps=(Bitmap(bits, box, int(np.count_nonzero(cropped))),))


def convert_to_region(shape: Shape, name: str | None) -> Shape:
    """Return the area of `shape` as a mask region without a box; `name` None ignores its pixels."""
    outline = shape.outline
    if shape.box and not shape.is_segmented:
        outline = [get_box_corners(shape.box)]
    return Shape(name, None, outline, shape.bitmaps, shape.line, shape.z_order)


def merge_grouped_shapes(grouped_shapes: Iterable[tuple[Shape, Hashable]]) -> list[Shape]:
    """Merge the shapes that share a class and a group id; an id of None means no group."""
    objects: dict[Hashable, list[Shape]] = defaultdict(list)
    for index, (shape, group_id) in enumerate(grouped_shapes):
        objects[index if group_id is None else (shape.name, group_id)].append(shape)
    return [_merge_parts(parts) for parts in objects.values()]


def _merge_parts(parts: list[Shape]) -> Shape:
    if len(parts) == 1:
        return parts[0]
    return Shape(
        parts[0].name,
        compute_bounding_box(parse_points([part.box for part in parts])),
        [polygon for part in parts for polygon in part.outline or []] or None,
        tuple(bitmap for part in parts for bitmap in part.bitmaps),
        z_order=max(part.z_order for part in parts),
    )
