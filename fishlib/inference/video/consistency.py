"""Statistics of how well boxes link into tracks, and the check of a count against them."""

from dataclasses import dataclass

import numpy as np

from fishlib.inference.video.crossings import Line, TrackSummary
from fishlib.inference.video.flow import MotionPrior

MIN_CHECKED_BOXES = 20  # fewer are stray detections in an empty scene
MIN_LINKED_POINTS = 3  # two boxes can be linked by chance
MAX_UNLINKED_FRACTION = 0.25
MIN_INTERRUPTED_TRACKS = 6  # on each side of the line
MAX_INTERRUPTED_FRACTION = 0.25  # on both sides, relative to the tracks that cross
# Above this many boxes per square body length, in a flow of over a body length per frame, wrong
# links are as likely as right ones, and tracks look continuous although they are not.
MAX_DENSITY = 1.0


@dataclass
class LinkStatistics:
    """The lengths of all tracks, in boxes."""

    box_count: int = 0
    squared_box_count: int = 0
    single_box_count: int = 0
    unlinked_box_count: int = 0  # in tracks shorter than MIN_LINKED_POINTS

    def add_track(self, track: TrackSummary) -> None:
        """Include `track` in the statistics."""
        self.box_count += track.point_count
        self.squared_box_count += track.point_count**2
        if track.point_count == 1:
            self.single_box_count += 1
        if track.point_count < MIN_LINKED_POINTS:
            self.unlinked_box_count += track.point_count

    def compute_min_track_length(self, frame_count: int) -> int:
        """Return the boxes that a track needs to be counted, in a video of `frame_count` frames.

        The more false boxes a frame has, the longer the tracks that they form by chance. The
        result stays below half of the track length that a typical box belongs to.
        """
        extra_length = self.single_box_count / frame_count
        typical_length = self.squared_box_count / self.box_count
        return max(2, int(min(2 + extra_length, typical_length / 2)))

    def describe_failure(self, prior: MotionPrior, frame_count: int) -> str:
        """Return why the boxes of `frame_count` frames cannot be tracked, or "" if they can."""
        area = np.prod(prior.extent[2:] - prior.extent[:2]) / prior.body_length**2
        boxes_per_frame = self.box_count / frame_count
        if boxes_per_frame > MAX_DENSITY * area and np.hypot(*prior.flow) > 1:
            return f"{boxes_per_frame:.0f} fish per frame are too crowded to track at this speed"
        fraction = self.unlinked_box_count / self.box_count
        if self.box_count < MIN_CHECKED_BOXES or fraction <= MAX_UNLINKED_FRACTION:
            return ""
        return (
            f"{fraction:.0%} of the boxes are in no track of at least {MIN_LINKED_POINTS} frames; "
            "the fish are too fast for the frame rate, or many boxes are false"
        )


@dataclass
class ContinuityCheck:
    """Compares the tracks that cross `line` with those that are interrupted on their way.

    A fish that is lost before the line and found again after it leaves one track of each kind.
    An inlet or an outlet near the line causes only one kind, and so does not fail the check.
    """

    line: Line
    time_span: tuple[float, float]  # the first and the last second of the video
    crossing_count: int = 0
    lost_count: int = 0  # tracks that end while approaching the line
    observed_count: int = 0  # tracks that start while receding from it

    def add_track(self, track: TrackSummary) -> None:
        """Include `track`, which must have moved, in the comparison."""
        if track.crossings:
            self.crossing_count += 1
            return
        ends = np.array([track.first_points[0], track.last_points[-1]])
        start_distance, end_distance = self.line.compute_distances(ends[:, 1:])
        approach = (start_distance - end_distance) / track.max_displacement
        if approach > 0.5 and ends[1, 0] < self.time_span[1]:
            self.lost_count += 1
        elif approach < -0.5 and ends[0, 0] > self.time_span[0]:
            self.observed_count += 1

    def describe_failure(self) -> str:
        """Return why the count at the line is unreliable, or "" if the tracks support it."""
        if min(self.lost_count, self.observed_count) < MIN_INTERRUPTED_TRACKS:
            return ""
        if self.lost_count + self.observed_count <= MAX_INTERRUPTED_FRACTION * self.crossing_count:
            return ""
        return (
            f"{self.crossing_count} tracks cross the line, but {self.lost_count} end before it and "
            f"{self.observed_count} start after it; fish are hidden or missed, "
            "or many boxes are false"
        )
