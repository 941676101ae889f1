"""Trials with known crossings: rendered videos, and real swimming paths with simulated boxes."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import av
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment

from fishlib.inference.predictor import load
from fishlib.inference.video.crossings import Line, sort_crossings, summarize_tracks
from fishlib.inference.video.decoding import Video
from fishlib.inference.video.detections import FrameDetections
from fishlib.inference.video.frame_detection import detect_fish
from fishlib.inference.video.survey import survey_video
from study.datasets.download import fetch_files
from study.datasets.manifest import read_manifest
from study.measurements.video.thresholding import detect_blobs
from study.synthetic.fry import channel_video
from study.synthetic.fry.channel_video import VIEW_SIZE, Trajectory, VideoConditions

BODY_LENGTH = 32  # pixels
FRAME = np.array([0, 0, *(BODY_LENGTH * VIEW_SIZE)])
LINE = Line(0, FRAME[3] / 2, FRAME[2], FRAME[3] / 2)
CROAKER_FPS = 30  # assumed: the files state no frame rate
BOX_JITTER = 0.06  # body lengths


@dataclass(frozen=True)
class Trial:
    conditions: VideoConditions
    true_crossings: np.ndarray
    detections: list[FrameDetections]
    blob_detections: list[FrameDetections]  # from thresholding, if the trial has frames


def compute_true_crossings(school: Sequence[Trajectory], conditions: VideoConditions) -> np.ndarray:
    """Return the crossings of LINE by the paths of `school`, sampled at the frame times."""

    def locate_fish(time: float) -> tuple[float, np.ndarray]:
        ids, points = channel_video.get_active_positions(school, time)
        return time, np.column_stack([ids, BODY_LENGTH * points])

    tracks = summarize_tracks(map(locate_fish, channel_video.get_frame_times(conditions)), LINE)
    return sort_crossings(crossing for track in tracks for crossing in track.crossings)


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float, **options: str) -> None:
    """Encode RGB `frames` as H.264. `options` are passed to the encoder."""
    with av.open(path, "w") as container:
        options = {"preset": "veryfast", "threads": "1"} | options
        stream = container.add_stream("libx264", round(fps), options)
        for index, image in enumerate(frames):
            if not index:
                stream.cctx.height, stream.cctx.width = image.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def create_rendered_trial(conditions: VideoConditions, seed: int) -> Trial:
    """Render a channel, encode it as H.264, and detect its fish with the packaged counter."""
    rng = np.random.default_rng(seed)
    school = channel_video.simulate_trajectories(rng, conditions)
    predictor = load()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "channel.mp4"
        write_video(path, channel_video.render_frames(rng, school, conditions), conditions.fps)
        video = Video(path)
        survey = survey_video(video, video, predictor.size)
        detections = list(detect_fish(predictor, video, video, survey))
        blob_detections = detect_blobs(video, BODY_LENGTH)
    return Trial(
        conditions, compute_true_crossings(school, conditions), detections, blob_detections
    )


def create_croaker_trial(conditions: VideoConditions, seed: int) -> Trial:
    """Carry pieces of real croaker tracks through the channel, and simulate their boxes."""
    rng = np.random.default_rng(seed)
    school = channel_video.simulate_trajectories(rng, conditions, _sample_croaker_velocities)
    detections = simulate_detections(rng, school, conditions)
    return Trial(conditions, compute_true_crossings(school, conditions), detections, [])


def fetch_dataset(set_name: str) -> list[Path]:
    """Return the local path of every file of the data set `set_name`, downloading it if needed."""
    manifest = read_manifest(set_name)
    names = list(manifest.read_table("files").file)
    directory = fetch_files(manifest, names)
    return [directory / name for name in names]


@cache
def _load_croaker_velocities() -> list[np.ndarray]:
    """Return the n x 2 velocities of each unbroken real track, in its body lengths per second."""
    tracks = []
    for path in fetch_dataset("croaker-tracks"):
        table = pd.read_csv(path, header=None).sort_values([1, 0])
        for _, rows in table.groupby((table[0].diff().ne(1) | table[1].diff().ne(0)).cumsum()):
            sides = rows[[4, 5]].to_numpy()
            centers = rows[[2, 3]].to_numpy() + sides / 2
            steps = np.diff(centers, axis=0) / np.median(np.hypot(*sides.T))
            if len(steps) >= 2 * CROAKER_FPS:
                tracks.append(CROAKER_FPS * steps)
    return tracks


def _sample_croaker_velocities(rng: Generator, tick_count: int) -> np.ndarray:
    """Return a randomly rotated piece of a real track, repeated if it is too short."""
    tracks = _load_croaker_velocities()
    track = tracks[rng.integers(len(tracks))]
    angle = rng.uniform(0, 2 * np.pi)
    offsets = (np.arange(tick_count) * channel_video.TIME_STEP * CROAKER_FPS).astype(int)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return track[(rng.integers(len(track)) + offsets) % len(track)] @ rotation


def simulate_detections(
    rng: Generator,
    school: Sequence[Trajectory],
    conditions: VideoConditions,
    miss_probability: float = 0.1,
    false_boxes_per_frame: float = 0.3,
) -> list[FrameDetections]:
    """Return the boxes of `school` as an imperfect detector would give them, in pixels."""
    angles = rng.uniform(0.2, np.pi / 2 - 0.2, len(school))
    sides = np.column_stack([np.cos(angles), np.sin(angles)]) * [
        [fish.relative_length] for fish in school
    ]
    detections = []
    for time in channel_video.get_frame_times(conditions):
        ids, points = channel_video.get_active_positions(school, time)
        is_detected = rng.random(len(ids)) > miss_probability
        is_detected &= (points[:, 1] > 0) & (points[:, 1] < VIEW_SIZE[1])
        false_count = rng.poisson(false_boxes_per_frame)
        points = np.vstack([points[is_detected], rng.random((false_count, 2)) * VIEW_SIZE])
        ids = np.append(ids[is_detected], rng.integers(len(school), size=false_count))
        points += rng.normal(0, BOX_JITTER, points.shape)
        half_sides = sides[ids] / 2 * np.exp(rng.normal(0, 2 * BOX_JITTER, points.shape))
        boxes = BODY_LENGTH * np.hstack([points - half_sides, points + half_sides]).astype(
            np.float32
        )
        detections.append(FrameDetections(float(time), rng.permutation(boxes)))
    return detections


def score_crossings(actual: np.ndarray, expected: np.ndarray, fps: float) -> dict[str, int]:
    """Match crossings of one direction that are within 1.5 frames and one body length."""
    is_mismatch = np.abs(actual["time"][:, None] - expected["time"]) > max(1.5 / fps, 0.15)
    is_mismatch |= np.abs(actual["x"][:, None] - expected["x"]) > BODY_LENGTH
    is_mismatch |= actual["direction"][:, None] != expected["direction"]
    match_count = int((~is_mismatch[linear_sum_assignment(is_mismatch)]).sum())
    return {
        "true": int(expected["direction"].sum()),
        "counted": int(actual["direction"].sum()),
        "crossings": len(expected),
        "missed": len(expected) - match_count,
        "extra": len(actual) - match_count,
    }
