import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fishlib.data.file_discovery import identify_directory
from fishlib.errors import FishlibError
from fishlib.files import open_atomic_writer, remove_partial_files, write_atomically
from fishlib.outputs import JOURNAL_NAME, InputIdentity, OutputGuard
from fishlib.system import get_available_core_count

SUFFIXES = (".csv", ".jpg")


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in "mon", "tue":
        write_atomically(Path(day, "a"), b"JPG" + day.encode() * 1000)


def claim_outputs(source="mon/a", prefix="out/a", overwrite=False, command="count"):
    guard = OutputGuard(command, overwrite)
    return guard.claim(Path(prefix), Path(source), SUFFIXES, is_readable)


def is_readable(path):
    return path.stat().st_size == 3003


def write_outputs(content=b"monday", **options):
    with claim_outputs(**options) as claim:
        for suffix in SUFFIXES:
            claim.write(content, suffix)


def read_outputs(directory="out"):
    paths = [path for path in Path(directory).iterdir() if path.name != JOURNAL_NAME]
    return {path.name: path.read_bytes() for path in paths}


def test_claim_creates_nothing():
    claim_outputs()
    assert not Path("out").exists()


def test_same_input_replaces_outputs_through_any_path(tmp_path):
    write_outputs()
    write_outputs(b"second", source="tue/../mon/a", prefix=tmp_path / "out/a")
    Path("mon").rename("renamed")
    shutil.copytree("out", "elsewhere/copy")
    write_outputs(b"third", source="renamed/a", prefix="elsewhere/copy/a")
    assert read_outputs() == {"a.csv": b"second", "a.jpg": b"second"}
    assert read_outputs("elsewhere/copy") == {"a.csv": b"third", "a.jpg": b"third"}


def test_identical_rerun_does_not_grow_journal():
    write_outputs()
    journal = Path("out", JOURNAL_NAME).read_bytes()
    write_outputs()
    assert Path("out", JOURNAL_NAME).read_bytes() == journal


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda: None, {"source": "tue/a"}, "wrote it for mon.a"),
        (lambda: None, {"command": "diagnose"}, "`fishlib count` wrote it"),
        (lambda: shutil.copy("tue/a", "mon/a"), {}, "content has changed"),
        (lambda: Path("mon/a").write_bytes(Path("tue/a").read_bytes()[:2000]), {}, "has changed"),
        (lambda: Path("mon/a").unlink(), {}, "has changed"),
        (lambda: Path("out/a.jpg").write_bytes(b"edited"), {}, "edited"),
        (lambda: Path("out", JOURNAL_NAME).unlink(), {}, "no record"),
    ],
)
def test_other_files_are_replaced_only_with_overwrite(change, options, reason):
    write_outputs()
    change()
    before = read_outputs()
    with pytest.raises(FishlibError, match=f"{reason}.*--overwrite"):
        claim_outputs(**options)
    assert read_outputs() == before
    write_outputs(b"new", overwrite=True, **options)
    write_outputs(b"newer", **options)
    assert read_outputs() == {"a.csv": b"newer", "a.jpg": b"newer"}


@pytest.mark.parametrize("damage", [lambda b: b[:2000], lambda b: b"", lambda b: b"junk" * 999])
def test_failure_on_damaged_input_removes_its_outputs(damage):
    write_outputs()
    Path("mon/a").write_bytes(damage(Path("mon/a").read_bytes()))
    claim = claim_outputs()
    with pytest.raises(ValueError, match="damaged"), claim:
        raise ValueError("damaged")
    assert read_outputs() == {}


def test_exit_removes_unwritten_outputs_except_after_interrupt():
    write_outputs()
    with pytest.raises(KeyboardInterrupt), claim_outputs():
        raise KeyboardInterrupt
    assert len(read_outputs()) == 2
    with claim_outputs() as claim:
        claim.write(b"new", ".csv")
    assert read_outputs() == {"a.csv": b"new"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_file_that_appears_after_claim_is_kept(overwrite):
    """A concurrent run causes this, and so do two names on a case-insensitive file system."""
    late_claim = claim_outputs("tue/a", overwrite=overwrite)
    same_input_claim = claim_outputs()
    write_outputs()
    with pytest.raises(FishlibError, match=r"wrote it for mon.a"), late_claim:
        late_claim.write(b"tuesday", ".csv")
    assert read_outputs() == {"a.csv": b"monday", "a.jpg": b"monday"}
    same_input_claim.write(b"again", ".csv")
    assert read_outputs()["a.csv"] == b"again"


def test_incomplete_journal_line_does_not_affect_other_records():
    write_outputs()
    with Path("out", JOURNAL_NAME).open("ab") as file:
        file.write(b'\n["0123", "cou')
    write_outputs(b"tuesday", source="tue/a", prefix="out/b")
    write_outputs(b"1")
    write_outputs(b"2", source="tue/a", prefix="out/b")
    assert read_outputs() == {"a.csv": b"1", "a.jpg": b"1", "b.csv": b"2", "b.jpg": b"2"}


@pytest.mark.parametrize(
    ("directory", "digests", "is_same_input"),
    [
        ("tue", "abcde", True),
        ("tue", "abc", False),
        ("mon", "abx", True),
        ("mon", "axyz", False),
    ],
)
def test_file_set_may_grow_or_shrink_by_half(directory, digests, is_same_input):
    report = Path("report")
    OutputGuard("diagnose").claim(report, InputIdentity([Path("mon")], "abcd")).write(b"old")
    identity = InputIdentity([Path(directory)], digests)
    if is_same_input:
        OutputGuard("diagnose").claim(report, identity).write(b"new")
        assert report.read_bytes() == b"new"
    else:
        with pytest.raises(FishlibError, match="refusing to overwrite report"):
            OutputGuard("diagnose").claim(report, identity)


def test_directory_identity_ignores_labels():
    Path("mon/b.jpg").write_bytes(b"image")
    before = identify_directory(Path("mon"))
    Path("mon/b.txt").write_text("0 .5 .5 .1 .1")
    assert identify_directory(Path("mon")) == before
    assert before.digests == ["b.jpg:5"]


def test_rerun_removes_partial_file_of_killed_process():
    code = (
        "import os, pathlib, fishlib.files\n"
        "with fishlib.files.open_atomic_writer(pathlib.Path('out/a.csv')): os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert len(read_outputs()) == 1
    Path("out/.notes.partial").write_bytes(b"user data")
    write_outputs()
    assert set(read_outputs()) == {"a.csv", "a.jpg", ".notes.partial"}


def test_partial_file_of_live_writer_is_kept():
    with open_atomic_writer(Path("out/a")) as file:
        file.write(b"content")
        remove_partial_files(Path("out"))
    assert read_outputs() == {"a": b"content"}


def test_full_disk_keeps_old_file_and_names_it(monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(Path("out/a"), b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space") as raised:
        write_atomically(Path("out/a"), b"new")
    assert Path(raised.value.filename) == Path("out/a")
    assert read_outputs() == {"a": b"old"}


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity interface")
def test_core_count_follows_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert get_available_core_count() == 1
    finally:
        os.sched_setaffinity(0, cores)
    assert get_available_core_count() == len(cores)
