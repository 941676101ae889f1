"""Results on real disease images of the models trained on painted lesions, and after fine-tuning.

There are three subsets: "test" is the test split, "square" is the test split resized to
`SQUARE_SHAPE`, and "rest" is every other image. Fine-tuned runs were trained on "rest", and so are
not evaluated on it.
"""

from dataclasses import replace

import cv2

from fishlib.data.images import compute_box_scale, resize_mask, resize_sample
from fishlib.metrics import ImageResult
from fishlib.structures import Sample
from fishlib.training.evaluator import evaluate
from fishlib.training.records import load_results, save_results
from study.datasets.loading import load_dataset
from study.results import Study

RUNS_BY_MODEL = {"FDMNet": "fdmnet", "LesionNet": "lesionnet"}  # `<run>_real` is fine-tuned
# Every image except those of lice has this shape, so the aspect ratio could leak the class.
SQUARE_SHAPE = (224, 224)


def resize_to_square(sample: Sample, size: int) -> Sample:
    """Return `sample` resized to `SQUARE_SHAPE`, and then to `size` x `size` pixels."""
    assert sample.mask is not None
    square_sample = replace(
        sample,
        image=cv2.resize(sample.image, SQUARE_SHAPE, interpolation=cv2.INTER_AREA),
        boxes=sample.boxes * compute_box_scale(sample.image.shape, SQUARE_SHAPE),
        mask=resize_mask(sample.mask, SQUARE_SHAPE),
    )
    return resize_sample(square_sample, size)


def run_measurement(study: Study) -> None:
    """Save the per-image results of each run on each subset."""
    settings = study.get_run("fdmnet_real").record["settings"]
    dataset = load_dataset(settings["data"], settings["size"])
    other_splits = [samples for split, samples in dataset.splits.items() if split != "test"]
    subsets = {
        "test": dataset.splits["test"],
        "square": [resize_to_square(sample, settings["size"]) for sample in dataset.splits["test"]],
        "rest": [sample for samples in other_splits for sample in samples],
    }
    directory = study.get_measurement_path("real_photos")
    for base_run in RUNS_BY_MODEL.values():
        subsets_by_run = {
            base_run: ("test", "square", "rest"),
            f"{base_run}_real": ("test", "square"),
        }
        for run_name, subset_names in subsets_by_run.items():
            backend = study.load_predictor(run_name).network
            for subset_name in subset_names:
                results = evaluate(backend, replace(dataset, splits=subsets), subset_name)
                save_results(directory / f"{run_name}_{subset_name}.npz", results)


def load_image_results(study: Study, run_name: str, subset_name: str) -> list[ImageResult]:
    """Return the run's saved result for each image of the subset "test", "square" or "rest"."""
    return load_results(study.get_measurement_path("real_photos") / f"{run_name}_{subset_name}.npz")
