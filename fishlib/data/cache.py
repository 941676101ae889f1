"""The resized cache: a data set's samples encoded in one file, and decoded on demand."""

import io
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import platformdirs
import safetensors.numpy
from PIL import Image
from tqdm import tqdm

from fishlib.files import remove_partial_files, write_atomically
from fishlib.structures import Sample

MAX_DECODED_BYTES = 2 * 10**9  # per split; further images are decoded on every access


def get_cache_directory() -> Path:
    """Return `FISHLIB_CACHE`, or else the user's cache directory for fishlib."""
    directory = os.environ.get("FISHLIB_CACHE") or platformdirs.user_cache_dir("fishlib")
    return Path(directory).expanduser()


def load_cached_splits(
    cache_key: str, image_table: pd.DataFrame, read_samples: Callable[[], Iterable[Sample]]
) -> dict[str, Sequence[Sample]]:
    """Return a data set's samples by split, from the cache entry `cache_key`.

    Args:
        cache_key: The entry's file name without its suffix. It must change with the samples.
        image_table: One row per image, with the columns `image`, `group` and `split`.
        read_samples: Yields the resized sample of each row. It is called if the entry is missing.
    """
    path = get_cache_directory() / "resized" / f"{cache_key}.safetensors"
    if not path.exists():
        remove_partial_files(path.parent)
        samples = tqdm(
            read_samples(), "resizing", len(image_table), unit="image", leave=False, disable=None
        )
        rows = zip(image_table.itertuples(), samples, strict=True)
        pack_samples(
            ((row.split, replace(sample, name=row.image, group=row.group)) for row, sample in rows),
            path,
        )
    return unpack_samples(path)


def _encode_image(pixels: np.ndarray, file_format: str) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, file_format, quality=95, subsampling=0)
    return np.frombuffer(buffer.getvalue(), np.uint8)


def _decode_image(encoded: np.ndarray) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(encoded.tobytes())))


def pack_samples(samples: Iterable[tuple[str, Sample]], path: Path) -> None:
    """Write (split name, sample) pairs to `path`, with images as JPEG and masks as PNG."""
    arrays = {}
    index = []
    for key, (split, sample) in enumerate(samples):
        index.append((split, sample.name, sample.group))
        arrays[f"{key}.image"] = _encode_image(sample.image, "JPEG")
        arrays[f"{key}.boxes"] = np.ascontiguousarray(sample.boxes, np.float32)
        arrays[f"{key}.labels"] = np.ascontiguousarray(sample.labels, np.int64)
        if sample.mask is not None:
            arrays[f"{key}.mask"] = _encode_image(sample.mask, "PNG")
    arrays["index"] = np.frombuffer(json.dumps(index).encode(), np.uint8)
    write_atomically(path, safetensors.numpy.save(arrays))


class PackedSplit(Sequence[Sample]):
    """The samples of one split of a packed file."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self.entries: list[tuple[int, str, str]] = []  # key, name, group
        self.decoded_samples: dict[int, Sample] = {}
        self.decoded_bytes = 0

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        key, name, group = self.entries[index]
        if key in self.decoded_samples:
            return self.decoded_samples[key]
        image = _decode_image(self.arrays[f"{key}.image"])
        encoded_mask = self.arrays.get(f"{key}.mask")
        mask = None if encoded_mask is None else _decode_image(encoded_mask)
        boxes = self.arrays[f"{key}.boxes"]
        sample = Sample(image, boxes, self.arrays[f"{key}.labels"], mask, name, group)
        if self.decoded_bytes < MAX_DECODED_BYTES:
            self.decoded_samples[key] = sample
            self.decoded_bytes += image.nbytes
        return sample


def unpack_samples(path: Path) -> dict[str, Sequence[Sample]]:
    """Return the samples that `pack_samples` wrote to `path`, by split."""
    arrays = safetensors.numpy.load_file(path)
    splits: dict[str, PackedSplit] = {}
    for key, (split, name, group) in enumerate(json.loads(arrays["index"].tobytes())):
        splits.setdefault(split, PackedSplit(arrays)).entries.append((key, name, group))
    return dict(splits)
