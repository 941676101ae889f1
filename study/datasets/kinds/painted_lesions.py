"""Synthetic lesions on rendered fish, and on the real fish of the sets that the manifest uses."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from fishlib.structures import Sample
from study.datasets.loading import read_samples
from study.datasets.manifest import Manifest, read_manifest
from study.synthetic.lesions.host_rendering import render_host
from study.synthetic.lesions.hosts import Host
from study.synthetic.lesions.painting import DISEASES, paint_lesions

HOST_SIZE = 640


def list_images(manifest: Manifest) -> pd.DataFrame:
    """Draw a host for each image. A real host is used only in its source data set's split."""
    rng = np.random.default_rng(0)
    hosts = {name: read_manifest(name).read_table("images") for name in manifest.uses}
    host_fractions = manifest.settings["host_shares"]
    rows: list[dict] = []
    for category, counts in manifest.settings["images"].items():
        for split in (split for split, count in counts.items() for _ in range(count)):
            seed = len(rows)
            source = rng.choice(list(host_fractions), p=list(host_fractions.values()))
            host = group = f"rendered/{seed}"
            if source in hosts:
                candidates = hosts[source][hosts[source].split == split]
                fish = candidates.iloc[rng.integers(len(candidates))]
                host = f"{source}/{fish.image}"
                group = f"{source}/{fish.group}"
            disease = category
            if category == "several":
                disease = "+".join(rng.choice(DISEASES, rng.choice([2, 3], p=[0.8, 0.2]), False))
            row = {"image": f"painted_{seed}", "group": group, "split": split}
            rows.append(row | {"seed": seed, "host": host, "disease": disease})
    return pd.DataFrame(rows)


def load_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    size = size or 256
    load_hosts = cache(load_real_hosts)
    for row in rows.itertuples():
        source, _, name = row.host.partition("/")
        host = (
            render_host(row.seed, 3 * size // 2)
            if source == "rendered"
            else load_hosts(source)[name]
        )
        yield paint_lesions(
            host, [] if row.disease == "healthy" else row.disease.split("+"), row.seed, size
        )


def load_real_hosts(dataset_name: str) -> dict[str, Host]:
    """Return each fish of the data set `dataset_name` with its body mask, by image name."""
    manifest = read_manifest(dataset_name)
    samples = read_samples(manifest, manifest.read_table("images"), HOST_SIZE)
    return {sample.name: Host(sample.image, np.asarray(sample.mask) > 0) for sample in samples}
