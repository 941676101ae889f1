import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image

from fishlib.data import contact_sheet
from fishlib.data.audit import audit
from fishlib.data.dataset_split import split_dataset
from fishlib.data.drawing import get_class_colour
from fishlib.data.readers.folder import read_folder
from fishlib.errors import FishlibError

FRY_ROW = "0 0.5 0.5 0.25 0.125\n"
LARVA_ROW = "1 0.25 0.25 0.125 0.125\n"


def write_image(root, name, seed, rows=FRY_ROW, orientation=1):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    noise = np.random.default_rng(seed).integers(0, 256, (16, 16), np.uint8)
    Image.fromarray(noise).resize((64, 64)).save(path, exif=exif)
    if rows is not None:
        path.with_suffix(".txt").write_text(rows)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "classes.txt").write_text("fry\nlarva\n")
    for seed, name in enumerate("abcde"):
        write_image(tmp_path, f"train/{name}.jpg", seed)
    write_image(tmp_path, "train/empty.jpg", 10, "")
    write_image(tmp_path, "train/forgotten.jpg", 11, None)
    write_image(tmp_path, "train/turned.jpg", 12, orientation=6)
    write_image(tmp_path, "val/over.jpg", 13, LARVA_ROW + "0 0.95 0.5 0.125 0.125\n")
    write_image(tmp_path, "test/again.jpg", 0)
    return tmp_path


def test_audit_reports_totals_classes_and_problems(directory):
    report = audit(directory)
    summary = json.loads(json.dumps(report.as_dict()))
    assert (summary["images"], summary["objects"], summary["negatives"]) == (10, 9, 1)
    assert summary["classes"] == ["fry", "larva"] and report.usable
    assert summary["per_class"]["fry"]["objects"] == 8
    assert summary["per_class"]["fry"]["side"]["median"] == 16
    actual = [
        (problem["file"], problem["line"], problem["message"].split()[0])
        for problem in summary["problems"]
    ]
    assert actual[0][:2] == ("val/over.txt", 2)
    assert actual[1:] == [
        ("test/again.jpg", None, "leak:"),
        ("test/again.jpg", None, "duplicate:"),
        ("train/forgotten.jpg", None, "unlabelled;"),
    ]
    assert all(str(problem) in report.text() for problem in report.problems)


def test_audit_split_equals_training_split(directory):
    split = split_dataset(read_folder(directory), 3)
    report = audit(directory, 3)
    assert report.split == dict(split.table.split.value_counts())
    assert all(note in report.text() for note in split.notes)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [([], "no labelled image"), ([FRY_ROW, FRY_ROW], "at least 3"), (["0 30 30 9 9"] * 4, "pixel")],
)
def test_unusable_dataset_is_reported(tmp_path, rows, cause):
    for seed, text in enumerate(rows):
        write_image(tmp_path, f"{seed}.jpg", seed, text)
    report = audit(tmp_path)
    assert not report.usable and cause in report.problems[0].message
    assert "ERROR" in report.text() and report.sheet().width


def test_truncated_image_is_reported_and_sheet_is_drawn(directory):
    path = directory / "train/b.jpg"
    path.write_bytes(path.read_bytes()[:-200])
    report = audit(directory)
    assert "train/b.jpg: cannot be read" in report.text()
    assert sum(report.split.values()) == 8 and report.sheet().width


def test_sheet_draws_labels_and_orders_problems_first(directory, monkeypatch):
    pixels = np.asarray(audit(directory).sheet())[
        contact_sheet.TILE_SIZE // 8 :
    ]  # below the legend
    assert all((pixels == get_class_colour(label)).all(2).sum() > 100 for label in (0, 1))

    for seed in range(50):
        write_image(directory, f"train/{seed}.jpg", 100 + seed)
    drawn_images = []
    draw_tile = contact_sheet._draw_tile
    monkeypatch.setattr(
        contact_sheet,
        "_draw_tile",
        lambda *arguments: drawn_images.append(arguments[0]) or draw_tile(*arguments),
    )
    audit(directory).sheet()
    expected = ["val/over.jpg", "test/again.jpg", "train/forgotten.jpg", "train/turned.jpg"]
    assert [image.name for image in drawn_images[:4]] == expected and len(drawn_images) == 36


def test_default_sheet_path_is_outside_dataset(directory, tmp_path_factory, monkeypatch):
    report = audit(directory)
    outside = tmp_path_factory.mktemp("outside")
    monkeypatch.setattr("tempfile.tempdir", str(outside))
    monkeypatch.chdir(directory)
    assert report.save_sheet().is_relative_to(outside)
    monkeypatch.chdir(outside)
    assert report.save_sheet().samefile(outside / f"{directory.name}.audit.overlay.jpg")
    assert report.save_sheet(outside / "sheet.png").read_bytes().startswith(b"\x89PNG")


def test_sheet_replaces_only_earlier_sheet_of_same_dataset(directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "sheet.jpg"
    path.write_bytes(b"user data")
    report = audit(directory)
    with pytest.raises(FishlibError, match="refusing to overwrite"):
        report.save_sheet(path)
    assert path.read_bytes() == b"user data"

    first_sheet = report.save_sheet(str(path), overwrite=True).read_bytes()
    (directory / "train/a.txt").write_text(LARVA_ROW)
    assert audit(directory).save_sheet(path).read_bytes() != first_sheet

    other_directory = tmp_path_factory.mktemp("other")
    write_image(other_directory, "z.jpg", 99)
    with pytest.raises(FishlibError, match="refusing to overwrite"):
        audit(other_directory).save_sheet(path)


def test_sheet_never_replaces_dataset_file(directory):
    with pytest.raises(FishlibError, match="in the audited directory"):
        audit(directory).save_sheet(directory / "train/a.jpg", overwrite=True)


def test_sheet_shows_indices_for_unrenderable_class_names(directory):
    def draw_sheet(names):
        (directory / "classes.txt").write_text(names, "utf-8")
        report = audit(directory)
        return contact_sheet.draw_contact_sheet(report.dataset, []), report.text()

    sheet, text = draw_sheet("虾\n鱼")
    assert "[0] 虾" in text and "[1] 鱼" in text
    assert sheet == draw_sheet("class 0\nclass 1")[0]


@pytest.mark.parametrize(
    ("row", "model"), [(LARVA_ROW, "frynet"), ("1 .1 .1 .6 .2 .2 .6", "lesionnet")]
)
def test_audit_names_default_model(directory, row, model):
    (directory / "train/a.txt").write_text(row)
    report = audit(directory)
    assert report.as_dict()["model"] == model
    assert f"`fishlib train` will choose {model}" in report.text()


def test_notebook_display_escapes_html(directory):
    (directory / "classes.txt").write_text("<b>\nlarva\n")
    page = audit(directory)._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<img" in page


def test_audit_is_read_only_and_imports_no_torch_or_matplotlib(directory):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}

    before = get_modification_times()
    code = "import sys; from fishlib.data.audit import audit; audit(sys.argv[1])._repr_html_()"
    command = [sys.executable, "-c", f"{code}; print(*sys.modules)", directory]
    assert not {"torch", "matplotlib", "seaborn"} & set(
        subprocess.check_output(command, text=True).split()
    )
    assert get_modification_times() == before
