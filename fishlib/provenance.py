"""Hashes that identify files and JSON values."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from fishlib import files

SHORT_HASH_LENGTH = 16


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def hash_files(paths: Iterable[Path]) -> dict[str, str]:
    """Return each file's short SHA-256, keyed by its path in the checkout or else its name."""
    hashes = {}
    for path in paths:
        is_in_checkout = path.is_relative_to(files.ROOT)
        name = path.relative_to(files.ROOT).as_posix() if is_in_checkout else path.name
        hashes[name] = hash_file(path)[:SHORT_HASH_LENGTH]
    return dict(sorted(hashes.items()))


def hash_json(value: object) -> str:
    """Return the short SHA-256 of `value` as JSON. The order of mapping keys has no effect."""
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:SHORT_HASH_LENGTH]
