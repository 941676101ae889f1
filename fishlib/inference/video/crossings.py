"""Reducing tracks to their end points and their crossings of a line."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fishlib.errors import FishlibError

REVERSAL_SECONDS = 1.0  # a crossing that is reversed within this time is not listed
END_POINT_COUNT = 3  # points at each end of a track from which its velocity is estimated
SWEEP_FRAMES = 250  # a track that is absent for this many frames has ended
CROSSING_DTYPE = np.dtype([(name, np.float64) for name in ("time", "x", "y", "direction")])

Point = tuple[float, float, float]  # time in seconds, x and y in pixels
Crossing = tuple[float, float, float, float]  # a point and a direction, 1 or -1


class Line(NamedTuple):
    """A counting line segment, in pixels of the displayed frame."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def parse(cls, value: str | Sequence[float]) -> Self:
        """Validate `value`, which is "x1,y1,x2,y2" or those four numbers."""
        try:
            line = cls(*map(float, value.split(",") if isinstance(value, str) else value))
        except (TypeError, ValueError) as error:
            raise FishlibError(f"line must be four numbers x1,y1,x2,y2, got {value!r}") from error
        if not np.isfinite(line).all() or line[:2] == line[2:]:
            raise FishlibError(f"line must join two different finite points, got {value!r}")
        return line

    def __str__(self) -> str:
        return ",".join(f"{coordinate:g}" for coordinate in self)

    @property
    def normal(self) -> np.ndarray:
        """The unit vector of direction 1, which points down if the line runs left to right."""
        return np.array([self.y1 - self.y2, self.x2 - self.x1]) / math.dist(self[:2], self[2:])

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distance in pixels from each of n x 2 `points` to the segment."""
        span = np.subtract(self[2:], self[:2])
        offsets = points - self[:2]
        fractions = (offsets @ span / (span @ span)).clip(0, 1)
        return np.hypot(*(offsets - fractions[:, None] * span).T)

    def intersect_step(self, start: Point, end: Point) -> Crossing | None:
        """Return where the step from `start` to `end` crosses the segment, or None."""
        x1, y1, x2, y2 = self
        start_side = (x2 - x1) * (start[2] - y1) - (y2 - y1) * (start[1] - x1)
        end_side = (x2 - x1) * (end[2] - y1) - (y2 - y1) * (end[1] - x1)
        if (start_side > 0) == (end_side > 0):
            return None
        fraction = start_side / (start_side - end_side)
        time, x, y = (a + fraction * (b - a) for a, b in zip(start, end, strict=True))
        if (x - x1) * (x - x2) + (y - y1) * (y - y2) > 0:
            return None
        return time, x, y, 1 if end_side > 0 else -1


@dataclass
class TrackSummary:
    """What is kept of a track, in memory that does not depend on its duration."""

    first_points: list[Point] = field(default_factory=list)
    last_points: deque[Point] = field(default_factory=lambda: deque(maxlen=END_POINT_COUNT))
    crossings: list[Crossing] = field(default_factory=list)
    direction_counts: Counter[float] = field(default_factory=Counter)  # reversed crossings too
    point_count: int = 0
    max_displacement: float = 0  # pixels from the first point
    last_frame_index: int = 0

    def add_point(self, point: Point, line: Line | None) -> None:
        """Extend the track to `point`, and record whether that step crosses `line`."""
        if line and self.last_points:
            self._add_crossing(line.intersect_step(self.last_points[-1], point))
        if len(self.first_points) < END_POINT_COUNT:
            self.first_points.append(point)
        self.last_points.append(point)
        self.point_count += 1
        distance = math.dist(point[1:], self.first_points[0][1:])
        self.max_displacement = max(self.max_displacement, distance)

    def _add_crossing(self, crossing: Crossing | None) -> None:
        if crossing is None:
            return
        self.direction_counts[crossing[3]] += 1
        if self.crossings:
            previous_time, _, _, previous_direction = self.crossings[-1]
            if crossing[3] != previous_direction and crossing[0] - previous_time < REVERSAL_SECONDS:
                self.crossings.pop()
                return
        self.crossings.append(crossing)


def summarize_tracks(
    tracked_frames: Iterable[tuple[float, np.ndarray]], line: Line | None = None
) -> Iterator[TrackSummary]:
    """Yield each track once it has ended, with its crossings of `line`.

    `tracked_frames` gives each frame's time and its n x 3 rows of track ID, x and y. Rows with a
    negative ID belong to no track.
    """
    active: dict[float, TrackSummary] = {}
    for frame_index, (time, rows) in enumerate(tracked_frames):
        for track_id, x, y in rows[rows[:, 0] >= 0].tolist():
            if track_id not in active:
                active[track_id] = TrackSummary()
            active[track_id].add_point((time, x, y), line)
            active[track_id].last_frame_index = frame_index
        if frame_index % SWEEP_FRAMES == 0:
            for track_id in list(active):
                if active[track_id].last_frame_index < frame_index - SWEEP_FRAMES:
                    yield active.pop(track_id)
    yield from active.values()


def sort_crossings(crossings: Iterable[Crossing]) -> np.ndarray:
    """Return `crossings` in time order, as an array of CROSSING_DTYPE."""
    return np.sort(np.fromiter(crossings, CROSSING_DTYPE), order="time")
