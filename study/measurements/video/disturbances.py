"""Rendered clips with the defects of real recordings, and box sequences that cannot be counted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from fishlib.inference.video.detections import FrameDetections, compute_centers
from study.measurements.video import trials
from study.synthetic.fry import channel_video
from study.synthetic.fry.channel_video import (
    TIME_STEP,
    VIEW_SIZE,
    WATER_HALF_WIDTH,
    Trajectory,
    VideoConditions,
)

SENSOR_NOISE = 4  # gray levels
SHAKE = 2  # pixels
DEFAULT_BOX_CONDITIONS = VideoConditions(seconds=10)


@dataclass(frozen=True)
class Clip:
    frames: list[np.ndarray]  # RGB
    fps: float
    true_count: int  # at trials.LINE
    suffix: str = ".mp4"
    is_interlaced: bool = False

    def write(self, directory: Path) -> Path:
        """Encode the clip into `directory`, and return its path."""
        path = directory / f"clip{self.suffix}"
        options = {"flags": "+ildct+ilme"} if self.is_interlaced else {}
        trials.write_video(path, self.frames, self.fps, **options)
        return path


def render_clip(
    rng: Generator, conditions: VideoConditions, school: Sequence[Trajectory] | None = None
) -> Clip:
    """Render `school`, by default fish that drift through the channel under `conditions`."""
    school = channel_video.simulate_trajectories(rng, conditions) if school is None else school
    true_count = abs(int(trials.compute_true_crossings(school, conditions)["direction"].sum()))
    return Clip(
        list(channel_video.render_frames(rng, school, conditions)), conditions.fps, true_count
    )


def create_milling_school(rng: Generator, conditions: VideoConditions) -> list[Trajectory]:
    """Return fish that swim in still water and turn at the walls."""
    low = np.array([VIEW_SIZE[0] / 2 - WATER_HALF_WIDTH, 0.3 * VIEW_SIZE[1]])
    sides = VIEW_SIZE - 2 * low
    school = []
    for _ in range(conditions.density):
        velocities = channel_video.sample_velocities(rng, round(conditions.seconds / TIME_STEP))
        path = rng.random(2) * sides + TIME_STEP * velocities.cumsum(0)
        school.append(Trajectory(0, low + np.abs((path + sides) % (2 * sides) - sides), 1))
    return school


def create_stopping_school(rng: Generator, conditions: VideoConditions) -> list[Trajectory]:
    """Return drifting fish, of which a quarter stop dead near the line for up to the whole clip."""
    school = channel_video.simulate_trajectories(rng, conditions)
    for index in range(0, len(school), 4):
        path = school[index].positions
        repeats = np.ones(len(path), int)
        stop_tick = np.abs(path[:, 1] - VIEW_SIZE[1] / 2 - rng.normal(0, 2)).argmin()
        repeats[stop_tick] = rng.uniform(0.5, conditions.seconds) / TIME_STEP
        school[index] = replace(school[index], positions=path.repeat(repeats, 0))
    return school


def convert_frame_rate(clip: Clip, factor: float) -> Clip:
    """Repeat frames to raise the frame rate by `factor`, as a transcoder does."""
    indices = (np.arange(round(factor * len(clip.frames))) / factor).astype(int)
    return replace(clip, frames=[clip.frames[index] for index in indices], fps=factor * clip.fps)


def hold_frame(clip: Clip, index: int, seconds: float) -> Clip:
    """Show the frame at `index` for `seconds` longer."""
    held = [clip.frames[index]] * round(seconds * clip.fps)
    return replace(clip, frames=clip.frames[:index] + held + clip.frames[index:])


def orient_clip(clip: Clip, quarter_turns: int, is_mirrored: bool) -> Clip:
    """Rotate the frames counterclockwise, after an optional horizontal reflection."""
    frames = [
        np.rot90(frame[:, :: -1 if is_mirrored else 1], quarter_turns) for frame in clip.frames
    ]
    return replace(clip, frames=[np.ascontiguousarray(frame) for frame in frames])


def add_static_objects(rng: Generator, clip: Clip) -> Clip:
    """Put a strip of drain holes along the line, and fish-shaped stickers on the floor."""
    height, width = clip.frames[0].shape[:2]
    pattern = np.full((height, width, 3), 255, np.uint8)
    for row in range(4):
        for x in range(7 * (row % 2), width, 14):
            cv2.circle(pattern, (x, height // 2 + 12 * row), 4, (130,) * 3, -1, cv2.LINE_AA)
    for x, y, angle in rng.integers((width, height, 180), size=(25, 3)).tolist():
        cv2.ellipse(pattern, (x, y), (13, 3), angle, 0, 360, (70,) * 3, -1, cv2.LINE_AA)
    return replace(
        clip, frames=[cv2.multiply(frame, pattern, scale=1 / 255) for frame in clip.frames]
    )


def add_camera_noise(rng: Generator, clip: Clip) -> Clip:
    """Add sensor noise, sub-pixel shake and exposure flicker to each frame."""
    frames = []
    for frame in clip.frames:
        shift = np.column_stack([np.eye(2), rng.uniform(-SHAKE, SHAKE, 2)])
        shaken = cv2.warpAffine(frame, shift, frame.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        noise = SENSOR_NOISE * rng.standard_normal((*frame.shape[:2], 1), np.float32)
        frames.append((rng.uniform(0.9, 1) * shaken + noise).clip(0, 255).astype(np.uint8))
    return replace(clip, frames=frames)


def interlace_clip(clip: Clip) -> Clip:
    """Weave each pair of frames into two fields. The last frame appears whole."""
    frames = [frame.copy() for frame in clip.frames[::2]]
    for frame, next_frame in zip(frames, clip.frames[1::2], strict=False):
        frame[1::2] = next_frame[1::2]
    frames[-1] = clip.frames[-1]
    return replace(clip, frames=frames, fps=clip.fps / 2, suffix=".ts", is_interlaced=True)


def freeze_clip(clip: Clip) -> Clip:
    """Replace every frame by the first."""
    return replace(clip, frames=clip.frames[:1] * len(clip.frames), true_count=0)


def _render_interlaced(rng: Generator, conditions: VideoConditions) -> Clip:
    fps = 2 * conditions.fps
    return interlace_clip(
        render_clip(rng, replace(conditions, fps=fps, seconds=conditions.seconds + 1 / fps))
    )


def _render_held(rng: Generator, conditions: VideoConditions) -> Clip:
    return hold_frame(hold_frame(render_clip(rng, conditions), -1, 6), 0, 6)


def _render_cluttered(rng: Generator, conditions: VideoConditions) -> Clip:
    return add_camera_noise(rng, add_static_objects(rng, render_clip(rng, conditions)))


CLIP_DISTURBANCES: dict[str, Callable[[Generator, VideoConditions], Clip]] = {
    "each frame three times": lambda rng, case: convert_frame_rate(render_clip(rng, case), 3),
    "converted to 25 fps": lambda rng, case: convert_frame_rate(render_clip(rng, case), 2.5),
    "still lead-in and ending": _render_held,
    "interlaced": _render_interlaced,
    "AVI with B-frames": lambda rng, case: replace(render_clip(rng, case), suffix=".avi"),
    "turned and mirrored": lambda rng, case: orient_clip(render_clip(rng, case), 1, True),
    "holes, stickers, noise and shake": _render_cluttered,
    "still, with noise and shake": lambda rng, case: add_camera_noise(
        rng, freeze_clip(render_clip(rng, case))
    ),
    "stopping fish": lambda rng, case: render_clip(rng, case, create_stopping_school(rng, case)),
    "milling fish": lambda rng, case: render_clip(rng, case, create_milling_school(rng, case)),
}


@dataclass(frozen=True)
class BoxDisturbance:
    """Settings of a simulated box sequence."""

    conditions: VideoConditions = DEFAULT_BOX_CONDITIONS
    miss_probability: float = 0.1
    false_boxes_per_frame: float = 0.3
    frame_stride: int = 1  # the detector runs on every n-th frame
    occluder_height: float = 0  # body lengths of the channel, around the line, that are hidden
    is_shuffled: bool = False

    def simulate(self, rng: Generator) -> tuple[list[FrameDetections], int]:
        """Return the detections, and the true count at trials.LINE."""
        school = channel_video.simulate_trajectories(rng, self.conditions)
        frames = trials.simulate_detections(
            rng, school, self.conditions, self.miss_probability, self.false_boxes_per_frame
        )[:: self.frame_stride]
        order = rng.permutation(len(frames)) if self.is_shuffled else np.arange(len(frames))
        detections = []
        for (time, _), index in zip(frames, order.tolist(), strict=True):
            boxes = frames[index].boxes
            distances = trials.LINE.compute_distances(compute_centers(boxes)) / trials.BODY_LENGTH
            detections.append(FrameDetections(time, boxes[distances >= self.occluder_height / 2]))
        sampled = replace(self.conditions, fps=self.conditions.fps / self.frame_stride)
        return detections, int(trials.compute_true_crossings(school, sampled)["direction"].sum())


BOX_DISTURBANCES = {
    "every third frame": BoxDisturbance(VideoConditions(fps=30, seconds=10), frame_stride=3),
    "30% of boxes missed": BoxDisturbance(miss_probability=0.3),
    "60% of boxes missed": BoxDisturbance(miss_probability=0.6),
    "5 false boxes per frame": BoxDisturbance(false_boxes_per_frame=5),
    "40 false boxes per frame": BoxDisturbance(false_boxes_per_frame=40),
    "5 lengths per frame": BoxDisturbance(VideoConditions(speed=50, seconds=5)),
    "9 lengths per frame": BoxDisturbance(VideoConditions(speed=90, seconds=5)),
    "300 fish in view": BoxDisturbance(VideoConditions(density=300, speed=30, seconds=3)),
    "line hidden by a cover": BoxDisturbance(
        VideoConditions(speed=5, seconds=10), occluder_height=5
    ),
    "frames out of order": BoxDisturbance(is_shuffled=True),
}
