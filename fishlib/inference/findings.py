"""Per-disease findings from the boxes and the mask of one image."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fishlib.models.card import ModelCard
from fishlib.structures import Prediction

# For a disease with no boxes, a connected component below this fraction of the image is noise.
MIN_COMPONENT_FRACTION = 2e-4


@dataclass(frozen=True)
class Finding:
    """The evidence for one disease in one image."""

    disease: str
    confidence: float | None  # The highest box score, not a probability. None without boxes.
    lesions: int
    area: int | None  # Pixels. None if the model has no masks.


def get_disease_names(card: ModelCard, tasks: Sequence[str]) -> list[str]:
    """Return the mask classes if `tasks` include segmentation, as boxes may mark whole fish."""
    return card.mask_classes if "segment" in tasks else card.classes


def extract_findings(
    prediction: Prediction, card: ModelCard, tasks: Sequence[str]
) -> tuple[list[Finding], np.ndarray | None]:
    """Return the findings in `prediction`, strongest first, and the mask restricted to them.

    A disease that has boxes counts only inside them, so an image with no finding has no area.
    """
    finding_mask = None if prediction.mask is None else np.zeros_like(prediction.mask)
    findings = []
    for mask_value, disease in enumerate(get_disease_names(card, tasks), 1):
        pixels = None if prediction.mask is None else prediction.mask == mask_value
        if "detect" in tasks and disease in card.classes:
            detections = prediction.select(prediction.labels == card.classes.index(disease))
            confidence = round(float(detections.scores.max(initial=0)), 3)
            lesion_count = len(detections)
            if pixels is not None:
                pixels &= _rasterize_boxes(detections.boxes, pixels.shape)
        else:
            components: np.ndarray = cv2.connectedComponents(np.asarray(pixels, np.uint8))[1]
            is_lesion = np.bincount(components.ravel()) >= MIN_COMPONENT_FRACTION * components.size
            is_lesion[0] = False
            confidence = None
            lesion_count = int(is_lesion.sum())
            pixels = is_lesion[components]
        if finding_mask is not None:
            finding_mask[pixels] = mask_value
        if lesion_count:
            area = None if pixels is None else int(np.count_nonzero(pixels))
            findings.append(Finding(disease, confidence, lesion_count, area))
    findings.sort(key=lambda finding: (finding.confidence or 0, finding.area or 0), reverse=True)
    return findings, finding_mask


def _rasterize_boxes(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    is_inside = np.zeros(shape, bool)
    for box in boxes:
        x1, y1 = np.floor(box[:2]).astype(int)
        x2, y2 = np.ceil(box[2:]).astype(int)
        is_inside[y1:y2, x1:x2] = True
    return is_inside
