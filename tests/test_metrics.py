from dataclasses import replace

import numpy as np
import pytest
import torch
from factories import create_sample, sample_random_boxes
from torchmetrics.detection import MeanAveragePrecision

from fishlib import metrics
from fishlib.structures import IGNORE_INDEX, Prediction
from fishlib.training.records import load_results, quantize_scores, save_results
from study.reporting.intervals import bootstrap_metric, draw_bootstrap_weights


def create_prediction(boxes=(), scores=(), labels=None, mask=None):
    sample = create_sample(boxes, labels)
    return Prediction(sample.boxes, np.array(scores, np.float32), sample.labels, mask)


def create_noisy_scene(rng, count):
    sample = create_sample(sample_random_boxes(rng, count), rng.integers(3, size=count))
    copied = rng.integers(max(count, 1), size=count)
    jittered = sample.boxes[copied] + rng.normal(0, 1.5, (count, 4))
    boxes = np.vstack([jittered, sample_random_boxes(rng, 9)])
    labels = np.append(sample.labels[copied], rng.integers(3, size=9))
    order = rng.permutation(len(boxes))
    return create_prediction(
        boxes[order], np.sort(rng.random(len(boxes)))[::-1], labels[order]
    ), sample


@pytest.mark.parametrize("seed", range(3))
def test_average_precision_matches_the_coco_evaluator(seed):
    rng = np.random.default_rng(seed)
    scenes = [create_noisy_scene(rng, count) for count in (0, 3, 40, 400)]
    coco = MeanAveragePrecision(
        backend="faster_coco_eval",
        max_detection_thresholds=[1, 10, 1000],
        rec_thresholds=metrics.RECALL_POINTS.tolist(),
    )
    for prediction, sample in scenes:
        coco.update(
            [
                {
                    key: torch.tensor(getattr(prediction, key))
                    for key in ("boxes", "scores", "labels")
                }
            ],
            [{key: torch.tensor(getattr(sample, key)) for key in ("boxes", "labels")}],
        )
    expected = {name: coco.compute()[name].item() for name in ("map", "map_50")}
    actual = metrics.compute_ranking_scores(
        [metrics.evaluate_prediction(*scene, 3, 0) for scene in scenes]
    )
    assert actual == pytest.approx(
        {"ap50": expected["map_50"], "ap50_95": expected["map"]}, abs=1e-5
    )


@pytest.mark.parametrize("count", [500, 2000])
def test_perfect_boxes_score_one_without_a_detection_limit(count, rng):
    boxes = sample_random_boxes(rng, count, 3000)
    result = metrics.evaluate_prediction(
        create_prediction(boxes, [0.9] * count), create_sample(boxes), 1, 0
    )
    perfect = dict.fromkeys(["ap50", "ap50_95", "precision", "recall"], 1)
    assert metrics.compute_scores([result], 0.5) == perfect | {"count_error": 0, "count_bias": 0}


def test_empty_prediction_scores_zero():
    result = metrics.evaluate_prediction(create_prediction(), create_sample([[0, 0, 5, 5]]), 1, 0)
    zeros = dict.fromkeys(["ap50", "ap50_95", "precision", "recall"], 0)
    assert metrics.compute_scores([result], 0.5) == zeros | {"count_error": 1, "count_bias": -1}


def test_count_error_is_relative_except_for_empty_images():
    scores = metrics.compute_count_scores(np.array([90, 12, 2]), np.array([100, 10, 0]))
    assert scores == pytest.approx({"count_error": 2.3 / 3, "count_bias": 2.1 / 3})


def test_median_baseline_uses_the_group_median_or_the_overall_median():
    def create_counted_sample(count, group):
        return create_sample([[0, 0, 1, 1]] * count, group=group)

    train = [
        create_counted_sample(*case)
        for case in [(1, "a"), (2, "a"), (9, "a"), (20, "b"), (30, "b")]
    ]
    scores = metrics.score_median_count_baseline(
        train, [create_counted_sample(4, "a"), create_counted_sample(9, "new")]
    )
    assert scores == {"count_error": 0.25, "count_bias": -0.25}


@pytest.mark.parametrize("goal", ["count_error", "f1", "screening"])
def test_threshold_separates_true_from_false_positives(goal):
    box = [[0, 0, 10, 10]]
    results = [
        metrics.evaluate_prediction(create_prediction(box, [0.705]), create_sample(box), 1, 0),
        metrics.evaluate_prediction(create_prediction(box, [0.495]), create_sample([]), 1, 0),
    ]
    assert metrics.choose_threshold(results, goal) == 0.6


def test_mean_iou_pools_images_counts_false_lesions_and_leaves_out_background():
    def evaluate_masks(target, predicted):
        target, predicted = (np.array([row], np.uint8) for row in (target, predicted))
        return metrics.evaluate_prediction(
            create_prediction(mask=predicted), create_sample([], mask=target), 0, 3
        )

    results = [
        evaluate_masks([1, 1, 1, 2], [1, 1, 1, 2]),
        evaluate_masks([0, 0, 0, IGNORE_INDEX], [1, 0, 0, 2]),
    ]
    assert metrics.compute_scores(results, 0.5) == {"miou": (3 / 4 + 1) / 2}


def test_saved_results_give_the_same_scores(rng, tmp_path):
    results = [
        metrics.evaluate_prediction(*create_noisy_scene(rng, count), 3, 0) for count in (0, 30, 5)
    ]
    save_results(tmp_path / "test.npz", results)
    assert metrics.compute_scores(
        load_results(tmp_path / "test.npz"), 0.4
    ) == metrics.compute_scores(results, 0.4)


def create_noisy_results(rng):
    results = []
    for count in 0, 2, 3, 40, 90:
        prediction, sample = create_noisy_scene(rng, count)
        masks = rng.integers(2 + (count > 50), size=(2, 8, 8), dtype=np.uint8)
        results.append(
            metrics.evaluate_prediction(
                replace(prediction, mask=masks[0]), replace(sample, mask=masks[1]), 3, 3
            )
        )
    return results


@pytest.mark.parametrize("score", ["ap50", "ap50_95", "precision", "recall", "count_error", "miou"])
def test_vectorized_bootstrap_matches_scoring_each_resample(score, rng):
    results = quantize_scores(create_noisy_results(rng))  # with tied scores
    for weights, actual in zip(
        draw_bootstrap_weights(5)[:12], bootstrap_metric(results, score, 0.4), strict=False
    ):
        resampled = [
            result for result, n in zip(results, weights, strict=True) for _ in range(int(n))
        ]
        assert actual == pytest.approx(metrics.compute_scores(resampled, 0.4)[score], abs=1e-6)


def test_score_quantization_preserves_counts_and_ap(rng):
    results = create_noisy_results(rng)
    for threshold in np.arange(1, 100, 7) / 100:
        exact, stored = (
            metrics.compute_scores(variant, threshold)
            for variant in (results, quantize_scores(results))
        )
        assert (
            stored == pytest.approx(exact, abs=2e-3) and stored["count_bias"] == exact["count_bias"]
        )
