"""Metrics, computed from compact per-image results so that they need no model to recompute."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torchmetrics.functional.classification import multiclass_confusion_matrix
from torchvision.ops import box_iou

from fishlib.structures import IGNORE_INDEX, Prediction, Sample

MIN_SCORE = 0.01  # detections with lower scores are discarded, even for AP
IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class ImageResult:
    """One image's prediction, reduced to what the metrics need."""

    name: str
    scores: np.ndarray  # per detection
    labels: np.ndarray  # per detection
    true_positives: np.ndarray  # detections x IoU thresholds: whether it matched a target box
    target_counts: np.ndarray  # target boxes per class; empty if the model does not detect
    confusion: np.ndarray  # pixels, target class x predicted class; empty if it does not segment


def evaluate_prediction(
    prediction: Prediction, sample: Sample, num_classes: int, num_mask_classes: int
) -> ImageResult:
    """Compare `prediction` with the labels of `sample`. A class count of 0 skips that task."""
    confusion = np.zeros((0, 0), np.int64)
    if num_mask_classes:
        confusion = multiclass_confusion_matrix(
            torch.tensor(prediction.mask).long(),
            torch.tensor(sample.mask).long(),
            num_mask_classes + 1,
            ignore_index=IGNORE_INDEX,
            validate_args=False,
        ).numpy()
    target_counts = np.bincount(sample.labels, minlength=num_classes)[:num_classes]
    true_positives = match_detections(prediction, sample)
    return ImageResult(
        sample.name, prediction.scores, prediction.labels, true_positives, target_counts, confusion
    )


def match_detections(prediction: Prediction, sample: Sample) -> np.ndarray:
    """Return detections x `IOU_THRESHOLDS` flags for the true positives, by COCO's rule.

    In order of descending score, each detection takes the unmatched target of its class with
    the highest IoU.
    """
    ious = box_iou(torch.tensor(prediction.boxes), torch.tensor(sample.boxes)).numpy()
    ious *= prediction.labels[:, None] == sample.labels
    true_positives = np.zeros((len(prediction), len(IOU_THRESHOLDS)), bool)
    is_unmatched = np.ones((len(IOU_THRESHOLDS), len(sample.boxes)), bool)
    for index in np.flatnonzero(ious.max(1, initial=0) >= IOU_THRESHOLDS[0]):
        available_ious = ious[index] * is_unmatched
        is_match = available_ious.max(1) >= IOU_THRESHOLDS
        true_positives[index] = is_match
        is_unmatched[is_match, available_ious.argmax(1)[is_match]] = False
    return true_positives


def _concatenate_field(results: Sequence[ImageResult], field: str) -> np.ndarray:
    return np.concatenate([getattr(result, field) for result in results])


def _average_defined_values(values: np.ndarray) -> np.ndarray:
    """Return the mean of each row's values that are not NaN, or 0 for a row with none."""
    return np.nansum(values, -1) / np.isfinite(values).sum(-1).clip(1)


def _compute_weighted_precision_curves(
    results: Sequence[ImageResult], weights: np.ndarray, iou_index: int
) -> np.ndarray:
    """Return the highest precision at or beyond each recall point, as samples x classes x points.

    The curve of a class that has no targets in a sample is NaN.
    """
    scores = _concatenate_field(results, "scores")
    labels = _concatenate_field(results, "labels")
    is_match = _concatenate_field(results, "true_positives")[:, iou_index]
    image_indices = np.repeat(np.arange(len(results)), [len(result.scores) for result in results])
    target_counts = weights @ [result.target_counts for result in results]

    def count_detections(is_selected: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """Return samples x cutoffs counts of the selected scores at or above each cutoff."""
        bin_indices = np.searchsorted(-cutoffs, -scores[is_selected])
        histograms = sparse.csr_array(
            (np.ones(len(bin_indices)), (image_indices[is_selected], bin_indices)),
            shape=(len(results), len(cutoffs) + 1),
        )
        return (weights @ histograms).cumsum(1)[:, :-1]

    curves = np.full((*target_counts.shape, len(RECALL_POINTS)), np.nan)
    for label in range(target_counts.shape[1]):
        is_class = labels == label
        cutoffs = np.unique(scores[is_class & is_match])[::-1]  # Recall rises only at these scores.
        match_counts = count_detections(is_class & is_match, cutoffs)
        precisions = match_counts / count_detections(is_class, cutoffs).clip(1)
        precisions = np.pad(precisions, ((0, 0), (0, 1)))  # 0 beyond the highest recall
        envelopes = np.maximum.accumulate(precisions[:, ::-1], 1)[:, ::-1]
        for index in np.flatnonzero(target_counts[:, label]):
            recalls = match_counts[index] / target_counts[index, label]
            curves[index, label] = envelopes[index, np.searchsorted(recalls, RECALL_POINTS)]
    return curves


def compute_precision_curves(
    results: Sequence[ImageResult], iou_index: int = 0
) -> list[np.ndarray]:
    """Return the interpolated precision at `RECALL_POINTS` of each class that has targets.

    Detections are matched at `IOU_THRESHOLDS[iou_index]`.
    """
    curves = _compute_weighted_precision_curves(results, np.ones((1, len(results))), iou_index)[0]
    return [curve for curve in curves if np.isfinite(curve[0])]


def compute_average_precision(
    results: Sequence[ImageResult], weights: np.ndarray, iou_index: int = 0
) -> np.ndarray:
    """Return each sample's 101-point COCO AP at `IOU_THRESHOLDS[iou_index]`, averaged over classes.

    `weights` is samples x images, and holds how often each image occurs in each sample. One row
    of ones scores `results` as they are, and other rows score bootstrap resamples.
    """
    curves = _compute_weighted_precision_curves(results, weights, iou_index)
    return _average_defined_values(curves.mean(-1))


def compute_precision_and_recall(
    results: Sequence[ImageResult], threshold: float
) -> tuple[float, float]:
    """Return both at IoU 0.5 and the score `threshold`, pooled over all classes."""
    is_kept = _concatenate_field(results, "scores") >= threshold
    match_count = _concatenate_field(results, "true_positives")[is_kept, 0].sum()
    target_count = _concatenate_field(results, "target_counts").sum()
    return float(match_count / max(is_kept.sum(), 1)), float(match_count / max(target_count, 1))


def get_counts(results: Sequence[ImageResult], threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's predicted count at the score `threshold`, and its target count."""
    predicted = [(result.scores >= threshold).sum() for result in results]
    return np.array(predicted), np.array([result.target_counts.sum() for result in results])


def compute_count_scores(predicted: np.ndarray, target: np.ndarray) -> dict[str, float]:
    """Return the mean absolute and mean signed error of per-image counts, relative to `target`.

    The error of an image with no targets is its predicted count.
    """
    errors = (predicted - target) / np.maximum(target, 1)
    return {"count_error": float(np.abs(errors).mean()), "count_bias": float(errors.mean())}


def count_screening_outcomes(results: Sequence[ImageResult], threshold: float) -> dict[str, int]:
    """Count images by outcome: diseased ones have a target, and flagged ones a detection."""
    is_flagged, is_diseased = (counts > 0 for counts in get_counts(results, threshold))
    return {
        "diseased": int(is_diseased.sum()),
        "diseased_flagged": int((is_diseased & is_flagged).sum()),
        "healthy": int((~is_diseased).sum()),
        "healthy_flagged": int((~is_diseased & is_flagged).sum()),
    }


def _compute_confusion_ious(confusion: np.ndarray) -> np.ndarray:
    """Return the IoU of each class but the background, from ... x classes x classes counts."""
    intersection = confusion.diagonal(0, -2, -1)
    union = confusion.sum(-2) + confusion.sum(-1) - intersection
    return (intersection / np.where(union, union, np.nan))[..., 1:]


def compute_mask_ious(results: Sequence[ImageResult]) -> np.ndarray:
    """Return each mask class's IoU over all pixels, or NaN if its union is empty."""
    return _compute_confusion_ious(np.sum([result.confusion for result in results], 0))


def compute_mean_iou(results: Sequence[ImageResult], weights: np.ndarray) -> np.ndarray:
    """Return each sample's mean IoU over the mask classes that occur, excluding the background.

    `weights` is samples x images, as for `compute_average_precision`.
    """
    confusions = np.tensordot(weights, [result.confusion for result in results], 1)
    return _average_defined_values(_compute_confusion_ious(confusions))


def compute_ranking_scores(results: Sequence[ImageResult]) -> dict[str, float]:
    """Return those of `ap50`, `ap50_95` and `miou` that apply. They need no score threshold."""
    weights = np.ones((1, len(results)))
    scores: dict[str, float] = {}
    if results[0].target_counts.size:
        aps = [
            compute_average_precision(results, weights, iou_index).item()
            for iou_index in range(len(IOU_THRESHOLDS))
        ]
        scores |= {"ap50": aps[0], "ap50_95": float(np.mean(aps))}
    if results[0].confusion.size:
        scores["miou"] = compute_mean_iou(results, weights).item()
    return scores


def compute_scores(results: Sequence[ImageResult], threshold: float) -> dict[str, float]:
    """Return the ranking scores, with precision, recall and count errors at `threshold`."""
    scores = compute_ranking_scores(results)
    if results[0].target_counts.size:
        scores["precision"], scores["recall"] = compute_precision_and_recall(results, threshold)
        scores |= compute_count_scores(*get_counts(results, threshold))
    return scores


def choose_threshold(validation: Sequence[ImageResult], goal: str) -> float:
    """Return the score threshold that optimises `goal`: "count_error", "f1" or "screening"."""

    def compute_cost(threshold: float) -> float:
        if goal == "count_error":
            return compute_count_scores(*get_counts(validation, threshold))["count_error"]
        if goal == "screening":  # Youden's index
            outcomes = count_screening_outcomes(validation, threshold)
            false_positive_rate = outcomes["healthy_flagged"] / max(outcomes["healthy"], 1)
            return false_positive_rate - outcomes["diseased_flagged"] / max(outcomes["diseased"], 1)
        precision, recall = compute_precision_and_recall(validation, threshold)
        return -2 * precision * recall / max(precision + recall, 1e-9)

    thresholds = np.arange(1, 100) / 100
    costs = np.array([compute_cost(threshold) for threshold in thresholds])
    optimal = thresholds[costs == costs.min()]
    return float(optimal[len(optimal) // 2])  # the median of a tie has the largest margin


def score_median_count_baseline(
    train: Sequence[Sample], test: Sequence[Sample]
) -> dict[str, float]:
    """Return the count scores of predicting the median training count of each image's group.

    An image whose group has no training images gets the median of all of them.
    """
    counts_by_group: dict[str, list[int]] = {}
    for sample in train:
        counts_by_group.setdefault(sample.group, []).append(len(sample.boxes))
    all_counts = [len(sample.boxes) for sample in train]
    predicted = [np.median(counts_by_group.get(sample.group, all_counts)) for sample in test]
    target = [len(sample.boxes) for sample in test]
    return compute_count_scores(np.array(predicted), np.array(target))
