"""Inferring the crossings of fish that were not detected on both sides of the line.

A fish can be occluded as it crosses, or be out of view beyond a line close to the frame's edge.
Its track then ends just before the line, or starts just after it.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fishlib.inference.video.crossings import Crossing, Line, Point, TrackSummary
from fishlib.inference.video.flow import MotionPrior

MAX_HIDDEN_FRAMES = 2.5  # by which a track is extrapolated
# Speed in body lengths per frame above which a single fragment counts. A slower fish appears in so
# many frames that a fragment without a continuation is more likely a false track.
MIN_UNPAIRED_SPEED = 1.0
# Where more of the observed crossings go upstream, a single fragment is more likely a fish that
# turned around than one that was occluded.
MAX_UPSTREAM_FRACTION = 0.005
MAX_FRAGMENT_DISTANCE = 1.0  # body lengths between the crossings that two fragments predict
LENGTHS_PER_FRAME = 0.5  # converts a difference in crossing time to that distance
EDGE_MARGIN = 0.25  # body lengths; a fish this close to the frame's edge is seldom detected


class TrackEnd(NamedTuple):
    """The first or last point of a track, within MAX_HIDDEN_FRAMES of the line."""

    time: float
    crossing: Crossing  # at constant velocity
    is_hidden: bool  # the crossing lies outside the track's time span
    point_count: int
    speed: float  # body lengths per frame


class HiddenCrossingFinder:
    """Collects track ends near `line`, within the box `view` and the seconds `time_span`."""

    def __init__(
        self, line: Line, prior: MotionPrior, view: np.ndarray, time_span: tuple[float, float]
    ) -> None:
        self.line = line
        self.prior = prior
        self.time_span = time_span
        self.visible_box = view + EDGE_MARGIN * prior.body_length * np.array([1, 1, -1, -1])
        self.flow_velocity = prior.flow * prior.body_length / prior.interval  # pixels per second
        self.flow_direction = np.sign(prior.flow @ line.normal)
        self.first_box_time = np.inf
        self.last_box_time = -np.inf
        self.direction_counts: Counter[float] = Counter()
        self.edge_crossings: list[Crossing] = []
        self.starts: list[TrackEnd] = []
        self.ends: list[TrackEnd] = []

    def add_track(self, track: TrackSummary) -> None:
        """Record the ends of `track` that lead to the line."""
        self.first_box_time = min(self.first_box_time, track.first_points[0][0])
        self.last_box_time = max(self.last_box_time, track.last_points[-1][0])
        self.direction_counts.update(track.direction_counts)
        self._add_end(track.first_points, track.point_count, is_start=True)
        self._add_end(track.last_points, track.point_count, is_start=False)

    def infer_crossings(self) -> list[Crossing]:
        """Return the hidden crossings. Two fragments of one fish give at most one crossing."""
        starts = sorted(self.starts)
        fragments = []
        unpaired = []
        for end in sorted(self.ends):
            start = self._pop_continuation(end, starts)
            if start is None:
                unpaired.append(end)
            elif end.is_hidden and start.is_hidden:
                fragments.append(max(end, start, key=lambda fragment: fragment.point_count))
        upstream_count = self.direction_counts[-self.flow_direction]
        if upstream_count <= MAX_UPSTREAM_FRACTION * self.direction_counts.total():
            # Before the first box and after the last, a fragment ends at a cut, not an occlusion.
            fragments += [
                fragment
                for fragment in unpaired + starts
                if fragment.speed >= MIN_UNPAIRED_SPEED
                and self.first_box_time < fragment.crossing[0] < self.last_box_time
            ]
        return self.edge_crossings + [
            fragment.crossing
            for fragment in fragments
            if fragment.is_hidden and fragment.point_count > 1
        ]

    def _add_end(self, points: Sequence[Point], point_count: int, is_start: bool) -> None:
        time, x, y = points[0] if is_start else points[-1]
        horizon = MAX_HIDDEN_FRAMES * self.prior.interval
        if len(points) > 1:
            factor = horizon / (points[-1][0] - points[0][0])
            dx, dy = (factor * (points[-1][axis] - points[0][axis]) for axis in (1, 2))
        else:
            dx, dy = (horizon * self.flow_velocity).tolist()
        before = time - horizon, x - dx, y - dy
        after = time + horizon, x + dx, y + dy
        crossing = self.line.intersect_step(before, after)
        if crossing is None or not self.time_span[0] < crossing[0] < self.time_span[1]:
            return
        is_hidden = (crossing[0] < time) == is_start
        left, top, right, bottom = self.visible_box.tolist()
        _, far_x, far_y = before if is_start else after
        is_in_view = left < far_x < right and top < far_y < bottom
        if not is_in_view and is_hidden and point_count > 1:
            self.edge_crossings.append(crossing)
        elif crossing[3] == self.flow_direction and (is_hidden or point_count > 1):
            fragments = self.starts if is_start else self.ends
            speed = math.hypot(dx, dy) / MAX_HIDDEN_FRAMES / self.prior.body_length
            fragments.append(TrackEnd(time, crossing, is_hidden, point_count, speed))

    def _pop_continuation(self, end: TrackEnd, starts: list[TrackEnd]) -> TrackEnd | None:
        """Remove from time-ordered `starts`, and return, the best continuation of `end`."""
        horizon = end.time + 2 * MAX_HIDDEN_FRAMES * self.prior.interval
        first, last = (
            bisect_right(starts, time, key=lambda start: start.time) for time in (end.time, horizon)
        )
        distances = {}
        for index in range(first, last):
            crossing = starts[index].crossing
            frames_apart = abs(crossing[0] - end.crossing[0]) / self.prior.interval
            lengths_apart = math.dist(crossing[1:3], end.crossing[1:3]) / self.prior.body_length
            distances[index] = math.hypot(lengths_apart, frames_apart * LENGTHS_PER_FRAME)
        best = min(distances, key=distances.__getitem__, default=None)
        if best is None or distances[best] > MAX_FRAGMENT_DISTANCE:
            return None
        return starts.pop(best)
