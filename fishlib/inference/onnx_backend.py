"""Inference with an exported network under ONNX Runtime, which needs no PyTorch."""

import os

import numpy as np

from fishlib.inference.backend import Backend

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
import onnxruntime

INPUT_NAME = "images"
SUPPRESSION_KEY = "suppression"  # in the model's metadata: "soft" or "hard"
TASK_OUTPUTS = {"detect": "boxes", "segment": "mask"}


class OnnxBackend(Backend):
    """Runs the serialised ONNX model `graph` on the calling thread.

    One image per core has a higher throughput than one image on all cores.
    """

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        try:
            self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower class
            raise ValueError(f"invalid ONNX model: {error}") from error
        self.output_names = [output.name for output in self.session.get_outputs()]
        self.tasks = tuple(task for task, name in TASK_OUTPUTS.items() if name in self.output_names)
        self.metadata: dict[str, str] = self.session.get_modelmeta().custom_metadata_map
        self.soft_suppression = self.metadata.get(SUPPRESSION_KEY) == "soft"

    def run_inference(self, images: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self.session.run(self.output_names, {INPUT_NAME: images})
        return dict(zip(self.output_names, outputs, strict=True))
