"""The latency of each network alone, on one thread, at the image size of its dataset.

Run it on an idle machine, after peer_export.py: python benchmarks/latency.py
"""

from functools import partial

import numpy as np
import pandas as pd
from peer import PEERS, Peer
from peer_export import get_export_path
from timing import measure_seconds, save_benchmark

from fishlib import create_model
from fishlib.inference.backend import pad_image
from fishlib.inference.onnx_backend import OnnxBackend
from fishlib.inference.onnx_export import export_onnx, quantize_onnx
from study.results import Study
from study.synthetic.fixed_scenes import render_fixed_scenes

RUN_NAMES = ("yolo_fc_n", "yolov5_n", "frynet", "fdmnet", "fdmnet_c2f", "yolo_fd", "lesionnet")
REPEAT_COUNT = 41


def measure_onnx_latency(graph: bytes, images: np.ndarray) -> float:
    """Return ONNX Runtime's median milliseconds for the serialized `graph` on a batch `images`."""
    backend = OnnxBackend(graph)
    return 1000 * measure_seconds(partial(backend.run_inference, images), REPEAT_COUNT)


def measure_run(run_name: str) -> list[dict]:
    """Return a row per export of the run's network, untrained: weights do not affect latency."""
    record = Study().get_run(run_name).record
    settings = record["settings"]
    model = create_model(
        settings["model"],
        len(record["classes"]),
        len(record["mask_classes"]),
        **settings["options"],
    )
    image = render_fixed_scenes(record["classes"])[0].image
    float_graph = export_onnx(model)
    cases = {"float": (float_graph, pad_image(image))}
    if settings.get("export"):
        int8_graph = quantize_onnx(float_graph, [image])
        cases["int8"] = (int8_graph, pad_image(image))
        if run_name == "frynet":
            cases["int8, padded to a square"] = (int8_graph, np.zeros((1, 640, 640, 3), np.uint8))
    return [
        {
            "run": run_name,
            "form": name,
            "ms": measure_onnx_latency(graph.SerializeToString(), images),
        }
        for name, (graph, images) in cases.items()
    ]


def measure_peer(peer: Peer) -> list[dict]:
    """Return the rows of `peer` under ONNX Runtime and under OpenVINO, its fastest runtime."""
    import openvino

    graph = get_export_path(peer, "onnx").read_bytes()
    images = np.zeros(OnnxBackend(graph).session.get_inputs()[0].shape, np.float32)
    latencies = {"float": measure_onnx_latency(graph, images)}
    for export_name in "openvino", "openvino_int8":
        (model_path,) = get_export_path(peer, export_name).glob("*.xml")
        model = openvino.compile_model(model_path, "CPU", {"INFERENCE_NUM_THREADS": 1})
        latencies[export_name] = 1000 * measure_seconds(partial(model, images), REPEAT_COUNT)
    return [{"run": f"peer_{peer.name}", "form": name, "ms": ms} for name, ms in latencies.items()]


if __name__ == "__main__":
    rows = [row for run_name in RUN_NAMES for row in measure_run(run_name)]
    rows += [row for peer in PEERS.values() for row in measure_peer(peer)]
    save_benchmark("latency", pd.DataFrame(rows))
