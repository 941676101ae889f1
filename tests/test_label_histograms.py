"""The aggregate label statistics that notebook 01 plots."""

import numpy as np
import pandas as pd
import pytest

from fishlib.structures import IGNORE_INDEX, Sample
from study.datasets.manifest import read_manifest
from study.measurements.label_histograms import (
    BIN_EDGES,
    IMAGE_SIZES,
    count_labels,
    describe_labels,
)
from study.results import Study


def create_sample(boxes, mask=None):
    corners = np.array(boxes, np.float32).reshape(-1, 4)
    return Sample(np.zeros((160, 320, 3), np.uint8), corners, np.zeros(len(corners), int), mask)


def test_describe_labels_measures_overlapping_boxes():
    sample = create_sample([[0, 0, 40, 10], [20, 0, 60, 10], [300, 120, 310, 160]])
    values = describe_labels(sample, 0)
    assert values["box_size"] == pytest.approx([40, 40, 40])
    assert values["aspect_ratio"] == pytest.approx([4, 4, 0.25])
    assert values["neighbour_iou"] == pytest.approx([1 / 3, 1 / 3, 0])
    assert values["centre_x"] == pytest.approx([20 / 320, 40 / 320, 305 / 320])
    assert values["centre_y"] == pytest.approx([5 / 160, 5 / 160, 140 / 160])


def test_describe_labels_separates_classes_and_skips_ignored_pixels():
    mask = np.zeros((160, 320), np.uint8)
    mask[:16, :32] = 1
    mask[:16, 32:96] = 2
    mask[100:] = IGNORE_INDEX
    assert describe_labels(create_sample([], mask), 2)["lesion_area"] == pytest.approx([0.01, 0.02])


def test_count_labels_counts_outlier_in_last_bin():
    bin_rows, cell_rows = count_labels([create_sample([[0, 150, 300, 151]]), create_sample([])], 0)
    bins = pd.DataFrame(bin_rows).query("labels > 0").set_index("quantity")
    assert bins.labels.to_dict() == {"box_size": 1, "aspect_ratio": 1, "neighbour_iou": 1}
    assert bins.high["aspect_ratio"] == BIN_EDGES["aspect_ratio"][-1]
    assert [row for row in cell_rows if row["labels"]] == [{"row": 7, "column": 3, "labels": 1}]


@pytest.mark.parametrize("name", IMAGE_SIZES)
def test_recorded_histograms_count_every_box_of_manifest(name):
    box_count = read_manifest(name).read_table("images").objects.sum()
    histograms = Study().read_shared_table("trials/label_histograms").set_index("set").loc[name]
    positions = Study().read_shared_table("trials/label_positions").set_index("set").loc[name]
    assert histograms.query("quantity == 'box_size'").labels.sum() == box_count
    assert positions.labels.sum() == box_count
