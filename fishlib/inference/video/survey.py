"""The first pass over a video: repeated frames, the background, and frames with motion."""

import heapq
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fishlib.inference.threads import map_in_threads
from fishlib.inference.video.background import Difference, ReferenceImage, estimate_background
from fishlib.inference.video.decoding import Frame, Video
from fishlib.inference.video.sampling import UniformSample

MIN_ANALYSIS_SIDE = 640  # long side in pixels of the images that are compared
MAX_BACKGROUND_SAMPLES = 32
PROBE_COUNT = 5
MAX_PROBE_WEIGHT = 0.02  # fraction of changed pixels; a passing hand must not outweigh the fish
# An encoder refines a repeated frame for a short time, which changes a few pixels.
REFINEMENT_FRACTION = 0.05
REFINEMENT_SECONDS = 0.5
COMB_RATIO = 1.3


class ProbeFrame(NamedTuple):
    """A sampled frame on which the detection size is chosen."""

    frame: Frame
    previous_frame: Frame  # the last distinct frame before it
    motion: Difference  # between the two


@dataclass(frozen=True)
class VideoSurvey:
    """The result of the first pass over a video."""

    analysis_side: int
    background: ReferenceImage
    probes: list[ProbeFrame]  # drawn from the whole video, in proportion to motion
    times: array  # of every frame, in seconds
    is_repeat: bytearray  # per frame: nothing moved since the last distinct frame


def convert_to_luma(video: Video, frame: Frame, long_side: int) -> np.ndarray:
    """Return `frame` as a smoothed gray image whose long side is `long_side` pixels."""
    return cv2.GaussianBlur(video.convert_frame(frame, long_side, "gray"), (3, 3), 0)


def survey_video(video: Video, frames: Iterable[Frame], detection_side: int) -> VideoSurvey:
    """Survey the `frames` of `video` for a detector whose input has `detection_side` pixels.

    Repeated frames enter neither the background nor the probes, so a still lead-in or ending has
    no effect on either. Sets `video.force_deinterlace` if moving objects show combing.
    """
    side = min(max(MIN_ANALYSIS_SIDE, detection_side // 2), max(video.geometry.shape))
    sampler = _FrameSampler(video, side)
    # One worker keeps the frames in order, and overlaps their analysis with decoding.
    is_repeat = bytearray(map_in_threads(sampler.add_frame, frames, 1))
    probes = [probe for _, _, probe in sampler.probe_heap]
    video.force_deinterlace = sum(map(_is_combed, probes)) > len(probes) / 2
    background = estimate_background(sampler.background_sample.items)
    return VideoSurvey(side, background, probes, sampler.times, is_repeat)


class _FrameSampler:
    def __init__(self, video: Video, analysis_side: int) -> None:
        self.video = video
        self.analysis_side = analysis_side
        self.times = array("d")
        self.background_sample = UniformSample[np.ndarray](MAX_BACKGROUND_SAMPLES)
        self.probe_heap: list[tuple[float, float, ProbeFrame]] = []
        self.rng = np.random.default_rng(0)
        self.previous: tuple[Frame, ReferenceImage] | None = None
        self.previous_changed_count = 0

    def add_frame(self, frame: Frame) -> bool:
        """Return True if `frame` repeats the last distinct frame; otherwise sample it."""
        image = convert_to_luma(self.video, frame, self.analysis_side)
        self.times.append(frame.time)
        if self.previous is not None:
            previous_frame, reference = self.previous
            motion = reference.compare(image)
            changed_count = cv2.countNonZero(motion.mask)
            is_recent = frame.time - previous_frame.time < REFINEMENT_SECONDS
            tolerance = REFINEMENT_FRACTION * self.previous_changed_count if is_recent else 0
            if changed_count <= tolerance:
                return True
            self.previous_changed_count = changed_count
            # Weighted reservoir sampling: keep the smallest exponential keys divided by weight.
            key = self.rng.exponential() / min(changed_count / image.size, MAX_PROBE_WEIGHT)
            probe = ProbeFrame(frame, previous_frame, motion)
            heapq.heappush(self.probe_heap, (-key, frame.time, probe))
            if len(self.probe_heap) > PROBE_COUNT:
                heapq.heappop(self.probe_heap)
        self.background_sample.offer(image)
        self.previous = frame, ReferenceImage(image)
        return False


def _is_combed(probe: ProbeFrame) -> bool:
    """Return whether motion differs more between adjacent rows than between rows of one field."""
    stored = probe.frame.stored
    current, previous = (
        frame.stored.to_ndarray(width=stored.width, height=stored.height, format="gray", threads=1)
        for frame in (probe.frame, probe.previous_frame)
    )
    motion = cv2.absdiff(current, previous)
    if len(motion) < 3:
        return False
    adjacent_rows = cv2.norm(motion[1:], motion[:-1], cv2.NORM_L2SQR)
    alternate_rows = cv2.norm(motion[2:], motion[:-2], cv2.NORM_L2SQR)
    return adjacent_rows > COMB_RATIO * alternate_rows
