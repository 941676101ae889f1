"""Builders of small label files in each format, for an image of 100 x 50 pixels."""

import base64
import io
import json

import numpy as np
from faster_coco_eval.core import mask as coco_mask
from PIL import ExifTags, Image

from fishlib.data.readers.folder import read_folder, read_sample

# One rectangle in four representations.
BOX = [20, 10, 60, 30]
ROW = "0 0.4 0.4 0.4 0.4"
CORNERS = [[20, 10], [60, 10], [60, 30], [20, 30]]
BOX_MASK = np.zeros((50, 100), np.uint8)
BOX_MASK[10:30, 20:60] = 1


def encode_image(pixels=None, file_format="PNG", orientation=None, palette=None):
    image = Image.new("RGB", (100, 50), "teal") if pixels is None else Image.fromarray(pixels)
    if palette:
        image.putpalette(palette)
    exif = Image.Exif()
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    buffer = io.BytesIO()
    image.save(buffer, file_format, exif=exif)
    return buffer.getvalue()


IMAGE = encode_image(file_format="JPEG")


def encode_base64(content):
    return base64.b64encode(content).decode()


def encode_run_lengths(pixels):
    counts = coco_mask.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()
    return {"counts": counts, "size": list(pixels.shape)}


def create_voc(*names, box=BOX, size=(100, 50), extra=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    objects = "".join(
        f"<object><name>{name}</name><bndbox>{corners}</bndbox>{extra}</object>" for name in names
    )
    size = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>old.jpg</filename>{size}{objects}</annotation>"


def create_shape(shape_type="polygon", points=CORNERS, label="red", **fields):
    return {"label": label, "shape_type": shape_type, "points": points} | fields


def create_labelme(*shapes, **fields):
    return {"shapes": shapes, "imagePath": "a.jpg", "imageHeight": 50, "imageWidth": 100} | fields


def create_coco(*annotations, categories=None, image_name="a.jpg"):
    """`categories` maps ids to names; an annotation has the last one by default."""
    categories = categories or {1: "unused", 2: "red"}
    defaults = {"image_id": 7, "category_id": list(categories)[-1], "bbox": [20, 10, 40, 20]}
    return {
        "images": [{"id": 7, "file_name": image_name, "height": 50, "width": 100}],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [defaults | annotation for annotation in annotations],
    }


def create_cvat(*elements):
    image = f'<image name="a.jpg" width="100" height="50">{"".join(elements)}</image>'
    return f"<annotations>{image}</annotations>"


def create_cvat_polygon(label, points, attributes=""):
    coordinates = ";".join(f"{x},{y}" for x, y in points)
    return f'<polygon label="{label}" points="{coordinates}" {attributes}/>'


def create_yolo_polygon(class_index, points):
    return " ".join(map(str, [class_index, *(np.array(points) / [100, 50]).ravel().round(6)]))


def read_files(directory, files):
    """Write `files` and read `directory`, asserting that reading changes nothing."""
    for name, content in files.items():
        content = json.dumps(content) if isinstance(content, dict) else content
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    modification_times = {path: path.stat().st_mtime_ns for path in directory.rglob("*")}
    dataset = read_folder(directory)
    assert modification_times == {path: path.stat().st_mtime_ns for path in directory.rglob("*")}
    return dataset


def read_mask(dataset, index=0):
    return read_sample(dataset.photos[index], None).mask


def format_problems(dataset, fatal=False):
    return "\n".join(str(problem) for problem in dataset.problems if problem.fatal == fatal)


def get_splits(dataset):
    return {image.name: image.split for image in dataset.photos}


def count_objects(dataset):
    return {image.name: len(image.boxes) for image in dataset.photos}
