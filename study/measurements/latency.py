"""The latency of each run's network on one 640 x 640 image: PyTorch, float32, one CPU thread."""

import timeit
from statistics import median

import torch

from fishlib.inference.torch_backend import TorchBackend
from fishlib.training.records import save_log
from study.measurements.costs import Architecture, list_architectures
from study.measurements.measurement_cache import get_trial_path
from study.synthetic.fry.rendering import render_fry

SECONDS_PER_ARCHITECTURE = 1.0
MIN_CALL_COUNT = 3


def measure_latency(architecture: Architecture) -> float:
    """Return the untrained network's median latency in milliseconds.

    NMS is excluded, because its time depends on the detections of trained weights.
    """
    backend = TorchBackend(architecture.build_model().move_to_device(torch.device("cpu")).eval())
    images = render_fry(0, (640, 640), fish_count=50).image[None]
    timer = timeit.Timer(lambda: backend.run_inference(images))
    call_count = max(MIN_CALL_COUNT, round(SECONDS_PER_ARCHITECTURE / timer.timeit(1)))
    return 1000 * median(timer.repeat(call_count, 1))


def run_measurement() -> None:
    """Rewrite `latency.csv`. No row is cached, so that all come from one (idle) machine."""
    torch.set_num_threads(1)
    cpu_name = torch.cpu.get_capabilities().get("cpu_name", "")
    processor = f"{cpu_name} {torch.backends.cpu.get_cpu_capability()}"
    rows = [
        {"name": name, "ms": measure_latency(architecture), "processor": processor}
        for name, architecture in list_architectures().items()
    ]
    save_log(get_trial_path("latency"), rows)
