import numpy as np
import pytest
import torch
from factories import sample_random_boxes
from torch import nn
from torch.nn.functional import conv2d, interpolate, silu
from torchvision.ops import box_iou

import fishlib
from fishlib.losses.sim_ota import assign_sim_ota
from fishlib.models.baselines.tp_yolo import Carafe, OdConv
from study.measurements import measurement_cache


@pytest.mark.parametrize("name", fishlib.list_models())
def test_model_has_a_recorded_overfitting_check(name):
    assert measurement_cache.read_rows("fits")[name]["fitted"]


def test_sim_ota_matches_a_reference_loop(rng):
    boxes = torch.from_numpy(sample_random_boxes(rng, 6, 40))
    predicted = boxes.repeat(8, 1) + torch.from_numpy(rng.normal(0, 2, (48, 4))).float()
    scores = torch.from_numpy(rng.random((48, 2))).float()
    labels = torch.arange(6) % 2
    matches = {}
    for box, overlaps in enumerate(box_iou(boxes, predicted).numpy()):
        target_score, other_score = scores[:, [labels[box], 1 - labels[box]]].sqrt().numpy().T
        costs = -np.log(target_score) - np.log(1 - other_score) - 3 * np.log(overlaps + 1e-8)
        for candidate in costs.argsort()[: max(1, int(np.sort(overlaps)[-10:].sum()))]:
            matches.setdefault(candidate, []).append((costs[candidate], box))
    expected = [min(matches.get(candidate, [(0, -1)]))[1] for candidate in range(48)]
    assert (
        assign_sim_ota(predicted, scores, boxes, labels).tolist() == expected
        and min(expected) == -1
    )


def test_carafe_with_all_weight_on_the_centre_is_nearest_upsampling():
    layer = Carafe(8)
    x = torch.randn(2, 8, 3, 5)
    nn.init.zeros_(layer.kernels[1].weight)
    layer.kernels[1].bias.data = (50.0 * (torch.arange(9) == 4)).repeat(4)
    torch.testing.assert_close(layer(x), interpolate(x, scale_factor=2))


def test_odconv_applies_a_separate_kernel_per_image():
    layer = OdConv(4).eval()
    x = torch.randn(3, 4, 5, 6)
    for image, actual in zip(x, layer(x), strict=True):
        inputs, outputs, taps = layer.gates(image.mean((1, 2))).split([4, 4, 9])
        kernel = torch.einsum("oiyx,i,o,yx->oiyx", layer.weight, inputs, outputs, taps.view(3, 3))
        torch.testing.assert_close(
            actual, silu(layer.norm(conv2d(image[None], kernel, padding=1)))[0]
        )


def test_update_rows_recomputes_only_stale_and_missing_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("fishlib.files.RESULTS", tmp_path)
    old_hashes = {"unchanged": "01", "stale": "01", "removed": "01"}
    new_hashes = {"unchanged": "01", "stale": "02", "missing": "01"}
    measurement_cache.update_rows("table", old_hashes, lambda _: {"value": 1})
    measurement_cache.update_rows("table", new_hashes, lambda _: {"value": 2})
    values = {name: row["value"] for name, row in measurement_cache.read_rows("table").items()}
    assert values == {"unchanged": 1, "stale": 2, "missing": 2}
