"""The built wheel, unpacked and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import metadata, requires

import pytest
from packaging.requirements import Requirement
from PIL import Image

import fishlib
from fishlib.files import ROOT
from fishlib.training.records import Run
from study.synthetic.example_dataset import write_example_dataset
from study.synthetic.fixed_scenes import render_fry_scenes, render_lesion_scenes

# An editable install puts the checkout on sys.path, so the study is made unimportable.
LAUNCHER = "import sys; sys.modules['study'] = None; from fishlib.cli import main; main()"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source_directory = tmp_path_factory.mktemp("source")
    for name in "fishlib", "study":
        shutil.copytree(ROOT / name, source_directory / name)
    for name in "pyproject.toml", "LICENSE":
        shutil.copy(ROOT / name, source_directory)
    script = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=source_directory, check=True, capture_output=True)
    with zipfile.ZipFile(next(source_directory.glob("*.whl"))) as archive:
        yield archive


@pytest.fixture
def run_command(wheel, tmp_path):
    """Return a function that runs the wheel's `fishlib` in `tmp_path`, and returns its output."""
    wheel.extractall(tmp_path / "site")

    def run(arguments, expected_exit_code=0):
        process = subprocess.run(
            [sys.executable, "-c", LAUNCHER, *arguments.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
            capture_output=True,
            text=True,
        )
        assert process.returncode == expected_exit_code, process.stderr
        return process.stderr if expected_exit_code else process.stdout

    return run


def test_wheel_holds_only_the_library(wheel):
    names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    assert {name.partition("/")[0] for name in names} == {"fishlib"}
    analysis_modules = {name.rpartition("/")[2] for name in names if "/analysis/" in name}
    assert analysis_modules == {"__init__.py", "complexity.py", "gradcam.py"}
    assert not [name for name in names if name.endswith((".csv", ".ipynb"))]


def test_wheel_counts_and_diagnoses(run_command, tmp_path):
    scene = render_fry_scenes()[0]
    Image.fromarray(scene.image).save(tmp_path / "tray.png")
    Image.fromarray(render_lesion_scenes()[0].image).save(tmp_path / "fish.jpg")
    _, count, status = run_command("count tray.png --out counted").splitlines()[1].split(",")
    assert (int(count), status) == (pytest.approx(len(scene.boxes), abs=3), "ok")
    assert "fish.jpg,red,ok" in run_command("diagnose fish.jpg --out diagnosed")
    assert "fish.jpg" in (tmp_path / "diagnosed" / "report.html").read_text("utf-8")


def test_wheel_audits_trains_and_exports(run_command, tmp_path):
    write_example_dataset(tmp_path / "labelled", 10, (128, 128))
    audit = json.loads(run_command("audit labelled --json"))
    assert (audit["images"], audit["classes"]) == (10, ["fry"])

    run_command("train labelled --out run --minutes 0.02")
    run = Run(tmp_path / "run")
    assert run.record["commit"] == "unknown"  # the wheel ran, and not the checkout
    assert run.record["scores"]["test"]["ap50"] > 0.1
    for name in "data/images.csv", "scenes.npz", "curves.png", "confusion.png", "worst.png":
        assert (run.directory / name).stat().st_size

    run_command("export run --out model.onnx")
    assert fishlib.load(tmp_path / "model.onnx").threshold == run.record["threshold"]


def test_study_command_needs_a_checkout(run_command):
    assert "needs a checkout" in run_command("study plan cpu", expected_exit_code=1)


def test_plain_install_brings_no_jupyter_dvc_or_agpl_package():
    pending = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = set()
    while pending:
        requirement = Requirement(pending.pop())
        applies = not requirement.marker or requirement.marker.evaluate()
        if applies and requirement.name not in names:
            names.add(requirement.name)
            pending += requires(requirement.name) or []
    assert "sympy" in names  # an indirect dependency
    for name in names:
        fields = metadata(name)
        licence_lines = [fields.get("License-Expression", ""), *fields.get_all("Classifier", [])]
        assert not name.lower().startswith(("jupyter", "ipy", "dvc"))
        assert not any("AGPL" in line for line in licence_lines), name
