"""A per-pixel colour classifier: a baseline that tests whether colour alone solves a dataset."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from fishlib.data.masks import create_mask_sample
from fishlib.metrics import ImageResult, evaluate_prediction
from fishlib.structures import Prediction, Sample
from fishlib.training.records import load_results, save_results
from study.datasets.loading import load_dataset
from study.results import Study

BINS_PER_CHANNEL = 32
MIN_COMPONENT_AREA = 30  # pixels
PSEUDOCOUNT = 20  # pixels added to each colour bin, to lower the probabilities of rare colours


def fit_colour_classifier(
    train_samples: Sequence[Sample], val_samples: Sequence[Sample], num_mask_classes: int
) -> np.ndarray:
    """Return a (BINS_PER_CHANNEL ** 3,) uint8 lookup table from colour bin to mask value.

    For each class, the bins are ranked by the class's probability in `train_samples`. The class
    gets the prefix of that ranking that maximizes its IoU on `val_samples`.
    """
    train_histogram = _compute_histogram(train_samples, num_mask_classes + 1)
    val_histogram = _compute_histogram(val_samples, num_mask_classes + 1)
    probabilities = train_histogram / (train_histogram.sum(1, keepdims=True) + PSEUDOCOUNT)
    selected_probabilities = np.zeros_like(probabilities)
    for mask_value in range(1, num_mask_classes + 1):
        ranking = np.argsort(-probabilities[:, mask_value], kind="stable")
        intersections = val_histogram[ranking, mask_value].cumsum()
        predicted_areas = val_histogram[ranking].sum(1).cumsum()
        unions = predicted_areas + intersections[-1] - intersections
        selected_bins = ranking[: 1 + np.argmax(intersections / np.maximum(unions, 1))]
        selected_probabilities[selected_bins, mask_value] = probabilities[selected_bins, mask_value]
    return selected_probabilities.argmax(1).astype(np.uint8)


def predict_image(lookup_table: np.ndarray, image: np.ndarray) -> Prediction:
    """Segment the (height, width, 3) uint8 `image` with a table from `fit_colour_classifier`.

    Each connected component gets a box, whose score is its fraction of the image's area.
    """
    mask = ndimage.median_filter(lookup_table[_compute_bin_indices(image)], 3)
    components = create_mask_sample(image, mask, MIN_COMPONENT_AREA)
    scores = (components.boxes[:, 2:] - components.boxes[:, :2]).prod(1) / np.float32(mask.size)
    prediction = Prediction(components.boxes, scores, components.labels, mask)
    return prediction.select(np.argsort(-scores, kind="stable"))


def run_measurement(study: Study) -> None:
    """Fit the classifier on the dataset of the run `fdmnet`, and save its test results."""
    settings = study.get_run("fdmnet").record["settings"]
    dataset = load_dataset(settings["data"], settings["size"])
    class_count = len(dataset.mask_classes)
    lookup_table = fit_colour_classifier(
        dataset.splits["train"], dataset.splits["val"], class_count
    )
    results = []
    for sample in dataset.splits["test"]:
        prediction = predict_image(lookup_table, sample.image)
        results.append(evaluate_prediction(prediction, sample, class_count, class_count))
    save_results(study.get_measurement_path("colour_baseline") / "test.npz", results)


def load_image_results(study: Study) -> list[ImageResult]:
    """Return the classifier's saved result for each test image."""
    return load_results(study.get_measurement_path("colour_baseline") / "test.npz")


def _compute_bin_indices(image: np.ndarray) -> np.ndarray:
    strides = np.array([BINS_PER_CHANNEL**2, BINS_PER_CHANNEL, 1])
    return (image // (256 // BINS_PER_CHANNEL)) @ strides


def _compute_histogram(samples: Sequence[Sample], mask_value_count: int) -> np.ndarray:
    """Return pixel counts with shape (colour bins, `mask_value_count`)."""
    counts = np.zeros(BINS_PER_CHANNEL**3 * mask_value_count, np.int64)
    for sample in samples:
        indices = _compute_bin_indices(sample.image) * mask_value_count + sample.mask
        counts += np.bincount(indices.ravel(), minlength=len(counts))
    return counts.reshape(-1, mask_value_count)
