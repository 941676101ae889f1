"""An overfitting test: each model must fit two small images, which rules out most wiring bugs."""

from typing import Any

import torch
from torch import Tensor, nn

from fishlib.data.images import resize_sample
from fishlib.metrics import compute_ranking_scores
from fishlib.models import list_models
from fishlib.models.base import Model
from fishlib.provenance import hash_json
from fishlib.structures import DatasetSplits
from fishlib.training.batches import collate_samples
from fishlib.training.evaluator import evaluate
from fishlib.training.spec import Spec
from fishlib.training.state import TrainingState
from fishlib.training.trainer import initialize_model
from fishlib.versions import get_versions, list_model_components
from study.measurements import measurement_cache
from study.synthetic.lesions.host_rendering import render_host
from study.synthetic.lesions.painting import DISEASES, paint_lesions

IMAGE_SEEDS = (3, 4)
# At 128 px the smallest lesions measure 5 to 12 px. That is below DeepLabv3's output stride of 16,
# and these two YOLOs always miss one or two of them.
FULL_SIZE_MODEL_PREFIXES = ("deeplabv3_", "yolov12_n", "yolo26_n")
TARGET_SCORES = {"ap50": 0.95, "miou": 0.8}
STEPS_PER_EPOCH = 10
MAX_EPOCHS = 40
DEFAULT_LEARNING_RATE = 2e-3
LEARNING_RATES = {
    "frynet": 5e-3,
    "ssd": 1e-4,
    "faster_rcnn_vgg16": 1e-4,
    "rt_detr": 2e-4,
    "faster_rcnn": 3e-4,
    "mask_rcnn": 3e-4,
}


def create_two_image_dataset(size: int) -> DatasetSplits:
    """Return a train split of two images with every disease, each `size` pixels wide."""
    samples = [paint_lesions(render_host(seed), DISEASES, seed) for seed in IMAGE_SEEDS]
    train_samples = [resize_sample(sample, size) for sample in samples]
    return DatasetSplits(list(DISEASES), list(DISEASES), {"train": train_samples})


def overfit_model(model_name: str) -> dict:
    """Train `model_name` until it reaches `TARGET_SCORES` in evaluation mode, or for `MAX_EPOCHS`.

    Returns:
        Whether it reached them (`fitted`), the number of `steps`, and its final scores.
    """
    size = 256 if model_name.startswith(FULL_SIZE_MODEL_PREFIXES) else 128
    dataset = create_two_image_dataset(size)
    spec = Spec(
        model=model_name,
        data="",
        epochs=MAX_EPOCHS,
        warmup_epochs=1,
        batch=2,
        learning_rate=LEARNING_RATES.get(model_name, DEFAULT_LEARNING_RATE),
        amp=False,
        ema_decay=0,
    )
    state = TrainingState(initialize_model(spec, dataset), spec, torch.device("cpu"))
    batch = collate_samples(dataset.splits["train"]).to_device()
    for step in range(STEPS_PER_EPOCH * MAX_EPOCHS):
        state.train_step(batch, step, STEPS_PER_EPOCH)
        if (step + 1) % STEPS_PER_EPOCH == 0:
            _recalibrate_batch_norm(state.ema_model, batch.images)
            scores = compute_ranking_scores(evaluate(state.ema_model, dataset, "train"))
            is_fitted = all(scores.get(name, 1) >= target for name, target in TARGET_SCORES.items())
            if is_fitted:
                break
    final_scores = {name: scores.get(name) for name in TARGET_SCORES}
    return {"fitted": is_fitted, "steps": step + 1, **final_scores}


def run_measurement() -> None:
    """Update `fits.csv` for new models, and for those whose model or loss version has changed."""
    dependency_hashes = {
        name: hash_json(get_versions(list_model_components(name))) for name in list_models()
    }
    measurement_cache.update_rows("fits", dependency_hashes, overfit_model)


@torch.no_grad()
def _recalibrate_batch_norm(model: Model, images: Tensor) -> None:
    """Set each batch norm layer's running statistics to the biased statistics of `images`.

    PyTorch's running variance is unbiased: n / (n - 1) times the variance used in training. For two
    small images n is as low as 24, and that factor compounds over the layers of a deep network.
    """

    def set_statistics(layer: Any, inputs: tuple[Tensor]) -> None:
        layer.running_var, layer.running_mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)

    layers = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(set_statistics) for layer in layers]
    model(images)
    for hook in hooks:
        hook.remove()
