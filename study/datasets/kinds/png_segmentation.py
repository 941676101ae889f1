"""Images with PNG masks: 0 unlabelled, 1 background, then the classes. Each region has a box."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from fishlib.data.images import read_image, resize_sample
from fishlib.data.masks import create_mask_sample, remove_fringes
from fishlib.data.readers.png_masks import read_mask_values
from fishlib.data.splits import split_by_group
from fishlib.structures import Sample
from study.datasets.download import fetch_files
from study.datasets.manifest import Manifest

MIN_REGION_PIXELS = 60  # smaller regions are fragments of a neighbouring part, and get no box


def list_images(manifest: Manifest) -> pd.DataFrame:
    table = pd.DataFrame({"image": manifest.list_image_files()})
    blocks = np.searchsorted(manifest.settings["group_starts"], table.index, "right")
    table["group"] = [f"block_{block:02}" for block in blocks]
    return table.assign(split=split_by_group(table.group))


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    directory = fetch_files(manifest)
    for name in rows.image:
        image, shape = read_image(directory / name)
        values = read_mask_values(directory / "masks" / f"{Path(name).stem}.png")
        sample = create_mask_sample(image, remove_fringes(values) - 1, MIN_REGION_PIXELS)
        yield resize_sample(sample, size or max(shape))
