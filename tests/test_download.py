"""Downloads and the resized cache, against a server on loopback."""

import hashlib
import shutil
import socket
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fishlib import files, versions
from fishlib.errors import FishlibError
from study.datasets import download
from study.datasets.download import fetch_files
from study.datasets.loading import load_dataset
from study.datasets.manifest import read_manifest
from study.datasets.survey import survey_dataset

FAULTY_FILE = "vidéo a_3.jpg"


class FaultInjectingHandler(BaseHTTPRequestHandler):
    """Serves `server.root`. Each request for `FAULTY_FILE` consumes one of `server.faults`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path = self.server.root / unquote(self.path).lstrip("/")
        self.server.client_ports.add(self.client_address[1])
        fault = None
        if path.name == FAULTY_FILE:
            self.server.request_times.append(time.time())
            fault = self.server.faults.pop(0) if self.server.faults else None
        content = path.read_bytes()
        status, headers = fault if isinstance(fault, tuple) else (200, {})
        self.close_connection = isinstance(fault, str)
        if fault == "disconnect":
            return
        self.send_response(status)
        if fault != "truncate without length":
            self.send_header("Content-Length", str(len(content)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[:100] if self.close_connection else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve `tank`, a data set of ten images, with its manifest and an empty cache."""
    directory = tmp_path / "public" / "tank"
    directory.mkdir(parents=True)
    for index in range(10):
        Image.new("RGB", (200, 100), (index, 90, 200)).save(directory / f"vidéo a_{index}.jpg")
        (directory / f"vidéo a_{index}.txt").write_text("0 0.5 0.5 0.1 0.4\n" if index % 2 else "")
    server = ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingHandler)
    server.root = directory.parent
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.contents = read_files(directory)
    server.faults = []
    server.request_times = []
    server.client_ports = set()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    manifest_directory = tmp_path / "data_manifest" / "tank"
    manifest_directory.mkdir(parents=True)
    rows = [
        (name, hashlib.sha256(content).hexdigest(), f"{server.url}/tank/{quote(name)}")
        for name, content in server.contents.items()
    ]
    pd.DataFrame(rows, columns=["file", "sha256", "url"]).to_csv(manifest_directory / "files.csv")
    (manifest_directory / "set.yaml").write_text(
        "{kind: yolo_detection, description: a, source: b, licence: c, credit: d, classes: [fry],"
        " settings: {groups: {'(.+)_': '\\1'}, split: by time}}"
    )
    monkeypatch.setattr(files, "MANIFESTS", manifest_directory.parent)
    monkeypatch.setattr(download, "BACKOFF_SECONDS", (0.02, 0.04, 0.08))
    monkeypatch.setenv("FISHLIB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("FISHLIB_MIRROR")
    yield server
    server.shutdown()
    server.server_close()


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def fetch_contents():
    return read_files(fetch_files(read_manifest("tank")))


def test_download_reuses_connections(server, monkeypatch):
    monkeypatch.setattr(download, "WORKER_COUNT", 2)
    assert fetch_contents() == server.contents
    assert len(server.client_ports) <= 2


@pytest.mark.parametrize("form", ["directory", "file URL", "localhost file URL", "HTTP URL"])
def test_mirror_replaces_the_source(form, server, monkeypatch):
    directory = server.root / "my mirror"
    directory.mkdir()
    (server.root / "tank").rename(directory / "tank")
    mirrors = {
        "directory": str(directory),
        "file URL": directory.as_uri(),
        "localhost file URL": directory.as_uri().replace("file://", "file://localhost"),
        "HTTP URL": f"{server.url}/my%20mirror/",
    }
    monkeypatch.setenv("FISHLIB_MIRROR", mirrors[form])
    assert fetch_contents() == server.contents


@pytest.mark.parametrize(
    "faults",
    [
        [(429, {})],
        [(503, {"Retry-After": "soon"})],
        ["truncate"],
        ["truncate without length"],
        ["disconnect"],
        [(502, {}), "truncate", (500, {})],
    ],
    ids=str,
)
def test_transient_failure_is_retried_with_backoff(faults, server):
    server.faults += faults
    assert fetch_contents() == server.contents
    delays = np.diff(server.request_times)
    assert len(delays) == len(faults)
    assert (delays >= download.BACKOFF_SECONDS[: len(faults)]).all()


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (403, "seconds"), (503, "date")])
def test_retry_waits_for_retry_after(status, form, server):
    retry_time = int(time.time()) + 2
    header = "1" if form == "seconds" else formatdate(retry_time, usegmt=True)
    server.faults.append((status, {"Retry-After": header}))
    assert fetch_contents() == server.contents
    first_time, second_time = server.request_times
    assert second_time >= (first_time + 1 if form == "seconds" else retry_time)


@pytest.mark.parametrize(
    ("fault", "expected_message", "expected_request_count"),
    [
        ((404, {}), "HTTP 404 Not Found", 1),
        ((503, {}), "HTTP 503 Service Unavailable", 4),
        ((429, {"Retry-After": "3600"}), "HTTP 429 Too Many Requests, Retry-After 3600 s", 1),
        ("truncate", "IncompleteRead", 4),
        ("truncate without length", "checksum in the manifest", 2),
    ],
)
def test_persistent_failure_names_its_cause_and_keeps_no_partial_file(
    fault, expected_message, expected_request_count, server, tmp_path
):
    server.faults += [fault] * 10
    with pytest.raises(FishlibError, match=expected_message):
        fetch_contents()
    assert len(server.request_times) == expected_request_count
    cached_contents = read_files(tmp_path / "cache")
    assert FAULTY_FILE not in cached_contents
    assert cached_contents.items() <= server.contents.items()


def test_refused_connection_is_reported_without_credentials(server, monkeypatch):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        port = unlistening_socket.getsockname()[1]
        monkeypatch.setenv("FISHLIB_MIRROR", f"http://user:secret@127.0.0.1:{port}")
        with pytest.raises(FishlibError, match=r"ConnectionError.*FISHLIB_MIRROR") as error:
            fetch_contents()
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(("content", "expected_message"), [(None, "No such"), (b"a", "checksum")])
def test_bad_mirror_file_is_an_error(content, expected_message, server, monkeypatch):
    path = server.root / "tank" / FAULTY_FILE
    path.unlink()
    if content:
        path.write_bytes(content)
    monkeypatch.setenv("FISHLIB_MIRROR", str(server.root))
    with pytest.raises(FishlibError, match=expected_message):
        fetch_contents()


def test_only_a_corrupt_cached_file_is_downloaded_again(server):
    directory = fetch_files(read_manifest("tank"))
    fetch_files(read_manifest("tank"))
    assert len(server.request_times) == 1
    (directory / FAULTY_FILE).write_bytes(b"corrupt")
    assert fetch_contents() == server.contents


def test_resized_cache_is_used_until_the_data_version_changes(server, tmp_path, monkeypatch):
    survey_dataset(read_manifest("tank"))
    load_dataset("tank", 50)
    shutil.rmtree(tmp_path / "cache" / "files")
    server.request_times.clear()
    splits = load_dataset("tank", 50).splits
    assert not server.request_times
    assert [len(splits[name]) for name in ("train", "val", "test")] == [7, 1, 2]
    sample = splits["test"][-1]
    assert (sample.name, sample.group) == ("vidéo a_9.jpg", "vidéo a")
    assert sample.image.shape == (25, 50, 3)
    np.testing.assert_allclose(sample.boxes, [[22.5, 7.5, 27.5, 17.5]], rtol=1e-5)

    monkeypatch.setitem(versions.VERSIONS, "data/yolo_detection", 1000)
    load_dataset("tank", 50)
    assert len(server.request_times) == 1
