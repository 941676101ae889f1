"""Videos of fish in a flow channel: their ground-truth trajectories, and the rendered frames.

Positions are (x, y) in body lengths from the top left of the view, and the water flows towards +y.
The channel already contains fish at time 0.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from study.synthetic.fry.rendering import composite_scene
from study.synthetic.fry.rigs import render_rig
from study.synthetic.fry.sprites import FishSprite, render_textures

VIEW_SIZE = np.array([11.25, 20])  # (width, height), in the aspect ratio of portrait 720p
WATER_HALF_WIDTH = 0.36 * VIEW_SIZE[0]
TIME_STEP = 1 / 60  # seconds between the positions of a trajectory
MAX_TRAJECTORY_SECONDS = 12

# Returns (step count, 2) velocities relative to the water, in body lengths per second.
VelocitySampler = Callable[[Generator, int], np.ndarray]


@dataclass(frozen=True)
class VideoConditions:
    """The parameters of one video. The field names are columns of `video_counts.csv`."""

    density: int = 20  # mean number of fish in view
    speed: float = 15  # of the flow, in body lengths per second
    fps: float = 10
    backswimming: float = 0  # fraction of the fish that briefly move upstream once
    seconds: float = 20


@dataclass(frozen=True)
class Trajectory:
    """The motion of one fish's body centre."""

    start_time: float  # seconds
    positions: np.ndarray  # (step count, 2), one per TIME_STEP
    relative_length: float  # the fish's length in median body lengths

    def get_position(self, time: float) -> np.ndarray | None:
        """Return the (x, y) position at `time` seconds, or None outside the trajectory's span."""
        step = round((time - self.start_time) / TIME_STEP)
        return self.positions[step] if 0 <= step < len(self.positions) else None


def sample_velocities(rng: Generator, step_count: int) -> np.ndarray:
    """Return (`step_count`, 2) velocities of about one body length per second.

    They are interpolated linearly between independent samples that are half a second apart.
    """
    knots = rng.normal(0, (0.8, 1.2), (int(2 * step_count * TIME_STEP) + 2, 2))
    knot_indices = np.arange(len(knots))
    fractional_indices = 2 * TIME_STEP * np.arange(step_count)
    return np.column_stack(
        [np.interp(fractional_indices, knot_indices, component) for component in knots.T]
    )


def simulate_trajectories(
    rng: Generator,
    conditions: VideoConditions,
    velocity_sampler: VelocitySampler = sample_velocities,
) -> list[Trajectory]:
    """Return the trajectories of all fish in a video, sorted by start time.

    A fish's velocity is the flow's plus its swimming velocity from `velocity_sampler`.
    """
    transit_seconds = VIEW_SIZE[1] / conditions.speed
    step_count = int(min(3 * transit_seconds + 2, MAX_TRAJECTORY_SECONDS) / TIME_STEP)
    warmup_seconds = 2 * transit_seconds
    arrival_rate = conditions.density / transit_seconds
    fish_count = round(arrival_rate * (conditions.seconds + warmup_seconds))
    half_width = WATER_HALF_WIDTH
    trajectories = []
    for start_time in np.sort(rng.uniform(-warmup_seconds, conditions.seconds, fish_count)):
        velocities = velocity_sampler(rng, step_count)
        x = rng.uniform(-half_width, half_width) + TIME_STEP * velocities[:, 0].cumsum()
        # Reflect at the walls.
        x = np.abs((x - half_width) % (4 * half_width) - 2 * half_width) - half_width
        # A parabolic flow profile, with a random factor per fish.
        drift_speed = conditions.speed * (1.1 - 0.3 * (x / half_width) ** 2) * rng.normal(1, 0.08)
        if rng.random() < conditions.backswimming:
            reversal_time = rng.uniform(0.25, 0.75) * transit_seconds
            elapsed = TIME_STEP * np.arange(step_count) - reversal_time
            drift_speed *= np.interp(elapsed, (0, 0.2, 0.5, 0.8), (1, -0.4, -0.4, 1))
        y = TIME_STEP * (drift_speed + velocities[:, 1]).cumsum() - 1
        is_before_exit = np.maximum.accumulate(y) < VIEW_SIZE[1] + 1
        positions = np.column_stack([x + VIEW_SIZE[0] / 2, y])[is_before_exit]
        relative_length = float(np.exp(rng.normal(0, 0.12)))
        trajectories.append(Trajectory(float(start_time), positions, relative_length))
    return trajectories


def get_frame_times(conditions: VideoConditions) -> np.ndarray:
    """Return the timestamp of each frame in seconds."""
    return np.arange(round(conditions.seconds * conditions.fps)) / conditions.fps


def get_active_positions(
    trajectories: Sequence[Trajectory], time: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) indices and (n, 2) positions of the trajectories that span `time` seconds."""
    positions = {
        index: position
        for index, trajectory in enumerate(trajectories)
        if (position := trajectory.get_position(time)) is not None
    }
    return np.array(list(positions), int), np.array(list(positions.values())).reshape(-1, 2)


def render_frames(
    rng: Generator,
    trajectories: Sequence[Trajectory],
    conditions: VideoConditions,
    height: int = 640,
) -> Iterator[np.ndarray]:
    """Yield the video's frames as (`height`, 9 / 16 * `height`, 3) uint8 RGB arrays."""
    pixels_per_length = height / VIEW_SIZE[1]
    rig = render_rig(rng, "channel", (height, round(VIEW_SIZE[0] * pixels_per_length)))
    textures = render_textures(rng, pixels_per_length)
    # A quarter of the fish face upstream.
    mean_headings = np.pi * rng.choice([0.5, -0.5], len(trajectories), p=[0.75, 0.25])
    mean_headings += rng.normal(0, 0.45, len(trajectories))
    phases = rng.uniform(0, 2 * np.pi, len(trajectories))
    motion_blur = min(conditions.speed / 250, 0.3)
    for time in get_frame_times(conditions):
        sprites = []
        for index, (x, y) in zip(*get_active_positions(trajectories, time), strict=True):
            heading = mean_headings[index] + 0.3 * np.sin(3 * time + phases[index])
            body_length = pixels_per_length * trajectories[index].relative_length
            sprite = FishSprite(
                texture=textures[index % len(textures)],
                body_length=body_length,
                # A sprite's pivot is 0.2 body lengths ahead of the trajectory's body centre.
                x=pixels_per_length * x + 0.2 * body_length * np.cos(heading),
                y=pixels_per_length * y + 0.2 * body_length * np.sin(heading),
                heading=heading,
                bend_angle=0.5 * np.sin(5 * time + 2 * phases[index]),
                tail_phase=30 * time + phases[index],
                motion_blur=motion_blur,
            )
            sprites.append(sprite)
        yield composite_scene(rng, rig, sprites)[0]
