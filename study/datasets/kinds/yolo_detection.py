"""Images with YOLO boxes."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fishlib.data.images import compute_box_scale, read_image
from fishlib.data.readers.parsing import ProblemReport
from fishlib.data.readers.yolo import read_yolo_rows
from fishlib.data.splits import SPLIT_RULES
from fishlib.errors import FishlibError
from fishlib.structures import Sample
from study.datasets.download import fetch_files
from study.datasets.manifest import Manifest


def list_images(manifest: Manifest) -> pd.DataFrame:
    table = pd.DataFrame({"image": manifest.list_image_files()})
    table["group"] = [_match_group(image, manifest.settings["groups"]) for image in table.image]
    return table.assign(split=SPLIT_RULES[manifest.settings["split"]](table.group))


def _match_group(image: str, patterns: dict[str, str]) -> str:
    for pattern, group in patterns.items():
        if match := re.search(pattern, image):
            return match.expand(group)
    raise FishlibError(f"{image} matches none of the manifest's groups")


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    directory = fetch_files(manifest)
    report = ProblemReport()
    for name in rows.image:
        image, _ = read_image(directory / name, size)
        # Labels are beside their image, or in `labels/` beside `images/`.
        label_file = directory / Path(name.replace("images/", "labels/")).with_suffix(".txt")
        shapes = read_yolo_rows(
            label_file, dict(enumerate(manifest.classes)), str(label_file), report
        )
        report.raise_if_fatal()
        boxes = np.array([shape.box for shape in shapes], np.float32).reshape(-1, 4).clip(0, 1)
        labels = np.array([manifest.classes.index(str(shape.name)) for shape in shapes], np.int64)
        yield Sample(image, boxes * compute_box_scale((1, 1), image.shape), labels)
