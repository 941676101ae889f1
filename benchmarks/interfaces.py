"""The time of each feature from Python and from the command line, on rendered inputs.

Run it on an idle Linux or macOS machine: python benchmarks/interfaces.py
"""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from timing import measure_process, measure_seconds, save_benchmark

import fishlib
from fishlib.data.images import resize_image
from study.measurements.video.trials import write_video
from study.synthetic.example_dataset import write_example_dataset
from study.synthetic.fry.channel_video import VideoConditions, render_frames, simulate_trajectories
from study.synthetic.fry.rendering import render_fry
from study.synthetic.lesions.host_rendering import render_host
from study.synthetic.lesions.painting import paint_lesions

SEEDS = range(7000, 7050)  # one image each; larger directories repeat them as hard links
LONG_SIDES_AT_50_MEGAPIXELS = {"count": 9430, "diagnose": 8170}
COUNTING_LINE = "0,320,1080,320"  # explicit, because an empty channel has no flow to infer it from
WEIGHTS_BY_COMMAND = {"count": "counter", "diagnose": "diagnoser"}
# Larger inputs are timed only as a command without --out.
MAX_FULLY_TIMED_IMAGES = 200
MAX_FULLY_TIMED_VIDEO_SECONDS = 60


def measure_command(
    description: str,
    arguments: list,
    python_call: Callable[[], object] | None = None,
    output_directory: Path | None = None,
) -> dict:
    """Return the result row of one command.

    Args:
        description: The row's `input` column.
        arguments: The arguments of `fishlib`, which runs in a new process.
        python_call: Does the same work in this process, and so is timed without imports.
        output_directory: If given, the command is timed again with this as `--out`.
    """
    row = {"feature": arguments[0], "input": description}
    row["python_s"] = measure_seconds(python_call) if python_call else None
    row["command_s"], row["peak_mb"] = measure_process("-m", "fishlib", *arguments)
    if output_directory:
        usage = measure_process("-m", "fishlib", *arguments, "--out", output_directory)
        row["with_out_s"] = usage.seconds
    return row


def write_images(
    directory: Path, images: list[np.ndarray], long_side: int, file_count: int
) -> list[Path]:
    """Write `file_count` JPEG files of `long_side` pixels, cycling through the RGB `images`."""
    directory.mkdir()
    paths = [directory / f"{index}.jpg" for index in range(file_count)]
    for index, path in enumerate(paths):
        if index < len(images):
            Image.fromarray(resize_image(images[index], long_side)).save(path, quality=90)
        else:
            path.hardlink_to(paths[index % len(images)])
    return paths


def measure_image_command(command: str, root: Path) -> Iterator[dict]:
    """Yield the rows of `command`, "count" or "diagnose", with its files under `root`."""
    if command == "count":
        images = [render_fry(seed, (1280, 720)).image for seed in SEEDS]
        empty_image = render_fry(SEEDS[0], (1280, 720), fish_count=0).image
    else:
        images = [paint_lesions(render_host(seed), ["red"], seed, 640).image for seed in SEEDS]
        empty_image = paint_lesions(render_host(SEEDS[0]), [], SEEDS[0], 640).image
    predictor = fishlib.load(WEIGHTS_BY_COMMAND[command])
    predictor(images[0])  # warm-up

    def predict_files(paths: list[Path]) -> None:
        for path in paths:
            predictor(path)

    cases = {
        "one photo of 1,280 px": (images, 1280, 1),
        "200 photos of 1,280 px": (images, 1280, 200),
        "10,000 photos of 1,280 px": (images, 1280, 10_000),
        "one photo of 50 megapixels": (images, LONG_SIDES_AT_50_MEGAPIXELS[command], 1),
        "the same with nothing to find": ([empty_image], LONG_SIDES_AT_50_MEGAPIXELS[command], 1),
    }
    for index, (description, case) in enumerate(cases.items()):
        directory = root / f"{command}{index}"
        paths = write_images(directory, *case)
        arguments = [command, directory]
        if len(paths) <= MAX_FULLY_TIMED_IMAGES:
            output_directory = root / f"{command}{index}_output"
            python_call = partial(predict_files, paths)
            yield measure_command(description, arguments, python_call, output_directory)
        else:
            yield measure_command(description, arguments)


def measure_video_counting(root: Path) -> Iterator[dict]:
    """Yield the rows of `count` on videos, with its files under `root`."""
    rng = np.random.default_rng(SEEDS[0])
    conditions = VideoConditions(density=30)
    frames = list(render_frames(rng, simulate_trajectories(rng, conditions), conditions))
    empty_frames = list(render_frames(rng, [], VideoConditions(seconds=1), height=1920))
    cases = {
        "20 s of video, 640 px": (frames, 20),
        "10 minutes of video, 640 px": (frames, 600),
        "a minute of an empty channel, 1,920 px": (empty_frames, 60),
    }
    for index, (description, (source_frames, seconds)) in enumerate(cases.items()):
        path = root / f"channel{index}.mp4"
        frame_count = round(seconds * conditions.fps)
        write_video(path, islice(cycle(source_frames), frame_count), conditions.fps)
        arguments = ["count", path, "--line", COUNTING_LINE]
        if seconds <= MAX_FULLY_TIMED_VIDEO_SECONDS:
            python_call = partial(fishlib.count_video, path, COUNTING_LINE)
            yield measure_command(description, arguments, python_call, root / "video_output")
        else:
            yield measure_command(description, arguments)


def measure_training_workflow(root: Path) -> Iterator[dict]:
    """Yield the rows of `audit`, `train` and `export`, with their files under `root`."""
    directory = root / "labelled"
    write_example_dataset(directory, 100, (720, 960))
    arguments = ["audit", directory, "--sheet", root / "sheet.jpg"]
    yield measure_command("100 photos of 960 px", arguments, partial(fishlib.audit, directory))
    arguments = ["train", directory, "--out", root / "run", "--minutes", 0.25]
    yield measure_command("the same, for 15 s", arguments)
    for weights in WEIGHTS_BY_COMMAND.values():
        arguments = ["export", weights, "--out", root / f"{weights}.onnx"]
        yield measure_command(f"the {weights}", arguments)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        rows = [
            measure_command("", ["--help"]),
            *measure_image_command("count", root),
            *measure_image_command("diagnose", root),
            *measure_video_counting(root),
            *measure_training_workflow(root),
        ]
    save_benchmark("interfaces", pd.DataFrame(rows))
