"""End-to-end throughput, start-up time and peak memory of fishlib and the peer's fastest exports.

Run it on an idle machine, after peer.py and peer_export.py: python benchmarks/versus.py
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import pandas as pd
from peer import MAX_DETECTIONS, PEERS
from peer_export import get_export_path, get_input_shape
from PIL import Image
from timing import RESULTS_DIRECTORY, measure_process, measure_seconds, save_benchmark

import fishlib
from fishlib.inference.counting import count_files
from fishlib.inference.diagnosis import diagnose_images
from fishlib.inference.predictor import Predictor
from study.datasets.download import fetch_files
from study.datasets.loading import load_dataset
from study.datasets.manifest import read_manifest
from study.measurements.video.trials import write_video
from study.results import Study
from study.synthetic.fry.channel_video import VideoConditions, render_frames, simulate_trajectories

ROUND_COUNT = 3
VIDEO_CONDITIONS = VideoConditions(density=20, speed=10, seconds=15)
COUNTING_LINE = (0, 640, 720, 640)
# The shortest program that counts with the peer, so that its start-up time includes nothing else.
PEER_SCRIPT = """
import json, sys
from ultralytics import YOLO
model = YOLO(sys.argv[1], task="detect")
for result in model(sys.argv[2], stream=True, **json.loads(sys.argv[3])):
    print(len(result))
"""

# Functions that process one directory or video, by the result file's (model, form) columns.
Jobs = dict[tuple[str, str], Callable[[Path], object]]


def write_test_images(directory: Path, dataset_name: str, size: int, copy_count: int) -> Path:
    """Write `copy_count` copies of a test split as JPEGs of `size` pixels; return `directory`."""
    directory.mkdir()
    samples = list(load_dataset(dataset_name, size).splits["test"])
    for index, sample in enumerate(samples * copy_count):
        Image.fromarray(sample.image).save(directory / f"{index}.jpg", quality=90)
    return directory


def write_4k_images(directory: Path, copy_count: int) -> Path:
    """Write `copy_count` copies of the 4K test files of fry-trays; return `directory`."""
    directory.mkdir()
    manifest = read_manifest("fry-trays")
    image_names = manifest.read_table("images").query("split == 'test' and height == 3840").image
    source_directory = fetch_files(manifest, image_names)
    for index, image_name in enumerate(list(image_names) * copy_count):
        shutil.copyfile(source_directory / image_name, directory / f"{index}.jpg")
    return directory


def write_channel_video(path: Path) -> Path:
    """Write a rendered 720p video of `VIDEO_CONDITIONS`; return `path`."""
    rng = np.random.default_rng(0)
    trajectories = simulate_trajectories(rng, VIDEO_CONDITIONS)
    frames = render_frames(rng, trajectories, VIDEO_CONDITIONS, height=1280)
    write_video(path, frames, VIDEO_CONDITIONS.fps)
    return path


def list_int8_exports(peer_name: str) -> dict[str, tuple[Path, dict]]:
    """Return the path and prediction options of each int8 export; latency.py times the others."""
    peer = PEERS[peer_name]
    scores = pd.read_csv(RESULTS_DIRECTORY / f"peer_{peer_name}.csv")
    options = {"imgsz": get_input_shape(peer), "max_det": MAX_DETECTIONS, "verbose": False}
    return {
        row.form: (
            get_export_path(peer, row.form),
            options | {"conf": row.threshold, "iou": row.iou},
        )
        for row in scores[scores.form.str.contains("int8")].itertuples()
    }


def create_counting_jobs() -> Jobs:
    """Return the jobs that count the fish in each image of a directory."""
    from ultralytics import YOLO

    def count_with_fishlib(predictor: Predictor, directory: Path) -> list:
        return list(count_files(predictor, directory))

    def count_with_peer(model: Any, options: dict, directory: Path) -> list:
        return [len(result) for result in model(directory, stream=True, **options)]

    weights_by_model = {"FryNet": Study().get_weights_path("frynet"), "Packaged": "counter"}
    jobs: Jobs = {}
    for model_name, weights in weights_by_model.items():
        jobs[model_name, "fishlib"] = partial(count_with_fishlib, fishlib.load(weights))
    for export_name, (path, options) in list_int8_exports("counter").items():
        jobs["YOLO26n", export_name] = partial(count_with_peer, YOLO(path, task="detect"), options)
    return jobs


def create_diagnosis_jobs() -> Jobs:
    """Return the jobs that detect and segment the lesions in each image of a directory."""
    from ultralytics import YOLO

    def diagnose_with_fishlib(predictor: Predictor, directory: Path) -> list:
        return list(diagnose_images(predictor, directory))

    def diagnose_with_peer(models: list, options: dict, directory: Path) -> None:
        for path in directory.iterdir():
            image = cv2.imread(path)  # decoded once for both models
            for model in models:
                model(image, **options)

    weights_by_model = {"LesionNet": Study().get_weights_path("lesionnet"), "Packaged": "diagnoser"}
    jobs: Jobs = {}
    for model_name, weights in weights_by_model.items():
        jobs[model_name, "fishlib"] = partial(diagnose_with_fishlib, fishlib.load(weights))
    segmenter_exports = list_int8_exports("lesion_masks")
    for export_name, (detector_path, options) in list_int8_exports("lesion_boxes").items():
        segmenter_path, _ = segmenter_exports[export_name.removesuffix("_no_nms")]
        models = [YOLO(detector_path, task="detect"), YOLO(segmenter_path, task="semantic")]
        jobs["YOLO26n + sem", export_name] = partial(diagnose_with_peer, models, options)
    return jobs


def create_video_jobs() -> Jobs:
    """Return the jobs that count line crossings in a video.

    Ultralytics' ObjectCounter always annotates its frames, so fishlib is also timed with `out`.
    """
    from ultralytics.solutions import ObjectCounter

    def count_with_peer(counter: ObjectCounter, path: Path) -> None:
        capture = cv2.VideoCapture(path)
        while (frame := capture.read()[1]) is not None:
            counter(frame)

    count_with_fishlib = partial(fishlib.count_video, line=COUNTING_LINE, predictor=fishlib.load())
    jobs: Jobs = {
        ("Packaged", "fishlib"): count_with_fishlib,
        ("With --out", "fishlib"): lambda path: count_with_fishlib(path, out=path),
    }
    endpoints = [COUNTING_LINE[:2], COUNTING_LINE[2:]]
    for export_name, (path, options) in list_int8_exports("counter").items():
        counter = ObjectCounter(model=str(path), region=endpoints, **options)
        jobs["ObjectCounter", export_name] = partial(count_with_peer, counter)
    return jobs


def measure_throughputs(task: str, jobs: Jobs, input_path: Path) -> list[dict]:
    """Return each job's median images per second on the directory or video `input_path`.

    After one warm-up call each, the jobs are interleaved, so that load changes affect all equally.
    """
    if input_path.is_dir():
        image_count = len(list(input_path.iterdir()))
    else:
        image_count = VIDEO_CONDITIONS.seconds * VIDEO_CONDITIONS.fps
    for job in jobs.values():
        job(input_path)
    throughputs: dict[tuple[str, str], list[float]] = {key: [] for key in jobs}
    for _ in range(ROUND_COUNT):
        for key, job in jobs.items():
            throughputs[key].append(image_count / measure_seconds(partial(job, input_path)))
    measure = f"{task}, images a second"
    return [
        {"measure": measure, "model": model_name, "form": export_name, "value": median(values)}
        for (model_name, export_name), values in throughputs.items()
    ]


def measure_cold_starts(directory: Path) -> list[dict]:
    """Return each counter's process time for one image of `directory`, and peak memory for all."""
    # Python's arguments before and after the input path.
    commands = {("Packaged", "fishlib"): (["-m", "fishlib", "count"], [])}
    for export_name, (path, options) in list_int8_exports("counter").items():
        commands["YOLO26n", export_name] = (["-c", PEER_SCRIPT, str(path)], [json.dumps(options)])
    rows = []
    for (model_name, export_name), (prefix, suffix) in commands.items():
        usages = [measure_process(*prefix, directory / "0.jpg", *suffix) for _ in range(2)]
        values = {
            "first answer, seconds": min(usage.seconds for usage in usages),
            "peak memory, MB": measure_process(*prefix, directory, *suffix).peak_mb,
        }
        rows += [
            {"measure": measure, "model": model_name, "form": export_name, "value": value}
            for measure, value in values.items()
        ]
    return rows


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        # The copy counts make the fastest job take about one second per directory.
        fry_directory = write_test_images(root / "fry", "fry-trays", 640, copy_count=10)
        fry_4k_directory = write_4k_images(root / "fry_4k", copy_count=5)
        lesion_directory = write_test_images(root / "lesions", "painted-lesions", 256, copy_count=2)
        video_path = write_channel_video(root / "channel.mp4")
        counting_jobs = create_counting_jobs()
        rows = [
            *measure_throughputs("counting 640 px frames", counting_jobs, fry_directory),
            *measure_throughputs("counting 4K photos", counting_jobs, fry_4k_directory),
            *measure_throughputs("screening", create_diagnosis_jobs(), lesion_directory),
            *measure_throughputs("counting 720p video", create_video_jobs(), video_path),
            *measure_cold_starts(fry_4k_directory),
        ]
    save_benchmark("versus", pd.DataFrame(rows))
