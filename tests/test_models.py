import itertools

import numpy as np
import pytest
import torch
from factories import sample_random_boxes, skip_if_library_missing
from torch.nn.functional import avg_pool2d, conv2d, silu

import fishlib
from fishlib.analysis.complexity import compute_cost
from fishlib.inference.torch_backend import TorchBackend
from fishlib.models.blocks import Conv
from fishlib.models.card import ModelCard
from fishlib.models.fdmnet import DFF
from fishlib.models.weights import load_weights, save_weights
from fishlib.models.yolo_fc_blocks import SAC, Fusion, GSConv
from fishlib.structures import Batch


def count_million_parameters(name, **options):
    return sum(p.numel() for p in fishlib.create_model(name, **options).parameters()) / 1e6


def create_batch(boxes, shape=(64, 96)):
    boxes = [torch.as_tensor(rows).float().view(-1, 4) for rows in boxes]
    labels = [torch.ones(len(rows), dtype=torch.long) for rows in boxes]
    return Batch(
        torch.rand(len(boxes), 3, *shape), boxes, labels, torch.ones(len(boxes), *shape).long()
    )


@pytest.mark.parametrize("name", fishlib.list_models())
def test_model_trains_predicts_and_reloads(name, tmp_path):
    skip_if_library_missing(name)
    model = fishlib.create_model(name, num_classes=2)
    assert all(loss.isfinite() for loss in model.compute_losses(create_batch([[], []])).values())
    losses = model.compute_losses(create_batch([[[8, 8, 40, 30], [4, 2, 94, 62]], []]))
    assert tuple(losses) == model.tasks
    sum(losses.values()).backward()
    trainable = [p for p in model.parameters() if p.requires_grad]
    assert all(p.grad is not None and p.grad.isfinite().all() for p in trainable)

    image = np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype=np.uint8)
    prediction = TorchBackend(model.eval()).predict_image(image, 0)
    assert (
        bool(len(prediction)) == ("detect" in model.tasks)
        and (np.diff(prediction.scores) <= 0).all()
    )
    assert (prediction.boxes >= 0).all() and (prediction.boxes <= [70, 50, 70, 50]).all()
    assert getattr(prediction.mask, "shape", None) == (
        (50, 70) if "segment" in model.tasks else None
    )

    save_weights(model, ModelCard(model=name, classes=["a", "b"], size=64), tmp_path / "w")
    loaded = load_weights(tmp_path / "w")[0].state_dict()
    torch.testing.assert_close(loaded, model.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("sac", "neck"), [(False, "vovgscsp"), (True, "vovgscsp"), (False, "c3"), (True, "c3")]
)
@pytest.mark.parametrize(("wff", "shortcut"), [(False, True), (True, False)])
def test_yolo_fc_has_the_parameters_of_table_4(sac, neck, wff, shortcut):
    expected = {"vovgscsp": (0.22, 0.25), "c3": (0.29, 0.32)}[neck][sac]
    actual = count_million_parameters("yolo_fc_n", sac=sac, neck=neck, wff=wff, shortcut=shortcut)
    assert actual == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("name", "classes", "published", "tolerance"),
    [
        ("yolo_fc_s", 1, 1.0, 0.08),
        ("yolo_fc_m", 1, 2.6, 0.08),
        ("yolov5_n", 80, 1.9, 0.03),
        ("yolov8_n", 80, 3.2, 0.02),
        ("fdmnet", 3, 3.33, 0.02),
        ("yolo_fd", 3, 3.23, 0.02),
    ],
)
def test_parameters_match_the_published_ones(name, classes, published, tolerance):
    assert count_million_parameters(name, num_classes=classes) == pytest.approx(
        published, rel=tolerance
    )


def test_flops_are_twice_the_multiply_adds_and_include_functional_convolutions():
    plain = compute_cost(Conv(3, 8, 3, 2), 64)
    assert plain.gflops == plain.gflops_in_layers == 2 * (32 * 32 * 8 * 27) / 1e9
    switched = compute_cost(SAC(3, 8, 3, 2), 64)
    assert switched.gflops - switched.gflops_in_layers == pytest.approx(2 * plain.gflops)
    assert compute_cost(fishlib.create_model("fdmnet", 3)).gflops == pytest.approx(15.1, rel=0.05)


@pytest.mark.parametrize(
    "heads", [c for n in (1, 2, 3) for c in itertools.combinations(["P2", "P1", "P3"], n)]
)
def test_yolo_fc_trains_every_parameter_with_any_heads(heads):
    model = fishlib.create_model("yolo_fc_n", 2, heads=heads)
    batch = create_batch([[[8, 8, 40, 30]]])
    assert [level.shape[1] for level in model(batch.images)] == [
        16 if h == "P2" else 8 for h in heads
    ]
    model.compute_losses(batch)["detect"].backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("switch", [{"shortcut": True}, {"box_loss": "giou"}, {"inner_ratio": 1.2}])
def test_parameter_free_options_change_the_loss(switch):
    base, other = (fishlib.create_model("yolo_fc_n", 2, **options) for options in ({}, switch))
    other.load_state_dict(base.state_dict())
    batch = create_batch([[[8, 8, 40, 30]]])
    assert base.compute_losses(batch)["detect"] != other.compute_losses(batch)["detect"]


def test_fdmnet_tasks_and_class_lists_are_separate():
    images = torch.rand(2, 3, 64, 64)
    raw = fishlib.create_model("fdmnet", 1, num_mask_classes=5)(images)
    assert raw["logits"].shape == (2, 84, 1) and raw["masks"].shape == (2, 6, 64, 64)
    assert list(fishlib.create_model("fdmnet", tasks=["segment"])(images)) == ["masks"]
    assert "masks" not in fishlib.create_model("fdmnet", tasks=["detect"])(images)
    assert not any(
        isinstance(m, DFF) for m in fishlib.create_model("fdmnet", block="c2f").modules()
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolo_fc", {}),
        ("yolo_fc_n", {"heads": ["P4"]}),
        ("yolo_fc_n", {"neck": "C3"}),
        ("yolo_fc_n", {"box_loss": "xiou"}),
        ("yolo_fc_n", {"inner_ratio": 0}),
        ("yolo_fc_n", {"sacc": False}),
        ("fdmnet", {"tasks": ["boxes"]}),
        ("fdmnet", {"block": "c3"}),
    ],
)
def test_invalid_option_error_names_the_option(name, options):
    with pytest.raises(fishlib.FishlibError, match=next(iter(options), name)):
        fishlib.create_model(name, **options)


def randomize_parameters(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval()


def test_sac_follows_equation_1():
    sac = randomize_parameters(SAC(4, 6, 3, 2))
    x = torch.randn(2, 4, 12, 10)
    before = x + sac.context_before.project(x.mean((2, 3), keepdim=True))
    switch = sac.switch(avg_pool2d(before, 5, 1, 2, count_include_pad=False))[..., ::2, ::2]
    standard = conv2d(before, sac.weight, stride=2, padding=1)
    dilated = conv2d(before, sac.weight + sac.weight_delta, stride=2, padding=3, dilation=3)
    mixed = switch * standard + (1 - switch) * dilated
    after = mixed + sac.context_after.project(mixed.mean((2, 3), keepdim=True))
    torch.testing.assert_close(sac(x), silu(sac.norm(after)))


def test_weighted_fusion_normalises_and_drops_negative_weights():
    fusion = Fusion(3, weighted=True)
    fusion.weights.data = torch.tensor([1.0, 3, -2])
    weights = fusion(*torch.ones(3, 1, 1, 1, 1)).flatten().tolist()
    assert weights == pytest.approx([1 / 4.0001, 3 / 4.0001, 0])


def test_gsconv_is_a_channel_shuffle():
    layer = randomize_parameters(GSConv(4, 8))
    x = torch.randn(2, 4, 6, 6)
    concatenated = torch.cat([layer.dense(x), layer.depthwise(layer.dense(x))], 1)
    torch.testing.assert_close(layer(x), torch.channel_shuffle(concatenated, 2))


def test_dff_follows_equations_3_to_8():
    dff = randomize_parameters(DFF(3))
    refined, original = torch.randn(2, 2, 3, 5, 4)
    w4, w5, w67 = (
        m.weight[..., 0, 0] for m in (dff.channel_attention, dff.reduce, dff.spatial_attention)
    )
    concatenated = torch.cat([refined, original], 1)
    channel_weights = torch.einsum("km,bm->bk", w4, concatenated.mean((2, 3))).sigmoid()
    reduced = torch.einsum("km,bm,bmij->bkij", w5, channel_weights, concatenated)
    maps = [
        torch.einsum("km,bmij->bkij", w, x)
        for w, x in zip(w67.chunk(2, 1), (refined, original), strict=True)
    ]
    expected = (sum(maps) + dff.spatial_attention.bias).sigmoid() * reduced
    torch.testing.assert_close(dff(refined, original), expected)


def test_frynet_stem_equals_an_8_by_8_convolution():
    stem = fishlib.create_model("frynet").stem.eval()
    images = torch.rand(2, 3, 32, 64)
    kernel = stem.conv1[0].weight.unflatten(1, (4, 3)).permute(0, 2, 3, 4, 1).flatten(3)
    plain = torch.nn.functional.conv2d(images, kernel, stride=4, padding=4)
    torch.testing.assert_close(stem(images), stem.conv2(stem.conv1[1:](plain)))


@pytest.mark.parametrize("name", ["yolo_fc_n", "yolov8_n", "frynet"])
def test_loss_memory_is_bounded_with_thousands_of_boxes(name, rng):
    model = fishlib.create_model(name, 2)
    batch = create_batch([sample_random_boxes(rng, 3000, 600)], (640, 640))
    with torch.no_grad():
        raw = model(batch.images)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert model.losses(raw, batch)["detect"].isfinite()
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 50e6
