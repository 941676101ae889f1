"""Real lesions pasted on other fish. Each fold uses only donor images of the same fold."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fishlib.structures import Sample
from study.datasets.kinds.painted_lesions import load_real_hosts
from study.datasets.loading import read_samples
from study.datasets.manifest import Manifest, read_manifest
from study.synthetic.lesions.pasting import paste_lesions


def _list_donors(manifest: Manifest) -> pd.DataFrame:
    table = read_manifest(manifest.settings["donors"]).read_table("images")
    return table[table.split != "test"]


def list_images(manifest: Manifest) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    settings = manifest.settings
    hosts = read_manifest(settings["hosts"]).read_table("images").image
    cases = _list_donors(manifest)[["split", "disease"]].drop_duplicates()
    table = cases.loc[cases.index.repeat(settings["images_a_disease_and_fold"])]
    table = table.reset_index(drop=True).assign(host=rng.choice(hosts, len(table)))
    table["seed"] = table.index
    return table.assign(image="pasted_" + table.seed.astype(str), group=table.split)


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    size = size or 256
    donor_rows = _list_donors(manifest)
    hosts = load_real_hosts(manifest.settings["hosts"])
    donor_samples = read_samples(read_manifest(manifest.settings["donors"]), donor_rows, size)
    donors: dict[tuple[str, str], list[Sample]] = {}
    for row, sample in zip(donor_rows.itertuples(), donor_samples, strict=True):
        donors.setdefault((row.split, row.disease), []).append(sample)
    for row in rows.itertuples():
        diseased = [sample for sample in donors[row.split, row.disease] if len(sample.boxes)]
        yield paste_lesions(hosts[row.host], diseased, donors[row.split, "healthy"], row.seed, size)
