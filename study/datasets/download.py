"""Downloading a data set's files into the cache, each verified against its SHA-256."""

import hashlib
import os
import re
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import requests
from tqdm import tqdm
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from fishlib.data.cache import get_cache_directory
from fishlib.errors import FishlibError
from fishlib.files import write_atomically
from fishlib.provenance import hash_file
from study.datasets.manifest import Manifest

WORKER_COUNT = 8
TIMEOUT_SECONDS = 30
BACKOFF_SECONDS = (1, 2, 4, 8, 16)  # before each retry
MAX_RETRY_AFTER_SECONDS = 600
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
TRANSIENT_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,  # also raised for a body below its Content-Length
)
CHECKSUM_MISMATCH = "its SHA-256 differs from the checksum in the manifest"


def fetch_files(manifest: Manifest, names: Iterable[str] | None = None) -> Path:
    """Return the cache directory of a data set, after downloading any file that it lacks.

    `names` selects rows of the manifest's `files.csv`; the default is all of them.
    """
    table = manifest.read_table("files").set_index("file", drop=False)
    rows = (table if names is None else table.loc[list(names)]).to_dict("records")
    directory = get_cache_directory() / "files" / manifest.name
    cancelled = threading.Event()

    def fetch_file(row: dict) -> None:
        target = directory / row["file"]
        if target.exists() and hash_file(target) == row["sha256"]:
            return
        source = _resolve_source(manifest.name, row)
        if isinstance(source, Path):
            content = _read_mirror_file(source, row["sha256"])
        else:
            content = _download_file(session, source, row["sha256"], cancelled)
        write_atomically(target, content)

    with requests.Session() as session, ThreadPoolExecutor(WORKER_COUNT) as pool:
        try:  # a failure cancels the files that have not started
            results = pool.map(fetch_file, rows)
            list(tqdm(results, manifest.name, len(rows), unit="file", leave=False, disable=None))
        finally:
            cancelled.set()
    return directory


def _resolve_source(dataset_name: str, row: dict) -> str | Path:
    """Return the URL or local path of a row of `files.csv`, in `FISHLIB_MIRROR` if that is set."""
    mirror = os.environ.get("FISHLIB_MIRROR")
    if not mirror:
        return row["url"]
    url = urlsplit(mirror)
    if url.scheme == "file":
        host = "" if url.netloc in ("", "localhost") else f"//{url.netloc}"
        mirror = url2pathname(host + url.path)
    elif "://" in mirror:
        return f"{mirror.rstrip('/')}/{quote(dataset_name)}/{quote(row['file'])}"
    return Path(mirror).expanduser() / dataset_name / row["file"]


def _read_mirror_file(path: Path, expected_hash: str) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise _build_error(str(path), str(error.strerror)) from error
    if hashlib.sha256(content).hexdigest() != expected_hash:
        raise _build_error(str(path), CHECKSUM_MISMATCH)
    return content


def _download_file(
    session: requests.Session, url: str, expected_hash: str, cancelled: threading.Event
) -> bytes:
    """Return the verified content of `url`, retrying transient failures until `cancelled`."""
    previous_hash = None
    for backoff_seconds in [*BACKOFF_SECONDS, None]:
        retry_after_seconds = 0.0
        try:
            response = session.get(url, timeout=TIMEOUT_SECONDS)
            response.raise_for_status()
        except requests.HTTPError:
            reason = f"HTTP {response.status_code} {response.reason}"
            retry_after_seconds = _parse_retry_after(response)
            if retry_after_seconds:
                reason += f", Retry-After {retry_after_seconds:.0f} s"
            # GitHub reports its rate limit as 403 with Retry-After.
            is_transient = response.status_code in TRANSIENT_STATUSES or retry_after_seconds > 0
        except requests.RequestException as error:
            reason = f"{type(error).__name__}: {error}"
            is_certificate_error = "CERTIFICATE_VERIFY_FAILED" in reason
            is_transient = isinstance(error, TRANSIENT_ERRORS) and not is_certificate_error
        else:
            actual_hash = hashlib.sha256(response.content).hexdigest()
            if actual_hash == expected_hash:
                return response.content
            reason = CHECKSUM_MISMATCH
            # Without Content-Length, a truncated body looks like a changed file, until it repeats.
            is_transient = actual_hash != previous_hash
            previous_hash = actual_hash
        if (
            not is_transient
            or backoff_seconds is None
            or retry_after_seconds > MAX_RETRY_AFTER_SECONDS
            or cancelled.wait(max(backoff_seconds, retry_after_seconds))
        ):
            break
    raise _build_error(url, reason)


def _parse_retry_after(response: requests.Response) -> float:
    """Return the delay in seconds that the response requests as a number or a date, or 0."""
    with suppress(KeyError, InvalidHeader):
        return Retry().parse_retry_after(response.headers["Retry-After"])
    return 0


def _build_error(source: str, reason: str) -> FishlibError:
    message = (
        f"cannot fetch {source} ({reason}). Run the command again to continue, or set "
        "FISHLIB_MIRROR to a directory or URL that holds <set>/<file>."
    )
    return FishlibError(re.sub(r"://[^/\s]*@", "://", message))  # omits a mirror's credentials
