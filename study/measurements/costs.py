"""The parameter count and GFLOPs of each run's network, cached because counting takes seconds."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch

from fishlib.analysis.complexity import Cost, compute_cost
from fishlib.models import create_model
from fishlib.models.base import Model
from fishlib.provenance import hash_json
from fishlib.versions import get_versions
from study.datasets.manifest import read_manifest
from study.experiments.plans import read_params
from study.measurements import measurement_cache

LOSS_OPTIONS = ("box_loss", "inner_ratio", "iou_power")  # these do not change the network


@dataclass(frozen=True)
class Architecture:
    """The settings that determine a network's layers. Several runs can share one architecture."""

    model: str
    options_json: str  # a string, so that the instance is hashable
    num_classes: int
    num_mask_classes: int

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Return the architecture of a run from its `model`, `data` and `options` settings."""
        manifest = read_manifest(settings["data"])
        options = settings.get("options", {})
        network_options = {key: options[key] for key in sorted(options) if key not in LOSS_OPTIONS}
        return cls(
            model=settings["model"],
            options_json=json.dumps(network_options),
            num_classes=len(manifest.classes),
            num_mask_classes=len(manifest.mask_classes),
        )

    @property
    def name(self) -> str:
        """The row name in `costs.csv` and `latency.csv`, such as "yolo_fc_n classes=1"."""
        options = (f"{key}={value}" for key, value in json.loads(self.options_json).items())
        parts = [self.model, *options, f"classes={self.num_classes}"]
        if self.num_mask_classes not in (0, self.num_classes):
            parts.append(f"masks={self.num_mask_classes}")
        return " ".join(parts)

    def build_model(self) -> Model:
        """Return an untrained model. It is seeded, because an R-CNN's cost depends on weights."""
        torch.manual_seed(0)
        options = json.loads(self.options_json)
        return create_model(self.model, self.num_classes, self.num_mask_classes, **options)


def list_architectures() -> dict[str, Architecture]:
    """Return the distinct architectures of the runs in params.yaml, by name."""
    architectures = map(Architecture.from_settings, read_params()["runs"].values())
    return {architecture.name: architecture for architecture in architectures}


@cache
def get_cost(architecture: Architecture) -> Cost:
    """Return the recorded cost of `architecture`, or compute it if `costs.csv` has no such row."""
    if row := measurement_cache.read_rows("costs").get(architecture.name):
        return Cost(row["parameters_m"], row["gflops"], row["gflops_in_layers"])
    return compute_cost(architecture.build_model())


def run_measurement() -> None:
    """Update `costs.csv` for new architectures and for models whose version has changed."""
    architectures = list_architectures()
    dependency_hashes = {
        name: hash_json(get_versions([f"model/{architecture.model}"]))
        for name, architecture in architectures.items()
    }
    measurement_cache.update_rows(
        "costs",
        dependency_hashes,
        lambda name: vars(compute_cost(architectures[name].build_model())),
    )
