import numpy as np
import pytest
import torch
from factories import sample_random_boxes
from torchvision.ops import batched_nms, box_iou

from fishlib.nms import SOFT_NMS_SIGMA, apply_nms, apply_soft_nms, select_detections
from fishlib.structures import Prediction


def create_random_prediction(rng, count):
    scores = rng.random(count, np.float32)
    return Prediction(sample_random_boxes(rng, count).round(), scores, rng.integers(3, size=count))


def test_nms_matches_torchvision(rng):
    prediction = create_random_prediction(rng, 900)
    kept = batched_nms(
        *map(torch.tensor, (prediction.boxes, prediction.scores, prediction.labels)), 0.5
    )
    assert 0 < len(kept) < 900
    np.testing.assert_array_equal(apply_nms(prediction).boxes, prediction.boxes[kept])


def test_soft_nms_matches_its_definition(rng):
    prediction = create_random_prediction(rng, 300)
    ious = box_iou(*[torch.tensor(prediction.boxes)] * 2).numpy()
    ious *= prediction.labels == prediction.labels[:, None]
    scores = prediction.scores.copy()
    expected = {}
    while scores[best := scores.argmax()] >= 0.2:
        expected[best] = scores[best]
        scores[best] = 0
        scores *= np.exp(-(ious[best] ** 2) / SOFT_NMS_SIGMA)
    kept = apply_soft_nms(prediction, 0.2)
    np.testing.assert_array_equal(kept.boxes, prediction.boxes[list(expected)])
    np.testing.assert_allclose(kept.scores, list(expected.values()), rtol=1e-4)


def test_soft_nms_keeps_adjacent_boxes_and_removes_a_duplicate():
    boxes = np.array([[0, 0, 30, 30], [4, 4, 34, 34], [0, 0, 30, 31]], np.float32)
    scores = np.array([[0.9], [0.85], [0.8]], np.float32)
    assert len(select_detections(boxes, scores, 0.3)) == 1
    assert select_detections(boxes, scores, 0.3, soft=True).boxes.tolist() == boxes[:2].tolist()


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_nms_has_no_detection_limit(soft, count):
    corners = 20 * np.argwhere(np.ones((60, 50)))[:count].astype(np.float32)
    boxes = np.tile(np.hstack([corners, corners + 15]), (2, 1))
    assert (
        len(select_detections(boxes, np.full((2 * count, 1), 0.5, np.float32), 0.5, soft)) == count
    )
