"""Every counting method on every video trial. All methods were tuned on other seeds than these."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fishlib import files
from fishlib.inference.predictor import load
from fishlib.inference.video.counting import count_video
from fishlib.inference.video.line_counting import count_detections
from fishlib.training.records import save_log
from study.measurements.video import recordings, trials
from study.measurements.video.disturbances import BOX_DISTURBANCES, CLIP_DISTURBANCES
from study.measurements.video.libraries import SETTINGS, TRACKERS, count_with_library
from study.measurements.video.trials import FRAME, LINE, Trial, score_crossings
from study.synthetic.fry.channel_video import VideoConditions

SOURCES = {
    "rendered video": trials.create_rendered_trial,
    "croaker paths": trials.create_croaker_trial,
}
SPEEDS = 5, 15, 30  # body lengths per second: 0.5 to 3 per frame
GRID = [VideoConditions(density, speed) for density in (5, 20, 50, 100) for speed in SPEEDS]
CASES = [
    *(replace(case, seconds=10) if case.density > 20 else case for case in GRID),
    *(VideoConditions(fps=fps, seconds=10) for fps in (5, 30)),
    *(VideoConditions(backswimming=fraction) for fraction in (0.1, 0.3)),
]
CLIP_CONDITIONS = VideoConditions(seconds=8)
BOX_SEED_COUNT = 3
TUNING_SEED = 100
TEST_SEED = 1000


def tune_library(name: str, trial: Trial) -> dict[str, float]:
    """Return the entry of SETTINGS with which the tracker `name` makes fewest errors in `trial`."""

    def count_errors(settings: dict) -> int:
        crossings = count_with_library(name, trial.detections, trial.conditions.fps, **settings)
        score = score_crossings(crossings, trial.true_crossings, trial.conditions.fps)
        return score["missed"] + score["extra"] + abs(score["true"] - score["counted"])

    return min(SETTINGS, key=count_errors)


def compare_methods(source: str) -> Iterator[dict]:
    """Yield a row for each of CASES and each method, on trials of `source`."""
    create_trial = SOURCES[source]
    # Each library gets its best settings for each speed; fishlib has one setting for all.
    best_settings = {}
    for speed in SPEEDS:
        trial = create_trial(VideoConditions(20, speed, seconds=5), TUNING_SEED)
        for name in TRACKERS:
            best_settings[name, speed / trial.conditions.fps] = tune_library(name, trial)
    for seed, case in enumerate(tqdm(CASES, source, disable=None), TEST_SEED):
        trial = create_trial(case, seed)
        result = count_detections(trial.detections, LINE, FRAME)
        outcomes: dict[str, tuple[np.ndarray, dict]] = {
            "fishlib": (result.crossings, {"status": result.status})
        }
        for name in TRACKERS:
            settings = best_settings[name, case.speed / case.fps]
            outcomes[name] = (
                count_with_library(name, trial.detections, case.fps, **settings),
                settings,
            )
        if trial.blob_detections:
            outcomes["Thresholding"] = (
                count_detections(trial.blob_detections, LINE, FRAME).crossings,
                {},
            )
        for method, (crossings, details) in outcomes.items():
            score = score_crossings(crossings, trial.true_crossings, case.fps)
            yield {**vars(case), "method": method} | score | details


def count_disturbed_clips(first_seed: int = TEST_SEED) -> Iterator[dict]:
    """Yield a row for each of CLIP_DISTURBANCES, counted from the encoded file."""
    predictor = load()
    for seed, (name, render) in enumerate(CLIP_DISTURBANCES.items(), first_seed):
        clip = render(np.random.default_rng(seed), CLIP_CONDITIONS)
        line = LINE if name == "milling fish" else None
        with tempfile.TemporaryDirectory() as directory:
            result = count_video(clip.write(Path(directory)), line, predictor)
        yield {
            "variant": name,
            "true": clip.true_count,
            "counted": result.count,
            "status": result.status,
        }


def count_disturbed_boxes(first_seed: int = TEST_SEED) -> Iterator[dict]:
    """Yield a row for each of BOX_DISTURBANCES and each of BOX_SEED_COUNT seeds."""
    for name, disturbance in BOX_DISTURBANCES.items():
        for seed in range(first_seed, first_seed + BOX_SEED_COUNT):
            detections, true_count = disturbance.simulate(np.random.default_rng(seed))
            result = count_detections(detections, LINE, FRAME)
            yield {
                "variant": name,
                "true": true_count,
                "counted": result.count,
                "status": result.status,
            }


def run_measurement() -> None:
    """Write results/trials/video_counts.csv."""
    rows_by_source = {source: compare_methods(source) for source in SOURCES} | {
        "disturbed video": count_disturbed_clips(),
        "disturbed boxes": count_disturbed_boxes(),
        "chute video": recordings.count_chute_video(),
        "croaker tank": recordings.count_croaker_tank(),
    }
    rows = [
        {"source": source, "method": "fishlib"} | row
        for source, source_rows in rows_by_source.items()
        for row in source_rows
    ]
    save_log(files.RESULTS / "trials" / "video_counts.csv", rows)
