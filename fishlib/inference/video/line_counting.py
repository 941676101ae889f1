"""From per-frame detections to the net count at a line."""

from collections.abc import Iterable, Iterator

import numpy as np

from fishlib.errors import FishlibError
from fishlib.inference.video.consistency import MIN_CHECKED_BOXES, ContinuityCheck, LinkStatistics
from fishlib.inference.video.crossings import Crossing, Line, sort_crossings, summarize_tracks
from fishlib.inference.video.detections import (
    FrameDetections,
    FrameSpool,
    compute_centers,
    spool_frames,
)
from fishlib.inference.video.direction import Traffic, place_line
from fishlib.inference.video.flow import MotionPrior, estimate_motion_prior
from fishlib.inference.video.hidden_crossings import HiddenCrossingFinder
from fishlib.inference.video.result import VideoCountResult
from fishlib.inference.video.tracking import Tracker

MIN_CROSSING_TRAVEL = 0.5  # body lengths; a track that moves less only jitters across the line
MIN_NORMAL_COSINE = 0.3  # one-way traffic at a shallower angle to the line defines no direction

Frames = Iterable[tuple[float, np.ndarray]]


def count_detections(
    frames: Frames, line: Line | None, view: np.ndarray | None = None
) -> VideoCountResult:
    """Track the boxes of `frames`, and count their crossings of `line`.

    Args:
        frames: Each frame's seconds and n x 4 boxes in pixels. It is iterated twice.
        line: The counting line. By default it is perpendicular to the direction of travel.
        view: The frame as x1, y1, x2, y2. By default it is the extent of all boxes.

    Raises:
        FishlibError: `line` is None, and the fish do not travel one way.
    """
    prior = estimate_motion_prior(FrameDetections(*frame) for frame in frames)
    if prior is None:
        return VideoCountResult(sort_crossings([]), line)
    view = prior.extent if view is None else view
    with spool_frames(_track_frames(frames, prior), column_count=3) as tracked_frames:
        traffic = Traffic(prior.body_length)
        links = LinkStatistics()
        for track in summarize_tracks(tracked_frames):
            traffic.add_track(track)
            links.add_track(track)
        seconds = tracked_frames.time_span[1]
        failed_check = links.describe_failure(prior, tracked_frames.frame_count)
        if line is None:
            if not traffic.distance:
                return VideoCountResult(
                    sort_crossings([]), None, seconds, failed_check=failed_check
                )
            if not traffic.is_one_way:
                raise FishlibError("the fish do not travel in one direction; give --line")
            line = place_line(traffic, view)

        continuity = ContinuityCheck(line, tracked_frames.time_span)
        min_length = links.compute_min_track_length(tracked_frames.frame_count)
        crossings = sort_crossings(
            _find_crossings(tracked_frames, prior, view, min_length, continuity)
        )
        crossings["direction"] *= _get_forward_sign(line, traffic, crossings)
        failed_check = failed_check or continuity.describe_failure()
        if not len(crossings) and (traffic.distance or links.box_count >= MIN_CHECKED_BOXES):
            failed_check = failed_check or _check_line_distance(tracked_frames, line, prior)
    return VideoCountResult(crossings, line, seconds, failed_check=failed_check)


def _track_frames(frames: Frames, prior: MotionPrior) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each frame's time and its n x 3 rows of track ID, x and y."""
    tracker = Tracker(prior)
    for time, boxes in frames:
        yield time, np.column_stack([tracker.update(time, boxes), compute_centers(boxes)])


def _find_crossings(
    tracked_frames: FrameSpool,
    prior: MotionPrior,
    view: np.ndarray,
    min_track_length: int,
    continuity: ContinuityCheck,
) -> Iterator[Crossing]:
    """Yield the observed and hidden crossings of `continuity.line`, and update `continuity`."""
    finder = HiddenCrossingFinder(continuity.line, prior, view, tracked_frames.time_span)
    for track in summarize_tracks(tracked_frames, continuity.line):
        if track.point_count == 1:
            finder.add_track(track)  # it can complete a longer fragment
        elif track.max_displacement >= MIN_CROSSING_TRAVEL * prior.body_length:
            continuity.add_track(track)
            if track.point_count >= min_track_length:
                finder.add_track(track)
                yield from track.crossings
    yield from finder.infer_crossings()


def _check_line_distance(tracked_frames: FrameSpool, line: Line, prior: MotionPrior) -> str:
    """Return a failure reason if no box center comes within a body length of `line`."""
    distance = min(
        line.compute_distances(rows[:, 1:]).min(initial=np.inf) for _, rows in tracked_frames
    )
    if distance <= prior.body_length:
        return ""
    return f"no box comes near the line {line}; the nearest is {distance:.0f} px away"


def _get_forward_sign(line: Line, traffic: Traffic, crossings: np.ndarray) -> int:
    """Forward is with one-way `traffic` through `line`, or else with most of the `crossings`."""
    normal_displacement = traffic.displacement @ line.normal
    if traffic.is_one_way and abs(normal_displacement) > MIN_NORMAL_COSINE * traffic.distance:
        return -1 if normal_displacement < 0 else 1
    return -1 if crossings["direction"].sum() < 0 else 1
