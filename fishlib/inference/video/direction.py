"""Whether the tracked fish travel one way, and the default counting line across their path."""

import math
from dataclasses import dataclass, field

import numpy as np

from fishlib.inference.video.crossings import Line, TrackSummary

MIN_TRAVEL = 1.0  # body lengths; a track that stays within this radius has no direction
# One-way travel needs a net displacement of MIN_COHERENCE times the distance traveled, and a
# Rayleigh statistic (p = exp(-statistic)) unless the tracks are nearly parallel.
MIN_COHERENCE = 0.5
MIN_RAYLEIGH_STATISTIC = 5.0
PARALLEL_COHERENCE = 0.9
AXIS_SNAP_DEGREES = 20
MAX_CENTER_OFFSET = 0.3  # from the middle of the fish's path, as a fraction of its length


@dataclass
class Traffic:
    """Sums over the tracks that travel at least MIN_TRAVEL, in pixels."""

    body_length: float
    displacement: np.ndarray = field(default_factory=lambda: np.zeros(2))
    low: np.ndarray = field(default_factory=lambda: np.full(2, np.inf))  # of all end points
    high: np.ndarray = field(default_factory=lambda: np.full(2, -np.inf))
    distance: float = 0
    squared_distance: float = 0

    def add_track(self, track: TrackSummary) -> None:
        """Include `track` in the sums, if it travels far enough."""
        distance = track.max_displacement
        if distance >= MIN_TRAVEL * self.body_length:
            start = np.array(track.first_points[0][1:])
            end = np.array(track.last_points[-1][1:])
            self.displacement += end - start
            self.low = np.minimum(self.low, np.minimum(start, end))
            self.high = np.maximum(self.high, np.maximum(start, end))
            self.distance += distance
            self.squared_distance += distance**2

    @property
    def is_one_way(self) -> bool:
        """Whether the tracks share a direction."""
        net_distance = math.hypot(*self.displacement)
        if net_distance <= MIN_COHERENCE * self.distance:
            return False
        is_significant = net_distance**2 > MIN_RAYLEIGH_STATISTIC * self.squared_distance
        return is_significant or net_distance > PARALLEL_COHERENCE * self.distance


def place_line(traffic: Traffic, view: np.ndarray) -> Line:
    """Return a line across the box `view` (x1, y1, x2, y2), perpendicular to one-way `traffic`.

    It passes through the center of `view`, unless the fish are visible only to one side of it.
    """
    degrees = math.degrees(math.atan2(traffic.displacement[1], traffic.displacement[0]))
    nearest_axis = 90 * round(degrees / 90)
    angle = math.radians(
        nearest_axis if abs(degrees - nearest_axis) < AXIS_SNAP_DEGREES else degrees
    )
    forward = np.array([math.cos(angle), math.sin(angle)]).round(9)
    along = np.array([forward[1], -forward[0]])
    center = (view[:2] + view[2:]) / 2
    traffic_center = (traffic.low + traffic.high) / 2
    traffic_length = (traffic.high - traffic.low) @ np.abs(forward)
    if abs((traffic_center - center) @ forward) > MAX_CENTER_OFFSET * traffic_length:
        center = np.where(forward != 0, traffic_center, center)
    # Each end is the nearer of the intersections with the view's sides.
    is_used = along != 0
    limits = (view.reshape(2, 2) - center)[:, is_used] / along[is_used]
    start = center + limits.min(0).max() * along
    end = center + limits.max(0).min() * along
    return Line(*(np.concatenate([start, end]).round(1) + 0.0).tolist())
