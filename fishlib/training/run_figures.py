"""The figures of `fishlib train`: learning curves, confusion matrices and the worst images."""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torchvision.ops import box_iou

from fishlib.data.drawing import draw_overlay
from fishlib.data.figure_text import format_class_names, replace_missing_glyphs
from fishlib.inference.predictor import Predictor
from fishlib.inference.tiling import predict_tiled
from fishlib.metrics import ImageResult
from fishlib.structures import Prediction, Sample
from fishlib.training.records import Run

FIGURE_WIDTH = 10  # Inches.
CURVE_LABELS = {
    "loss_detect": "Detection loss",
    "loss_segment": "Segmentation loss",
    "ap50": "Validation AP50",
    "miou": "Validation mIoU",
}
WORST_IMAGE_COUNT = 4
MAX_NAME_LENGTH = 28  # Characters of a file name in a panel's title.
MATCH_IOU = 0.5


def render_run_figures(
    run: Run, predictor: Predictor, test_samples: Sequence[Sample]
) -> dict[str, bytes]:
    """Return the PNG files of a finished `run` by name.

    Args:
        run: The run, whose log and test results are plotted.
        predictor: The run's model.
        test_samples: The test split at the training size, in the order of the run's results.
    """
    epoch_log = run.read_log()
    results = run.read_results("test")
    card = predictor.card
    box_matrix = sum(
        compute_confusion_matrix(_predict_sample(predictor, sample), sample, len(card.classes))
        for sample in test_samples
    )
    pixel_matrix = None
    if "segment" in predictor.network.tasks:
        pixel_matrix = np.sum([result.confusion for result in results], 0)
    figures = {
        "curves.png": _plot_learning_curves(epoch_log),
        "confusion.png": _plot_confusion(np.asarray(box_matrix), pixel_matrix, predictor),
        "worst.png": _plot_worst_images(results, test_samples, predictor),
    }
    return {name: _encode_png(figure) for name, figure in figures.items()}


def compute_confusion_matrix(
    prediction: Prediction, sample: Sample, class_count: int
) -> np.ndarray:
    """Return box counts by true class (rows) and predicted class (columns).

    The last row and column stand for "no box". Boxes match at `MATCH_IOU` whatever their
    classes, in order of decreasing score.
    """
    matrix = np.zeros((class_count + 1, class_count + 1), int)
    iou_matrix = box_iou(torch.tensor(prediction.boxes), torch.tensor(sample.boxes)).numpy()
    is_unmatched = np.ones(len(sample.boxes), bool)
    for predicted_label, ious in zip(prediction.labels, iou_matrix, strict=True):
        true_label = class_count
        if (ious * is_unmatched).max(initial=0) >= MATCH_IOU:
            match_index = (ious * is_unmatched).argmax()
            true_label = sample.labels[match_index]
            is_unmatched[match_index] = False
        matrix[true_label, predicted_label] += 1
    np.add.at(matrix[:, class_count], sample.labels[is_unmatched], 1)
    return matrix


def _predict_sample(predictor: Predictor, sample: Sample) -> Prediction:
    card = predictor.card
    return predict_tiled(predictor.network, sample.image, card.tile, card.threshold)


def _plot_learning_curves(epoch_log: pd.DataFrame) -> Figure:
    columns = [column for column in CURVE_LABELS if column in epoch_log]
    figure = Figure((FIGURE_WIDTH, 3), layout="constrained")
    for axis, column in zip(
        figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
    ):
        axis.plot(epoch_log["epoch"], epoch_log[column], marker="o")
        axis.set(xlabel="Epoch", ylabel=CURVE_LABELS[column])
        axis.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axis.grid(color="0.9")
    return figure


def _plot_confusion(
    box_matrix: np.ndarray, pixel_matrix: np.ndarray | None, predictor: Predictor
) -> Figure:
    figure = Figure((FIGURE_WIDTH, 4.2), layout="constrained")
    axes = figure.subplots(1, 1 if pixel_matrix is None else 2, squeeze=False)[0]
    box_fractions = _normalize_rows(box_matrix)
    # Normalized by its own sum, even a few extra boxes would make the last row dark.
    box_fractions[-1] = box_matrix[-1] / box_matrix.sum(0).clip(1)
    box_labels = [*format_class_names(predictor.card.classes), "no box"]
    _plot_matrix(axes[0], "Test boxes", box_matrix, box_fractions, box_labels)
    if pixel_matrix is not None:
        labels = ["background", *format_class_names(predictor.card.mask_classes, first_index=1)]
        _plot_matrix(axes[1], "Test pixels", pixel_matrix, _normalize_rows(pixel_matrix), labels)
    return figure


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / matrix.sum(1, keepdims=True).clip(1)


def _plot_matrix(
    axis: Axes, title: str, counts: np.ndarray, fractions: np.ndarray, labels: list[str]
) -> None:
    axis.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axis.grid(False)  # The caller's Matplotlib style may enable it.
    font_size = min(10, 50 / len(labels))
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axis.text(column, row, str(count), color=colour, size=font_size, ha="center", va="center")
    # Without `parse_math`, text between two dollar signs in a class name would be read as TeX.
    axis.set_xticks(range(len(labels)), labels, parse_math=False, rotation=30, ha="right")
    axis.set_yticks(range(len(labels)), labels, parse_math=False)
    axis.set(title=title, xlabel="Predicted", ylabel="Labelled")


def _count_errors(result: ImageResult, threshold: float) -> int:
    """Return the false positives plus the false negatives at IoU 0.5."""
    is_true_positive = result.true_positives[result.scores >= threshold, 0]
    return int((~is_true_positive).sum() + result.target_counts.sum() - is_true_positive.sum())


def _plot_worst_images(
    results: Sequence[ImageResult], samples: Sequence[Sample], predictor: Predictor
) -> Figure:
    error_counts = [_count_errors(result, predictor.card.threshold) for result in results]
    indices = np.argsort(error_counts, kind="stable")[::-1][:WORST_IMAGE_COUNT].tolist()
    height, width = samples[indices[0]].image.shape[:2]
    row_height = min(FIGURE_WIDTH / len(indices) * height / width, 6)
    figure = Figure((FIGURE_WIDTH, 2 * row_height + 0.9), layout="constrained")
    axes = figure.subplots(2, len(indices), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (label_axis, prediction_axis), index in zip(axes.T, indices, strict=True):
        sample = samples[index]
        prediction = _predict_sample(predictor, sample)
        name = replace_missing_glyphs(sample.name[-MAX_NAME_LENGTH:])
        label_axis.imshow(draw_overlay(sample.image, sample))
        label_axis.set_title(f"{name}\nBoxes: {len(sample.boxes)}", size=10, parse_math=False)
        prediction_axis.imshow(draw_overlay(sample.image, prediction))
        outcome = f"Boxes: {len(prediction)}, errors: {error_counts[index]}"
        prediction_axis.set_title(outcome, size=10)
    axes[0, 0].set_ylabel("Labelled")
    axes[1, 0].set_ylabel("Predicted")
    figure.supxlabel("The test images with the most missed and extra boxes.", size="small")
    return figure


def _encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
