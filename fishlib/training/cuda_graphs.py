"""Replaying a network's forward and backward passes as CUDA graphs.

A small detector launches thousands of short kernels per step, so Python limits its speed on a
GPU. A graph launches them all with one call. Only the network is captured: the losses have
data-dependent shapes, and run eagerly on its outputs, with the same code as on a CPU.
"""

import gc
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

Gradients = list[Tensor | None]  # one per parameter; None where the loss does not depend on it


class EagerNetwork:
    """Runs `model` as usual, and differentiates losses with respect to `parameters`."""

    def __init__(self, model: nn.Module, parameters: Sequence[Tensor]) -> None:
        self.model = model
        self.parameters = parameters

    def forward(self, images: Tensor) -> Any:
        """Return the model's raw outputs for batch x 3 x height x width `images`."""
        return self.model(images)

    def compute_gradients(self, loss: Tensor, retain_graph: bool) -> Gradients:
        """Differentiate a scalar `loss` of the latest `forward`, leaving `.grad` unchanged."""
        return list(
            torch.autograd.grad(loss, self.parameters, retain_graph=retain_graph, allow_unused=True)
        )


class _BackwardGraph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    output_gradients: list[Tensor]  # the graph's inputs
    parameter_gradients: Gradients  # the graph's outputs


class GraphedNetwork(EagerNetwork):
    """An `EagerNetwork` for one image shape and one set of module modes.

    The outputs and gradients that it returns are overwritten by the next step.
    """

    def __init__(self, model: nn.Module, parameters: Sequence[Tensor]) -> None:
        super().__init__(model, parameters)
        self.stream = torch.cuda.Stream()
        self.is_capturable: bool | None = None
        self.forward_graph = torch.cuda.CUDAGraph()
        self.backward_graphs: dict[tuple[tuple[int, ...], bool], _BackwardGraph] = {}
        self.differentiable_outputs: list[Tensor] = []
        self.detached_outputs: list[Tensor] = []

    def forward(self, images: Tensor) -> Any:
        if self.is_capturable is None:
            self.is_capturable = self._warm_up(images)
            if self.is_capturable:
                self._capture_forward(images)
        if not self.is_capturable:
            return super().forward(images)
        self.images.copy_(images)
        self.forward_graph.replay()
        outputs = [
            output.detach().requires_grad_() if _requires_grad(output) else output
            for output in self.outputs
        ]
        self.detached_outputs = list(filter(_requires_grad, outputs))
        return tree_unflatten(outputs, self.output_structure)

    def compute_gradients(self, loss: Tensor, retain_graph: bool) -> Gradients:
        if not self.is_capturable:
            return super().compute_gradients(loss, retain_graph)
        # A loss can also use parameters directly, as task weights and the R-CNN heads do.
        inputs = [*self.detached_outputs, *self.parameters]
        gradients = torch.autograd.grad(loss, inputs, retain_graph=retain_graph, allow_unused=True)
        output_count = len(self.detached_outputs)
        indices = tuple(index for index in range(output_count) if gradients[index] is not None)
        # PCGrad's two tasks need separate gradient buffers, even if they use the same outputs.
        key = (indices, retain_graph)
        if key not in self.backward_graphs:
            self.backward_graphs[key] = self._capture_backward(indices)
        backward = self.backward_graphs[key]
        torch._foreach_copy_(backward.output_gradients, [gradients[index] for index in indices])
        backward.graph.replay()
        return [
            direct if replayed is None else replayed if direct is None else replayed + direct
            for replayed, direct in zip(
                backward.parameter_gradients, gradients[output_count:], strict=True
            )
        ]

    def _warm_up(self, images: Tensor) -> bool:
        """Initialise the CUDA libraries, and return whether the forward pass can be captured."""
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), torch.random.fork_rng([images.device]):
            is_capturable = self._run_both_passes(images)
            with _record_synchronizations() as synchronizations:
                self._run_both_passes(images)
        torch.cuda.current_stream().wait_stream(self.stream)
        for buffer, saved in zip(self.model.buffers(), buffers, strict=True):
            buffer.copy_(saved)
        return is_capturable and not synchronizations

    def _run_both_passes(self, images: Tensor) -> bool:
        """Return whether the outputs are only tensors and constants in standard containers."""
        outputs = tree_leaves(self.model(images))
        if not all(isinstance(output, Tensor | int | float | str | None) for output in outputs):
            return False
        outputs = list(filter(_requires_grad, outputs))
        self._differentiate(outputs, list(map(torch.zeros_like, outputs)), retain_graph=False)
        return True

    def _capture_forward(self, images: Tensor) -> None:
        self.images = images.clone()
        # The hooks disable autograd's check for in-place changes to saved tensors: the images and
        # weights change on purpose before a backward graph is captured.
        with self._capture(self.forward_graph), saved_tensors_hooks(Tensor.detach, Tensor.detach):
            self.outputs, self.output_structure = tree_flatten(self.model(self.images))
        self.differentiable_outputs = list(filter(_requires_grad, self.outputs))

    def _capture_backward(self, indices: tuple[int, ...]) -> _BackwardGraph:
        outputs = [self.differentiable_outputs[index] for index in indices]
        output_gradients = [torch.empty_like(output) for output in outputs]
        graph = torch.cuda.CUDAGraph()
        with self._capture(graph):
            gradients = self._differentiate(outputs, output_gradients, retain_graph=True)
        return _BackwardGraph(graph, output_gradients, gradients)

    def _differentiate(
        self, outputs: list[Tensor], output_gradients: list[Tensor], retain_graph: bool
    ) -> Gradients:
        with torch.autocast("cuda", enabled=False):
            gradients = torch.autograd.grad(
                outputs, self.parameters, output_gradients, retain_graph, allow_unused=True
            )
        # Foreach operations launch one kernel per tensor if any two memory layouts differ.
        return [
            gradient
            if gradient is None or gradient.stride() == parameter.stride()
            else torch.empty_like(parameter).copy_(gradient)
            for parameter, gradient in zip(self.parameters, gradients, strict=True)
        ]

    def _capture(self, graph: torch.cuda.CUDAGraph) -> torch.cuda.graph:
        gc.collect()  # destroying an unreachable graph during a capture would invalidate it
        # Loader threads allocate pinned memory meanwhile, which the default error mode forbids.
        return torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local")


def _requires_grad(output: object) -> bool:
    return isinstance(output, Tensor) and output.requires_grad


@contextmanager
def _record_synchronizations() -> Iterator[list[str]]:
    """Yield a list that, on exit, has one entry per operation that waited for the GPU."""
    synchronizations: list[str] = []
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield synchronizations
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    messages = (str(record.message) for record in records)
    synchronizations += [text for text in messages if "called a synchronizing" in text]
