"""Export of a model to ONNX for images of any size, and its quantisation to int8."""

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from fishlib.inference.backend import SIZE_MULTIPLE, pad_image
from fishlib.inference.onnx_backend import INPUT_NAME, SUPPRESSION_KEY
from fishlib.models.base import Model, convert_to_input


class _ExportWrapper(nn.Module):
    """Takes uint8 images, so that the exported graph includes the input conversion."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.model.compute_outputs(convert_to_input(images))


@contextlib.contextmanager
def _suppress_warnings() -> Iterator[None]:
    """The exporter and the quantiser log advice on which fishlib's users cannot act."""
    previous_level = logging.root.manager.disable
    logging.disable(max(previous_level, logging.WARNING))
    # Without a handler, the quantiser's calls of `logging.warning` would configure the root logger.
    null_handler = logging.NullHandler()
    logging.root.addHandler(null_handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.root.removeHandler(null_handler)
        logging.disable(previous_level)


def export_onnx(model: Model) -> onnx.ModelProto:
    """Return a float32 graph that computes `Backend.run_inference` for a batch of one image."""
    cpu_model = deepcopy(model).cpu().to(memory_format=torch.contiguous_format)
    wrapper = _ExportWrapper(cpu_model).eval()
    example = torch.zeros(1, 4 * SIZE_MULTIPLE, 6 * SIZE_MULTIPLE, 3, dtype=torch.uint8)
    dynamic_axes = {
        1: SIZE_MULTIPLE * torch.export.Dim("rows"),
        2: SIZE_MULTIPLE * torch.export.Dim("columns"),
    }
    with _suppress_warnings(), torch.no_grad():
        program = torch.onnx.export(
            wrapper,
            (example,),
            input_names=[INPUT_NAME],
            output_names=list(wrapper(example)),
            dynamic_shapes=(dynamic_axes,),
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    graph = exported.graph
    for element in graph, *graph.node, *graph.input, *graph.output, *graph.value_info:
        del element.metadata_props[:]  # stack traces, which contain local paths
    suppression = "soft" if model.soft_suppression else "hard"
    exported.metadata_props.add(key=SUPPRESSION_KEY, value=suppression)
    return exported


class _CalibrationReader:
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        # One white pixel makes the quantisation step of the input exactly one grey level.
        white = np.full((1, 1, 3), 255, np.uint8)
        self.feeds = ({INPUT_NAME: pad_image(image)} for image in chain([white], images))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantize_onnx(exported: onnx.ModelProto, images: Iterable[np.ndarray]) -> onnx.ModelProto:
    """Quantise to int8, calibrated on uint8 RGB `images`. The output layers stay in float32."""
    from onnxruntime.quantization import QuantType, quantize_static

    with tempfile.TemporaryDirectory() as directory, _suppress_warnings():
        path = Path(directory) / "model.onnx"
        onnx.save(exported, path)
        quantize_static(
            path,
            path,
            _CalibrationReader(images),
            activation_type=QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # sums would otherwise overflow on processors without VNNI
            op_types_to_quantize=["Conv", "Relu", "Add", "Resize", "MaxPool"],
            nodes_to_quantize=_list_nodes_upstream_of_convolutions(exported.graph),
        )
        return _remove_input_requantization(onnx.load(path))


def _remove_input_requantization(quantized: onnx.ModelProto) -> onnx.ModelProto:
    """Keep the input as uint8 where it is cast to float only to be quantised again."""
    graph = quantized.graph
    name = INPUT_NAME
    input_nodes: list[onnx.NodeProto] = []
    while not input_nodes or input_nodes[-1].op_type in ("Transpose", "Reshape", "Cast", "Div"):
        consumers = [node for node in graph.node if name in node.input and node.op_type != "Shape"]
        if len(consumers) != 1:
            return quantized
        input_nodes.append(consumers[0])
        name = consumers[0].output[0]
    if input_nodes[-1].op_type == "QuantizeLinear":
        for node in input_nodes:
            if node.op_type in ("Cast", "Div", "QuantizeLinear"):
                node.op_type = "Identity"
                del node.input[1:]
                del node.attribute[:]
        del graph.value_info[:]  # it still declares these tensors as float
    return quantized


def _list_nodes_upstream_of_convolutions(graph: onnx.GraphProto) -> list[str]:
    upstream_tensors: set[str] = set()
    names = []
    for node in reversed(graph.node):
        is_upstream = not upstream_tensors.isdisjoint(node.output)
        if is_upstream or node.op_type == "Conv":
            upstream_tensors.update(node.input)
        if is_upstream:
            names.append(node.name)
    return names
