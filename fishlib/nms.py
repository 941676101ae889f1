"""Non-maximum suppression (NMS), with no limit on the number of detections or on time."""

import cv2
import numpy as np

from fishlib.structures import Prediction

NMS_IOU_THRESHOLD = 0.5
SOFT_NMS_SIGMA = 0.45  # each higher-scoring box multiplies a score by exp(-IoU^2 / sigma)
SOFT_NMS_COORDINATE_SCALE = 4  # OpenCV's Soft-NMS takes integers, so use quarter pixels


def _convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def apply_nms(prediction: Prediction) -> Prediction:
    """Remove each detection that overlaps a higher-scoring one of its class."""
    indices = cv2.dnn.NMSBoxesBatched(
        _convert_to_xywh(prediction.boxes).tolist(),
        prediction.scores.tolist(),
        prediction.labels.tolist(),
        0,
        NMS_IOU_THRESHOLD,
    )
    return prediction.select(np.asarray(indices, np.int64))


def apply_soft_nms(prediction: Prediction, threshold: float) -> Prediction:
    """Apply Gaussian Soft-NMS (Bodla et al. 2017), and keep the scores from `threshold` up.

    Overlap lowers a score instead of removing the box, which preserves adjacent fish.
    """
    scores = np.zeros_like(prediction.scores)
    boxes = _convert_to_xywh(SOFT_NMS_COORDINATE_SCALE * prediction.boxes).round().astype(np.int32)
    for label in set(prediction.labels.tolist()):
        indices = np.flatnonzero(prediction.labels == label)
        decayed_scores, kept_indices = cv2.dnn.softNMSBoxes(
            boxes[indices].tolist(),
            prediction.scores[indices].tolist(),
            threshold,
            0,
            sigma=SOFT_NMS_SIGMA,
        )
        scores[indices[np.asarray(kept_indices, np.int64)]] = decayed_scores
    rescored = Prediction(prediction.boxes, scores, prediction.labels)
    return rescored.filter_by_score(threshold).sort_by_score()


def select_detections(
    boxes: np.ndarray, class_scores: np.ndarray, threshold: float, soft: bool = False
) -> Prediction:
    """Threshold one image's n x 4 `boxes` by their n x classes `class_scores`, and apply NMS."""
    indices = np.flatnonzero((class_scores >= threshold).any(1))
    class_scores = class_scores[indices]
    candidates = Prediction(boxes[indices], class_scores.max(1), class_scores.argmax(1))
    return apply_soft_nms(candidates, threshold) if soft else apply_nms(candidates)
