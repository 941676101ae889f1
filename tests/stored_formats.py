"""Access to the files in tests/format_1/artifacts.tar.xz."""

import tarfile
from pathlib import Path

from fishlib import files

ARCHIVE = Path(__file__).parent / "format_1" / "artifacts.tar.xz"


def use_format_1_checkout(directory, monkeypatch):
    """Unpack the archive into `directory`, and make that the checkout, mirror and cache."""
    # Python 3.11.2 has no extraction filters, and later versions warn if none is given.
    with tarfile.open(ARCHIVE) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = directory / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    monkeypatch.setattr(files, "ROOT", directory)
    monkeypatch.setattr(files, "MANIFESTS", directory / "data_manifest")
    monkeypatch.setattr(files, "RESULTS", directory / "results")
    monkeypatch.setenv("FISHLIB_MIRROR", str(directory / "mirror"))
    monkeypatch.setenv("FISHLIB_CACHE", str(directory / "cache"))
