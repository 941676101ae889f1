"""Tracking fish whose boxes need not overlap from frame to frame.

Each track is a constant-velocity Kalman filter. Tracks and boxes are matched by likelihood.
Coordinates are along and across the flow, in body lengths, and time is in frames.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from fishlib.errors import FishlibError
from fishlib.inference.video.detections import compute_centers, compute_diagonals
from fishlib.inference.video.flow import INTERVAL_TOLERANCE, STATIONARY_STEP, MotionPrior

MAX_BOXES_PER_FRAME = 5000
UNTRACKED = -1  # the track ID of a duplicate box
NESTED_OVERLAP = 0.8  # intersection over the smaller area, which also catches a box on a head

# Standard deviations.
CENTER_NOISE = 0.08
LOG_SIZE_NOISE = 0.2
RELATIVE_VELOCITY_SPREAD = np.array([0.12, 0.01])  # of a new track, as fractions of the flow speed
MIN_VELOCITY_SPREAD = 0.1
TURBULENCE = 0.03  # velocity change per frame, as a fraction of the flow speed

SWIMMING_NOISE = 2.5  # velocity variance gained per second, in (body lengths per second)^2
MANEUVER_THRESHOLD = 9  # a squared error above this many variances is a change of velocity
STUDENT_T_DEGREES_OF_FREEDOM = 16
BRAKING_FRACTION = 0.3  # of the flow speed, lost within one frame
FLOW_AVERAGING_TRACKS = 200

# Negative log-likelihoods.
MISS_COST = 1.5  # a fish in view is not detected
ENTRY_COST = 2.0  # a track starts where the flow enters the view
BIRTH_COST = 6.5  # a track starts elsewhere
TENTATIVE_STALE_COST = 2.0  # per missed frame of a track with one box
STALE_COST = 1.0  # per missed frame of any other track
BRAKING_COST = 4.5
STOP_COST = 7.0  # a moving fish stops, or a stationary one joins the flow
IRREGULAR_TIMESTAMP_COST = 3.0

# An unmatched track ends when both timeouts have passed.
TRACK_TIMEOUT_FRAMES = 4
TRACK_TIMEOUT_SECONDS = 0.5

TRACK_DTYPE = np.dtype(
    [
        ("position", np.float64, 2),
        ("velocity", np.float64, 2),
        ("position_variance", np.float64, 2),
        ("velocity_variance", np.float64, 2),
        ("covariance", np.float64, 2),  # of position and velocity
        ("log_size", np.float64),
        ("frames_since_match", np.float64),
        ("id", np.int64),
        ("hit_count", np.int64),
        ("miss_count", np.int64),
    ]
)


class Association(NamedTuple):
    """One frame's assignment of boxes to tracks."""

    cost: float  # negative log-likelihood of the whole frame
    predicted_tracks: np.ndarray
    track_indices: np.ndarray
    box_indices: np.ndarray


class Tracker:
    """Assigns track IDs to the boxes of successive frames. New tracks start from `prior`."""

    def __init__(self, prior: MotionPrior) -> None:
        self.prior = prior
        angle = np.arctan2(prior.flow[1], prior.flow[0])
        self.axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        self.flow = prior.flow @ self.axes
        self.has_flow = bool(prior.flow.any())
        self.stationary_cost = -np.log(max(prior.stationary_fraction, np.exp(-STOP_COST)))
        self.tracks = np.zeros(0, TRACK_DTYPE)
        self.time = 0.0
        self.next_id = 0

    def update(self, time: float, boxes: np.ndarray) -> np.ndarray:
        """Return the track ID of each of n x 4 `boxes`, which are in pixels at `time` seconds.

        A duplicate box can continue a track but not start one, and then gets UNTRACKED. Of two
        duplicates the earlier one wins, so `boxes` should be in order of descending score.
        """
        if len(boxes) > MAX_BOXES_PER_FRAME:
            raise FishlibError(f"{len(boxes)} boxes in one frame exceed {MAX_BOXES_PER_FRAME}")
        elapsed_frames = (time - self.time) / self.prior.interval
        self.time = time
        ids = np.full(len(boxes), UNTRACKED)
        if not len(boxes) and not len(self.tracks):
            return ids
        points = compute_centers(boxes) @ self.axes / self.prior.body_length
        log_sizes = np.log(compute_diagonals(boxes) + 1e-6)

        association = self._associate(elapsed_frames, points, log_sizes)
        # After a pause or a frame rate conversion, the scene has advanced by one frame whatever
        # the timestamps say. After dropped frames the timestamps are right. The boxes decide.
        if abs(elapsed_frames - 1) > INTERVAL_TOLERANCE:
            regular = self._associate(1, points, log_sizes)
            if regular.cost + IRREGULAR_TIMESTAMP_COST < association.cost:
                association = regular
        _, tracks, track_indices, box_indices = association
        tracks["miss_count"] += 1
        matched = self._correct(tracks[track_indices], points[box_indices], log_sizes[box_indices])
        tracks[track_indices] = matched
        ids[box_indices] = matched["id"]
        self._update_flow(matched)

        is_matched = ids != UNTRACKED
        new_indices = np.flatnonzero(~is_matched & ~_find_duplicates(boxes, is_matched))
        new_tracks = self._create_tracks(points[new_indices], log_sizes[new_indices])
        ids[new_indices] = new_tracks["id"]
        is_alive = tracks["miss_count"] <= TRACK_TIMEOUT_FRAMES
        is_alive |= tracks["frames_since_match"] * self.prior.interval <= TRACK_TIMEOUT_SECONDS
        self.tracks = np.concatenate([tracks[is_alive], new_tracks])
        return ids

    def _associate(
        self, elapsed_frames: float, points: np.ndarray, log_sizes: np.ndarray
    ) -> Association:
        """Accept a match only if its cost is below the miss cost plus the birth cost."""
        tracks = self._predict(elapsed_frames)
        miss_costs = MISS_COST * self._is_in_view(tracks["position"])
        was_in_view = self._is_in_view(points - elapsed_frames * self.flow)
        birth_costs = np.where(was_in_view, BIRTH_COST, ENTRY_COST)
        match_costs = self._compute_match_costs(tracks, points, log_sizes)
        gains = np.maximum(miss_costs[:, None] + birth_costs - match_costs, 0)
        track_indices, box_indices = linear_sum_assignment(gains, maximize=True)
        match_gains = gains[track_indices, box_indices]
        cost = miss_costs.sum() + birth_costs.sum() - match_gains.sum()
        accepted = match_gains > 0
        return Association(cost, tracks, track_indices[accepted], box_indices[accepted])

    def _is_in_view(self, points: np.ndarray) -> np.ndarray:
        pixels = self.prior.body_length * points @ self.axes.T
        return ((pixels > self.prior.extent[:2]) & (pixels < self.prior.extent[2:])).all(1)

    def _predict(self, frames: float) -> np.ndarray:
        tracks = self.tracks.copy()
        noise = frames * (
            SWIMMING_NOISE * self.prior.interval**3 + (TURBULENCE * self.flow[0]) ** 2
        )
        tracks["position"] += frames * tracks["velocity"]
        tracks["position_variance"] += frames * (
            2 * tracks["covariance"] + frames * (tracks["velocity_variance"] + noise / 3)
        )
        tracks["covariance"] += frames * (tracks["velocity_variance"] + noise / 2)
        tracks["velocity_variance"] += noise
        tracks["frames_since_match"] += frames
        return tracks

    def _compute_match_costs(
        self, tracks: np.ndarray, points: np.ndarray, log_sizes: np.ndarray
    ) -> np.ndarray:
        """Return tracks x boxes costs, each under the most likely of several motion models."""
        position = tracks["position"]
        variance = tracks["position_variance"] + CENTER_NOISE**2
        frames = tracks["frames_since_match"][:, None]
        is_tentative = tracks["hit_count"] == 1
        costs = compute_negative_log_likelihood(points, position, variance)

        # The fish switches between the flow's velocity and zero.
        is_stationary = np.hypot(*tracks["velocity"].T) < np.hypot(*self.flow) / 4
        new_velocity = is_stationary[:, None] * self.flow
        switched_position = position + frames * (new_velocity - tracks["velocity"])
        spread = MIN_VELOCITY_SPREAD + RELATIVE_VELOCITY_SPREAD * np.abs(new_velocity[:, :1])
        switched_variance = frames * spread**2 + CENTER_NOISE**2
        switched = compute_negative_log_likelihood(points, switched_position, switched_variance)
        switch_costs = np.where(is_tentative, self.stationary_cost, STOP_COST)
        costs = np.minimum(costs, switch_costs[:, None] + switched)

        if self.has_flow:  # the fish holds against the flow, or turns around
            lag = frames * self.flow * BRAKING_FRACTION
            braked = compute_negative_log_likelihood(points, position - lag, variance + lag**2)
            costs = np.minimum(costs, BRAKING_COST + braked)

        size_errors = (log_sizes - tracks["log_size"][:, None]) / LOG_SIZE_NOISE
        stale_costs = (
            np.where(is_tentative, TENTATIVE_STALE_COST, STALE_COST) * tracks["miss_count"]
        )
        return costs + np.log1p(size_errors**2) + stale_costs[:, None]

    def _correct(self, tracks: np.ndarray, points: np.ndarray, log_sizes: np.ndarray) -> np.ndarray:
        error = points - tracks["position"]
        # Inflate the state covariance after a maneuver, so that the filter follows it at once.
        expected_variance = tracks["position_variance"] + CENTER_NOISE**2
        maneuver = np.maximum(error**2 - MANEUVER_THRESHOLD * expected_variance, 0)
        position_variance = tracks["position_variance"] + maneuver
        covariance = tracks["covariance"] + maneuver
        position_gain = position_variance / (expected_variance + maneuver)
        velocity_gain = covariance / (expected_variance + maneuver)
        tracks["position"] += position_gain * error
        tracks["velocity"] += velocity_gain * error
        tracks["velocity_variance"] += 1.5 * maneuver - velocity_gain * covariance
        tracks["covariance"] = (1 - position_gain) * covariance
        tracks["position_variance"] = (1 - position_gain) * position_variance
        tracks["hit_count"] += 1
        tracks["log_size"] += (log_sizes - tracks["log_size"]) / np.minimum(tracks["hit_count"], 4)
        tracks["miss_count"] = 0
        tracks["frames_since_match"] = 0
        return tracks

    def _update_flow(self, matched: np.ndarray) -> None:
        """Follow the velocity of newly confirmed tracks, as a pump speeds up or slows down."""
        if self.has_flow:
            velocities = matched["velocity"][matched["hit_count"] == 3]
            velocities = velocities[velocities[:, 0] > STATIONARY_STEP]
            weight = 1 / max(FLOW_AVERAGING_TRACKS, len(velocities))
            self.flow += weight * (velocities - self.flow).sum(0)

    def _create_tracks(self, points: np.ndarray, log_sizes: np.ndarray) -> np.ndarray:
        spread = RELATIVE_VELOCITY_SPREAD * np.hypot(*self.flow) + MIN_VELOCITY_SPREAD
        tracks = np.zeros(len(points), TRACK_DTYPE)
        tracks["position"] = points
        tracks["position_variance"] = CENTER_NOISE**2
        tracks["velocity"] = self.flow
        tracks["velocity_variance"] = spread**2 + self.prior.undirected_step**2 / 2
        tracks["log_size"] = log_sizes
        tracks["hit_count"] = 1
        tracks["id"] = self.next_id + np.arange(len(points))
        self.next_id += len(points)
        return tracks


def compute_negative_log_likelihood(
    points: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return m x n costs of n x 2 `points` under m Student t distributions.

    `means` and `variances` are m x 2. The heavy tails allow for fish that dart and turn.
    """
    along = (points[:, 0] - means[:, :1]) ** 2 / variances[:, :1]
    across = (points[:, 1] - means[:, 1:]) ** 2 / variances[:, 1:]
    normalization = np.log(2 * np.pi * np.sqrt(variances[:, :1] * variances[:, 1:]))
    degrees = STUDENT_T_DEGREES_OF_FREEDOM
    return normalization + (degrees / 2 + 1) * np.log1p((along + across) / degrees)


def _find_duplicates(boxes: np.ndarray, is_matched: np.ndarray) -> np.ndarray:
    """Return whether each of n x 4 `boxes` is nested with a matched or an earlier box."""
    x1, y1, x2, y2 = boxes.T
    widths = np.minimum.outer(x2, x2) - np.maximum.outer(x1, x1)
    heights = np.minimum.outer(y2, y2) - np.maximum.outer(y1, y1)
    areas = (x2 - x1) * (y2 - y1)
    is_nested = np.maximum(widths, 0) * heights > NESTED_OVERLAP * np.minimum.outer(areas, areas)
    return (is_nested & (is_matched | np.tri(len(boxes), k=-1, dtype=bool))).any(1)
