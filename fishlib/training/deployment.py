"""Exporting a trained model for inference: in int8, unless that costs accuracy."""

from statistics import fmean

import numpy as np

from fishlib.inference.onnx_backend import OnnxBackend
from fishlib.inference.onnx_export import export_onnx, quantize_onnx
from fishlib.metrics import compute_ranking_scores
from fishlib.models.base import Model
from fishlib.structures import DatasetSplits
from fishlib.training.evaluator import evaluate

CALIBRATION_IMAGE_COUNT = 48
CALIBRATION_CROP_SIZE = 640
MAX_RELATIVE_SCORE_DROP = 0.02


def export_quantized_model(
    model: Model, data: DatasetSplits, tile: int | None
) -> tuple[bytes, dict[str, float]]:
    """Return `model` serialised as ONNX, and the validation scores of "float" and "int8"."""
    training_splits = [split for split in data.splits if split not in ("val", "test")]
    samples = data.splits[training_splits[0]]
    indices = np.unique(np.linspace(0, len(samples) - 1, CALIBRATION_IMAGE_COUNT).astype(int))
    exported = export_onnx(model)
    quantized = quantize_onnx(exported, (_crop_center(samples[i].image) for i in indices.tolist()))
    graphs = {"float": exported.SerializeToString(), "int8": quantized.SerializeToString()}
    split = "val" if "val" in data.splits else training_splits[-1]
    scores = {}
    for precision, graph in graphs.items():
        results = evaluate(OnnxBackend(graph), data, split, tile)
        scores[precision] = fmean(compute_ranking_scores(results).values())
    return graphs[select_precision(scores)], scores


def select_precision(scores: dict[str, float]) -> str:
    """Return "int8" or "float", given the validation score of each."""
    min_score = (1 - MAX_RELATIVE_SCORE_DROP) * scores["float"]
    return "int8" if scores["int8"] >= min_score else "float"


def _crop_center(image: np.ndarray) -> np.ndarray:
    top, left = (max(side - CALIBRATION_CROP_SIZE, 0) // 2 for side in image.shape[:2])
    return image[top : top + CALIBRATION_CROP_SIZE, left : left + CALIBRATION_CROP_SIZE]
