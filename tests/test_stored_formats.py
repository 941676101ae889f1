"""Each `format_<n>` directory holds files as that release wrote them. Never rewrite one."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from stored_formats import use_format_1_checkout

import fishlib
from fishlib import versions
from fishlib.errors import FishlibError
from fishlib.inference.torch_backend import TorchBackend
from fishlib.metrics import compute_scores
from fishlib.migrations import migrate_settings
from fishlib.models import card
from fishlib.provenance import hash_file
from fishlib.training import records
from study.datasets.loading import load_dataset
from study.experiments.training import train_study_run
from study.synthetic.fixed_scenes import render_fry_scenes

FORMAT_DIRECTORIES = sorted(Path(__file__).parent.glob("format_*"))
FORMAT_1 = FORMAT_DIRECTORIES[0]
CURRENT_FORMAT = FORMAT_DIRECTORIES[records.FORMAT_VERSION - 1]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    use_format_1_checkout(tmp_path, monkeypatch)
    return tmp_path


@pytest.fixture
def expected(checkout):
    return json.loads((checkout / "expected.json").read_bytes())


def read_record_fields(directory):
    return json.loads((directory / records.RECORD_FILE).read_bytes())


def open_record(directory, fields):
    (directory / records.RECORD_FILE).write_text(json.dumps(fields))
    return records.Run(directory).record


def read_epoch_seconds(run_directory):
    """Return the durations in the run's checkpoint, which only a resumed run can reproduce."""
    with safe_open(run_directory / "final.checkpoint", "np") as checkpoint:
        history = json.loads(checkpoint.metadata()["notes"])["history"]
    return [epoch["seconds"] for epoch in history["epochs"]]


def test_every_format_version_has_fixtures():
    newest_version = max(card.FORMAT_VERSION, records.FORMAT_VERSION)
    expected_names = [f"format_{index + 1}" for index in range(newest_version)]
    assert [directory.name for directory in FORMAT_DIRECTORIES] == expected_names


@pytest.mark.parametrize("source", ["study", "train"])
def test_finished_run_reproduces_its_scores(source, checkout):
    run = records.Run(FORMAT_1 if source == "study" else checkout / "finished")
    assert hash_file(run.directory / card.WEIGHTS_FILE) == run.record["weights_sha256"]
    assert len(run.read_log()) == run.record["settings"]["epochs"]
    assert fishlib.load(run.directory).threshold == run.record["threshold"]
    for split in "val", "test":
        scores = compute_scores(run.read_results(split), run.record["threshold"])
        assert scores == pytest.approx(run.record["scores"][split])


def test_embedded_int8_graph_and_weights_reproduce_the_stored_count():
    predictor = fishlib.load(FORMAT_1)
    expected_count = len(records.Run(FORMAT_1).read_scene_predictions()[1])
    for network in predictor.network, TorchBackend(predictor.model):
        prediction = network.predict_image(render_fry_scenes()[1].image, predictor.threshold)
        assert len(prediction) == pytest.approx(expected_count, rel=0.05)


@pytest.mark.parametrize(
    "file_name",
    [
        *(f"{name}.safetensors" for name in ("frynet", "lesionnet", "yolo_fc_n", "fdmnet")),
        "frynet.onnx",
    ],
)
def test_weights_predict_the_recorded_values(file_name, checkout, expected):
    recorded = expected["predictions"][file_name]
    predictor = fishlib.load(
        checkout / "weights" / file_name, size=recorded["size"], threshold=0.001, device="cpu"
    )
    prediction = predictor(checkout / recorded["image"])
    assert predictor.card.classes == recorded["classes"]
    assert prediction.labels[:3].tolist() == recorded["labels"]
    np.testing.assert_allclose(prediction.scores[:3], recorded["scores"], rtol=2e-3)
    np.testing.assert_allclose(prediction.boxes[:3], recorded["boxes"], atol=0.05)
    if "mask_areas" in recorded:
        mask_areas = np.bincount(prediction.mask.ravel(), minlength=4)
        np.testing.assert_allclose(mask_areas, recorded["mask_areas"], atol=10)


def test_manifest_loads_its_splits_and_boxes(checkout):
    splits = load_dataset("tank", 48).splits
    assert {name: len(samples) for name, samples in splits.items()} == {
        "train": 14,
        "val": 2,
        "test": 4,
    }
    labels = np.loadtxt(checkout / "mirror" / "tank" / "tub_19.txt")
    boxes = splits["test"][-1].boxes
    np.testing.assert_allclose((boxes[:, :2] + boxes[:, 2:]) / 2, 48 * labels[:, 1:3], atol=0.01)


@pytest.mark.parametrize("source", ["study", "train"])
def test_interrupted_run_resumes(source, checkout, expected, monkeypatch):
    monkeypatch.setattr(versions, "VERSIONS", {})  # as in format 1
    run_directory = checkout / ("results/quick/runs/narrow" if source == "study" else "interrupted")
    stored_seconds = read_epoch_seconds(run_directory)
    if source == "study":
        train_study_run("quick", "narrow", "cpu")
    else:
        input_directory = checkout / "mirror" / "tank"
        (run_directory / "notes.checkpoint").write_text("a user's file")
        fishlib.train(input_directory, run_directory, minutes=1, scratch=True, device="cpu")
        assert (run_directory / "notes.checkpoint").read_text() == "a user's file"
    log = records.Run(run_directory).read_log()
    np.testing.assert_allclose(log.seconds[:-1], stored_seconds, rtol=1e-3)
    np.testing.assert_allclose(log.loss_detect, expected["logs"][source], rtol=0.02)
    assert not (run_directory / "final.checkpoint").exists()


@pytest.mark.parametrize("change", ["setting", "version"])
def test_interrupted_study_run_restarts_after_a_change(change, checkout, monkeypatch):
    run_directory = checkout / "results/quick/runs/narrow"
    stored_seconds = read_epoch_seconds(run_directory)
    if change == "setting":
        params_path = checkout / "params.yaml"
        params_path.write_text(params_path.read_text().replace("0.005", "0.004"))
    else:
        monkeypatch.setitem(versions.VERSIONS, "training", 1000)
    train_study_run("quick", "narrow", "cpu")
    assert not np.allclose(records.Run(run_directory).read_log().seconds[:-1], stored_seconds, 1e-3)


# Each later key set of format 1 added the last of the keys that are absent here.
@pytest.mark.parametrize(
    "absent_keys",
    [
        ["scores_at_other_sizes", "exported_forms", "plan"],
        ["scores_at_other_sizes", "exported_forms"],
        ["scores_at_other_sizes"],
        [],
    ],
)
@pytest.mark.parametrize("absent_settings", [["turns", "export", "random_split"], []])
def test_format_1_key_sets_migrate_to_the_schema(absent_keys, absent_settings, checkout):
    original = read_record_fields(checkout / "finished")
    fields = {key: value for key, value in original.items() if key not in absent_keys}
    fields["settings"] = {
        name: value for name, value in original["settings"].items() if name not in absent_settings
    }
    record = open_record(checkout, fields)
    assert record.keys() == records.RunRecord.model_fields.keys()
    assert (record["format_version"], record["versions"]) == (records.FORMAT_VERSION, {})
    assert record["plan"] == fields.get("plan")
    assert record["settings"]["sampling_weight"] == 1
    assert record["settings"]["augmentation"]["object_crop_probability"] == 0.5
    assert record["median_count_baseline"] == original["constant_guess"]
    assert record["scores"] == original["scores"]


@pytest.mark.parametrize("directory", FORMAT_DIRECTORIES[1:], ids=lambda path: path.name)
def test_later_record_keeps_its_values(directory):
    """Each of these is the record of `fishlib study train quick lesions_fdmnet_seed7`."""
    fields = read_record_fields(directory)
    record = records.Run(directory).record
    assert record["settings"]["initial_task_variances"] == {"detect": 10.689, "segment": 0.17}
    assert record["settings"]["threshold_objective"] == "f1"
    for key in "plan", "versions", "threshold", "scores":
        assert record[key] == fields[key]


def test_settings_migration_reaches_list_items_but_not_model_options():
    stored = {"rehearse": [{"data": "a", "turns": 2}], "options": {"focus": True}}
    assert migrate_settings(stored) == {
        "auxiliary_datasets": [{"data": "a", "sampling_weight": 2}],
        "options": {"focus": True},
    }


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"treshold": 0.5}, "treshold: Extra inputs"),
        ({"threshold": "0.5"}, "threshold: Input should be a valid number"),
        ({"settings": {"model": "frynet"}}, "settings.data: Field required"),
        ({"format_version": 1000, "new_key": 1}, "newer fishlib"),
        ({"format_version": "2"}, "integer format_version"),
    ],
)
def test_invalid_record_is_rejected_by_field(overrides, expected_message, tmp_path):
    with pytest.raises(FishlibError, match=expected_message):
        open_record(tmp_path, read_record_fields(CURRENT_FORMAT) | overrides)


def test_record_without_a_required_key_is_rejected(tmp_path):
    fields = read_record_fields(CURRENT_FORMAT)
    del fields["export_scores"]
    with pytest.raises(FishlibError, match="export_scores: Field required"):
        open_record(tmp_path, fields)
