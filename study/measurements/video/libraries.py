"""ByteTrack and OC-SORT from `trackers`, with supervision's line counter."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import supervision as sv
import trackers

from fishlib.inference.video.crossings import CROSSING_DTYPE
from fishlib.inference.video.detections import FrameDetections, compute_centers
from study.measurements.video.trials import LINE

TRACKERS = {"ByteTrack": trackers.ByteTrackTracker, "OC-SORT": trackers.OCSORTTracker}
# These trackers match only overlapping boxes, so theirs are enlarged by `box_scale`.
SETTINGS = [
    {"box_scale": box_scale, "min_iou": min_iou}
    for box_scale, min_iou in product((1, 3, 6, 10, 16, 25), (0.05, 0.25, 0.5))
]


def count_with_library(
    name: str, detections: Sequence[FrameDetections], fps: float, box_scale: float, min_iou: float
) -> np.ndarray:
    """Return the crossings of LINE that the tracker `name` finds, as CROSSING_DTYPE."""
    tracker = TRACKERS[name](
        lost_track_buffer=15,  # thirtieths of a second
        frame_rate=fps,
        minimum_consecutive_frames=1,
        minimum_iou_threshold=min_iou,
    )
    zone = sv.LineZone(sv.Point(*LINE[:2]), sv.Point(*LINE[2:]), [sv.Position.CENTER])
    crossings = []
    for time, boxes in detections:
        centers = compute_centers(boxes)
        half_sides = box_scale * (boxes[:, 2:] - boxes[:, :2]) / 2
        corners = np.hstack([centers - half_sides, centers + half_sides])
        ones = np.ones(len(boxes))
        tracked = tracker.update(sv.Detections(corners, confidence=ones, class_id=ones.astype(int)))
        tracked = tracked[tracked.tracker_id >= 0]
        for direction, has_crossed in zip((-1, 1), zone.trigger(tracked), strict=True):
            points = compute_centers(tracked.xyxy[has_crossed]).tolist()
            crossings += [(time - 0.5 / fps, x, y, direction) for x, y in points]
    return np.array(crossings, CROSSING_DTYPE)
