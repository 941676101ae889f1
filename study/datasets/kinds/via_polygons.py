"""Images of one fish each, outlined in a VIA file."""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fishlib.data.images import compute_box_scale, read_image
from fishlib.data.masks import create_polygon_sample
from fishlib.data.splits import split_by_group
from fishlib.structures import Sample
from study.datasets.download import fetch_files
from study.datasets.manifest import Manifest


def list_images(manifest: Manifest) -> pd.DataFrame:
    names = pd.Series(manifest.list_image_files())
    return pd.DataFrame({"image": names, "group": names, "split": split_by_group(names)})


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    directory = fetch_files(manifest)
    entries = json.loads((directory / manifest.settings["outlines"]).read_bytes()).values()
    regions = {entry["filename"].rpartition("/")[2]: entry["regions"]["0"] for entry in entries}
    for name in rows.image:
        image, shape = read_image(directory / name, size)
        outline = regions[name]["shape_attributes"]
        points = np.column_stack([outline["all_points_x"], outline["all_points_y"]])
        yield create_polygon_sample(
            image, [points * compute_box_scale(shape, image.shape)[:2]], [0]
        )
