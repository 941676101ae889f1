"""Emulates CUDA graphs on a CPU: a replay repeats the captured operators in the same memory."""

from contextlib import contextmanager, nullcontext
from unittest.mock import MagicMock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class EmulatedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        outputs = function(*args, **kwargs or {})
        self.calls.append((function, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, outputs in self.calls:
            if function.is_view:
                continue
            results = tree_leaves(function(*args, **kwargs))
            for output, result in zip(tree_leaves(outputs), results, strict=True):
                if isinstance(output, torch.Tensor) and output is not result:
                    output.copy_(result)


def emulate_cuda_graphs(monkeypatch, model):
    """Replace the CUDA calls of `GraphedNetwork` for a test of `model`."""

    @contextmanager
    def capture(graph, **_):
        buffers = [buffer.clone() for buffer in model.buffers()]
        with graph:
            yield
        for buffer, saved in zip(model.buffers(), buffers, strict=True):
            buffer.data.copy_(saved)  # a real capture executes nothing

    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.random, "fork_rng", nullcontext)
    for name in "Stream", "current_stream", "get_sync_debug_mode", "set_sync_debug_mode":
        monkeypatch.setattr(torch.cuda, name, MagicMock())
