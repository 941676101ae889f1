"""Evaluation of a model on whole images."""

from collections.abc import Sequence

from fishlib.inference.backend import Backend
from fishlib.inference.tiling import predict_tiled
from fishlib.inference.torch_backend import TorchBackend
from fishlib.metrics import MIN_SCORE, ImageResult, evaluate_prediction
from fishlib.models.base import Model
from fishlib.structures import DatasetSplits


def evaluate(
    model: Model | Backend,
    data: DatasetSplits,
    split: str,
    tile: int | None = None,
    max_images: int | None = None,
) -> Sequence[ImageResult]:
    """Return one result per image of `split`, or per evenly spaced image up to `max_images`.

    A PyTorch `model` must be in evaluation mode. Images larger than `tile` pixels are tiled.
    """
    backend = TorchBackend(model) if isinstance(model, Model) else model
    samples = data.splits[split]
    image_count = min(max_images or len(samples), len(samples))
    num_classes = len(data.classes) if "detect" in backend.tasks else 0
    num_mask_classes = len(data.mask_classes) if "segment" in backend.tasks else 0
    results = []
    for index in range(image_count):
        sample = samples[index * len(samples) // image_count]
        prediction = predict_tiled(backend, sample.image, tile, MIN_SCORE)
        results.append(evaluate_prediction(prediction, sample, num_classes, num_mask_classes))
    return results
