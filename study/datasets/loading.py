"""Loading a data set at a given size. It is built once; later calls read the resized cache."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module

import pandas as pd

from fishlib.data.cache import load_cached_splits
from fishlib.provenance import hash_file, hash_json
from fishlib.structures import DatasetSplits, Sample
from fishlib.versions import get_versions
from study.datasets.kinds import KINDS
from study.datasets.manifest import Manifest, read_manifest


def list_source_manifests(name: str) -> list[Manifest]:
    """Return the manifest of the data set `name`, then those of the sets it is built from."""
    manifest = read_manifest(name)
    sources = [source for used in manifest.uses for source in list_source_manifests(used)]
    return [manifest, *sources]


def hash_manifest(manifest: Manifest) -> str:
    """Return a hash of the parts of `manifest` that determine its samples.

    Comments, descriptions, credits and download URLs are excluded.
    """
    fields = manifest.model_dump(exclude={"name", "description", "source", "licence", "credit"})
    file_hashes = {
        path.relative_to(manifest.directory).as_posix(): hash_file(path)
        for path in manifest.list_paths()
        if path.name not in ("set.yaml", "files.csv")
    }
    if (manifest.directory / "files.csv").exists():
        downloads = manifest.read_table("files")
        file_hashes["files.csv"] = hash_json(
            dict(zip(downloads.file, downloads.sha256, strict=True))
        )
    return hash_json([{key: value for key, value in fields.items() if value}, file_hashes])


def list_data_components(name: str) -> set[str]:
    """Return the components of `fishlib.versions` that build the data set `name`."""
    return {"data", *(f"data/{manifest.kind}" for manifest in list_source_manifests(name))}


def hash_dataset(name: str) -> str:
    """Return the cache key of the data set `name`: a hash of its manifests and data versions."""
    manifest_hashes = [hash_manifest(manifest) for manifest in list_source_manifests(name)]
    return hash_json([manifest_hashes, get_versions(list_data_components(name))])


def read_samples(manifest: Manifest, rows: pd.DataFrame, size: int | None) -> Iterator[Sample]:
    """Yield the samples for `rows` of the manifest's `images.csv`, from the source files.

    `size` is the long side in pixels, or None for each image's original size.
    """
    samples = import_module(KINDS[manifest.kind]).load_samples(manifest, rows, size)
    for row, sample in zip(rows.itertuples(), samples, strict=True):
        yield replace(sample, name=row.image, group=row.group)


def load_dataset(name: str, size: int) -> DatasetSplits:
    """Return the data set `name` with each image's long side scaled to `size` pixels."""
    manifest = read_manifest(name)
    rows = manifest.read_table("images")
    cache_key = f"{manifest.directory.name}-{size}-{hash_dataset(name)}"
    splits = load_cached_splits(cache_key, rows, lambda: read_samples(manifest, rows, size))
    return DatasetSplits(manifest.classes, manifest.mask_classes, splits, manifest.title)
