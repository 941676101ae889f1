"""Prediction in overlapping tiles, for images larger than the model's training size."""

import math
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from fishlib.inference.backend import Backend
from fishlib.nms import apply_nms
from fishlib.structures import Prediction

OVERLAP_FRACTION = 0.25  # an object up to this fraction of a tile lies whole in its owning tile
SEAM_TOLERANCE = 4  # pixels: two tiles can predict one centre on different sides of their seam


class TileSpan(NamedTuple):
    """A tile's position along one axis, and the interval between its seams, in pixels."""

    offset: int
    owned_start: int
    owned_end: int


def compute_tile_spans(length: int, tile: int) -> list[TileSpan]:
    """Return evenly spaced tiles of `tile` pixels that cover an axis of `length` pixels."""
    max_step = tile * (1 - OVERLAP_FRACTION) - 2 * SEAM_TOLERANCE
    last_offset = max(length - tile, 0)
    tile_count = 1 + math.ceil(last_offset / max_step)
    offsets = np.linspace(0, last_offset, tile_count).round().astype(int).tolist()
    seams = [0, *((first + tile + second) // 2 for first, second in pairwise(offsets)), length]
    return [TileSpan(offset, *ends) for offset, ends in zip(offsets, pairwise(seams), strict=True)]


def predict_tiled(
    backend: Backend, image: np.ndarray, tile: int | None, threshold: float
) -> Prediction:
    """Predict on `image` in square tiles of `tile` pixels, or in one piece if it fits in one.

    A tile keeps only the detections whose centres it owns, which discards truncated objects.
    """
    if tile is None or max(image.shape[:2]) <= tile:
        return backend.predict_image(image, threshold)
    mask = np.zeros(image.shape[:2], np.uint8) if "segment" in backend.tasks else None
    rows, columns = (compute_tile_spans(side, tile) for side in image.shape[:2])
    parts = []
    for (top, y1, y2), (left, x1, x2) in product(rows, columns):
        part = backend.predict_image(image[top : top + tile, left : left + tile], threshold)
        if mask is not None and part.mask is not None:
            mask[y1:y2, x1:x2] = part.mask[y1 - top : y2 - top, x1 - left : x2 - left]
        boxes = part.boxes + np.array([left, top] * 2, np.float32)
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_owned = (centers + SEAM_TOLERANCE >= (x1, y1)) & (centers - SEAM_TOLERANCE < (x2, y2))
        parts.append(replace(part, boxes=boxes, mask=None).select(is_owned.all(1)))
    prediction = _concatenate_predictions(parts)
    # Only on a seam can two tiles have kept the same object.
    is_on_seam = np.zeros(len(prediction), bool)
    for axis, spans in enumerate([columns, rows]):
        seams = [span.owned_start for span in spans[1:]]
        starts = prediction.boxes[:, axis] - SEAM_TOLERANCE
        ends = prediction.boxes[:, axis + 2] + SEAM_TOLERANCE
        is_on_seam |= np.searchsorted(seams, starts) != np.searchsorted(seams, ends)
    parts = [prediction.select(~is_on_seam), apply_nms(prediction.select(is_on_seam))]
    return replace(_concatenate_predictions(parts), mask=mask).sort_by_score()


def _concatenate_predictions(parts: list[Prediction]) -> Prediction:
    fields = "boxes", "scores", "labels"
    return Prediction(*(np.concatenate([getattr(part, name) for part in parts]) for name in fields))
