"""Test images without boxes, in directories that are named after the true count."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fishlib.data.images import read_image
from fishlib.structures import Sample
from study.datasets.download import fetch_files
from study.datasets.manifest import Manifest


def list_images(manifest: Manifest) -> pd.DataFrame:
    names = pd.Series(manifest.list_image_files())
    totals = names.str.split("/").str[0]
    return pd.DataFrame({"image": names, "group": totals, "split": "test", "total": totals})


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    directory = fetch_files(manifest)
    for name in rows.image:
        image, _ = read_image(directory / name, size)
        yield Sample(image, np.zeros((0, 4), np.float32), np.zeros(0, np.int64))
