"""Train a peer: an Ultralytics nano model, with Ultralytics' trainer, on our splits and image size.

    python benchmarks/peer.py counter|lesion_boxes|lesion_masks

Ultralytics is AGPL, so the weights stay in the cache directory and only the scores are committed.
"""

import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import yaml
from PIL import Image

from fishlib.boxes import get_box_centers, get_box_sizes
from fishlib.data.cache import get_cache_directory
from fishlib.structures import DatasetSplits
from study.datasets.loading import load_dataset

PEER_CACHE = get_cache_directory() / "peer"
MAX_DETECTIONS = 3000

os.environ |= {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": str(PEER_CACHE),
    "CI": "true",  # the only setting that disables OpenVINO's telemetry
}


@dataclass(frozen=True)
class Peer:
    """An Ultralytics model and its training settings."""

    name: str
    architecture: str  # the stem of Ultralytics' model configuration file
    dataset_name: str
    size: int  # the images' long side in pixels
    epochs: int
    batch_size: int

    @property
    def task(self) -> str:
        """Ultralytics' name for the model's task."""
        return "semantic" if self.architecture.endswith("sem") else "detect"

    @property
    def directory(self) -> Path:
        """The directory of the training run and of the exports."""
        return PEER_CACHE / self.name

    @property
    def weights_path(self) -> Path:
        """The checkpoint with the best validation score."""
        return self.directory / "weights" / "best.pt"

    @property
    def dataset_config_path(self) -> Path:
        """The `data.yaml` file that `write_dataset` creates."""
        return PEER_CACHE / "data" / self.name / "data.yaml"


PEERS = {
    peer.name: peer
    for peer in (
        Peer("counter", "yolo26n", "fry-trays", 640, epochs=60, batch_size=8),
        Peer("lesion_boxes", "yolo26n", "painted-lesions", 256, epochs=16, batch_size=16),
        Peer("lesion_masks", "yolo26n-sem", "painted-lesions", 256, epochs=16, batch_size=16),
    )
}


def write_dataset(peer: Peer, dataset: DatasetSplits) -> Path:
    """Write `dataset` losslessly in Ultralytics' layout, and return the path of its data.yaml."""
    root = peer.dataset_config_path.parent
    is_semantic = peer.task == "semantic"
    for split, samples in dataset.splits.items():
        image_directory = root / "images" / split
        label_directory = root / ("masks" if is_semantic else "labels") / split
        image_directory.mkdir(parents=True, exist_ok=True)
        label_directory.mkdir(parents=True, exist_ok=True)
        for index, sample in enumerate(samples):
            Image.fromarray(sample.image).save(image_directory / f"{index}.png", compress_level=1)
            if is_semantic:
                Image.fromarray(sample.mask).save(label_directory / f"{index}.png")
            else:
                boxes = sample.boxes / (sample.image.shape[1::-1] * 2)
                columns = [sample.labels, get_box_centers(boxes), get_box_sizes(boxes)]
                np.savetxt(label_directory / f"{index}.txt", np.column_stack(columns), "%g")
    config = {"path": str(root), "train": "images/train", "val": "images/val"}
    if is_semantic:
        config |= {"names": ["background", *dataset.mask_classes], "masks_dir": "masks"}
    else:
        config |= {"names": dataset.classes}
    peer.dataset_config_path.write_text(yaml.safe_dump(config))
    return peer.dataset_config_path


def create_peer_model(peer: Peer) -> Any:
    """Return Ultralytics' untrained `YOLO` object, configured to work offline."""
    # Ultralytics downloads a font unless its settings directory has one.
    settings_directory = PEER_CACHE / "Ultralytics"
    settings_directory.mkdir(parents=True, exist_ok=True)
    font_path = Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf"
    shutil.copy(font_path, settings_directory / "Arial.ttf")
    from ultralytics import YOLO

    return YOLO(f"{peer.architecture}.yaml")


def train_peer(peer: Peer) -> None:
    """Train `peer` on the CPU, and write its scores and CPU seconds per epoch to `epochs.csv`."""
    model = create_peer_model(peer)
    cpu_times = []  # unlike wall-clock time, independent of other load on the machine
    for event in "on_train_start", "on_fit_epoch_end":
        model.add_callback(event, lambda _: cpu_times.append(time.process_time()))
    model.train(
        data=write_dataset(peer, load_dataset(peer.dataset_name, peer.size)),
        project=PEER_CACHE,
        name=peer.name,
        exist_ok=True,
        imgsz=peer.size,
        epochs=peer.epochs,
        batch=peer.batch_size,
        # Update after every batch. The default accumulates 64 images, half of fry-trays.
        nbs=peer.batch_size,
        close_mosaic=peer.epochs // 6,
        cache="ram",
        max_det=MAX_DETECTIONS,
        pretrained=False,
        device="cpu",
        plots=False,
    )
    log = pd.read_csv(peer.directory / "results.csv")
    log["seconds"] = np.diff(cpu_times)[: len(log)]
    log.to_csv(peer.directory / "epochs.csv", index=False)


if __name__ == "__main__":
    train_peer(PEERS[sys.argv[1]])
