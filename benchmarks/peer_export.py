"""Export each trained peer in every CPU format, and score each export with fishlib's metrics.

python benchmarks/peer_export.py [PEER...]
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from peer import MAX_DETECTIONS, PEERS, Peer
from timing import RESULTS_DIRECTORY, save_benchmark

from fishlib.inference.backend import get_padded_shape
from fishlib.metrics import (
    MIN_SCORE,
    ImageResult,
    choose_threshold,
    compute_scores,
    evaluate_prediction,
)
from fishlib.structures import Prediction
from study.datasets.loading import load_dataset

# Ultralytics' export arguments, by the name in the result files' `form` column.
EXPORT_OPTIONS = {
    "onnx": {"format": "onnx"},
    "openvino": {"format": "openvino"},
    "openvino_int8": {"format": "openvino", "quantize": 8},
    "openvino_int8_no_nms": {"format": "openvino", "quantize": 8, "nms": False},
}
NMS_FREE_EXPORT = "openvino_int8_no_nms"  # for detectors only


def get_input_shape(peer: Peer) -> tuple[int, int]:
    """Return the padded (height, width) of the peer's images, which is faster than a square."""
    sample = load_dataset(peer.dataset_name, peer.size).splits["val"][0]
    return get_padded_shape(sample.image.shape[:2])


def get_export_path(peer: Peer, export_name: str) -> Path:
    """Return the file or directory of the export `export_name`, a key of `EXPORT_OPTIONS`."""
    suffix = ".onnx" if export_name == "onnx" else "_openvino_model"
    return peer.directory / f"{export_name}{suffix}"


def export_peer(peer: Peer, export_name: str) -> Path:
    """Create the export `export_name` of the trained `peer` if it is missing; return its path."""
    from ultralytics import YOLO

    export_path = get_export_path(peer, export_name)
    if not export_path.exists():
        options = {"imgsz": get_input_shape(peer), "max_det": MAX_DETECTIONS}
        options |= EXPORT_OPTIONS[export_name]
        if "quantize" in options:
            options["data"] = peer.dataset_config_path  # the calibration images
        shutil.move(YOLO(peer.weights_path).export(**options), export_path)
    return export_path


def score_export(peer: Peer, export_name: str) -> dict:
    """Return the export's validation and test scores, with thresholds chosen on validation."""
    from ultralytics import YOLO

    model = YOLO(export_peer(peer, export_name), task=peer.task)
    dataset = load_dataset(peer.dataset_name, peer.size)
    is_semantic = peer.task == "semantic"
    class_counts = (0, len(dataset.mask_classes)) if is_semantic else (len(dataset.classes), 0)
    options = {
        "imgsz": get_input_shape(peer),
        "conf": MIN_SCORE,
        "max_det": MAX_DETECTIONS,
        "verbose": False,
    }

    def predict_image(image: np.ndarray, nms_iou: float) -> Prediction:
        (result,) = model(image[..., ::-1], iou=nms_iou, **options)
        rows = np.zeros((0, 6), np.float32) if is_semantic else result.boxes.data.numpy()
        mask = np.asarray(result.semantic_mask.data) if is_semantic else None
        return Prediction(rows[:, :4], rows[:, 4], rows[:, 5].astype(int), mask).sort_by_score()

    def evaluate_split(split: str, nms_iou: float) -> list[ImageResult]:
        return [
            evaluate_prediction(predict_image(sample.image, nms_iou), sample, *class_counts)
            for sample in dataset.splits[split]
        ]

    candidate_ious = (0.7,) if export_name == NMS_FREE_EXPORT else (0.5, 0.7)
    val_results = {iou: evaluate_split("val", iou) for iou in candidate_ious}
    metric = "miou" if is_semantic else "ap50"
    nms_iou = max(candidate_ious, key=lambda iou: compute_scores(val_results[iou], 0.5)[metric])
    objective = "f1" if dataset.mask_classes else "count_error"
    threshold = 0.5 if is_semantic else choose_threshold(val_results[nms_iou], objective)
    row = {"peer": peer.name, "form": export_name, "iou": nms_iou, "threshold": threshold}
    for split, results in ("val", val_results[nms_iou]), ("test", evaluate_split("test", nms_iou)):
        scores = compute_scores(results, threshold)
        row |= {f"{split}_{name}": score for name, score in scores.items()}
    return row


def save_peer_results(peer: Peer) -> None:
    """Write the scores of each of the peer's exports, and its training log."""
    names = [name for name in EXPORT_OPTIONS if peer.task == "detect" or name != NMS_FREE_EXPORT]
    save_benchmark(f"peer_{peer.name}", pd.DataFrame(score_export(peer, name) for name in names))
    log = pd.read_csv(peer.directory / "epochs.csv").filter(regex="epoch|metrics|seconds")
    log.round(4).to_csv(RESULTS_DIRECTORY / f"peer_{peer.name}_epochs.csv", index=False)


if __name__ == "__main__":
    for peer_name in sys.argv[1:] or PEERS:
        save_peer_results(PEERS[peer_name])
