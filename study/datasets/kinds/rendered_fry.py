"""Synthetic fry scenes, which need no download."""

from collections.abc import Iterator

import pandas as pd

from fishlib.structures import Sample
from study.datasets.manifest import Manifest
from study.synthetic.fry.rendering import RIG_TYPES, render_fry


def list_images(manifest: Manifest) -> pd.DataFrame:
    splits = [split for split, count in manifest.settings["images"].items() for _ in range(count)]
    return pd.DataFrame(
        {
            "image": f"scene_{seed}",
            "group": RIG_TYPES[seed % len(RIG_TYPES)],
            "split": split,
            "seed": seed,
        }
        for seed, split in enumerate(splits)
    )


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    height = size or 640
    for row in rows.itertuples():
        yield render_fry(row.seed, (height, round(0.6 * height)), row.group)
