"""The motion prior for new tracks, estimated from detections before any fish is tracked."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_low

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from fishlib.inference.video.detections import FrameDetections, compute_centers, compute_diagonals
from fishlib.inference.video.sampling import UniformSample

MAX_FRAME_PAIRS = 400
MAX_VOTERS = 200  # per frame
INTERVAL_TOLERANCE = 0.15  # relative deviation from the median interval that counts as regular
# Displacements are in body lengths per frame.
STATIONARY_STEP = 0.15
MAX_STEP = 8.0
BIN_WIDTH = 0.1
KERNEL_WIDTH = 0.25
MAX_UNDIRECTED_STEP = 1.5
# A flow needs a significant peak with MIN_SUPPORT of the moving boxes. With too few boxes for
# significance, it needs DOMINANT_SUPPORT of them.
MIN_Z_SCORE = 4.0
MIN_SUPPORT = 0.05
DOMINANT_SUPPORT = 0.4


@dataclass(frozen=True)
class MotionPrior:
    """The typical size and motion of the fish, estimated before tracking."""

    body_length: float  # median box diagonal in pixels
    interval: float  # median seconds between distinct frames
    extent: np.ndarray  # x1, y1, x2, y2 in pixels around all detections
    flow: np.ndarray  # x, y in body lengths per frame; zero without evidence of a flow
    undirected_step: float  # typical step of moving fish if there is no flow, else 0
    stationary_fraction: float  # of boxes that move less than STATIONARY_STEP


def estimate_motion_prior(detections: Iterable[FrameDetections]) -> MotionPrior | None:
    """Return the prior, or None if fewer than two frames of `detections` contain a box."""
    sample = UniformSample[tuple[FrameDetections, FrameDetections]](MAX_FRAME_PAIRS)
    low = np.full(2, np.inf)
    high = np.full(2, -np.inf)
    for pair in pairwise(frame for frame in detections if len(frame.boxes)):
        for frame in pair[1:] if sample.items else pair:
            low = np.minimum(low, frame.boxes[:, :2].min(0))
            high = np.maximum(high, frame.boxes[:, 2:].max(0))
        sample.offer(pair)
    if not sample.items:
        return None
    boxes = np.concatenate([first.boxes for first, _ in sample.items])
    body_length = float(np.median(compute_diagonals(boxes)))
    interval = median_low(second.time - first.time for first, second in sample.items)

    steps = []
    nearest_distances = []
    voter_count = 0
    for first, second in sample.items:
        if abs((second.time - first.time) / interval - 1) > INTERVAL_TOLERANCE:
            continue
        starts = compute_centers(first.boxes[:MAX_VOTERS]) / body_length
        ends = compute_centers(second.boxes) / body_length
        distances = cdist(starts, ends)
        is_moving = distances.min(1) > STATIONARY_STEP
        is_candidate = is_moving[:, None] & (distances.min(0) > STATIONARY_STEP)
        start_indices, end_indices = np.nonzero(is_candidate & (distances < MAX_STEP))
        steps.append(ends[end_indices] - starts[start_indices])
        nearest_distances.append(distances.min(1)[is_moving])
        voter_count += len(starts)
    moving_distances = np.concatenate(nearest_distances)
    flow = _test_for_flow(np.concatenate(steps), len(moving_distances))
    undirected_step = 0.0
    if len(moving_distances) and not flow.any():
        undirected_step = min(float(np.median(moving_distances)), MAX_UNDIRECTED_STEP)
    stationary_fraction = 1 - len(moving_distances) / voter_count
    extent = np.concatenate([low, high])
    return MotionPrior(body_length, interval, extent, flow, undirected_step, stationary_fraction)


def _test_for_flow(steps: np.ndarray, moving_count: int) -> np.ndarray:
    """Return the common displacement of `moving_count` boxes, or zero if "no flow" is not rejected.

    `steps` (n x 2) pairs each moving box with each moving box of the next frame. Without a flow, a
    step and its opposite are equally likely, so the difference of their counts has a mean of zero
    and a variance equal to their sum.
    """
    radius = round(MAX_STEP / BIN_WIDTH)
    side = 2 * radius + 1
    bins = (steps / BIN_WIDTH).round().astype(int) + radius
    votes = np.bincount(bins @ (side, 1), minlength=side**2).reshape(side, side).astype(float)
    opposite_votes = votes[::-1, ::-1]
    excess = cv2.GaussianBlur(votes - opposite_votes, (0, 0), KERNEL_WIDTH / BIN_WIDTH)
    grid = BIN_WIDTH * (np.indices(votes.shape) - radius)
    peak = grid.reshape(2, -1)[:, excess.argmax()]
    kernel = np.exp(-((grid - peak[:, None, None]) ** 2).sum(0) / (2 * KERNEL_WIDTH**2))
    support = (kernel * (votes - opposite_votes)).sum()
    deviation = np.sqrt((kernel**2 * (votes + opposite_votes)).sum())
    is_significant = support > max(MIN_Z_SCORE * deviation, MIN_SUPPORT * moving_count)
    if not is_significant and support <= DOMINANT_SUPPORT * moving_count:
        return np.zeros(2)
    weights = kernel * np.maximum(votes - opposite_votes, 0)
    return (grid * weights).sum((1, 2)) / weights.sum()
