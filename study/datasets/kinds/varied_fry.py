"""Synthetic fry scenes with domain randomization, which need no download."""

from collections.abc import Iterator

import pandas as pd

from fishlib.structures import Sample
from study.datasets.kinds import rendered_fry
from study.datasets.manifest import Manifest
from study.synthetic.fry.randomization import render_randomized_fry


def list_images(manifest: Manifest) -> pd.DataFrame:
    return rendered_fry.list_images(manifest).assign(group="varied")


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    return (render_randomized_fry(seed, size or 384) for seed in rows.seed)
