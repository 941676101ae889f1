"""The classical baseline detector: connected regions that are darker than the empty channel."""

from itertools import islice

import cv2
import numpy as np

from fishlib.inference.video.decoding import Frame, Video
from fishlib.inference.video.detections import FrameDetections

MAX_BRIGHTNESS_FRACTION = 0.8  # of the background
MIN_AREA = 0.02  # square body lengths


def detect_blobs(video: Video, body_length: float) -> list[FrameDetections]:
    """Return the boxes of dark regions in each frame of `video`; `body_length` is in pixels."""

    def convert_to_gray(frame: Frame) -> np.ndarray:
        image = video.convert_frame(frame, max(video.geometry.shape))
        return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)

    background = np.median([convert_to_gray(frame) for frame in islice(video, 0, 75, 5)], 0)
    threshold = (MAX_BRIGHTNESS_FRACTION * background).astype(np.uint8)
    detections = []
    for frame in video:
        mask = (convert_to_gray(frame) < threshold).view(np.uint8)
        regions = cv2.connectedComponentsWithStats(mask)[2][1:]
        regions = regions[regions[:, 4] >= MIN_AREA * body_length**2].astype(np.float32)
        boxes = np.hstack([regions[:, :2], regions[:, :2] + regions[:, 2:4]])
        detections.append(FrameDetections(frame.time, boxes))
    return detections
